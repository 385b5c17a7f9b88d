"""Cuts an outline down to what a person can read, keeping the steps where a run stands."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, groupby

from flowengine.core.outline import Edge, Outline
from flowengine.observe.text import counted

Path = tuple[str, ...]

FOLDED = "folded"
"""The kind of what stands for hidden steps."""
_DEEPEST = 12
_EDGES_PER_STEP = 2


def is_graph(outline: Outline) -> bool:
    """Whether its children follow its edges, rather than their order."""
    return bool(outline.edges) or outline.kind in ("tree", "workflow")


def folded(outline: Outline, limit: int, focus: Collection[Path]) -> Outline:
    """The outline with about `limit` steps at most. Long lists are shortened first, then deep blocks closed."""
    width, depth = limit, _DEEPEST
    while True:
        folder = _Folder(width, focus, limit)
        result = folder.fold(outline, (), depth)
        if folder.room >= 0 or (width, depth) == (1, 1):
            return result
        if width > 12 or depth == 1:
            width //= 2
        else:
            depth -= 1


class _Folder:
    def __init__(self, width: int, focus: Collection[Path], room: int) -> None:
        self._width, self._focus, self.room = width, focus, room

    def fold(self, outline: Outline, path: Path, depth: int) -> Outline:
        handler, children = outline.on_error, outline.children
        if handler is not None:
            self.room -= 1
            handler = self.fold(handler, (*path[:-1], handler.name), depth - 1) if depth > 0 else None
        if outline.kind == "node" or not children:  # a tree's node is one box, whatever it holds
            return outline._replace(on_error=handler)
        if depth <= 0 or self.room < 0:
            return Outline(outline.name, FOLDED, detail=counted(len(children), "step"), on_error=handler)
        shown = self._choose(outline, path)
        self.room -= len(shown)
        kept: list[Outline] = []
        for is_shown, run in groupby(children, lambda child: child.name in shown):
            if is_shown:
                kept += [self.fold(child, (*path, child.name), depth - 1) for child in run]
            elif not is_graph(outline):
                kept.append(_stand_in(len([*run])))
        edges = outline.edges
        if is_graph(outline) and len(shown) < len(children):
            kept.append(_stand_in(len(children) - len(shown)))
            edges = tuple(dict.fromkeys(_redirected(edges, shown, kept[-1].name)))
        if len(edges) > len(kept) * _EDGES_PER_STEP:  # layout time grows with the edges
            edges = _merged(edges)
            self.room -= max(0, len(edges) // _EDGES_PER_STEP - len(kept))
        return outline._replace(children=tuple(kept), edges=edges, on_error=handler)

    def _choose(self, outline: Outline, path: Path) -> set[str]:
        names = [child.name for child in outline.children]
        if len(names) <= self._width:
            return set(names)
        # A list says little more at 100 steps than at 20; a graph's shape is worth its room.
        width = min(self._width, 40 if is_graph(outline) else 20)
        focus = [name for name in names if (*path, name) in self._focus][: max(1, width // 4)]
        starts = [*focus, names[0]] if is_graph(outline) else [*focus, names[0], names[-1]]
        links = outline.edges if is_graph(outline) else map(Edge, names, names[1:])
        shown = {names[0]}
        for name in _nearest(starts, links):
            if len(shown) >= max(width, 2):
                break
            shown.add(name)
        return shown


def _nearest(starts: list[str], edges: Iterable[Edge]) -> Iterator[str]:
    neighbours = defaultdict(list)
    for edge in edges:
        neighbours[edge.source].append(edge.target)
        neighbours[edge.target].append(edge.source)
    seen: set[str] = set()
    while starts:
        yield from starts
        seen.update(starts)
        starts = [
            n for n in dict.fromkeys(chain.from_iterable(neighbours[s] for s in starts)) if n not in seen
        ]


def _stand_in(number: int) -> Outline:
    return Outline(f"… {counted(number, 'more step')}", FOLDED)


def _redirected(edges: Iterable[Edge], shown: set[str], stand_in: str) -> Iterator[Edge]:
    for edge in edges:
        if edge.source in shown:
            yield edge if edge.target in shown else Edge(edge.source, stand_in)
        elif edge.target in shown:
            yield Edge(stand_in, edge.target)


def _merged(edges: Iterable[Edge]) -> tuple[Edge, ...]:
    labels = defaultdict(list)
    for edge in edges:
        labels[edge.source, edge.target].append(edge.label)
    return tuple(Edge(*ends, " | ".join(filter(None, texts))) for ends, texts in labels.items())
