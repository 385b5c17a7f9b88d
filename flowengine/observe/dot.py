"""A drawing in Graphviz's language."""

from collections.abc import Callable, Iterator
from html import escape

from flowengine.observe.drawing import HEADING, POINT, Arrow, Box, Drawing
from flowengine.observe.folding import FOLDED

Label = list[tuple[str, int]]
"""Lines of text, each with its size."""

_SHAPES = {
    "wait": " shape=hexagon style=solid margin=0.02",
    FOLDED: ' style="rounded,dashed"',
    HEADING: " shape=plaintext margin=0.03 height=0",
}


def label_of(part: Box | Arrow) -> Label:
    if isinstance(part, Arrow):
        return [(part.label, 10)]
    return [(part.label, 11 if part.kind == HEADING else 13), *((note, 10) for note in part.notes)]


def as_markup(label: Label) -> str:
    """An HTML-like label, in which Graphviz would still expand `\\N` and its kin."""
    lines = (f'<font point-size="{size}">{escape(text, quote=False) or " "}</font>' for text, size in label)
    return "<br/>".join(lines).replace("\\", "\\\\")


def dot_source(drawing: Drawing, markup: Callable[[Label], str]) -> str:
    """Each box keeps its id, and each arrow gets `e` and its position."""
    lines = [
        "digraph flow {",
        "    newrank=true",  # the older ranking fails on some nested blocks that have loops
        "    graph [fontname=Helvetica style=rounded nodesep=0.35 ranksep=0.3 nslimit=5]",
        '    node [fontname=Helvetica shape=box style=rounded margin="0.18,0.08" height=0.42]',
        "    edge [fontname=Helvetica arrowsize=0.7]",
        *_boxes(drawing.top, markup, "    "),
    ]
    points = {box.id for box in drawing.top.walk() if box.kind == POINT}
    for number, arrow in enumerate(drawing.arrows):
        options = [f"id=e{number}"]
        options += [f"label=<{markup(label_of(arrow))}>"] if arrow.label else []
        options += ["style=dashed"] if arrow.on_error else []
        options += ["arrowhead=none"] if arrow.target in points else []
        lines.append(f"    {arrow.source} -> {arrow.target} [{' '.join(options)}]")
    return "\n".join([*lines, "}\n"])


def _boxes(group: Box, markup: Callable[[Label], str], indent: str) -> Iterator[str]:
    for box in group.inside:
        if box.kind == POINT:
            yield f'{indent}{box.id} [id={box.id} label="" shape=point width=0.09]'
        elif box.inside:
            yield f"{indent}subgraph cluster_{box.id} {{"
            yield f"{indent}    graph [id={box.id} margin=10]"
            yield from _boxes(box, markup, indent + "    ")
            yield f"{indent}}}"
        else:
            yield f"{indent}{box.id} [id={box.id} label=<{markup(label_of(box))}>{_SHAPES.get(box.kind, '')}]"
