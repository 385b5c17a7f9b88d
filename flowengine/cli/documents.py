"""What `--json` writes. Programs rely on these fields, so add to them and never rename one."""

from datetime import datetime
from typing import Any

from flowengine import Attempt, FlowResult, Outline, RunInfo
from flowengine.durable import Place, RunDetail, traceback_text
from flowengine.observe.text import error_line
from flowengine.observe.values import jsonable

Document = dict[str, Any]


def of_info(run: RunInfo) -> Document:
    return {
        "id": run.id,
        "flow": run.flow,
        "state": run.state.name,
        "created_at": _time(run.created_at),
        "updated_at": _time(run.updated_at),
        "due_at": _time(run.due_at),
        "leased_until": _time(run.leased_until),
        "priority": run.priority,
        "waiting_for": run.waiting_for,
        "reason": run.reason,
        "number": run.number,
    }


def of_result(result: FlowResult) -> Document:
    return {
        "id": result.id,
        "flow": result.flow,
        "state": result.state.name,
        "waiting_for": result.waiting_for,
        "reason": result.reason,
        "result": jsonable(result.result),
        "context": jsonable(result.context),
        "failures": [
            {
                "path": failure.path,
                "index": failure.index,
                "error": error_line(failure.exception),
                "traceback": traceback_text(failure.exception),
            }
            for failure in result.failures
        ],
    }


def of_detail(detail: RunDetail, history: list[Attempt]) -> Document:
    return {
        **of_info(detail.info),
        **of_result(detail.result),
        "topics": detail.topics,
        "cancel_requested": detail.cancel_requested,
        "places": [_of_place(place) for place in detail.places],
        "signals": [
            {"topic": signal.topic, "payload": jsonable(signal.payload), "sent_at": _time(signal.sent_at)}
            for signal in detail.signals
        ],
        "history": [_of_attempt(attempt) for attempt in history],
    }


def _of_place(place: Place) -> Document:
    from flowengine.workflows import Paused  # late: `list` has no need of it

    document = {
        "path": place.path,
        "kind": place.kind,
        "state": place.state.name,
        "attempt": place.attempt,
        "index": place.index,
        "started_at": _time(place.started_at),
        "retry_at": _time(place.retry_at),
    }
    if paused := Paused.of(place):
        document |= {"pause": paused.name, "file": paused.file, "line": paused.line}
        document["locals"] = jsonable(paused.locals)
    return document


def _of_attempt(attempt: Attempt) -> Document:
    return {
        "step": attempt.step_name,
        "path": attempt.path,
        "index": attempt.index,
        "kind": attempt.kind,
        "attempt": attempt.attempt,
        "state": attempt.state.name,
        "started_at": _time(attempt.started_at),
        "ended_at": _time(attempt.ended_at),
        "error": attempt.error,
        "traceback": attempt.traceback,
    }


def of_outline(outline: Outline) -> Document:
    return {
        **outline._asdict(),
        "children": [of_outline(child) for child in outline.children],
        "edges": [edge._asdict() for edge in outline.edges],
        "on_error": outline.on_error and of_outline(outline.on_error),
    }


def _time(when: datetime | None) -> str | None:
    return None if when is None else when.isoformat()
