"""The front page: counts by state, and one page of runs."""

from contextlib import suppress
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from flowengine import Engine, RunInfo, RunNotFound
from flowengine.observe.stalls import last_failure, stall_of
from flowengine.ui import asking
from flowengine.ui.rendering import link, render

PAGE = 50


def page(request: Request) -> Response:
    engine, query = asking.engine_of(request), request.query_params
    state, flows = query.get("state", "").upper() or None, engine.stored_flows()
    flow = asking.meant(query.get("flow", ""), flows) or query.get("flow") or None
    search, is_oldest_first = query.get("q", "").strip(), query.get("order") == "oldest"
    # A search goes by id, and so do its cursors.
    before, after = (
        query.get(side) if search else asking.number(request, side) for side in ("before", "after")
    )
    is_first_page = before is None and after is None
    if is_first_page and is_oldest_first:
        after = 0
    runs = engine.list(state=state, flow=flow, id_prefix=search, before=before, after=after, limit=PAGE + 1)
    has_more, runs = len(runs) > PAGE, runs[:PAGE]

    filters = {"state": state, "flow": flow, "q": search, "order": "oldest" if is_oldest_first else None}
    here = partial(link, request, "", **filters)
    is_backwards = (after is not None) != is_oldest_first
    if is_backwards:
        runs.reverse()
    back, on = ("before", "after") if is_oldest_first else ("after", "before")
    has_previous, has_next = (has_more, True) if is_backwards else (not is_first_page, has_more)
    previous = here(**{back: runs[0].id if search else runs[0].number}) if runs and has_previous else None
    following = here(**{on: runs[-1].id if search else runs[-1].number}) if runs and has_next else None

    if search and is_first_page:
        runs = _with_exact_match(engine, search, runs)
    now = engine.now()
    return render(
        request,
        "runs",
        filters=filters,
        here=here,
        source=link(request, "", **filters, before=before, after=None if is_first_page else after),
        now=now,
        counts=engine.counts(flow),
        flows=flows,
        rows=[(run, stall_of(run, now), last_failure(engine, run)) for run in runs],
        previous=previous,
        following=following,
        is_first_page=is_first_page,
    )


def _with_exact_match(engine: Engine, id: str, runs: list[RunInfo]) -> list[RunInfo]:
    """Someone who pastes an id wants that run, whatever the filters, and however many ids begin with it."""
    with suppress(RunNotFound):
        return [engine.info(id), *(run for run in runs if run.id != id)]
    return runs
