"""Works out the rows for a change that involves objects."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

from flowengine.durable.codec.graph import HOLE, Node, reachable
from flowengine.durable.codec.shapes import Refusal
from flowengine.durable.codec.writer import flatten
from flowengine.durable.heap_groups import (
    NO_DOUBT,
    Cell,
    Doubt,
    Group,
    Segment,
    State,
    lone_group,
    put_or_drop,
    weight,
)

_SMALL_GROUP = 512
"""Below this many bytes, a group is cheaper to rewrite than to extend."""


class CellRefusal(Exception):
    """Its args are a cell's name and the `Refusal`."""


class _Unions:
    """Sorts things into sets, by being told which belong together."""

    def __init__(self) -> None:
        self._parent: dict[Hashable, Hashable] = {}

    def find(self, item: Hashable) -> Hashable:
        parent = self._parent
        parent.setdefault(item, item)
        while parent[item] != item:
            parent[item] = parent[parent[item]]
            item = parent[item]
        return item

    def join(self, item: Hashable, others: Iterable[Hashable]) -> None:
        root = self.find(item)
        for other in others:
            self._parent[self.find(other)] = root

    def sets(self) -> Iterable[list[Any]]:
        found: dict[Hashable, list[Any]] = {}
        for item in self._parent:
            found.setdefault(self.find(item), []).append(item)
        return found.values()


class Planner:
    """Call `read_cell` or `leave` for each cell, then `finish`. Only `apply` changes the state."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._saved = state.cells
        self._homes = state.homes
        self.fresh: dict[int, Node] = {}
        """Every object read for this plan, as it is now."""
        self._pieces: list[tuple[str | None, int, dict[int, Node]]] = []
        """For each walk: its cell, its root, and the objects that it was the first to meet."""
        self._moves: dict[str, Cell | None] = {}
        self.rows: dict[str, bytes | None] = {}
        self.cells: dict[str, Cell] = {}
        self.changed: set[str] = set()
        """The cells that were themselves given another saved value."""
        self.dropped: list[Group] = []
        self.added: list[Group] = []
        self.segments: list[Segment] = []
        self.growth = 0

    def read_cell(self, name: str, serial: str, value: object) -> Any:
        """Gives the value's term. If that is `HOLE`, it has objects, and the planner will write the cell."""
        try:
            term = self._read(name, value)
        except Refusal as refusal:
            raise CellRefusal(name, refusal) from None
        if term is HOLE:
            self._moves[name] = (serial, None, id(value))
        return term

    def _read(self, name: str | None, value: object) -> Any:
        term, nodes = flatten(value, self._state.limits, self.fresh)
        if term is HOLE:
            self.fresh.update(nodes)
            self._pieces.append((name, id(value), nodes))
        return term

    def leave(self, name: str) -> None:
        """The cell had objects, and is now removed or plain."""
        self._moves[name] = None

    def finish(self, lent: list[int], new_serial: Callable[[], str], compact: bool) -> None:
        if lent or not self._plan_lone_cells():
            suspects = self._read_suspects(lent)
            for names, groups, nodes in self._clusters():
                self._plan_cluster(names, groups, nodes, suspects, new_serial, compact)

    def apply(self) -> None:
        homes = self._homes
        self._saved.update(self.cells)
        for group in self.dropped:
            for key in group.nodes:
                del homes[key]
        for group in self.added:
            for key in group.nodes:
                homes[key] = group
        for segment in self.segments:
            segment.append()
            homes.update(dict.fromkeys(segment.numbers, segment.group))

    def mutated(self) -> set[int]:
        """The saved objects that this plan changes."""
        return {
            key
            for group in (*self.dropped, *(segment.group for segment in self.segments))
            if group.numbers is not None or group.row_keys[0] in self.rows
            for key in group.nodes.keys() & self.fresh.keys()
            if group.nodes[key][:2] != self.fresh[key][:2]
        }

    def _old_group(self, name: str) -> Group | None:
        cell = self._saved.get(name)
        return self._homes.get(cell[2]) if cell else None

    def _node(self, key: int) -> Node:
        return self.fresh.get(key) or self._homes[key].nodes[key]

    def _links(self, key: int) -> tuple[int, ...]:
        return self._node(key)[1]

    def _plan_lone_cells(self) -> bool:
        """The usual case, where no cell shares anything, before or after."""
        saved, homes, moves = self._saved, self._homes, self._moves
        old = {}
        for moved in moves:
            if (cell := saved.get(moved)) and cell[2]:
                if cell[1] is None:
                    return False
                old[moved] = homes[cell[2]]
        new = []
        for name, root, nodes in self._pieces:
            assert name is not None
            serial: str = moves[name][0]  # type: ignore[index]
            group = old.get(name)
            if group and saved[name][::2] == (serial, root) and group.nodes == nodes:
                del old[name]
                continue
            if not nodes or not {None, group}.issuperset(map(homes.get, nodes)):
                return False
            try:
                new.append(lone_group(name, serial, nodes))
            except KeyError:
                return False
        for group in old.values():
            self._drop(group)
        for group, row in new:
            self._add(group, row)
        return True

    def _drop(self, group: Group) -> None:
        self.dropped.append(group)
        self.growth -= group.size
        for key in group.row_keys:
            self.rows[key] = None

    def _add(self, group: Group, row: bytes) -> None:
        self.added.append(group)
        self.growth += len(row)
        self.cells.update(group.cells)
        key = group.row_keys[0]
        for name in group.cells:
            old = self._saved.get(name)
            if old and old[0] == key and old[1] == row:
                del self.rows[key]
                self.changed.discard(name)
                return
            if name in self._moves and group.numbers is None:
                self.changed.add(name)
        self.rows[key] = row

    def _read_suspects(self, lent: list[int]) -> dict[int, None]:
        """Reads the objects that the step could reach when it began, and that no touched cell leads to now.

        It may have changed one and then let go of it, while another cell still holds it.
        """
        homes = self._homes
        roots = [cell[2] for name in self._moves if (cell := self._saved.get(name)) and cell[2]]
        before = reachable([*lent, *roots], self._state.links)
        suspects = dict.fromkeys(key for key in before if key not in self.fresh)
        refused: dict[int, Refusal] = {}
        for key in suspects:
            group = homes[key]
            if key not in self.fresh and (lent or not group.cells.keys() <= self._moves.keys()):
                try:
                    self._read(None, group.nodes[key][2])
                except Refusal as refusal:
                    refused[key] = refusal
        # An object that no cell holds any more may be as unsavable as it likes.
        seen: set[int] = set()
        for group in {homes[key] for key in refused}:
            for name, cell in group.cells.items():
                if name not in self._moves and cell[2] not in seen:
                    reach = reachable([cell[2]], lambda key: set(self._links(key)) - seen)
                    seen.update(reach)
                    for key in reach.keys() & refused.keys():
                        if key != cell[2]:
                            refused[key].path = "..." + refused[key].path
                        raise CellRefusal(name, refused[key])
        return suspects

    def _clusters(self) -> Iterator[tuple[list[str], list[Group], dict[int, Node]]]:
        """Sorts the touched cells, their groups and the objects read into sets that share nothing."""
        unions = _Unions()
        for name in self._moves:
            unions.join(name, filter(None, [self._old_group(name)]))
        piece_of: dict[int, int] = {}
        for index, (cell, root, nodes) in enumerate(self._pieces):
            piece_of.update(dict.fromkeys(nodes, index))
            related: set[Hashable] = {cell, piece_of[root], *map(self._homes.get, nodes)}
            related.update(piece_of[link] for node in nodes.values() for link in node[1])
            unions.join(index, related - {None})
        for members in unions.sets():
            pieces = (self._pieces[member][2] for member in members if type(member) is int)
            yield (
                [member for member in members if isinstance(member, str)],
                [member for member in members if type(member) is Group],
                {key: node for piece in pieces for key, node in piece.items()},
            )

    def _plan_cluster(
        self,
        names: list[str],
        groups: list[Group],
        nodes: dict[int, Node],
        suspects: dict[int, None],
        new_serial: Callable[[], str],
        compact: bool,
    ) -> None:
        homes = self._homes
        moves: dict[str, Cell | None] = {}
        for name in names:
            new, old = self._moves[name], self._saved.get(name)
            if not (new and old and new[::2] == old[::2]):
                moves[name] = new
        patched = [
            key for key, node in nodes.items() if key in homes and homes[key].nodes[key][:2] != node[:2]
        ]
        if not moves and not patched:
            return
        self.changed.update(moves)
        main = max(groups, key=lambda group: group.size, default=None)
        others = [group for group in groups if group is not main]
        # The largest group takes in the others, so that each object moves only a few times.
        joining: dict[str, Cell | None] = {
            name: (cell[0], None, cell[2]) for group in others for name, cell in group.cells.items()
        }
        joining.update(moves)
        if main and main.numbers is not None and main.size > _SMALL_GROUP and not compact:
            segment = self._segment(main, joining, patched)
            let_go = [main.nodes[key] for key in suspects if key in main.nodes]
            if self._is_worth_appending(segment, let_go):
                for group in others:
                    self._drop(group)
                self.segments.append(segment)
                self.rows[segment.key] = segment.row
                self.cells.update({name: cell for name, cell in joining.items() if cell})
                self.growth += len(segment.row)
                return
        for group in groups:
            self._drop(group)
        spare = [group.serial for group in groups if group.numbers is not None]
        self._rewrite(self._cells_after(main, joining), lambda: spare.pop() if spare else new_serial())

    def _is_worth_appending(self, segment: Segment, let_go: list[Node]) -> bool:
        """False once a quarter of the group is found dead. Notes the segment's doubt."""
        group = segment.group
        size = group.size + len(segment.row)
        doubted = len(segment.row) + weight((), let_go)
        work = 1 + len(segment.nodes) + len(let_go) + doubted // 1000
        segment.doubt = doubt = Doubt(group.doubt.size + doubted, group.doubt.work + work)
        # Measuring walks the whole group, so it waits until it may pay and about as much work has been done.
        due = 2 * doubt.size > size and 4 * doubt.work > len(group.nodes)
        if not due and len(group.cells) > len(segment.cells):
            return True
        segment.doubt = NO_DOUBT
        cells = self._cells_after(group, segment.cells)
        live = reachable((cell[2] for cell in cells.values()), self._links)
        return 4 * weight(cells, map(self._node, live)) > 3 * size

    def _cells_after(self, group: Group | None, changes: Mapping[str, Cell | None]) -> dict[str, Cell]:
        cells = dict(group.cells) if group else {}
        put_or_drop(cells, changes)
        return cells

    def _segment(self, group: Group, cells: dict[str, Cell | None], patched: list[int]) -> Segment:
        have = group.nodes
        roots = [key for key in patched if key in have]
        roots += [cell[2] for cell in cells.values() if cell and cell[2] not in have]
        keys = reachable(roots, lambda key: [link for link in self._links(key) if link not in have])
        cells = {name: cell for name, cell in cells.items() if cell or name in group.cells}
        return Segment(
            group, f"{group.serial}.{len(group.row_keys)}", cells, {k: self._node(k) for k in keys}
        )

    def _rewrite(self, cells: dict[str, Cell], new_serial: Callable[[], str]) -> None:
        """Writes these cells afresh, in as many groups as they fall into."""
        unions = _Unions()
        first_holder: dict[int, str] = {}
        held: dict[str, list[int]] = {}
        for name, (_, _, root) in cells.items():
            held[name] = queue = []
            neighbours = set()
            # The list grows as it is read. Each object is walked for the first cell that holds it.
            for links in (pending := [(root,)]):
                for key in links:
                    if key in first_holder:
                        neighbours.add(first_holder[key])
                    else:
                        first_holder[key] = name
                        queue.append(key)
                        pending.append(self._links(key))  # type: ignore[arg-type]
            unions.join(name, neighbours)
        for names in unions.sets():
            nodes = {key: self._node(key) for name in names for key in held[name]}
            if len(names) == 1:
                self._add(*lone_group(names[0], cells[names[0]][0], nodes))
                continue
            members: dict[str, Cell | None] = {name: (cells[name][0], None, cells[name][2]) for name in names}
            segment = Segment(Group({}, {}, [], 0), f"{new_serial()}.0", members, nodes)
            segment.append()
            self._add(segment.group, segment.row)
