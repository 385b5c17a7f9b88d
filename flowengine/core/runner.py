"""The one step runner. Retries, timeouts, `on_error`, undo, events and saving all start from here.

`perform` and `dash` are the hot path: a step with no options, in a run that nobody watches or saves, passes
a few flags and calls nothing else of ours.
"""

from collections.abc import Coroutine
from contextlib import suppress
from time import monotonic
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from flowengine.core.announcing import announce_start, flush
from flowengine.core.calling import (
    NEVER_AWAITABLE,
    await_report,
    call_step,
    is_awaitable,
    settled,
    timeout_error,
)
from flowengine.core.clock import later
from flowengine.core.endings import apply_error, apply_report, conclude, plan_retry
from flowengine.core.entering import enter_step
from flowengine.core.errors import CannotResume, NestedTooDeep, UnsavableValue
from flowengine.core.lazy import lazy
from flowengine.core.options import NO_OPTIONS
from flowengine.core.result import Key
from flowengine.core.scope import Parked, Scope, Stopped
from flowengine.core.stacks import flattened
from flowengine.core.state import CANCEL, COMPLETE, FAIL, IDLE, JUMP, RUNNING
from flowengine.core.step import FlowStepBase, bind_quickly
from flowengine.core.visit import CURRENT, Report, Visit

if TYPE_CHECKING:
    from flowengine.core.frame import Frame

MAX_DEPTH = 150
"""How deep composites may nest."""
_SHALLOW = 16
"""A level takes up to 13 of Python's frames, so those past this many are kept off its stack."""

_ONLY_PASS_ON = frozenset({"wait", "any", "sequence", "parallel", "each", "flow"})
"""The kinds of step that do no work but their children's, each of which checks the deadline."""

_set_current = CURRENT.set
_new = object.__new__


async def perform(visit: Visit, step: FlowStepBase) -> Visit:
    """Brings a visit to its end, from wherever it stands. Gives the visit of its last attempt."""
    scope, spec, audience = visit._scope, visit._spec, visit._parent._audience
    run = scope.run
    while True:
        if scope.on_loop and monotonic() > scope.runtime.next_breath:
            await scope.runtime.breathe(scope)
        _set_current(visit)
        starting = visit.state is IDLE
        plain = starting and spec.options is NO_OPTIONS and spec.completed is None and not scope.careful
        if plain:
            visit.context = run.context
        elif not await _admit(visit, step):
            break
        if starting:
            visit.state = RUNNING
            visit.attempt += 1
        if run.is_latest:
            spec.mark = run.running
        entered = None
        try:
            try:
                if audience.present or not plain:
                    if audience.present:
                        entered = enter_step(visit)
                    await announce_start(visit, starting)
                if spec.visit_type is not Visit:
                    work = _drive(visit, step)  # type: ignore[arg-type]
                    result = await (work if visit._parent._depth < _SHALLOW else flattened(work, run))
                elif scope.calls_directly[spec.style]:
                    result = spec.call(visit) if spec.bind is None else spec.bind(step, visit).do_execute()
                    if type(result) not in NEVER_AWAITABLE:
                        result = await settled(result, scope)
                        if type(result) is CoroutineType:
                            result = await scope.runtime.resolve(result, scope)
                else:
                    result = await call_step(visit, step)
                if visit._reported:
                    await await_report(visit)
                    apply_report(visit, result)
                else:
                    visit.result = result
                    visit.state = COMPLETE
            except BaseException as error:
                apply_error(visit, error)
            if plain and not visit.detours and not audience.present and spec.completed is None:
                if run.is_latest:
                    spec.mark = run.completed
                return visit
            if visit.state is not FAIL or spec.options.retry is None or not await plan_retry(visit):
                await conclude(visit, step)
                break
        finally:
            if entered is not None:
                entered.close()
        visit = visit._again()
    return await _fall_back(visit, step) if visit._falling_back else visit


class _FirstAttempt(Visit):
    __slots__ = ("_reported", "state")  # an attribute that has a default on the class is slower to reach
    attempt = 1

    @lazy
    def key(self) -> Key:
        return self._spec.name


async def dash(frame: "Frame", scope: Scope, steps: list[FlowStepBase], start: int, end: int) -> int:
    """Takes a flow through steps that need only a call, at half the cost of `perform` for each.

    It stops at the first that needs more, before or after its call, and gives that one's index for
    `Frame.run`. It decides nothing itself: how a step ends is still up to `endings`.
    """
    audience, position, on_frame = frame._audience, frame.position, vars(frame)
    run, runtime, on_loop, calls_directly = scope.run, scope.runtime, scope.on_loop, scope.calls_directly
    awaits_directly = on_loop and not run.refuses_async
    context, running, completed = run.context, run.running, run.completed
    for at in range(start, end):
        if on_loop and monotonic() > runtime.next_breath:
            await runtime.breathe(scope)
        step = steps[at]
        spec = step._flow_spec
        if not spec.bare or scope.careful or audience.present or not calls_directly[spec.style]:
            return at
        visit = _FirstAttempt()
        visit.state = RUNNING
        visit._reported = False
        visit.context = context
        visit._parent = frame
        visit._spec = spec
        visit._scope = scope
        on_frame["last"] = visit
        _set_current(visit)
        if run.is_latest:
            spec.mark = running
        try:
            if spec.bind is None:
                call = spec.call
                result = call(visit)
            elif spec.bind is bind_quickly:  # spelt out, since the call is a tenth of such a step
                view = _new(type(step))
                view.__dict__ = step.__dict__
                view._flow_visit = visit
                result = view.do_execute()
            else:
                result = spec.bind(step, visit).do_execute()
            if result is not None:
                if awaits_directly and type(result) is CoroutineType:
                    result = await result
                elif type(result) not in NEVER_AWAITABLE and is_awaitable(result):
                    result = await runtime.resolve(result, scope)
                if result is not None:
                    if type(result) is CoroutineType:
                        result = await runtime.resolve(result, scope)
                    visit.result = result
            if visit._reported:
                await await_report(visit)
                apply_report(visit, result)
                if visit.detours:
                    break
                result = visit.result
            else:
                visit.state = COMPLETE
        except BaseException as error:
            apply_error(visit, error)
            break
        if audience.present or not spec.bare:
            break
        if run.is_latest:
            spec.mark = completed
        if result is not position:
            position = frame.position = result
    else:
        return end
    await conclude(visit, step)
    return at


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
            if journal is not None and not is_leaf:
                await journal.stage(visit)  # with the children that get a fresh start, while none is running
            await run.room.wait(visit, (), visit._retry_at, back_off=True)
            visit._retry_at = None
            if journal is not None:
                journal.begin(visit, step)  # staging ended the last tracking
        if visit.state is RUNNING and not is_leaf:
            return True  # its children decide what a cancel or a missed deadline means for them
        if scope.deadline is not None and run.now() >= scope.deadline and not _may_start_late(visit, step):
            scope.miss_deadline()
        if scope.cancelled:
            raise Stopped
        if visit.attempt == 0:
            if options.undo is not None and is_leaf and (entry := run.undo_log.still_standing(visit)):
                visit.state, visit.result = COMPLETE, entry.result
                await conclude(visit, step)
                return False
            if options.when is not None and not _won_a_race(visit) and not await _holds(visit):
                visit._end(JUMP)
                await conclude(visit, step)
                return False
            if options.undo_on_failure and journal is not None and not run.undo_log.knows(visit):
                run.undo_log.remember(visit, step)  # now, since a crash would hide that the step started
                await journal.stage(visit)
                journal.begin(visit, step)
        return True
    except BaseException as error:
        apply_error(visit, error)
    if visit.attempt or visit.state is FAIL:
        await conclude(visit, step)
    else:
        with suppress(UnsavableValue):  # it was cancelled before it began, which no value can change
            await restage(visit)
    return False


def _may_start_late(visit: Visit, step: FlowStepBase) -> bool:
    """A signal sent in time wins, however late a worker reaches its wait or the blocks round that."""
    return visit._scope.run.journal is not None and getattr(type(step), "step_kind", None) in _ONLY_PASS_ON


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
        raise NestedTooDeep(
            f"step {frame.step_name!r} is nested over {MAX_DEPTH} deep, or contains itself; use a loop"
        )
    frame._kind, frame._child_path = step.step_kind, frame.path
    own = step.__dict__.get("_flow_audience")
    if own is None:
        frame._audience = parent._audience
    elif parent._child_path is None and frame._replaces is None:
        frame._audience = scope.run.audience
    else:
        frame._audience = own.within(parent._audience)
    try:
        if timeout is None:
            return await step.drive(frame)
        if frame._deadline is None:
            if frame._kind not in ("wait", "any"):
                scope.runtime.warm_up()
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
        if frame.last is not None and vars(frame.last).get("_scope") is scope and not frame.last.ended:
            frame.last._scope = timed  # `work` may be `frame.run(...)`, which has already seated its child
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
    if visit._parent is visit._scope.run.top:  # a flow hears of its own on_error step, though not of itself
        visit._parent._audience = visit._scope.run.audience
    stand_in = await perform(stand_in, handler)
    original, raised = visit.failures, visit.exception
    if visit._given_up and visit._spec.visit_type is Visit:
        visit = visit._again()  # the abandoned code still holds the old one, whose context stays shut
    visit._take(stand_in)
    if stand_in.state is JUMP and not stand_in.attempt:
        visit._end(FAIL)  # its `when` was false, so nothing handled the failure
    if visit.state is FAIL or visit.state is CANCEL:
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
    """Saves a visit that ended with no attempt, or was changed after its end."""
    journal = visit._scope.run.journal
    if journal is not None:
        await journal.stage(visit)
