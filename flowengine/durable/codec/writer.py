"""From objects to records: one for each object that has an identity worth keeping."""

from collections.abc import Mapping
from datetime import datetime, time
from typing import Any

import attrs

from flowengine.core.errors import UnsavableValue
from flowengine.durable.codec.catalog import refusal_for, shapes
from flowengine.durable.codec.exceptions import as_text
from flowengine.durable.codec.graph import HOLE, Node, knots, reachable
from flowengine.durable.codec.reader import Reader
from flowengine.durable.codec.shapes import Refusal, Shape
from flowengine.durable.codec.wire import ATOMS, TooLarge, pack, pack_within

SHORT = 16
"""A tuple of up to this many atoms is written inline."""
_FEW_PARTS = 32
_all_atoms = ATOMS.issuperset
_all_text = frozenset({str}).issuperset


@attrs.frozen
class Limits:
    """The most that one run may save, and how deeply a value may nest."""

    max_bytes: int = 64 * 1024 * 1024
    max_depth: int = 200


def too_large(limits: Limits) -> Refusal:
    return Refusal(
        f"takes the saved state past its limit of {limits.max_bytes:,} bytes. "
        "Keep large data elsewhere and save a reference to it."
    )


def unsavable(what: str, refusal: Refusal) -> UnsavableValue:
    """The error for users."""
    place = f"the value at {refusal.path}" if refusal.path else "it"
    error = UnsavableValue(f"Cannot save {what}: {place} {refusal}")
    error.__cause__ = refusal.__cause__
    return error


def is_flat(mapping: dict[Any, Any]) -> bool:
    """Whether it maps text to atoms."""
    return _all_text(map(type, mapping)) and _all_atoms(map(type, mapping.values()))


def flatten(value: Any, limits: Limits, known: Mapping[int, Node]) -> tuple[Any, dict[int, Node]]:
    """Gives the value's term, and nodes by `id` for the objects it reaches that are not `known` already.

    The term is `HOLE` if the value is itself such an object, and otherwise there are none. Raises `Refusal`.
    """
    cls = type(value)
    if cls in ATOMS:
        return value, {}
    # Only for speed: a walk gives the same.
    if cls is dict and len(value) <= _FEW_PARTS and id(value) not in known and is_flat(copy := value.copy()):
        return HOLE, {id(value): (pack(("dict", copy)), (), value)}
    walk = _Walk(limits, known)
    return walk.run(value), walk.nodes


def is_unchanged(node: Node, limits: Limits) -> bool:
    """Whether the object itself, leaving aside those it links to, is still as its node says."""
    walk = _Walk(limits, {})
    try:
        body = walk.body(node[2], shapes[type(node[2])])
    except (Refusal, TooLarge):
        return False
    return (body, tuple(map(id, walk.links))) == node[:2]


def numbered(nodes: Mapping[int, Node]) -> list[Any]:
    """Each body and its links, which become positions. KeyError: a link leads outside these nodes."""
    if len(nodes) == 1:
        ((body, links, _),) = nodes.values()
        if not links:
            return [body, links]
    number = {key: position for position, key in enumerate(nodes)}.__getitem__
    items: list[Any] = []
    for body, links, _ in nodes.values():
        items += (body, links and list(map(number, links)))
    return items


class _Walk:
    """One value, breadth first."""

    __slots__ = ("count", "delicate", "known", "limits", "links", "nodes", "probing", "room")

    def __init__(self, limits: Limits, known: Mapping[int, Node]) -> None:
        self.limits = limits
        self.known = known
        self.room = limits.max_bytes
        self.nodes: dict[int, Node] = {}
        # Only trying a part of an exception: other exceptions are passed over, since they never fail.
        self.probing = False
        # Has met an object that inspects its parts as it is loaded.
        self.delicate = False
        # The objects in the holes of the body being written, and how many parts that has.
        self.links: list[Any] = []
        self.count = 0

    def run(self, root: Any) -> Any:
        cls = type(root)
        if cls is tuple and len(root) <= SHORT and _all_atoms(map(type, root)):
            return ("tuple", root)
        shape = shapes[cls]
        if shape is not None and shape.inline:
            term = self._compound(shape, root)
            if not self.links:
                return term
        if id(root) not in self.known:
            self._write_all(root)
        return HOLE

    def _write_all(self, root: object) -> None:
        nodes, known, limits = self.nodes, self.known, self.limits
        queue = [(root, 1)]
        parents: dict[int, Any] = {id(root): None}
        repeated = False
        try:
            for value, depth in queue:
                shape = shapes[type(value)]
                if shape is not None and shape.kind == "exception":
                    if self.probing:
                        continue
                    depth = 0  # Its parts are tried on their own, and a long chain of causes is no fault.
                elif depth > limits.max_depth:
                    raise Refusal(f"is nested more than {limits.max_depth} deep. Flatten it.")
                body = self.body(value, shape)
                links = self.links
                if not links:
                    nodes[id(value)] = (body, (), value)
                    continue
                nodes[id(value)] = (body, tuple(map(id, links)), value)
                for child in links:
                    key = id(child)
                    if key in parents:
                        repeated = True
                    elif key not in known:
                        parents[key] = value
                        queue.append((child, depth + 1))
        except TooLarge:
            raise too_large(limits) from None
        except Refusal as refusal:
            refusal.path = _path(value, parents)
            if refusal.part is not None:
                refusal.path += _step(value, refusal.part)
            raise
        if repeated and self.delicate and not self.probing:
            self._try_cycles()

    def body(self, value: object, shape: Shape | None) -> bytes:
        """Encodes one object, and leaves those it links to in `links`."""
        if shape is None:
            raise refusal_for(value)
        self.links = []
        self.count = 0
        term = self._compound(shape, value)
        body = pack(term) if self.count <= _FEW_PARTS else pack_within(term, self.room)
        self.room -= len(body)
        if self.room < 0:
            raise TooLarge
        if self.links and shape.inspects and (type(term[1]) is list or shape.name):
            self.delicate = True
        return body

    def _term(self, value: Any) -> Any:
        cls = type(value)
        if cls is tuple and len(value) <= SHORT and _all_atoms(map(type, value)):
            self.count += len(value)
            return ("tuple", value)
        shape = shapes[cls]
        if shape is None or not shape.inline:
            self.links.append(value)
            return HOLE
        try:
            return self._compound(shape, value)
        except Refusal as refusal:
            refusal.part = value
            raise

    def _compound(self, shape: Shape, value: object) -> tuple[Any, ...]:
        try:
            parts = shape.split(value)
        except Refusal:
            raise
        except Exception as error:
            if isinstance(error, RuntimeError) and "during iteration" in str(error):
                raise  # Another thread is changing it, and the caller will try again.
            raise Refusal(f"raised {error!r} as its {type(value).__qualname__} was taken apart.") from error
        if shape.kind == "exception":
            parts = self._salvage(parts)
        self.count += len(parts)
        term = self._term
        if type(parts) is dict:
            if not _all_atoms(map(type, parts.values())):
                parts = {key: part if type(part) in ATOMS else term(part) for key, part in parts.items()}
        elif not _all_atoms(map(type, parts)):
            parts = [part if type(part) in ATOMS else term(part) for part in parts]
        return (shape.kind, parts, shape.name) if shape.name else (shape.kind, parts)

    def _salvage(self, parts: Any) -> Any:
        """Turns the parts of an exception that cannot be saved, or would crowd out the rest, into text."""
        limits = Limits(self.room // 8, self.limits.max_depth)
        for key, part in parts.items():
            if key != ":bases" and not self._fits(part, limits):
                parts[key] = as_text(part, limits.max_bytes)
        return parts

    def _fits(self, part: Any, limits: Limits) -> bool:
        if type(part) in ATOMS:
            return type(part) not in (str, bytes) or len(part) <= limits.max_bytes
        probe = _Walk(limits, self.known)
        probe.probing = True
        try:
            return len(pack(probe.run(part))) <= limits.max_bytes
        except Refusal:
            return False

    def _try_cycles(self) -> None:
        """Loads the cycles, since one through a hash or a registered type may not come back."""
        nodes = {**self.known, **self.nodes}

        def links(key: int) -> tuple[int, ...]:
            return nodes[key][1]

        cycles = [knot[0] for knot, is_cycle in knots(self.nodes, links) if is_cycle]
        try:
            Reader().objects({key: nodes[key][:2] for key in reachable(cycles, links)})
        except Exception as error:
            raise Refusal(f"has a cycle that cannot be restored ({error}). Break the cycle.") from error


def _path(value: object, parents: Mapping[int, Any]) -> str:
    """How to reach an object from the root, as Python would write it."""
    steps = []
    while (parent := parents[id(value)]) is not None:
        steps.append(_step(parent, value))
        value = parent
    steps.reverse()
    return "".join(steps if len(steps) <= 12 else [*steps[:6], "...", *steps[-3:]])


def _step(parent: Any, child: object) -> str:
    def is_child(part: object) -> bool:
        return part is child or (isinstance(part, datetime | time) and part.tzinfo is child)

    shape = shapes[type(parent)]
    if shape is None or shape.kind == "custom":
        return "<its to_data>"
    if isinstance(parent, dict):
        return next((f"[{key!r:.60}]" for key, part in list(parent.items()) if is_child(part)), "<a key>")
    if isinstance(parent, set | frozenset):
        return "<a member>"
    parts = shape.split(parent)
    if isinstance(parts, dict):
        return next((f".{name}" for name, part in parts.items() if is_child(part)), "<a part>")
    items = list(parent) if hasattr(parent, "__len__") else []
    return next((f"[{index}]" for index, part in enumerate(items) if is_child(part)), "<a part>")
