"""An outline as boxes, groups and arrows. Every diagram format is written from this."""

from collections.abc import Iterator
from itertools import count, pairwise
from typing import TYPE_CHECKING, NamedTuple

import attrs

from flowengine.core.outline import Outline
from flowengine.observe.folding import FOLDED, Path, folded, is_graph
from flowengine.observe.text import counted, one_line

if TYPE_CHECKING:
    from flowengine.observe.trail import Trail

POINT = "point"
"""The kind of the dots where a flow starts, forks and joins."""
HEADING = "heading"
"""The kind of a block's name. Arrows enter the block through it, so that a layout leads none across it."""
_LONGEST_LABEL = 40
_MOST_NOTES = 5
_PRESSING = frozenset({"failed", "running", "waiting", "held"})
_KIND_NOTES = {"each": "for each item", "any": "first of", "step": "", "wait": "", FOLDED: "", "node": ""}


@attrs.define
class Box:
    """A step, or with `inside`, a group of them. Its label and notes are safe single lines."""

    id: str
    kind: str
    label: str = ""
    notes: list[str] = attrs.field(factory=list)
    path: Path | None = None
    mark: str | None = None
    inside: "list[Box]" = attrs.field(factory=list)

    def walk(self) -> "Iterator[Box]":
        """Every box in this one, at any depth."""
        for box in self.inside:
            yield box
            yield from box.walk()


class Arrow(NamedTuple):
    source: str
    target: str
    label: str = ""
    on_error: bool = False
    taken: bool = False


class _Ends(NamedTuple):
    """Where arrows meet a step that has been drawn."""

    entry: Box
    exit: Box
    box: Box
    handler: "_Ends | None" = None


class Drawing:
    """`top.inside` holds the boxes."""

    def __init__(self, outline: Outline, trail: "Trail | None", limit: int) -> None:
        self._trail = trail
        self._marks = {} if trail is None else trail.marks
        self._numbers = count(1)
        self.arrows: list[Arrow] = []
        self.top = Box("top", outline.kind, one_line(outline.name, 200))
        focus = {path for path, mark in self._marks.items() if mark in _PRESSING}
        outline = folded(outline, limit, focus)
        if outline.children and outline.on_error is None and outline.kind != "node":
            self._fill(self.top, outline, ())
        else:
            self._step(self.top, outline, ())

    def _box(self, parent: Box, kind: str) -> Box:
        parent.inside.append(Box(f"n{next(self._numbers)}", kind))
        return parent.inside[-1]

    def _step(self, parent: Box, outline: Outline, path: Path) -> _Ends:
        box = self._box(parent, outline.kind)
        box.label, box.path, box.mark = one_line(outline.name, _LONGEST_LABEL), path, self._marks.get(path)
        box.notes = [one_line(note, _LONGEST_LABEL) for note in self._notes(outline, path) if note]
        entry, exit = (box, box)
        if outline.children and outline.kind != "node":
            entry, exit = self._fill(box, outline, path)
        if outline.on_error is None:
            return _Ends(entry, exit, box)
        handler = self._step(parent, outline.on_error, (*path[:-1], outline.on_error.name))
        self.arrows.append(Arrow(exit.id, handler.entry.id, "on error", True, _ran(handler.box)))
        return _Ends(entry, exit, box, handler)

    def _notes(self, outline: Outline, path: Path) -> Iterator[str]:
        if outline.kind == "node" and outline.children:
            yield from (action.detail or action.name for action in outline.children[:_MOST_NOTES])
            if len(outline.children) > _MOST_NOTES:
                yield f"… {counted(len(outline.children) - _MOST_NOTES, 'more action')}"
            return
        yield _KIND_NOTES.get(outline.kind, outline.kind)
        yield outline.detail
        if self._trail is not None and path in self._trail.items:
            yield from (f"{number:,} {mark}" for mark, number in sorted(self._trail.items[path].items()))

    def _fill(self, group: Box, outline: Outline, path: Path) -> tuple[Box, Box]:
        """Draws a composite's children. Gives the boxes where it is entered and left."""
        side_by_side = outline.kind in ("parallel", "any")
        start = None
        if group is not self.top:
            start = self._box(group, HEADING)
            start.label = f"{group.label} ({', '.join(group.notes)})" if group.notes else group.label
        elif side_by_side or is_graph(outline):
            start = self._box(group, POINT)
        steps = [self._step(group, child, (*path, child.name)) for child in outline.children]
        if start is not None:
            first = steps if side_by_side else steps[:1]
            self.arrows += [Arrow(start.id, step.entry.id, taken=_ran(step.box)) for step in first]
        if side_by_side:
            last = steps
        elif is_graph(outline):
            last = self._follow_edges(outline, path, steps)
        else:
            for before, after in pairwise(steps):
                self._lead(before, after.entry, _ran(after.box) or _passed(before.box, after.box))
            last = steps[-1:]
        if group is self.top or (len(last) == 1 and last[0].handler is None):
            return start or steps[0].entry, last[0].exit
        end = self._box(group, POINT)
        for step in last:
            self._lead(step, end, _ran(step.box) and step.box.mark not in ("waiting", "running", "held"))
        return start or steps[0].entry, end

    def _follow_edges(self, outline: Outline, path: Path, steps: list[_Ends]) -> list[_Ends]:
        """Gives the steps where the graph may end."""
        named = {child.name: step for child, step in zip(outline.children, steps, strict=True)}
        moves = set() if self._trail is None else self._trail.moves
        for source, target, label in outline.edges:
            if source in named and target in named:
                taken = ((*path, source), target) in moves
                text = one_line(label, _LONGEST_LABEL)
                self.arrows.append(Arrow(named[source].exit.id, named[target].entry.id, text, False, taken))
        sources = {edge.source for edge in outline.edges}
        return [step for name, step in named.items() if name not in sources] or steps[-1:]

    def _lead(self, step: _Ends | None, target: Box, reached: bool) -> None:
        """Draws the way on from a step, and from each `on_error` step that may stand in for it."""
        on_error = False
        while step is not None:
            replaced = step.handler is not None and _ran(step.handler.box)
            went_on = step.box.mark is not None or (step.box.kind == FOLDED and not on_error)
            self.arrows.append(
                Arrow(step.exit.id, target.id, "", on_error, reached and went_on and not replaced)
            )
            step, on_error = step.handler, True


def _ran(box: Box) -> bool:
    return box.mark is not None


def _passed(before: Box, after: Box) -> bool:
    """Hidden steps have no mark of their own."""
    return after.kind == FOLDED and before.mark == "complete"
