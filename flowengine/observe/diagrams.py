"""A flow, a workflow or an outline as Mermaid, DOT or SVG."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from flowengine.observe.arguments import Drawable, outline_of
from flowengine.observe.dot import as_markup, dot_source
from flowengine.observe.drawing import HEADING, POINT, Box, Drawing

if TYPE_CHECKING:
    from flowengine.observe.trail import Trail

LIMIT = 150
"""How many steps a diagram shows before it folds some."""


def to_mermaid(flow: Drawable, *, limit: int = LIMIT) -> str:
    """A Mermaid flowchart."""
    drawing = Drawing(outline_of(flow), None, limit)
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
            yield f'{indent}subgraph {box.id}[" "]'
            yield from _mermaid_boxes(box, indent + "    ")
            yield f"{indent}end"
        else:
            left, right = {"wait": ("([", "])"), "each": ("[[", "]]")}.get(box.kind, ("[", "]"))
            text = "<br>".join(map(_mermaid_text, [box.label, *box.notes]))
            yield f'{indent}{box.id}{left}"{text}"{right}'
            if box.kind == HEADING:
                yield f"{indent}style {box.id} fill:none,stroke:none"


def _mermaid_text(text: str) -> str:
    """Mermaid reads HTML, Markdown, icons and maths in a label, so all but harmless characters go as codes."""

    def is_harmless(at: int, char: str) -> bool:
        if char in "_-.":  # these mean something to Markdown except inside a word
            return 0 < at < len(text) - 1 and text[at - 1].isalnum() and text[at + 1].isalnum()
        return char.isalnum() or char in " ,()=/'?…"

    return "".join(c if is_harmless(at, c) else f"#{ord(c)};" for at, c in enumerate(text)) or " "


def to_dot(flow: Drawable, *, limit: int = LIMIT) -> str:
    """Graphviz source."""
    return dot_source(Drawing(outline_of(flow), None, limit), as_markup)


def to_svg(flow: Drawable, trail: "Trail | None" = None, *, limit: int = LIMIT, style: bool = True) -> str:
    """An `<svg>` element, for a file or a page. `trail` marks a run's path; folding keeps where it stands.

    Colours come from CSS alone. With `style=False`, the page supplies `flowengine.observe.svg.STYLE` itself.
    """
    from flowengine.observe.svg import draw  # late: it loads Graphviz

    return draw(Drawing(outline_of(flow), trail, limit), style)
