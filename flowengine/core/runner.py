"""The one step runner. Retries, timeouts, `on_error`, undo, events and saving all happen here.

`perform` is the hot path: a step with no options, in a run that nobody watches or saves, passes a few
flags and calls none of the functions below it.
"""

from collections.abc import Collection, Coroutine
from time import monotonic
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from flowengine.core.calling import (
    NEVER_AWAITABLE,
    await_report,
    call_handlers,
    call_step,
    is_awaitable,
    timeout_error,
)
from flowengine.core.clock import later
from flowengine.core.context import ContextView
from flowengine.core.errors import CannotResume, DefinitionError, JumpError, UnsavableValue
from flowengine.core.events import StepEvent
from flowengine.core.options import NO_OPTIONS
from flowengine.core.scope import Parked, Stopped
from flowengine.core.state import CANCEL, COMPLETE, FAIL, IDLE, JUMP, RUNNING
from flowengine.core.step import FlowStepBase, bind
from flowengine.core.visit import CURRENT, Report, Visit

if TYPE_CHECKING:
    from flowengine.core.frame import Frame

MAX_DEPTH = 150
"""How deep composites may nest, which keeps the runner within Python's default recursion limit."""

_set_current = CURRENT.set


async def perform(visit: Visit, step: FlowStepBase) -> Visit:
    """Brings a visit to its end, from wherever it stands. Gives the visit of its last attempt."""
    spec = visit._spec
    scope = visit._scope
    run = scope.run
    audience = visit._parent._audience
    if scope.on_loop and monotonic() > scope.runtime.next_breath:
        await scope.runtime.breathe(scope)
    _set_current(visit)
    visit.context = run.context
    plain = spec.options is NO_OPTIONS and not scope.careful and visit.state is IDLE
    if not plain and not await _admit(visit, step):
        return visit if visit.ended else await _fall_back(visit, step)
    while True:
        starting = visit.state is IDLE
        if starting:
            visit.state = RUNNING
            visit.attempt += 1
        if run.is_latest:
            spec.mark = run.running
        try:
            if audience.present or not plain:
                await _announce_start(visit, starting)
            if scope.calls_directly[spec.style]:
                result = spec.call(bind(step, visit) if spec.bound else visit)
                if type(result) not in NEVER_AWAITABLE:
                    if type(result) is CoroutineType and scope.on_loop and not run.refuses_async:
                        result = await result
                    elif is_awaitable(result):
                        result = await scope.runtime.resolve(result, scope)
            elif spec.visit_type is Visit:
                result = await call_step(visit, bind(step, visit) if spec.bound else visit)
            else:
                result = await _drive(visit, step)  # type: ignore[arg-type]
            if visit._reported:
                await await_report(visit)
                _apply_report(visit, result)
            else:
                visit.result = result
                visit.state = COMPLETE
        except BaseException as error:
            _apply_error(visit, error)
        if plain and not visit.detours and not audience.present and spec.completed is None:
            if run.is_latest:
                spec.mark = run.completed
            return visit
        plain = False
        if visit.state is FAIL and spec.options.retry is not None and await _plan_retry(visit):
            visit = visit._again()
            _set_current(visit)
            if await _admit(visit, step):
                continue
            return visit
        await _conclude(visit, step)
        return visit if visit.ended else await _fall_back(visit, step)


async def _admit(visit: Visit, step: FlowStepBase) -> bool:
    """Does what comes before an attempt. False if there is to be none."""
    scope, options = visit._scope, visit._spec.options
    run, journal = scope.run, scope.run.journal
    is_leaf = visit._spec.visit_type is Visit
    if journal is not None:
        if visit.ended:
            return False
        if run.halting and (is_leaf or visit.state is IDLE):
            raise Parked
        journal.begin(visit, step)
    else:
        visit.context = run.context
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
            if options.when is not None and not await _holds(visit):
                visit._end(JUMP)
                await _conclude(visit, step)
                return False
            if options.undo_on_failure and journal is not None:
                run.undo_log.remember(visit, step)  # now, since a crash would hide that the step started
                await journal.stage(visit)
        return True
    except BaseException as error:
        _apply_error(visit, error)
    if visit.attempt or visit.state is FAIL:
        await _conclude(visit, step)
    return False


async def _holds(visit: Visit) -> bool:
    scope, when = visit._scope, visit._spec.options.when
    assert when is not None
    await _flush(visit)
    answer: Any = when(visit.context)
    return bool(await scope.runtime.resolve(answer, scope) if is_awaitable(answer) else answer)


async def _announce_start(visit: Visit, starting: bool) -> None:
    run, audience = visit._scope.run, visit._parent._audience
    if audience.present or run.journal is not None:
        now = run.now()
        if starting or visit._attempt_began is None:
            visit._attempt_began = now
        if visit._began is None:
            visit._began = now
    is_leaf = visit._spec.visit_type is Visit
    if audience.present and (starting or is_leaf) and not visit._undoing:
        handlers = audience.handlers("step_started")
        if handlers:
            await _tell(handlers, visit)
    if is_leaf:
        if run.journal is not None and run.journal.staged:
            await run.journal.flush(visit)
        if visit._scope.cancelled:
            raise Stopped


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


def _apply_report(visit: Visit, returned: Any) -> None:
    report = visit._report or (Report(CANCEL) if visit._saw_cancel else Report(COMPLETE, returned))
    visit.state, visit.result, visit.failures = report.state, report.result, report.failures
    target = visit._next_flow if report.jump_to is None else report.jump_to
    if report.finishes:
        visit.finishes = True
    elif report.skips_next:
        visit.skips_next = True
    elif report.state is COMPLETE or report.state is JUMP:
        visit.jump_to = target
    visit.detours = report.state is not COMPLETE or report.finishes or report.skips_next or target is not None


def _apply_error(visit: Visit, error: BaseException) -> None:
    scope = visit._scope
    if isinstance(error, Parked | GeneratorExit):
        raise error
    if isinstance(error, Exception):
        visit._fail(error)
    elif isinstance(error, Stopped) or scope.runtime.absorb(error, scope):
        visit._given_up = True
        visit._end(CANCEL)
    elif type(error).__name__ == "CancelledError":  # of something that the step awaited, not of the run
        visit._fail(error)
    else:
        scope.run.interrupt(error)
        visit._given_up = True
        visit._end(CANCEL)
    if visit._given_up and visit._spec.visit_type is Visit:
        if isinstance(visit.context, ContextView):
            visit.context.shut(visit.step_name)
        if visit._on_give_up is not None:
            visit._on_give_up()


def _is_mistake(visit: Visit) -> bool:
    """A bad jump is a fault in the flow itself, which no option may hide."""
    return any(isinstance(failure.exception, JumpError) for failure in visit.failures)


async def _plan_retry(visit: Visit) -> bool:
    """Decides whether a failed attempt is followed by another, and records when."""
    scope, retry = visit._scope, visit._spec.options.retry
    assert retry is not None
    if scope.cancelled or any(isinstance(f.exception, JumpError | UnsavableValue) for f in visit.failures):
        return False
    try:
        waits = [retry.wait_after(visit.attempt, failure.exception) for failure in visit.failures]
    except Exception as error:
        visit._end(FAIL, (*visit.failures, visit._failure(error)))
        return False
    if None in waits:
        return False
    visit._retry_at = later(scope.run.now(), max(wait or 0 for wait in waits))
    if scope.run.journal is not None:
        try:
            await scope.run.journal.stage(visit, attempt_ended=True)
        except UnsavableValue as error:
            visit._retry_at = None
            visit._end(FAIL, (*visit.failures, visit._failure(error)))
            return False
    await _tell(visit._parent._audience.handlers("step_retrying"), visit)
    if scope.on_loop:
        await scope.runtime.breathe(scope)  # endless retries with no delay must not starve the loop
    return True


async def _conclude(visit: Visit, step: FlowStepBase, *, own_end: bool = True) -> None:
    """Records a final state and announces it. `own_end` is False after an `on_error` step."""
    run, options = visit._scope.run, visit._spec.options
    visit._retry_at = None
    did_its_work = visit.state is COMPLETE or visit.jump_to is not None
    if visit.jump_to is not None and own_end:
        _check_jump(visit, visit.jump_to)
    if visit.state is COMPLETE and options.into is not None:
        visit.context[options.into] = visit.result
    while True:
        if visit.state is FAIL and not _is_mistake(visit):
            visit._falling_back = own_end and options.on_error is not None and not visit._scope.cancelled
            visit.handled = options.optional and not visit._falling_back
        if options.undo is not None and own_end and visit.attempt:
            run.undo_log.settle(visit, step, did_its_work)
        if run.journal is None:
            break
        try:
            await run.journal.stage(visit, attempt_ended=own_end)
            break
        except UnsavableValue as error:
            visit._end(FAIL, (*visit.failures, visit._failure(error)))
            did_its_work = False
    if own_end:
        await announce_end(visit, step)


def _check_jump(visit: Visit, target: object) -> None:
    reachable: list[Collection[str]] = []
    at = visit
    while at._parent._child_path is not None:
        if at._parent.jump_targets is not None:
            reachable.append(at._parent.jump_targets(at.key))
            if isinstance(target, str) and target in reachable[-1]:
                return
        at = at._parent
    if at._origin is None:  # a redo goes nowhere, since the run has already taken the jump
        names = [repr(name) for names in reachable for name in names]
        shown = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
        ahead = f"the steps ahead are {shown}" if names else "no step lies ahead"
        visit._fail(JumpError(f"step {visit.step_name!r} cannot jump to {target!r}: {ahead}"))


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
    visit._take(stand_in)
    if visit.failed or visit.state is CANCEL:
        seen = [raised, *(failure.exception for failure in original)]
        new = [failure for failure in visit.failures if not any(failure.exception is e for e in seen)]
        visit.failures = (*original, *new)
    visit._falling_back, visit._fallback = False, None
    visit.context = visit._scope.run.context
    if visit._scope.run.journal is not None:
        visit._scope.run.journal.begin(visit, step)
    await _conclude(visit, step, own_end=False)
    return visit


async def announce_end(visit: Visit, step: FlowStepBase) -> None:
    """Shows a final state on the step and tells those who listen."""
    spec, run, audience = visit._spec, visit._scope.run, visit._parent._audience
    if run.is_latest:
        spec.mark = (run.latest, visit.state, visit.exception) if visit.detours else run.completed
    if visit._undoing:
        await _tell(audience.handlers("step_undone"), visit)
        return
    handlers = audience.handlers("step_complete") if audience.present else ()
    if spec.completed is not None:
        handlers = spec.completed.handlers + handlers
    if handlers:
        await _tell(handlers, visit)
    if spec.visit_type is not Visit and visit.attempt and visit._parent._child_path is not None:
        await step._flow_ended_inside(visit)  # type: ignore[attr-defined]


async def _tell(handlers: tuple[Any, ...], visit: Visit) -> None:
    if handlers:
        run = visit._scope.run
        if run.journal is not None:
            await _flush(visit)
        duration = 0.0 if visit._began is None else run.now() - visit._began
        exception = visit.exception if visit.failures else None
        event = StepEvent(
            run.id,
            visit._spec.name,
            visit.path,
            visit.state,
            visit.attempt,
            exception,
            duration,
            visit._index,
            visit._total,
        )
        await call_handlers(handlers, event, visit._scope)


async def _flush(visit: Visit) -> None:
    journal = visit._scope.run.journal
    if journal is not None and journal.staged:
        await journal.flush(visit)


async def restage(visit: Visit) -> None:
    """Saves a visit that was changed after its end."""
    journal = visit._scope.run.journal
    if journal is not None:
        await journal.stage(visit)
