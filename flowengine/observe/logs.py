"""Events as structlog lines."""

from typing import Any

import structlog

from flowengine.core.events import FlowEvents, StepEvent
from flowengine.core.result import FlowResult
from flowengine.core.state import COMPLETE, FAIL


def log_events(source: FlowEvents, logger: Any = None) -> None:
    """Logs every event of a flow or an `Engine`. The application configures structlog's output."""
    log = structlog.get_logger("flowengine") if logger is None else logger

    def step_logger(name: str) -> Any:
        def write(event: StepEvent) -> None:
            fields: dict[str, Any] = {
                "run_id": event.run_id,
                "step": event.step_name,
                "path": "/".join(event.path),
                "attempt": event.attempt,
            }
            if event.index is not None:
                fields.update(index=event.index, total=event.total)
            if name != "step_started":
                fields.update(state=event.state.name, duration=round(event.duration, 6))
            if event.exception is not None:
                fields["error"] = repr(event.exception)
            (log.warning if event.state is FAIL else log.info)(name, **fields)

        return write

    def write_end(result: FlowResult) -> None:
        write = log.info if result.state is COMPLETE else log.warning
        write("flow_complete", run_id=result.id, flow=result.flow, state=result.state.name)

    for name in ("step_started", "step_retrying", "step_complete", "step_undone"):
        getattr(source, name).subscribe(step_logger(name))
    source.flow_execute_complete.subscribe(write_end)
