"""Has Graphviz lay a drawing out, then writes in the text and swaps the colours for CSS classes.

Graphviz is given blanks of the right size in place of text. It would measure text with this machine's fonts,
which a server may lack, and which are not those of the reader's browser.
"""

import re
from functools import lru_cache
from threading import Lock
from unicodedata import east_asian_width
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

from flowengine.core.errors import FlowError
from flowengine.observe.dot import Label, dot_source, label_of
from flowengine.observe.drawing import HEADING, Box, Drawing
from flowengine.observe.text import one_line

_COLOURS = {  # light, dark
    "page": ("#ffffff", "#0f141b"),
    "text": ("#1c2430", "#e3e8ef"),
    "faint": ("#5f6b7a", "#96a1b0"),
    "line": ("#a3adba", "#566170"),
    "complete": ("#1a7f46", "#46c07a"),
    "waiting": ("#a86500", "#e8ae3c"),
    "running": ("#1f63d6", "#6aa5ff"),
    "failed": ("#cf2436", "#ff737d"),
    "held": ("#8445d6", "#bd92ff"),
}
_LIGHT, _DARK = ("; ".join(f"--fe-{name}: {pair[at]}" for name, pair in _COLOURS.items()) for at in (0, 1))

STYLE = f"""
.fe-diagram {{ {_LIGHT} }}
@media (prefers-color-scheme: dark) {{ .fe-diagram {{ {_DARK} }} }}
.fe-diagram:root {{ background: var(--fe-page) }}
.fe-diagram g {{ --fe-ink: var(--fe-line); --fe-tint: 0 }}
.fe-diagram text {{ fill: var(--fe-text); font-family: Helvetica, Arial, sans-serif; white-space: pre }}
.fe-diagram :is(path, polygon, ellipse) {{ stroke: var(--fe-ink); fill: var(--fe-ink); fill-opacity: var(--fe-tint) }}
.fe-diagram :is(.fe-arrow polygon, .fe-kind-point ellipse) {{ fill-opacity: 1 }}
.fe-diagram :is(.fe-step text ~ text, .fe-heading text, .fe-arrow text, .fe-skipped text) {{ fill: var(--fe-faint) }}
.fe-diagram .fe-step {{ --fe-tint: 0.08 }}
.fe-diagram .fe-group {{ --fe-tint: 0.025 }}
.fe-diagram :is(.fe-complete, .fe-taken) {{ --fe-ink: var(--fe-complete) }}
.fe-diagram .fe-taken {{ stroke-width: 1.8 }}
.fe-diagram .fe-waiting {{ --fe-ink: var(--fe-waiting) }}
.fe-diagram .fe-running {{ --fe-ink: var(--fe-running) }}
.fe-diagram .fe-failed {{ --fe-ink: var(--fe-failed) }}
.fe-diagram .fe-held {{ --fe-ink: var(--fe-held) }}
.fe-diagram .fe-step:is(.fe-waiting, .fe-running, .fe-failed, .fe-held) {{ --fe-tint: 0.18; stroke-width: 2.5 }}
.fe-diagram :is(.fe-skipped, .fe-cancelled, .fe-undone) {{ stroke-dasharray: 3 3 }}
.fe-diagram :is(.fe-cancelled, .fe-undone) {{ --fe-ink: var(--fe-faint); stroke-width: 1.8 }}
.fe-diagram .fe-step.fe-undone text:first-of-type {{ text-decoration: line-through }}
"""
"""A page may set the `--fe-*` variables on `.fe-diagram` to match its own colours."""

_graphviz = Lock()  # it keeps global state
_BLANK = "#010203"
_LINE_HEIGHT = 1.25


@lru_cache(maxsize=64)  # a page that follows a run asks for the same layout again and again
def _laid_out(dot: str) -> bytes:
    try:
        import pygraphviz  # type: ignore[import-untyped]
    except ModuleNotFoundError:
        raise FlowError(
            'SVG needs the `svg` extra: in a clone of flowengine, run pip install ".[svg]". Mermaid and DOT do not'
        ) from None
    with _graphviz:
        graph = pygraphviz.AGraph(string=dot)
        try:
            return bytes(graph.draw(format="svg", prog="dot"))
        finally:
            graph.close()


def draw(drawing: Drawing, style: bool) -> str:
    source = fromstring(_laid_out(dot_source(drawing, _blank_for)))
    for element in source.iter():
        element.tag = element.tag.rpartition("}")[2]
    _, _, width, height = source.attrib["viewBox"].split()
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=source.attrib["viewBox"])
    svg.attrib |= {"width": width, "height": height, "class": "fe-diagram", "role": "img"}
    svg.set("aria-label", f"Diagram of {drawing.top.label}")
    if style:
        SubElement(svg, "style").text = STYLE
    canvas = SubElement(svg, "g", transform=source[0].attrib["transform"])
    boxes = {box.id: box for box in drawing.top.walk()}
    for shapes in source[0].findall("g"):
        id = shapes.attrib["id"]
        group = SubElement(canvas, "g")
        part = boxes.get(id) or drawing.arrows[int(id[1:])]
        if isinstance(part, Box):
            _describe(group, part)
        else:
            group.set("class", "fe-arrow fe-taken" if part.taken else "fe-arrow")
        for shape in shapes:
            if shape.tag != "title" and shape.get("fill") != _BLANK:
                SubElement(group, shape.tag, {k: v for k, v in shape.items() if k not in ("fill", "stroke")})
        for blank in shapes.iterfind(f"polygon[@fill='{_BLANK}']"):
            _write(group, label_of(part), blank.attrib["points"])
    return tostring(svg, encoding="unicode") + "\n"


def _blank_for(label: Label) -> str:
    width = max(size * sum(map(_width, text)) for text, size in label) + 8
    height = sum(size for _, size in label) * _LINE_HEIGHT
    cell = f'<td fixedsize="true" width="{width:.0f}" height="{height:.0f}"></td>'
    return f'<table border="0" cellspacing="0" cellpadding="0" bgcolor="{_BLANK}"><tr>{cell}</tr></table>'


def _width(char: str) -> float:
    """In ems, on the generous side for a sans-serif font."""
    if char in "MWmw@%…" or east_asian_width(char) in "WF":
        return 1.0
    return 0.36 if char in " fijlrtI.,:;'|!()[]/" else 0.74 if char.isupper() else 0.62


def _write(group: Element, label: Label, corners: str) -> None:
    xs, ys = zip(*(map(float, corner.split(",")) for corner in corners.split()), strict=True)
    middle, top = (min(xs) + max(xs)) / 2, min(ys)
    for text, size in label:
        place = {"x": f"{middle:.1f}", "y": f"{top + size * 0.96:.1f}", "text-anchor": "middle"}
        SubElement(group, "text", place | {"font-size": str(size)}).text = text
        top += size * _LINE_HEIGHT


def _describe(group: Element, box: Box) -> None:
    role = "fe-group" if box.inside else "fe-heading" if box.kind == HEADING else "fe-step"
    classes = [role, f"fe-kind-{re.sub('[^a-z0-9]', '-', box.kind)}"]
    group.set("class", " ".join([*classes, f"fe-{box.mark}"] if box.mark else classes))
    if box.path is not None:
        path = one_line("/".join(box.path), 500) or box.label
        group.set("data-path", path)
        SubElement(group, "title").text = f"{path}: {box.mark}" if box.mark else path
