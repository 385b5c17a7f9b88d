"""A flow's outline as Mermaid, DOT or SVG."""

from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING

from flowengine.core.outline import Outline
from flowengine.observe.drawing import POINT, Box, Drawing
from flowengine.observe.folding import FOLDED

if TYPE_CHECKING:
    from flowengine.observe.trail import Trail

LIMIT = 150
"""How many steps a diagram shows before it folds some."""


def to_mermaid(outline: Outline, *, limit: int = LIMIT) -> str:
    """A Mermaid flowchart."""
    drawing = Drawing(outline, None, limit)
    lines = ["flowchart TD", *_mermaid_boxes(drawing.top, "    ")]
    for arrow in drawing.arrows:
        label = f'|"{_mermaid_text(arrow.label)}"|' if arrow.label.strip() else ""
        lines.append(f"    {arrow.source} {'-.->' if arrow.on_error else '-->'}{label} {arrow.target}")
    return "\n".join(lines) + "\n"


def _mermaid_boxes(group: Box, indent: str) -> Iterator[str]:
    for box in group.inside:
        if box.kind == POINT:
            yield f'{indent}{box.id}((" "))'
        elif box.inside:
            yield f'{indent}subgraph {box.id}["{_mermaid_text(_heading(box))}"]'
            yield from _mermaid_boxes(box, indent + "    ")
            yield f"{indent}end"
        else:
            left, right = {"wait": ("([", "])"), "each": ("[[", "]]")}.get(box.kind, ("[", "]"))
            text = "<br>".join(map(_mermaid_text, [box.label, *box.notes]))
            yield f'{indent}{box.id}{left}"{text}"{right}'


def _mermaid_text(text: str) -> str:
    """Mermaid reads HTML, Markdown, icons and maths in a label, so all but harmless characters go as codes."""

    def is_harmless(at: int, char: str) -> bool:
        if char in "_-.":  # these mean something to Markdown except inside a word
            return 0 < at < len(text) - 1 and text[at - 1].isalnum() and text[at + 1].isalnum()
        return char.isalnum() or char in " ,()=/'?…"

    return "".join(c if is_harmless(at, c) else f"#{ord(c)};" for at, c in enumerate(text)) or " "


def _heading(group: Box) -> str:
    return f"{group.label} ({', '.join(group.notes)})" if group.notes else group.label


def to_dot(outline: Outline, *, limit: int = LIMIT) -> str:
    """Graphviz source."""
    return _dot(Drawing(outline, None, limit))


def _dot(drawing: Drawing) -> str:
    lines = [
        "digraph flow {",
        "    graph [fontname=Helvetica fontsize=11 labeljust=l style=rounded nodesep=0.35 ranksep=0.3 nslimit=5]",
        '    node [fontname=Helvetica fontsize=13 shape=box style=rounded margin="0.2,0.08" height=0.42]',
        "    edge [fontname=Helvetica fontsize=10 arrowsize=0.7]",
        *_dot_boxes(drawing.top, "    "),
    ]
    points = {box.id for box in drawing.top.walk() if box.kind == POINT}
    for number, arrow in enumerate(drawing.arrows):
        options = [f"id=e{number}"]
        options += [f"label=< {_dot_text(arrow.label)} >"] if arrow.label else []
        options += ["style=dashed"] if arrow.on_error else []
        options += ["arrowhead=none"] if arrow.target in points else []
        lines.append(f"    {arrow.source} -> {arrow.target} [{' '.join(options)}]")
    return "\n".join([*lines, "}\n"])


def _dot_boxes(group: Box, indent: str) -> Iterator[str]:
    for box in group.inside:
        if box.kind == POINT:
            yield f"{indent}{box.id} [id={box.id} shape=point width=0.09]"
        elif box.inside:
            yield f"{indent}subgraph cluster_{box.id} {{"
            yield f"{indent}    graph [id={box.id} margin=12 label=<{_dot_text(_heading(box))}>]"
            yield from _dot_boxes(box, indent + "    ")
            yield f"{indent}}}"
        else:
            notes = "".join(f'<br/><font point-size="10">{_dot_text(note)}</font>' for note in box.notes)
            shape = {"wait": " shape=hexagon style=solid margin=0.03", FOLDED: ' style="rounded,dashed"'}
            yield f"{indent}{box.id} [id={box.id} label=<{_dot_text(box.label)}{notes}>{shape.get(box.kind, '')}]"


def _dot_text(text: str) -> str:
    """For an HTML-like label, in which Graphviz still expands `\\N` and its kin."""
    return escape(text, quote=False).replace("\\", "\\\\") or " "


def to_svg(outline: Outline, trail: "Trail | None" = None, *, limit: int = LIMIT, style: bool = True) -> str:
    """An `<svg>` element, for a file or a page. `trail` marks a run's path; folding keeps where it stands.

    Colours come from CSS alone. With `style=False`, the page supplies `flowengine.observe.svg.STYLE` itself.
    """
    from flowengine.observe.svg import draw  # late: it loads Graphviz

    drawing = Drawing(outline, trail, limit)
    return draw(_dot(drawing), drawing, style)
