"""The little that the runner needs from its surroundings, and the version that never suspends."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from threading import TIMEOUT_MAX, Lock
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from flowengine.core.errors import FlowError
from flowengine.core.scope import Latch, Scope, Stopped
from flowengine.core.threads import StepThreads

if TYPE_CHECKING:
    from flowengine.core.async_runtime import LoopThread

T = TypeVar("T")
Spawn = Callable[[Callable[[], Coroutine[Any, Any, None]]], object]


class Bell(Protocol):
    """Wakes one waiter, from any thread."""

    def ring(self) -> None: ...


class Job:
    """A call made on another thread, at most once."""

    def __init__(self, fn: Callable[..., Any], *args: Any) -> None:
        self._fn, self._args = fn, args
        self._taken = Lock()
        self.done = Latch()
        self.value: Any = None
        self.error: BaseException | None = None

    def run(self) -> None:
        """Makes the call and wakes whoever waits for it."""
        self.call()
        self.done.set()

    def call(self) -> None:
        """Makes the call, unless it was withdrawn."""
        if self._taken.acquire(blocking=False):
            try:
                self.value = self._fn(*self._args)
            except BaseException as error:
                self.error = error

    def withdraw(self) -> bool:
        """Keeps the call from starting, and says whether that came in time."""
        return self._taken.acquire(blocking=False)

    async def result(self, scope: Scope) -> Any:
        """Waits for the call. A thread cannot be stopped, so only a timeout or abandonment leaves it behind."""
        if not self.done.is_set and not await scope.wait(self.done, patient=True):
            raise Stopped
        if self.error is not None:
            raise self.error
        return self.value


class Runtime(ABC):
    """Where steps run. No method lets a cancellation of the event loop escape: it becomes the scope's."""

    on_loop: bool
    next_breath: float
    """On a loop, when steps that never suspend must next let other tasks run."""

    @abstractmethod
    def bell(self) -> Bell:
        """A new bell for `wait`."""

    @abstractmethod
    async def wait(self, bell: Any, scope: Scope, timeout: float | None) -> None:
        """Waits for the bell or the timeout. May return early."""

    @abstractmethod
    async def in_thread(self, job: Job, scope: Scope) -> Any:
        """Runs blocking code on another thread."""

    @abstractmethod
    async def resolve(self, awaitable: Awaitable[T], scope: Scope) -> T:
        """Awaits what user code returned; raises `Stopped` if it is cancelled."""

    @abstractmethod
    async def within(self, scope: Scope, outer: Scope | None, work: Coroutine[Any, Any, T]) -> T:
        """Runs work that belongs to a new scope."""

    @abstractmethod
    async def branch(self, outer: Scope, start: Callable[[Scope, Spawn], None]) -> None:
        """Calls `start` with a nested scope and a way to add tasks to it, and waits for them all."""

    async def resolve_shielded(self, awaitable: Awaitable[object], scope: Scope) -> None:
        """Awaits a handler, which no cancel of the run cuts short."""
        with scope.shield() as shield:
            await self.resolve(awaitable, shield)

    def warm_up(self) -> None:  # noqa: B027
        """Gets ready for async code, so that the time this takes counts against no timeout."""

    async def breathe(self, scope: Scope) -> None:  # noqa: B027
        """Lets the other tasks of the event loop run."""

    def call_next_turn(self, fn: Callable[[], object]) -> None:
        """Calls `fn` once the tasks that are ready to run have run."""
        fn()

    def breathed(self) -> None:  # noqa: B027
        """Notes that the other tasks of the event loop have just had their turn."""

    async def notice_cancel(self, scope: Scope) -> None:  # noqa: B027
        """Takes in a cancellation that was already pending."""

    def absorb(self, error: BaseException, scope: Scope) -> bool:
        """If the error is a cancellation by the event loop, makes it the scope's and returns True."""
        return False


class ThreadBell:
    __slots__ = ("lock",)

    def __init__(self) -> None:
        self.lock = Lock()
        self.lock.acquire()

    def ring(self) -> None:
        try:  # noqa: SIM105 - `suppress` costs more than the release
            self.lock.release()
        except RuntimeError:  # rung twice
            pass


class SyncRuntime(Runtime):
    """Blocks the calling thread. Async steps and parallel blocks go to one loop, started on first need."""

    on_loop = False
    _loop: "LoopThread | None" = None
    _threads: StepThreads | None = None

    def drive(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine that awaits only this runtime, then stops any threads and loop."""
        try:
            work.send(None)
        except StopIteration as stop:
            result: T = stop.value
            return result
        finally:
            if self._threads is not None:
                self._threads.close()
                self._threads = None
            if self._loop is not None:
                self._loop.close()
        work.close()
        raise FlowError("a Composite's drive() may await only its frame; use `await frame.call(fn)`")

    def bell(self) -> Bell:
        return ThreadBell()

    async def wait(self, bell: ThreadBell, scope: Scope, timeout: float | None) -> None:
        try:
            bell.lock.acquire(timeout=-1 if timeout is None else min(timeout, TIMEOUT_MAX))
        except BaseException as interruption:  # Ctrl-C, or whatever a signal handler raised
            again = scope.run.interruption is not None
            scope.run.interrupt(interruption)
            if again:  # a step or an undo is stuck, and the user will not wait for it
                scope.run.abandon()

    async def in_thread(self, job: Job, scope: Scope) -> Any:
        if self._threads is None:
            self._threads = StepThreads()
        self._threads.start(job)
        return await job.result(scope)

    async def resolve(self, awaitable: Awaitable[T], scope: Scope) -> T:
        if in_running_loop():
            if isinstance(awaitable, Coroutine):
                awaitable.close()
            raise inside_loop_error()
        return await self.on_its_loop(scope, lambda inner: inner.runtime.resolve(awaitable, inner))

    async def within(self, scope: Scope, outer: Scope | None, work: Coroutine[Any, Any, T]) -> T:
        return await work

    async def branch(self, outer: Scope, start: Callable[[Scope, Spawn], None]) -> None:
        outer.run.refuses_async = in_running_loop()
        await self.on_its_loop(outer, lambda inner: inner.runtime.branch(inner, start))

    def warm_up(self) -> None:
        if self._loop is None:
            from flowengine.core.async_runtime import LoopThread

            self._loop = LoopThread()

    async def on_its_loop(self, scope: Scope, work: Callable[[Scope], Coroutine[Any, Any, T]]) -> T:
        """Runs work on the run's event loop, in a scope nested in this one."""
        self.warm_up()
        assert self._loop is not None
        with scope.nested(self._loop.runtime) as inner:
            job = self._loop.submit(inner.runtime.within(inner, scope, work(inner)))
            try:
                result: T = await job.result(scope)
                return result
            finally:
                if inner.timed_out or scope.timed_out:
                    scope.time_out()
                    await Scope(scope.run, self).wait(job.done)  # its clean-up comes before the next step


def in_running_loop() -> bool:
    """Whether this thread is running an event loop."""
    asyncio, trio = sys.modules.get("asyncio"), sys.modules.get("trio")
    return bool((asyncio and asyncio._get_running_loop()) or (trio and trio.lowlevel.in_trio_task()))


def inside_loop_error() -> FlowError:
    """For async code met by `execute()` on a thread whose event loop it is blocking."""
    return FlowError(
        "execute() cannot run async code inside a running event loop; use `await execute_async()`"
    )
