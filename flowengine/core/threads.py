"""Threads for the sync steps under a timeout, or on a loop of our own."""

from collections.abc import Callable
from contextvars import copy_context
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flowengine.core.runtime import Job

_Inbox = SimpleQueue[tuple[Callable[..., object], "Job"] | None]


class StepThreads:
    """A thread for every job at once, reused when free.

    `ThreadPoolExecutor` would let a timed-out step keep the process alive, and anyio's threads outlive
    their loop.
    """

    def __init__(self) -> None:
        self._threads: dict[_Inbox, Thread] = {}
        self._idle: list[_Inbox] = []

    def start(self, job: "Job") -> None:
        """Runs the job with the caller's context variables. Call it from one thread only."""
        if self._idle:
            inbox = self._idle.pop()
        else:
            inbox = SimpleQueue()
            thread = Thread(target=self._serve, args=(inbox,), name="flowengine step", daemon=True)
            thread.start()
            self._threads[inbox] = thread
        inbox.put((copy_context().run, job))

    def close(self) -> None:
        """Ends the free threads now, and each abandoned one when its step returns."""
        for inbox in self._threads:
            inbox.put(None)
        for inbox in tuple(self._idle):
            self._threads[inbox].join()

    def _serve(self, inbox: _Inbox) -> None:
        while work := inbox.get():
            in_context, job = work
            in_context(job.call)
            self._idle.append(inbox)  # before the waiter wakes, so that its next step finds this thread
            job.done.set()
            del work, in_context, job
