"""Tells handlers what steps do, once what they are told of is saved."""

from typing import Any

from flowengine.core.calling import call_handlers
from flowengine.core.events import StepEvent
from flowengine.core.scope import Stopped
from flowengine.core.step import FlowStepBase
from flowengine.core.visit import Visit


async def announce_start(visit: Visit, starting: bool) -> None:
    """The last thing before an attempt's code. `starting` is False when it resumes one."""
    run, audience = visit._scope.run, visit._parent._audience
    if audience.present or run.journal is not None or visit._spec.completed is not None:
        now = run.now()
        if starting or visit._attempt_began is None:
            visit._attempt_began = now
        if visit._began is None:
            visit._began = now
    is_leaf = visit._spec.visit_type is Visit
    if audience.present and (starting or is_leaf) and not visit._undoing:
        handlers = audience.handlers("step_started")
        if handlers:
            await tell(handlers, visit)
    if is_leaf:
        if run.journal is not None and run.journal.staged:
            await run.journal.flush(visit)
        if visit._scope.cancelled:
            raise Stopped


async def announce_end(visit: Visit, step: FlowStepBase) -> None:
    """Shows a final state on the step and tells those who listen."""
    spec, run, audience = visit._spec, visit._scope.run, visit._parent._audience
    if run.is_latest:
        spec.mark = (run.latest, visit.state, visit.exception) if visit.detours else run.completed
    if visit._undoing:
        await tell(audience.handlers("step_undone"), visit)
        return
    handlers = audience.handlers("step_complete") if audience.present else ()
    if spec.completed is not None:
        handlers = spec.completed.handlers + handlers
    if handlers:
        await tell(handlers, visit)
    if spec.visit_type is not Visit and visit.attempt and visit._parent._child_path is not None:
        await step._flow_ended_inside(visit)  # type: ignore[attr-defined]


async def tell(handlers: tuple[Any, ...], visit: Visit) -> None:
    """Gives the handlers a `StepEvent` of the visit as it stands."""
    if handlers:
        run = visit._scope.run
        if run.journal is not None:
            await flush(visit)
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


async def flush(visit: Visit) -> None:
    """Puts what is staged on disk, ahead of something that can be seen from outside."""
    journal = visit._scope.run.journal
    if journal is not None and journal.staged:
        await journal.flush(visit)
