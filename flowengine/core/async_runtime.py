"""The runtime on anyio, for asyncio and trio. Imported on first use."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing, suppress
from contextvars import copy_context
from threading import Event, Thread, get_ident
from time import monotonic
from types import CoroutineType
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import anyio
import anyio.lowlevel
import anyio.to_thread

from flowengine.core.runtime import Bell, Job, Runtime, Spawn, inside_loop_error
from flowengine.core.scope import Scope, Stopped
from flowengine.core.threads import StepThreads

T = TypeVar("T")

BREATH = 0.0005
"""How long steps that never suspend may keep the loop, in seconds."""

_by_loop: "WeakValueDictionary[int, AsyncRuntime]" = WeakValueDictionary()
_newest: "deque[AsyncRuntime]" = deque(maxlen=1)
"""Keeps one alive between runs, since making it again is a third of a short run."""


def current_runtime() -> "AsyncRuntime":
    """The runtime of the running loop, which its runs share."""
    token = anyio.lowlevel.current_token()
    runtime = _by_loop.get(id(token.native_token))
    if runtime is None or runtime._thread != get_ident():
        runtime = _by_loop[id(token.native_token)] = AsyncRuntime(token)
        _newest.append(runtime)
    return runtime


class LoopBell:
    """Good for one wait."""

    __slots__ = ("_event", "_runtime")

    def __init__(self, runtime: "AsyncRuntime") -> None:
        self._runtime = runtime
        self._event: Any = anyio.Event()

    def ring(self) -> None:
        self._runtime.call_soon(self._event.set)

    def rung(self) -> Awaitable[object]:
        return self._event.wait()  # type: ignore[no-any-return]


class _AsyncioBell(LoopBell):
    """A bare future costs half of what an event does, and every durable step waits on one."""

    __slots__ = ()

    def __init__(self, runtime: "AsyncRuntime") -> None:
        self._runtime = runtime
        self._event = runtime._token.native_token.create_future()  # type: ignore[attr-defined]

    def ring(self) -> None:
        self._runtime.call_soon(self._set)

    def _set(self) -> None:
        if not self._event.done():
            self._event.set_result(None)

    def rung(self) -> Awaitable[object]:
        return self._event  # type: ignore[no-any-return]


class AsyncRuntime(Runtime):
    """Each of our scopes has one of anyio's, so a step needs none of its own.

    A cancellation is absorbed where it lands, so that the run can end in order. Leaving the scope raises it
    again, and anyio then tells ours, which it swallows, from one that came from outside.
    """

    on_loop = True

    def __init__(self, token: anyio.lowlevel.EventLoopToken) -> None:
        self._token = token
        self._thread = get_ident()
        self._backend = token.backend_class  # anyio's own functions would detect it again at every call
        self._cancelled = self._backend.cancelled_exception_class()
        self._on_asyncio = self._cancelled is asyncio.CancelledError
        self._no_limit: anyio.CapacityLimiter | None = None
        self.own_threads: StepThreads | None = None
        self._inbox: deque[Callable[[], object]] = deque()
        self._inbox_due = False
        self.next_breath = 0.0

    def call_soon(self, fn: Callable[[], object]) -> None:
        """Calls `fn` on the loop, from any thread. A burst of calls wakes the loop once."""
        if get_ident() == self._thread:
            fn()
        else:
            self.call_next_turn(fn)

    def call_next_turn(self, fn: Callable[[], object]) -> None:
        self._inbox.append(fn)
        if not self._inbox_due:
            self._inbox_due = True
            with suppress(anyio.RunFinishedError):
                self._token.try_run_sync_soon(self._empty_inbox)

    def _empty_inbox(self) -> None:
        self._inbox_due = False
        while self._inbox:
            self._inbox.popleft()()

    def breathed(self) -> None:
        self.next_breath = monotonic() + BREATH

    def bell(self) -> Bell:
        return _AsyncioBell(self) if self._on_asyncio else LoopBell(self)

    def absorb(self, error: BaseException, scope: Scope) -> bool:
        if isinstance(error, BaseExceptionGroup) and error.split(self._cancelled)[1] is None:
            return self.absorb(error.exceptions[0], scope)
        if not isinstance(error, self._cancelled):
            return False
        if not scope.cancelled:
            if scope.timer is not None and scope.backend.cancel_called:
                scope.time_out()
            elif self._on_asyncio and not asyncio.current_task().cancelling():  # type: ignore[union-attr]
                return False  # the step awaited something that was cancelled; nobody cancelled us
            else:
                scope.run.interrupt(None)
        if scope.caught is None:
            scope.caught = error
        return True

    async def wait(self, bell: LoopBell, scope: Scope, timeout: float | None) -> None:
        try:
            if timeout is None and not scope.cancelled:
                await bell.rung()
            else:
                with anyio.move_on_after(timeout, shield=scope.cancelled):
                    await bell.rung()
        except self._cancelled as error:
            self.absorb(error, scope)
        self.breathed()

    async def breathe(self, scope: Scope) -> None:
        try:
            if scope.cancelled:
                await self._backend.cancel_shielded_checkpoint()
            else:
                await self._backend.checkpoint()
        except self._cancelled as error:
            self.absorb(error, scope)
        self.breathed()

    async def notice_cancel(self, scope: Scope) -> None:
        try:
            await self._backend.checkpoint_if_cancelled()
        except self._cancelled as error:
            self.absorb(error, scope)

    async def in_thread(self, job: Job, scope: Scope) -> Any:
        if self.own_threads is not None:
            self.own_threads.start(job)
            return await job.result(scope)
        # On the application's loop the threads are anyio's, so that steps can use `anyio.from_thread`.
        if self._no_limit is None:
            self._no_limit = anyio.CapacityLimiter(math.inf)  # a block's `limit` is the only bound
        try:
            await anyio.to_thread.run_sync(job.run, abandon_on_cancel=True, limiter=self._no_limit)
        except self._cancelled as error:
            self.absorb(error, scope)
            if job.withdraw():
                raise Stopped from None
        self.breathed()
        return await job.result(scope)

    async def resolve(self, awaitable: Awaitable[T], scope: Scope) -> T:
        if scope.run.refuses_async:
            if isinstance(awaitable, Coroutine):
                awaitable.close()
            raise inside_loop_error()
        try:
            result = await awaitable
            while type(result) is CoroutineType:  # not any awaitable: a connection pool awaits to itself
                result = await result  # type: ignore[misc]
            return result
        except BaseException as error:
            if self.absorb(error, scope):
                raise Stopped from None
            raise

    async def resolve_shielded(self, awaitable: Awaitable[object], scope: Scope) -> None:
        with anyio.CancelScope(shield=True):
            await self.resolve(awaitable, scope)

    async def within(self, scope: Scope, outer: Scope | None, work: Coroutine[Any, Any, T]) -> T:
        job = Job(work.close)
        if scope.shielded:
            # In a task of its own, since no shield stops asyncio's Task.cancel().
            assert outer is not None
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._bound, scope, outer, work, job)
                    await outer.wait(job.done, patient=True)
            except self._cancelled as error:
                self.absorb(error, outer)
        else:
            await self._bound(scope, outer, work, job)
        result: T = await job.result(scope)
        return result

    async def _bound(self, scope: Scope, outer: Scope | None, work: Awaitable[Any], job: Job) -> None:
        backend = self._backend.create_cancel_scope(shield=scope.shielded)
        if scope.timer is not None:
            backend.deadline = self._backend.current_time() + scope.timer - monotonic()
        try:
            with backend:
                self._tie(scope, backend)
                await _settle(work, job)
                timer = None if scope.cancelled else scope.timer
                if timer is not None and (backend.cancel_called or monotonic() >= timer):
                    scope.time_out()  # the step swallowed its cancellation, or blocked the loop
                if scope.caught is not None:
                    raise scope.caught
            if scope.cancelled and outer is None:  # it may have reached only the tasks of a parallel block
                await self._backend.checkpoint_if_cancelled()
        except self._cancelled as error:
            if outer is None or not outer.on_loop:
                scope.run.interrupt(error)
            else:
                self.absorb(error, outer)
        finally:
            scope.caught = None
            scope.wakers.clear()

    def _tie(self, scope: Scope, backend: anyio.CancelScope) -> None:
        scope.backend = backend
        scope.wakers.add(lambda: self.call_soon(backend.cancel))
        if scope.cancelled:
            backend.cancel()

    async def branch(self, outer: Scope, start: Callable[[Scope, Spawn], None]) -> None:
        with outer.nested() as scope:
            try:
                async with anyio.create_task_group() as tasks:
                    self._tie(scope, tasks.cancel_scope)
                    start(scope, tasks.start_soon)
            except self._cancelled as error:
                self.absorb(error, outer)


async def _settle(work: Awaitable[Any], job: Job) -> None:
    try:
        job.value = await work
    except GeneratorExit:
        raise
    except BaseException as error:
        job.error = error
    job.done.set()


class LoopThread:
    """The one event loop of a run under `execute()`. Its own thread keeps it turning during sync steps."""

    def __init__(self) -> None:
        ready = Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._thread = Thread(target=self._turn, args=(ready,), name="flowengine loop", daemon=True)
        self._thread.start()
        ready.wait()

    def _turn(self, ready: Event) -> None:
        # `asyncio.run` would wait at its end for a timed-out step's `asyncio.to_thread`.
        with closing(asyncio.new_event_loop()) as loop:
            loop.run_until_complete(self._serve(ready))

    async def _serve(self, ready: Event) -> None:
        self.runtime = current_runtime()
        threads = self.runtime.own_threads = StepThreads()
        self._stop = asyncio.Event()
        ready.set()
        await self._stop.wait()
        left_behind = asyncio.all_tasks() - {asyncio.current_task()}
        for task in left_behind:
            task.cancel()
        await asyncio.gather(*left_behind, return_exceptions=True)
        await asyncio.get_running_loop().shutdown_asyncgens()
        threads.close()

    def submit(self, work: Coroutine[Any, Any, Any]) -> Job:
        """Starts work on the loop, with the caller's context variables."""
        job, variables = Job(work.close), copy_context()

        def start() -> None:
            task = asyncio.get_running_loop().create_task(_settle(work, job), context=variables)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        self.runtime.call_soon(start)
        return job

    def close(self, timeout: float | None = None) -> None:
        """Cancels the tasks that steps left behind, and ends the thread, unless one blocks it for that long."""
        self.runtime.call_soon(self._stop.set)
        self._thread.join(timeout)
