"""Events as structlog lines."""

from typing import Any

import structlog
from structlog.contextvars import bound_contextvars

from flowengine.core.entering import RunEntry, StepEntry
from flowengine.core.events import FlowEvents, StepEvent
from flowengine.core.result import FlowResult
from flowengine.core.state import COMPLETE, FAIL
from flowengine.observe.arguments import check_source
from flowengine.observe.text import one_line

_LONGEST_ERROR = 2_000


def log_events(source: FlowEvents, logger: Any = None) -> None:
    """Logs every event of a flow or an `Engine`, and adds `run_id` and `step` to the lines that steps write.

    The application configures structlog's output, and keeps `merge_contextvars` among its processors.
    """
    check_source(source, "log_events")
    log = structlog.get_logger("flowengine") if logger is None else logger

    def step_logger(name: str) -> Any:
        def write(event: StepEvent) -> None:
            fields: dict[str, Any] = {
                "run_id": one_line(event.run_id),
                "step": one_line(event.step_name),
                "path": one_line("/".join(event.path)),
                "attempt": event.attempt,
            }
            if event.index is not None:
                fields.update(index=event.index, total=event.total)
            if name != "step_started":
                fields.update(state=event.state.name, duration=round(event.duration, 6))
            if event.exception is not None:
                fields["error"] = one_line(repr(event.exception), _LONGEST_ERROR)
            (log.warning if event.state is FAIL else log.info)(name, **fields)

        return write

    def write_end(result: FlowResult) -> None:
        write = log.info if result.state is COMPLETE else log.warning
        write(
            "flow_complete", run_id=one_line(result.id), flow=one_line(result.flow), state=result.state.name
        )

    for name in ("step_started", "step_retrying", "step_complete", "step_undone"):
        getattr(source, name).subscribe(step_logger(name))
    source.flow_execute_complete.subscribe(write_end)
    source.run_entered.subscribe(_bind_run)
    source.step_entered.subscribe(_bind_step)


def _bind_run(entry: RunEntry) -> object:
    return bound_contextvars(run_id=one_line(entry.id))


def _bind_step(entry: StepEntry) -> object:
    visit = entry.visit
    return bound_contextvars(run_id=one_line(visit.run_id), step=one_line(visit.step_name))
