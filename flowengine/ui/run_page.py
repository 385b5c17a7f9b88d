"""One run: why it stands where it does, and all that is stored of it."""

import re
import secrets
from collections.abc import Mapping
from typing import Any

from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import Response

from flowengine import Attempt, CannotResume, Engine, ExecuteState, Failure
from flowengine.durable import Place, RunDetail, retry_targets, traceback_text
from flowengine.observe.diagrams import to_svg
from flowengine.observe.stalls import stall_of
from flowengine.observe.text import error_line
from flowengine.observe.trail import trail_of
from flowengine.ui import asking, timeline, values
from flowengine.ui.rendering import render

HISTORY = 20_000
"""How many of the latest attempts the diagram and the timeline are drawn from."""
FEW = 5
_MOST_CHOICES = 200
_SIDE_COLUMN = 350  # pixels


def page(request: Request) -> Response:
    return show(request, asking.run_id(request))


def show(request: Request, id: str, status: int = 200, refused: Mapping[str, Any] | None = None) -> Response:
    """`refused` is a form that was not accepted: its `action`, `fields` and `problem`."""
    engine = asking.engine_of(request)
    detail, now = engine.inspect(id), engine.now()
    history, damage = _history(engine, id)
    run, places = detail.info, _innermost(detail)
    backing_off = [place for place in detail.places if place.retry_at and not run.state.is_final]
    diagram = detail.outline and to_svg(detail.outline, trail_of(detail, history), style=False)
    return render(
        request,
        "run",
        status,
        FEW=FEW,
        HISTORY=HISTORY,
        run=run,
        detail=detail,
        now=now,
        stall=stall_of(run, now),
        places=places,
        back_offs=[(place, _last_error(place, history)) for place in backing_off[:FEW]],
        failures=[_failure(failure) for failure in detail.result.failures[:FEW]],
        latest=history[-1] if history else None,
        walk=values.walk_of(detail),
        diagram=diagram and Markup(diagram),
        is_diagram_wide=_width(diagram) > _SIDE_COLUMN,
        timeline=timeline.folded(history, places, run),
        is_history_cut=len(history) == HISTORY,
        history_damage=damage,
        sections=values.sections(detail),
        step_names=retry_targets(detail)[:_MOST_CHOICES],
        topics=detail.topics[:_MOST_CHOICES],
        form_key=secrets.token_hex(16),
        done=request.query_params.get("done"),
        refused=refused,
    )


def _history(engine: Engine, id: str) -> tuple[list[Attempt], str | None]:
    """A damaged history must not hide the rest of the run."""
    try:
        return engine.history(id, last=HISTORY), None
    except CannotResume as damage:
        return [], str(damage)


def _innermost(detail: RunDetail) -> list[Place]:
    """The steps that an unfinished run is in, without those that enclose them."""
    if detail.info.state.is_final:
        return []
    places = [place for place in detail.places if place.retry_at or place.state is not ExecuteState.FAIL]
    depths = [*(len(place.path) for place in places[1:]), 0]
    return [
        place for place, below in zip(places, depths, strict=False) if place.path and below <= len(place.path)
    ]


def _last_error(place: Place, history: list[Attempt]) -> Attempt | None:
    own = (one for one in reversed(history) if one.path == place.path and place.index in (None, one.index))
    return next((attempt for attempt in own if attempt.error), None)


def _failure(failure: Failure) -> dict[str, Any]:
    error, trace = error_line(failure.exception), traceback_text(failure.exception)
    return {"path": failure.path, "index": failure.index, "error": error, "trace": trace}


def _width(diagram: str | None) -> int:
    found = re.search(r' width="(\d+)', diagram or "")
    return int(found[1]) if found else 0
