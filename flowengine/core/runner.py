"""The one step runner. Retries, timeouts, `on_error`, undo, events and saving all start from here.

`perform` is the hot path: a step with no options, in a run that nobody watches or saves, passes a few
flags and calls nothing else of ours.
"""

from collections.abc import Coroutine, Iterator
from time import monotonic
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from flowengine.core.announcing import announce_start, flush
from flowengine.core.calling import (
    NEVER_AWAITABLE,
    await_report,
    call_step,
    is_awaitable,
    timeout_error,
)
from flowengine.core.clock import later
from flowengine.core.endings import apply_error, apply_report, conclude, plan_retry
from flowengine.core.errors import CannotResume, DefinitionError
from flowengine.core.options import NO_OPTIONS
from flowengine.core.scope import Parked, Stopped
from flowengine.core.state import CANCEL, COMPLETE, FAIL, IDLE, JUMP, RUNNING
from flowengine.core.step import FlowStepBase
from flowengine.core.visit import CURRENT, Report, Visit

if TYPE_CHECKING:
    from flowengine.core.frame import Frame

MAX_DEPTH = 150
"""How deep composites may nest, which keeps the runner within Python's default recursion limit."""

_set_current = CURRENT.set


async def perform(visit: Visit, step: FlowStepBase, following: Iterator[FlowStepBase] | None = None) -> Visit:
    """Brings a visit to its end, from wherever it stands. Gives the visit of its last attempt.

    Each turn of the loop is one attempt: at this step again or, once it has simply completed, at the next of
    `following` (see `Frame.run`). Going on here saves a third of a short step's time.
    """
    frame, scope, spec = visit._parent, visit._scope, visit._spec
    run, audience = scope.run, frame._audience
    fresh = visit.state is IDLE
    while True:
        if scope.on_loop and monotonic() > scope.runtime.next_breath:
            await scope.runtime.breathe(scope)
        _set_current(visit)
        plain = fresh and spec.options is NO_OPTIONS and not scope.careful
        if plain:
            visit.context = run.context
            visit.attempt = 1
        elif await _admit(visit, step):
            fresh = visit.state is IDLE
            visit.attempt += fresh
        else:
            break
        visit.state = RUNNING
        if run.is_latest:
            spec.mark = run.running
        try:
            if audience.present or not plain:
                await announce_start(visit, fresh)
            call, bind = spec.call, spec.bind
            if scope.calls_directly[spec.style]:
                result = call(visit if bind is None else bind(step, visit))
                if result is not None and type(result) not in NEVER_AWAITABLE:
                    if type(result) is CoroutineType and scope.on_loop and not run.refuses_async:
                        result = await result
                    elif is_awaitable(result):
                        result = await scope.runtime.resolve(result, scope)
            elif spec.visit_type is Visit:
                result = await call_step(visit, visit if bind is None else bind(step, visit))
            else:
                result = await _drive(visit, step)  # type: ignore[arg-type]
            if visit._reported:
                await await_report(visit)
                apply_report(visit, result)
                plain, result = plain and not visit.detours, visit.result
            else:
                visit.result = result
                visit.state = COMPLETE
        except BaseException as error:
            apply_error(visit, error)
            plain = False
        if plain and not audience.present and spec.completed is None:
            if run.is_latest:
                spec.mark = run.completed
            if following is None or (successor := next(following, None)) is None:
                return visit
            frame.position, step = result, successor
            spec = step._flow_spec
            visit = frame.last = spec.visit_type()
            visit.key = spec.name
            visit._parent = frame
            visit._spec = spec
            visit._scope = scope
        elif visit.state is FAIL and spec.options.retry is not None and await plan_retry(visit):
            visit = visit._again()
        else:
            await conclude(visit, step)
            break
    return await _fall_back(visit, step) if visit._falling_back else visit


async def _admit(visit: Visit, step: FlowStepBase) -> bool:
    """Does what comes before an attempt. False if there is to be none."""
    scope, options = visit._scope, visit._spec.options
    run, journal = scope.run, scope.run.journal
    is_leaf = visit._spec.visit_type is Visit
    if not visit._given_up:  # else its code may still be running, and must not get the context back
        visit.context = run.context
    if journal is not None:
        if visit.ended:
            return False
        if run.halting and (is_leaf or visit.state is IDLE):
            raise Parked
        journal.begin(visit, step)
    if visit.state is not IDLE and visit.state is not RUNNING:
        return False
    try:
        if visit._retry_at is not None:
            await run.room.wait(visit, (), visit._retry_at, back_off=True)
            visit._retry_at = None
        if visit.state is RUNNING and not is_leaf:
            return True  # its children decide what a cancel or a missed deadline means for them
        if scope.deadline is not None and run.now() >= scope.deadline:
            scope.miss_deadline()
        if scope.cancelled:
            raise Stopped
        if visit.attempt == 0:
            if options.when is not None and not _won_a_race(visit) and not await _holds(visit):
                visit._end(JUMP)
                await conclude(visit, step)
                return False
            if options.undo_on_failure and journal is not None:
                run.undo_log.remember(visit, step)  # now, since a crash would hide that the step started
                await journal.stage(visit)
        return True
    except BaseException as error:
        apply_error(visit, error)
    if visit.attempt or visit.state is FAIL:
        await conclude(visit, step)
    return False


def _won_a_race(visit: Visit) -> bool:
    """An `AnyOf` asked its waits' `when` as it began, and has since consumed the winner's signal."""
    return visit._parent._kind == "any"


async def _holds(visit: Visit) -> bool:
    scope, when = visit._scope, visit._spec.options.when
    assert when is not None
    await flush(visit)
    answer: Any = when(visit.context)
    return bool(await scope.runtime.resolve(answer, scope) if is_awaitable(answer) else answer)


async def _drive(frame: "Frame", step: Any) -> Any:
    """Runs one attempt of a composite."""
    parent, scope, timeout = frame._parent, frame._scope, frame._spec.options.timeout
    frame._depth = parent._depth + 1
    if frame._depth > MAX_DEPTH:
        raise DefinitionError(f"step {frame.step_name!r} is nested over {MAX_DEPTH} deep; use a loop")
    frame._kind, frame._child_path = step.step_kind, frame.path
    own = step.__dict__.get("_flow_audience")
    if own is None:
        frame._audience = parent._audience
    elif parent._child_path is None:
        frame._audience = scope.run.audience
    else:
        frame._audience = own.within(parent._audience)
    try:
        if timeout is None:
            return await step.drive(frame)
        if frame._deadline is None:
            frame._deadline = later(scope.run.now(), timeout)
        in_time, result = await within_deadline(frame, frame._deadline, step.drive(frame))
        if in_time:
            return result
        earlier = frame._report.failures if frame._report else ()
        frame._report = Report(FAIL, failures=(*earlier, frame._failure(timeout_error(frame))))
        frame._reported = True
    except CannotResume as reason:
        if scope.run.journal is None:
            raise
        scope.run.hold(str(reason))
        raise Parked from None
    except Exception as error:
        if frame.last is None or frame.last.exception is not error:
            raise
        # The composite let its child's failure pass, so it still belongs to the child.
        frame._report, frame._reported = Report(FAIL, failures=frame.last.failures), True
    finally:
        _set_current(frame)


async def within_deadline(
    frame: "Frame", deadline: float, work: Coroutine[Any, Any, Any]
) -> tuple[bool, Any]:
    """See `Frame.until`."""
    scope = frame._scope
    with scope.nested() as timed:
        timed.set_deadline(deadline)
        frame._scope = timed
        try:
            result = await scope.runtime.within(timed, scope, work)
            if not timed.timed_out or scope.cancelled:
                return True, result
        except Stopped:
            if not timed.timed_out or scope.cancelled:
                raise
        finally:
            frame._scope = scope
    return False, None


async def _fall_back(visit: Visit, step: FlowStepBase) -> Visit:
    """Runs the `on_error` step, whose outcome becomes the visit's own."""
    handler = visit._spec.options.on_error
    assert handler is not None
    stand_in = visit._fallback
    if stand_in is None:
        stand_in = visit._fallback = handler._flow_spec.visit_type()
    stand_in.key, stand_in._turn, stand_in._memo = visit.key, visit._turn, visit._memo
    stand_in._parent, stand_in._spec, stand_in._scope = visit._parent, handler._flow_spec, visit._scope
    stand_in._replaces, stand_in._fallbacks, stand_in.error = visit, visit._fallbacks + 1, visit.exception
    if visit._origin is not None:
        last = visit._origin[-1]._replace(name=handler.step_name, fallbacks=stand_in._fallbacks)
        stand_in._origin = (*visit._origin[:-1], last)
    stand_in = await perform(stand_in, handler)
    original, raised = visit.failures, visit.exception
    if visit._given_up and visit._spec.visit_type is Visit:
        visit = visit._again()  # the abandoned code still holds the old one, whose context stays shut
    visit._take(stand_in)
    if stand_in.state is JUMP and not stand_in.attempt:
        visit._end(FAIL)  # its `when` was false, so nothing handled the failure
    if visit.failed or visit.state is CANCEL:
        seen = [raised, *(failure.exception for failure in original)]
        new = [failure for failure in visit.failures if not any(failure.exception is e for e in seen)]
        visit.failures = (*original, *new)
    visit._falling_back, visit._fallback = False, None
    visit.context = visit._scope.run.context
    if visit._scope.run.journal is not None:
        visit._scope.run.journal.begin(visit, step)
    await conclude(visit, step, own_end=False)
    return visit


async def restage(visit: Visit) -> None:
    """Saves a visit that was changed after its end."""
    journal = visit._scope.run.journal
    if journal is not None:
        await journal.stage(visit)
