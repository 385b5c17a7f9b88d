"""Where a stored run has been and where it stands, in the terms of its diagram."""

from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from glob import escape

import attrs

from flowengine.core.outline import Outline
from flowengine.core.state import FAIL, HELD, RUNNING, ExecuteState
from flowengine.durable import Attempt, RunDetail

Path = tuple[str, ...]

_MARKS = {
    ExecuteState.COMPLETE: "complete",
    ExecuteState.FAIL: "failed",
    ExecuteState.CANCEL: "cancelled",
    ExecuteState.JUMP: "skipped",
}


@attrs.frozen
class Trail:
    """The marks on a diagram."""

    marks: dict[Path, str] = attrs.field(factory=dict)
    """`complete`, `skipped`, `failed`, `cancelled`, `undone`, `running`, `waiting` or `held`, by path."""
    moves: set[tuple[Path, str]] = attrs.field(factory=set)
    """Each step, with the name of a sibling that came straight after it."""
    items: dict[Path, Counter[str]] = attrs.field(factory=dict)
    """How many items of each `ForEachStep` have each mark."""


def trail_of(detail: RunDetail, history: Iterable[Attempt] = ()) -> Trail:
    """From `engine.inspect(id)` and `engine.history(id)`."""
    trail = Trail()
    latest: dict[Path, str] = {}
    items: dict[tuple[Path, int], str] = {}

    def note(path: Path, index: int | None, mark: str) -> None:
        if index is not None:
            items[path[:-1], index] = mark
        elif path:
            trail.marks[path] = mark

    def arrive(path: Path) -> None:
        if path:
            if path[:-1] in latest:
                trail.moves.add(((*path[:-1], latest[path[:-1]]), path[-1]))
            latest[path[:-1]] = path[-1]

    drawn = cache(_Namer(detail.outline).drawn)
    for attempt in history:
        if attempt.kind == "undo":
            note(drawn(attempt.path), attempt.index, "failed" if attempt.state is FAIL else "undone")
            continue
        jumped = attempt.state is ExecuteState.JUMP and attempt.attempt > 0
        note(
            drawn(attempt.path), attempt.index, "complete" if jumped else _MARKS.get(attempt.state, "running")
        )
        if attempt.attempt <= 1 and attempt.index is None:
            arrive(drawn(attempt.path))
    state = detail.info.state
    here = "running" if state is RUNNING else "held" if state is HELD else "waiting"
    for place in detail.places:
        if place.state is FAIL and place.retry_at is None:
            note(drawn(place.path), place.index, "failed")
        elif not state.is_final:
            note(drawn(place.path), place.index, here)
            if place.attempt <= 1 and place.index is None:
                arrive(drawn(place.path))
            if place.kind == "workflow" and place.position:  # the step yielded there may have another name
                note((*drawn(place.path), place.position), None, here)
            elif place.kind == "any" and place.index is None and isinstance(place.position, tuple):
                for names, *_ in place.position:  # its waits have no places of their own
                    for depth in range(len(names)):
                        note((*drawn(place.path), *names[: depth + 1]), None, here)
    for (path, _), mark in items.items():
        trail.items.setdefault(path, Counter())[mark] += 1
    return trail


class _Namer:
    """A workflow's pause may be drawn as `round-{}`, and run steps named `round-1` and `round-2`."""

    def __init__(self, outline: Outline | None) -> None:
        self._patterns: dict[Path, dict[str, str]] = {}
        pending: list[tuple[Path, Outline]] = [] if outline is None else [((), outline)]
        for path, part in pending:
            pending += [((*path, child.name), child) for child in part.children if child.children]
            if part.kind == "workflow":
                names = sorted((child.name for child in part.children), key=lambda name: "{}" in name)
                self._patterns[path] = {name: escape(name).replace("{}", "*") for name in names}

    def drawn(self, path: Path) -> Path:
        found: Path = ()
        for name in path if self._patterns else ():
            patterns = self._patterns.get(found, {})
            found += (next((site for site in patterns if fnmatchcase(name, patterns[site])), name),)
        return found or path
