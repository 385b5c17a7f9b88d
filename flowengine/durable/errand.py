"""Waiting and calling the store outside any run, so that a sync call and its async form share one body."""

from collections.abc import Callable, Coroutine
from threading import TIMEOUT_MAX
from typing import Any, TypeVar

from flowengine.core.runtime import Job, Runtime, SyncRuntime, ThreadBell
from flowengine.core.scope import Latch

T = TypeVar("T")


def block(latch: Latch, timeout: float | None = None) -> None:
    """Blocks this thread until the latch is set, for `timeout` at most."""
    bell = ThreadBell()
    latch.on_set = bell.ring
    if not latch.is_set:
        bell.lock.acquire(timeout=-1 if timeout is None else min(max(timeout, 0), TIMEOUT_MAX))


def when_set(latch: Latch, action: Callable[[], object]) -> None:
    """Calls `action`, perhaps twice, once the latch is set."""
    latch.on_set = action
    if latch.is_set:
        action()


class Errand:
    """Blocks the calling thread. Unlike in a run, Ctrl-C and cancellation are raised as usual."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    async def wait(self, latch: Latch, timeout: float | None = None, *, shield: bool = False) -> None:
        block(latch, timeout)

    async def call(
        self,
        fn: Callable[..., T],
        *args: Any,
        unwanted: Callable[[T], object] | None = None,
        shield: bool = False,
    ) -> T:
        """Calls blocking code. `unwanted` gets the result if the caller is cancelled meanwhile."""
        return fn(*args)


class LoopErrand(Errand):
    """Keeps the event loop running."""

    async def wait(self, latch: Latch, timeout: float | None = None, *, shield: bool = False) -> None:
        bell: Any = self.runtime.bell()
        latch.on_set = bell.ring
        if latch.is_set:
            return
        if timeout is None and not shield:
            await bell.rung()
            self.runtime.breathed()
        else:
            import anyio

            with anyio.move_on_after(timeout, shield=shield):
                await bell.rung()

    async def call(
        self,
        fn: Callable[..., T],
        *args: Any,
        unwanted: Callable[[T], object] | None = None,
        shield: bool = False,
    ) -> T:
        import anyio.to_thread

        job = Job(fn, *args)
        try:
            with anyio.CancelScope(shield=shield):
                await anyio.to_thread.run_sync(job.run, abandon_on_cancel=True)
        except BaseException:
            if unwanted is not None:
                when_set(job.done, lambda: job.error or unwanted(job.value))
            raise
        if job.error is not None:
            raise job.error
        result: T = job.value
        return result


def on_this_thread(body: Callable[..., Coroutine[Any, Any, T]], *args: Any) -> T:
    """Runs `body(errand, *args)` with no event loop."""
    runtime = SyncRuntime()
    return runtime.drive(body(Errand(runtime), *args))


def on_this_loop() -> Errand:
    from flowengine.core.async_runtime import current_runtime  # late: it loads asyncio and anyio

    return LoopErrand(current_runtime())
