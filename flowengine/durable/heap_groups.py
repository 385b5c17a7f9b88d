"""Cells that share objects, and their rows.

A cell that shares nothing has one row. Cells that share form a group: a chain of segments, each of which
may add or drop cells, add objects and replace earlier ones. A change appends a segment. The chain is
written afresh, split into the parts that still share, once enough of it is dead.

Rewriting works from the saved records and never from live objects, which a running step may be changing.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import attrs

from flowengine.durable.codec import DEFAULT_LIMITS
from flowengine.durable.codec.graph import HOLE, Node, Record, reachable
from flowengine.durable.codec.wire import VERSION, seal
from flowengine.durable.codec.writer import Limits, numbered

Cell = tuple[str, bytes | None, int]
"""Its serial number as text; its row, unless it is in a group; and the `id` of its object, or 0."""


class Doubt(NamedTuple):
    """What has happened to a group since it was last measured for how much of it is dead."""

    size: int
    """The bytes that may have died."""
    work: int
    """The objects read, a kilobyte counting as one."""


NO_DOUBT = Doubt(0, 0)


@attrs.define(eq=False)
class Group:
    """Saved objects and the cells that lead to them. A lone cell with objects is a group of one row."""

    cells: dict[str, Cell]
    nodes: dict[int, Node]
    row_keys: list[str]
    size: int
    numbers: dict[int, int] | None = None
    """Each object's number in the rows. None for a lone cell, whose row cannot be extended."""
    next_number: int = 0
    doubt: Doubt = NO_DOUBT

    @property
    def serial(self) -> str:
        return self.row_keys[0].partition(".")[0]


class State:
    """What a heap knows to be saved."""

    __slots__ = ("cells", "homes", "limits", "serial", "size")

    def __init__(self, limits: Limits = DEFAULT_LIMITS) -> None:
        self.limits = limits
        self.cells: dict[str, Cell] = {}
        self.homes: dict[int, Group] = {}
        """The group of each saved object, by `id`."""
        self.serial = 0
        """The last number given to a cell or a group."""
        self.size = 0
        """The bytes in all rows."""

    def links(self, key: int) -> tuple[int, ...]:
        return self.homes[key].nodes[key][1]


@attrs.define
class Segment:
    """An addition to a group. A cell of None is dropped."""

    group: Group
    key: str
    cells: dict[str, Cell | None]
    nodes: dict[int, Node]
    doubt: Doubt = NO_DOUBT
    numbers: dict[int, int] = attrs.field(init=False)
    row: bytes = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        earlier = self.group.numbers or {}
        added = [key for key in self.nodes if key not in earlier]
        self.numbers = numbers = {key: at for at, key in enumerate(added, self.group.next_number)}

        def number(key: int) -> int:
            return numbers[key] if key in numbers else earlier[key]

        cells = {name: cell and (int(cell[0]), number(cell[2])) for name, cell in self.cells.items()}
        document: list[Any] = [VERSION, cells]
        for key, (body, links, _) in self.nodes.items():
            document += (number(key), body, links and list(map(number, links)))
        self.row = seal(document)

    def append(self) -> None:
        group = self.group
        put_or_drop(group.cells, self.cells)
        group.nodes.update(self.nodes)
        group.row_keys.append(self.key)
        group.size += len(self.row)
        group.numbers = group.numbers or {}
        group.numbers.update(self.numbers)
        group.next_number += len(self.numbers)
        group.doubt = self.doubt


def put_or_drop(target: dict[str, Any], changes: Mapping[str, Any]) -> None:
    for name, value in changes.items():
        if value is None:
            target.pop(name, None)
        else:
            target[name] = value


def lone_group(name: str, serial: str, nodes: dict[int, Node]) -> tuple[Group, bytes]:
    """The first node is the cell's value. KeyError: the nodes link to others."""
    row = seal([VERSION, name, HOLE, *numbered(nodes)])
    return Group({name: (serial, row, next(iter(nodes)))}, nodes, [serial], len(row)), row


def weight(names: Iterable[str], nodes: Iterable[Node]) -> int:
    """About how many bytes these cells and objects take in a row."""
    return sum(len(name) + 8 for name in names) + sum(len(node[0]) + 3 * len(node[1]) + 6 for node in nodes)


def read_chain(segments: Mapping[int, list[Any]]) -> tuple[dict[str, list[int]], dict[int, Record], int]:
    """Gives each cell's serial and object number, the live records, and the next free number."""
    cells: dict[str, list[int]] = {}
    records: dict[int, Record] = {}
    for position in range(len(segments)):
        document = segments[position]
        put_or_drop(cells, document[1])
        records.update(zip(document[2::3], zip(document[3::3], document[4::3], strict=True), strict=True))
    live = reachable((root for _, root in cells.values()), lambda number: records[number][1])
    return cells, {number: records[number] for number in live}, max(records) + 1
