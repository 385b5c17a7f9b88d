"""Background threads that exist only while they have work, so that an idle engine costs nothing."""

from collections.abc import Callable, Sized
from threading import Event, Lock, Thread, current_thread

from flowengine.core.runtime import ThreadBell

_LINGER = 2.0
"""Starting a thread costs more than a commit, so one waits this long for more work."""


class OnDemand:
    """Calls `serve` again and again for as long as `work` is not empty."""

    def __init__(self, name: str, serve: Callable[[], None], work: Sized) -> None:
        self._name, self._serve, self._work = name, serve, work
        self._lock = Lock()
        self._bell = ThreadBell()
        self._stopping = Event()
        self._thread: Thread | None = None

    def wake(self) -> None:
        """Call it after adding to `work`."""
        with self._lock:
            if self._stopping.is_set():
                return
            if self._thread is None:
                thread = Thread(target=self._run, name=self._name, daemon=True)
                thread.start()
                self._thread = thread
        if self._bell.lock.locked():  # else it has been rung already
            self._bell.ring()

    def pause(self, seconds: float) -> None:
        """For `serve`: sleeps, unless the thread is to stop."""
        self._stopping.wait(seconds)

    def stop(self) -> None:
        with self._lock:
            self._stopping.set()
            thread = self._thread
        self._bell.ring()
        if thread is not None and thread is not current_thread():
            thread.join()

    def _run(self) -> None:
        while not self._stopping.is_set():
            if self._work:
                self._serve()
            elif not self._bell.lock.acquire(timeout=_LINGER):
                with self._lock:
                    if not self._work:
                        self._thread = None
                        return
