"""Calls user code where it belongs: here, on a thread or on the loop, and under its timeout."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from time import monotonic
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from flowengine.core.context import ContextView
from flowengine.core.errors import StepTimeout
from flowengine.core.logs import log_error
from flowengine.core.runtime import Job
from flowengine.core.scope import Parked, Scope, Stopped
from flowengine.core.spec import code_flags
from flowengine.core.visit import CURRENT, Visit

if TYPE_CHECKING:
    from flowengine.core.frame import Frame

NEVER_AWAITABLE = frozenset({type(None), bool, int, float, str, bytes, tuple, list, dict})


def is_awaitable(value: object) -> bool:
    """`inspect.isawaitable`, quick for the usual results."""
    return type(value) not in NEVER_AWAITABLE and inspect.isawaitable(value)


def settled(result: Any, scope: Scope) -> Awaitable[Any]:
    """What to await for the final value of something that a step returned."""
    if type(result) is CoroutineType and scope.on_loop and not scope.run.refuses_async:
        return result  # unwrapped, since every layer is paid for again each time the step suspends
    return scope.runtime.resolve(result, scope) if is_awaitable(result) else _as_it_is(result)


async def _as_it_is(value: Any) -> Any:
    return value


async def call_step(visit: Visit, step: object) -> Any:
    """Runs one attempt's code when it needs a thread or a timeout."""
    spec, scope = visit._spec, visit._scope
    fn, args = (spec.call, (visit,)) if spec.bind is None else (spec.bind(step, visit).do_execute, ())
    if spec.options.timeout is None and scope.deadline is None:
        return await _call(scope, fn, args, threaded=True)
    if scope.run.journal is None:
        visit.context = ContextView(visit.context)
    if spec.is_async:
        scope.runtime.warm_up()

    async def attempt(timed: Scope) -> Any:
        visit._scope = timed
        try:
            result = await _call(timed, fn, args, threaded=not spec.is_async)
            await await_report(visit)
            return result
        finally:
            visit._given_up = timed.timed_out
            visit._scope = scope

    return await _timed(visit, spec.options.timeout, attempt)


async def await_report(visit: Visit) -> None:
    """If the step deferred, waits for its report."""
    report, scope, withdraw = visit._deferred, visit._scope, visit._on_give_up
    if report is None or await scope.wait(report):
        return
    # Work that an executor has begun is a running sync step: a cancel waits for it, so that it can be undone.
    if withdraw is None or withdraw() or not await scope.wait(report, patient=True):
        raise Stopped


async def share_loop(scope: Scope) -> None:
    """Lets other tasks run, if this one has kept the event loop for long enough."""
    if scope.on_loop and monotonic() > scope.runtime.next_breath:
        await scope.runtime.breathe(scope)


async def call_for_frame(
    frame: "Frame", fn: Callable[..., Any], args: tuple[Any, ...], inline: bool, unseen: bool
) -> Any:
    """See `Frame.call`."""
    scope = frame._scope
    journal = scope.run.journal
    await share_loop(scope)
    if journal is not None and journal.staged and not unseen:
        await journal.flush(frame)
    if journal is not None and frame._memo is not None:
        journal.hold_arguments(frame)
    CURRENT.set(frame)
    blocks = not inline and (scope.on_loop or scope.deadline is not None) and not _is_async(fn)
    if scope.cancelled:
        with scope.shield() as shield:
            threaded = blocks and scope.on_loop
            return await scope.runtime.within(shield, scope, _call(shield, fn, args, threaded))
    if scope.deadline is not None and scope.run.now() < scope.deadline:
        return await _timed(frame, None, lambda timed: _call(timed, fn, args, blocks))
    return await _call(scope, fn, args, blocks)


async def call_handlers(
    handlers: tuple[Callable[[Any], object], ...], argument: object, scope: Scope
) -> None:
    """Tells each handler, even in a cancelled run. One that raises is logged and changes nothing."""
    for handler in handlers:
        try:
            answer = handler(argument)
            if answer is not None and is_awaitable(answer):
                await scope.runtime.resolve_shielded(answer, scope)  # type: ignore[arg-type]
        except Stopped:
            pass
        except (GeneratorExit, Parked):
            raise
        except BaseException as error:
            if isinstance(error, Exception) or is_stray_cancel(error):
                log_error(f"event handler {handler!r} raised", error)
            else:
                scope.run.interrupt(error)


def is_stray_cancel(error: BaseException) -> bool:
    """For an error that the runtime did not absorb: whether user code awaited something that was cancelled."""
    return type(error).__name__ == "CancelledError"  # by name, since asyncio is slow to import


def timeout_error(visit: Visit) -> StepTimeout:
    """For a visit that outlasted its own `timeout`."""
    return StepTimeout(f"step {visit.step_name!r} timed out after {visit._spec.options.timeout:g} s")


def _is_async(fn: object) -> bool:
    return code_flags(fn) & inspect.CO_COROUTINE != 0


async def _call(scope: Scope, fn: Callable[..., Any], args: tuple[Any, ...], threaded: bool) -> Any:
    result = await scope.runtime.in_thread(Job(fn, *args), scope) if threaded else fn(*args)
    return await scope.runtime.resolve(result, scope) if is_awaitable(result) else result


async def _timed(
    visit: Visit, timeout: float | None, work: Callable[[Scope], Coroutine[Any, Any, Any]]
) -> Any:
    """Runs work until its own timeout or the enclosing deadline, whichever is first."""
    scope = visit._scope
    remaining = None if scope.deadline is None else scope.deadline - scope.run.now()
    own = timeout is not None and (remaining is None or timeout < remaining)
    with scope.nested() as timed:
        timed.timer = monotonic() + ((timeout if own else remaining) or 0)
        try:
            result = await scope.runtime.within(timed, scope, work(timed))
            if not timed.timed_out:
                return result
        except (Exception, Stopped):
            if not timed.timed_out:
                raise
    visit._given_up = True
    if own and not scope.cancelled:
        raise timeout_error(visit)
    if not own:
        scope.miss_deadline()
    raise Stopped
