"""The shape of a flow, for diagrams and for readers that lack its code."""

from typing import NamedTuple


class Edge(NamedTuple):
    """A way from one child of a graph to another, by name."""

    source: str
    target: str
    label: str = ""


class Outline(NamedTuple):
    """A step and what it contains."""

    name: str
    kind: str
    """`step`, `wait`, `sequence`, `parallel`, `each`, `any`, or a composite's own word."""
    children: tuple["Outline", ...] = ()
    edges: tuple[Edge, ...] = ()
    """For kinds whose order is a graph. The first child is where it starts."""
    detail: str = ""
    on_error: "Outline | None" = None
