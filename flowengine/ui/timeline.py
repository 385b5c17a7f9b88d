"""A run's attempts as rows: folded on the run's page, and one by one on a page of their own."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from functools import partial

import attrs
from starlette.requests import Request
from starlette.responses import Response

from flowengine import Attempt, ExecuteState, RunInfo
from flowengine.durable import Place
from flowengine.ui import asking
from flowengine.ui.rendering import link, render

ROWS = 40
PAGE = 100
_FEW = 5
_STILL_GOING = 0.15
"""The share of the time axis for steps that have not ended. Drawn to scale, a wait would dwarf the rest."""


@attrs.define
class Row:
    """One attempt, a step that has not ended, or the attempts of many items."""

    path: tuple[str, ...]
    kind: str
    state: ExecuteState
    started_at: datetime
    ended_at: datetime | None
    attempt: int = 1
    index: int | None = None
    error: str | None = None
    traceback: str | None = None
    items: Counter[ExecuteState] | None = None
    left: float = 0.0
    width: float = 0.0
    """With `left`, the row's bar, in percent."""


@attrs.frozen
class Timeline:
    """The latest rows, and how many are left out."""

    rows: list[Row]
    earlier: int = 0
    more_places: int = 0


def folded(history: Sequence[Attempt], places: Sequence[Place], run: RunInfo) -> Timeline:
    """A block of many items becomes one row, beside a few of its failures."""
    inner = Counter(attempt.path[:-1] for attempt in history if attempt.index is not None)
    block_of: dict[tuple[str, ...], tuple[str, ...] | None] = {}
    actions = {attempt.path for attempt in history if attempt.kind == "action"}
    tallies: dict[tuple[tuple[str, ...], bool], Row] = {}
    failures: Counter[tuple[str, ...]] = Counter()
    shown: list[Attempt | Row] = []
    for attempt in history:
        path = attempt.path
        if path not in block_of:
            block_of[path] = next(
                (path[:end] for end in range(1, len(path)) if inner[path[:end]] > _FEW), None
            )
        block = block_of[path]
        if block is None:
            # A tree's action has a row of its own, which the one call within it would only repeat.
            if attempt.error or attempt.kind != "step" or path[:-1] not in actions:
                shown.append(attempt)
            continue
        if len(path) == len(block) + 1:
            is_undo = attempt.kind == "undo"
            if (block, is_undo) not in tallies:
                times = attempt.started_at, attempt.ended_at
                kind = "undo" if is_undo else "step"
                tallies[block, is_undo] = Row(block, kind, ExecuteState.COMPLETE, *times, items=Counter())
                shown.append(tallies[block, is_undo])
            _add(tallies[block, is_undo], attempt)
        if attempt.traceback and failures[block] < _FEW:
            failures[block] += 1
            shown.append(attempt)
    rows = [row if isinstance(row, Row) else _row_of(row) for row in shown[-ROWS:]]
    rows.sort(key=lambda row: (row.started_at, row.items is not None))
    rows += [_row_for(place, run) for place in places[:_FEW]]
    return Timeline(_with_bars(rows), max(len(shown) - ROWS, 0), max(len(places) - _FEW, 0))


def page(request: Request) -> Response:
    engine, id = asking.engine_of(request), asking.run_id(request)
    skip = asking.number(request, "skip") or 0
    only, step = request.query_params.get("only") or None, request.query_params.get("step", "").strip()
    history = engine.history(id, last=None if only or step else skip + PAGE + 1)
    if only or step:
        history = [one for one in history if (not only or one.error) and step in " / ".join(one.path)]
    end = max(len(history) - skip, 0)
    here = partial(link, request, "attempts", id=id, only=only, step=step)
    return render(
        request,
        "attempts",
        run=engine.info(id),
        now=engine.now(),
        only=only,
        step=step,
        # A filter reads the whole history, which is too much to repeat unasked; and earlier pages would shift.
        source=None if only or step or skip else here(),
        timeline=Timeline(_with_bars([_row_of(attempt) for attempt in history[max(end - PAGE, 0) : end]])),
        earlier=here(skip=skip + PAGE) if end > PAGE else None,
        later=here(skip=max(skip - PAGE, 0) or None) if skip else None,
    )


def _add(tally: Row, attempt: Attempt) -> None:
    assert tally.items is not None and tally.ended_at is not None
    tally.items[attempt.state] += 1
    tally.started_at = min(tally.started_at, attempt.started_at)
    tally.ended_at = max(tally.ended_at, attempt.ended_at)


def _row_of(one: Attempt) -> Row:
    times = one.started_at, one.ended_at
    return Row(one.path, one.kind, one.state, *times, one.attempt, one.index, one.error, one.traceback)


def _row_for(place: Place, run: RunInfo) -> Row:
    state = ExecuteState.WAITING if place.retry_at or run.state is ExecuteState.IDLE else run.state
    return Row(
        place.path, place.kind, state, place.started_at or run.updated_at, None, place.attempt, place.index
    )


def _with_bars(rows: list[Row]) -> list[Row]:
    if not rows:
        return rows
    start = min(row.started_at for row in rows)
    seconds = (max(row.ended_at or row.started_at for row in rows) - start).total_seconds()
    room = 100 * (1 - _STILL_GOING) if any(row.ended_at is None for row in rows) else 100
    scale = (room - 1.5) / seconds if seconds > 0 else 0
    for row in rows:
        row.left = (row.started_at - start).total_seconds() * scale
        span = None if row.ended_at is None else (row.ended_at - row.started_at).total_seconds()
        row.width = 100 - row.left if span is None else max(span * scale, 1.5)
    return rows
