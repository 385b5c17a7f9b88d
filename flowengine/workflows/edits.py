"""Checks a saved call against today's code, and repairs one that no longer fits."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from flowengine.core.errors import CannotResume
from flowengine.core.frame import Frame
from flowengine.workflows.bookmark import RESULT
from flowengine.workflows.loops import loop_over
from flowengine.workflows.place import PLACE, Place, put_place
from flowengine.workflows.program import Site
from flowengine.workflows.saving import STEP, SavedBookmark


def check(bookmark: SavedBookmark) -> None:
    """See `Composite.check`. Every nested workflow is checked too, before any code runs."""
    frame = bookmark.frame
    if frame.position is not None:
        step = bookmark.load().step
        if step is not None and frame.last is not None:
            frame.check_child(frame.last.key, step)


def repair(bookmark: SavedBookmark, from_step: str | None, values: Mapping[str, Any]) -> bool:
    """See `Composite.repair`. Goes to the calls that do not fit, or else to the innermost that can take it."""
    frame = bookmark.frame
    if frame.position is None:
        return False
    fits = False
    with suppress(CannotResume):
        fits = bool(bookmark.load())
    below = False
    with suppress(CannotResume):
        step = bookmark.saved_step()
        if step is not None and frame.last is not None:
            below = frame.repair_child(frame.last.key, step, from_step, values)
    return (below and fits) or _repair_here(bookmark, from_step, values) or below


def _repair_here(bookmark: SavedBookmark, from_step: str | None, values: Mapping[str, Any]) -> bool:
    frame, program = bookmark.frame, bookmark.program
    target = program.site_named(from_step)
    known = program.names.union(*(site.live for site in program.sites))
    kept = dict(_as_kept(values))
    if (from_step is not None and target is None) or not kept.keys() <= known:
        return False
    for name, value in kept.items():
        frame.keep(name, value)
    if target is not None:
        _move(bookmark, target)
    return True


def _as_kept(values: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
    """`{"for item": [...]}` gives a loop the items that are still to come."""
    for name, value in values.items():
        if name.startswith("for "):
            yield f"<{name}>", loop_over(list(value))
            yield f"<{name}: index>", 0
        else:
            yield name, value


def _move(bookmark: SavedBookmark, target: Site) -> None:
    frame, program = bookmark.frame, bookmark.program
    place, last = Place.of(frame), frame.last
    is_same_pause = program.site_named(place.pause) in (None, target)
    is_renamed = is_same_pause and place.pause != target.name
    # A move to the very place that the run is at can only be a request to make its step anew.
    may_keep_step = is_renamed or (is_same_pause and place.within != target.within)
    _need(bookmark, target, target.live if may_keep_step else target.makes_step_from.union(target.live))
    put_place(frame, target.name, place.turn, place.last_turn, target.line, target.within)
    has_result = RESULT in frame.kept or (last is not None and last.ended and not last.failed)
    if (is_renamed and has_result) or bookmark.missing(target.makes_step_from):
        return  # Its result stands, or the saved step goes on.
    frame.discard(STEP)
    frame.discard(RESULT)
    # What will simply be run again needs no redo.
    frame.restart([site.name for site in program.sites[target.number - 1 :] if not site.within])
    if is_renamed and isinstance(last, Frame) and not last.ended and PLACE in last.kept:
        frame.last = last  # A nested workflow keeps its progress.


def _need(bookmark: SavedBookmark, target: Site, needed: frozenset[str] | tuple[str, ...]) -> None:
    if missing := bookmark.missing(needed):
        names = dict.fromkeys(
            name.strip("<>").removesuffix(": index") if name.startswith("<for ") else name for name in missing
        )
        raise CannotResume(
            f"to go on from {target.name!r}, workflow {bookmark.definition.name!r} needs values for "
            f"{', '.join(map(repr, names))}; add values={{...}}"
        )
