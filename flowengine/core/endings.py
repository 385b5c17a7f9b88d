"""What the end of an attempt means: a state, perhaps a retry, and what is recorded of it."""

from collections.abc import Collection
from typing import Any

from flowengine.core.announcing import announce_end, tell
from flowengine.core.calling import is_stray_cancel
from flowengine.core.clock import later
from flowengine.core.context import ContextView
from flowengine.core.errors import JumpError, UnsavableValue
from flowengine.core.scope import Parked, Stopped
from flowengine.core.state import CANCEL, COMPLETE, FAIL, JUMP
from flowengine.core.step import FlowStepBase
from flowengine.core.visit import Report, Visit


def apply_report(visit: Visit, returned: Any) -> None:
    """Ends an attempt whose code returned after it reported or saw a cancel."""
    report = visit._report or (Report(CANCEL) if visit._saw_cancel else Report(COMPLETE, returned))
    visit.state, visit.result, visit.failures = report.state, report.result, report.failures
    target = visit._next_flow if report.jump_to is None else report.jump_to
    if report.finishes:
        visit.finishes = True
    elif report.skips_next:
        visit.skips_next = True
        if visit._deferred is None:  # this report carries no result, so the returned one stands
            visit.result = returned
    elif report.state is COMPLETE or report.state is JUMP:
        visit.jump_to = target
    visit.detours = report.state is not COMPLETE or report.finishes or report.skips_next or target is not None


def apply_error(visit: Visit, error: BaseException) -> None:
    """Ends an attempt whose code raised."""
    scope = visit._scope
    if type(error) is RuntimeError and error.args == ("coroutine raised StopIteration",):
        error = error.__cause__ or error  # Python wrapped it on its way through our coroutines
    if isinstance(error, Parked | GeneratorExit):
        raise error
    if isinstance(error, Exception):
        visit._fail(error)
    elif isinstance(error, Stopped) or scope.runtime.absorb(error, scope):
        visit._given_up = True
        visit._end(CANCEL)
    elif is_stray_cancel(error):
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


async def plan_retry(visit: Visit) -> bool:
    """Decides whether a failed attempt is followed by another, and records when."""
    scope, retry = visit._scope, visit._spec.options.retry
    assert retry is not None
    if (
        scope.cancelled
        or visit.mistaken
        or any(isinstance(f.exception, UnsavableValue) for f in visit.failures)
    ):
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
    await tell(visit._parent._audience.handlers("step_retrying"), visit)
    if scope.on_loop:
        await scope.runtime.breathe(scope)  # endless retries with no delay must not starve the loop
    return True


async def conclude(visit: Visit, step: FlowStepBase, *, own_end: bool = True) -> None:
    """Records a final state and announces it. `own_end` is False after an `on_error` step."""
    run, options = visit._scope.run, visit._spec.options
    visit._retry_at = None
    did_its_work = visit.state is COMPLETE or visit.jump_to is not None
    if visit.jump_to is not None and own_end:
        _check_jump(visit, visit.jump_to)
    if visit.state is COMPLETE and options.into is not None:
        visit.context[options.into] = visit.result
    while True:
        if visit.state is FAIL and not visit.mistaken:
            visit._falling_back = own_end and options.on_error is not None and not visit._scope.cancelled
            visit.handled = (options.optional or visit.handled) and not visit._falling_back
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
