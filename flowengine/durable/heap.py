"""One run's saved state: named cells in memory, rows in the store. docs/values.md has the format."""

import gc
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from itertools import chain, count, repeat
from typing import Any

from flowengine.core.errors import CannotResume, UnsavableValue
from flowengine.durable.codec import DEFAULT_LIMITS, digest, dumps
from flowengine.durable.codec.catalog import shapes
from flowengine.durable.codec.graph import HOLE, Record, reachable
from flowengine.durable.codec.instances import overwrite
from flowengine.durable.codec.reader import Reader
from flowengine.durable.codec.wire import ATOMS, VERSION, damaged, seal, unpack, unseal
from flowengine.durable.codec.writer import SHORT, Limits, is_unchanged, too_large, unsavable
from flowengine.durable.heap_groups import Cell, Doubt, Group, State, read_chain
from flowengine.durable.heap_planner import CellRefusal, Planner

_all_atoms = ATOMS.issuperset
_REMOVED = object()


class Loan:
    """The saved objects that a step can reach without going through a cell."""

    __slots__ = ("objects",)

    def __init__(self, objects: dict[int, object]) -> None:
        self.objects = objects


class Plan:
    """A change to a heap. It holds only until another plan is applied."""

    __slots__ = ("_cells", "_heap", "_mutated", "_planner", "_serial", "_size", "rows")

    rows: dict[str, bytes | None]
    """Rows to put; None deletes."""
    _heap: "Heap"
    _cells: dict[str, Cell | None]
    _planner: Planner | None
    _mutated: set[int] | None
    _serial: int
    _size: int

    @property
    def changed(self) -> Set[str]:
        """The cells whose saved form this plan changes. Ask before `apply`.

        Use `in` or `changed.isdisjoint(names)`: listing them looks at every cell that shares with one.
        """
        planner = self._planner
        if planner is None:
            return self._cells.keys()
        return _Changed(self, planner.changed.union(self._cells))

    @property
    def mutated(self) -> set[int]:
        """The `id` of each saved object that this plan changes. Ask before `apply`."""
        if self._mutated is None:
            self._mutated = self._planner.mutated() if self._planner and self.rows else set()
        return self._mutated


class _Changed(Set[str]):
    """Worked out name by name, since a group may have far more cells than the caller cares about."""

    def __init__(self, plan: Plan, assigned: set[str]) -> None:
        self._plan = plan
        self._assigned = assigned

    @classmethod
    def _from_iterable(cls, names: Iterable[Any]) -> set[Any]:
        return set(names)

    def __contains__(self, name: Any) -> bool:
        if name in self._assigned:
            return True
        heap = self._plan._heap
        cell = heap.cells.get(name)
        if not cell or not cell[2] or not (mutated := self._plan.mutated):
            return False
        nodes = heap.homes[cell[2]].nodes
        return not nodes.keys().isdisjoint(mutated) and not mutated.isdisjoint(
            reachable([cell[2]], lambda key: nodes[key][1])
        )

    def __iter__(self) -> Iterator[str]:
        yield from self._assigned
        homes = self._plan._heap.homes
        for group in {homes[key] for key in self._plan.mutated if key in homes}:
            yield from (name for name in group.cells if name not in self._assigned and name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return bool(self._plan.rows)


class Heap(State):
    """Remembers what is saved, so that a checkpoint writes only what changed. Not thread-safe."""

    __slots__ = ()

    @classmethod
    def load(
        cls, rows: Mapping[str, bytes], limits: Limits = DEFAULT_LIMITS, lenient: bool = False
    ) -> tuple["Heap", dict[str, Any]]:
        """Gives the heap and its cells' values, oldest cell first. Raises only `CannotResume`."""
        heap = cls(limits)
        reader = Reader(lenient)
        found: list[tuple[int, str, Any]] = []
        chains: dict[str, dict[int, list[Any]]] = {}
        try:
            for key, row in rows.items():
                document = unseal(row)
                heap.size += len(row)
                if "." in key:
                    serial, _, position = key.partition(".")
                    chains.setdefault(serial, {})[int(position)] = document
                    continue
                name, value = document[1], document[2]
                heap.cells[name] = (key, row, 0)
                if len(document) > 3:
                    value, records, objects = reader.document(document[2:])
                    group = Group({}, {}, [key], len(row))
                    heap.cells[name] = group.cells[name] = (
                        key,
                        row,
                        heap._adopt(group, records, objects)[0],
                    )
                elif type(value) is list:
                    value = reader.value(value)
                found.append((int(key), name, value))
            for serial, segments in chains.items():
                keys = [f"{serial}.{position}" for position in range(len(segments))]
                group = Group({}, {}, keys, sum(len(rows[key]) for key in keys))
                found += heap._load_chain(group, segments, reader)
            if len(found) != len(heap.cells):
                raise CannotResume("Saved data is damaged: two rows hold the same cell.")
            found.sort()
            heap.serial = max(heap.serial, found[-1][0]) if found else heap.serial
            return heap, {name: value for _, name, value in found}
        except Exception as error:
            raise damaged(error)  # noqa: B904

    def _load_chain(
        self, group: Group, segments: Mapping[int, list[Any]], reader: Reader
    ) -> list[tuple[int, str, Any]]:
        cells, records, group.next_number = read_chain(segments)
        objects = reader.objects(records)
        ids = self._adopt(group, records, objects)
        group.numbers = {key: number for number, key in ids.items()}
        group.cells = {name: (str(serial), None, ids[root]) for name, (serial, root) in cells.items()}
        # How much is dead is unknown, and measuring that once costs less than this load did.
        group.doubt = Doubt(group.size, len(records))
        self.cells.update(group.cells)
        self.serial = max(self.serial, int(group.serial))
        return [(serial, name, objects[root]) for name, (serial, root) in cells.items()]

    def _adopt(
        self, group: Group, records: Mapping[int, Record], objects: Mapping[int, Any]
    ) -> dict[int, int]:
        """Notes loaded objects as saved, and gives the `id` for each number."""
        homes = self.homes
        held = {}
        for number, value in objects.items():
            # A from_data may give one object for two records. A new atom keeps the second one's place.
            held[number] = value = number + 0.5 if id(value) in homes else value
            homes[id(value)] = group
        ids = {number: id(value) for number, value in held.items()}
        for number, (body, links) in records.items():
            group.nodes[ids[number]] = (body, tuple(map(ids.__getitem__, links)), held[number])
        return ids

    def plan(
        self,
        touched: Mapping[str, object],
        removed: Iterable[str] = (),
        loans: Iterable[Loan | None] = (),
        describe: Callable[[str], str] = str,
    ) -> Plan:
        """Works out the rows that save these cells and whatever changed in the loans. Changes nothing.

        A name that is both removed and touched becomes the newest cell. Raises `UnsavableValue`, with the
        name as its `cell`; and RuntimeError if another thread changes a container as it is read.
        """
        lent: Any = loans and [key for loan in loans if loan for key in loan.objects if key in self.homes]
        removed = removed and dict.fromkeys(removed)
        try:
            plan = self._plan(touched, removed, lent, False)
            if plan._size > self.limits.max_bytes and plan._size > self.size:
                plan = self._plan(touched, removed, lent, True)
                if plan._size > self.limits.max_bytes and plan._size > self.size:
                    raise CellRefusal(self._largest(plan, touched), too_large(self.limits))
        except CellRefusal as refused:
            name, refusal = refused.args
            error = unsavable(describe(name), refusal)
            vars(error)["cell"] = name
            raise error from refusal.__cause__
        return plan

    def _plan(self, touched: Mapping[str, Any], removed: Any, lent: Any, compact: bool) -> Plan:
        """Writes plain cells itself, and hands those that have objects, or had them, to a planner."""
        saved = self.cells
        rows: dict[str, bytes | None] = {}
        cells: dict[str, Cell | None] = {}
        planner = Planner(self) if lent else None
        serial, size = self.serial, self.size
        changes: Any = touched.items()
        if removed:
            changes = chain(zip(removed, repeat(_REMOVED)), changes)
        for name, term in changes:
            old: Any = None if name in cells else saved.get(name)
            if old:
                key = old[0]
            else:
                serial += 1
                key = str(serial)
            cls = type(term)
            if cls is tuple and len(term) <= SHORT and _all_atoms(map(type, term)):
                term = ("tuple", term)
            elif cls not in ATOMS and term is not _REMOVED:
                planner = planner or Planner(self)
                term = planner.read_cell(name, key, term)
            row = None if term is HOLE or term is _REMOVED else seal([VERSION, name, term])
            if old:
                if not old[2]:
                    if old[1] == row:
                        continue
                    rows[key] = None
                    size -= len(old[1])
                elif term is not HOLE:
                    planner = planner or Planner(self)
                    planner.leave(name)
            if row:
                size += len(row)
                rows[key] = row
                cells[name] = (key, row, 0)
            elif old and term is _REMOVED:
                cells[name] = None
        plan = Plan()
        if planner:
            serials = count(serial + 1)
            planner.finish(lent, lambda: str(next(serials)), compact)
            serial = next(serials) - 1
            size += planner.growth
            # A cell that gains or loses objects keeps its row key, so a put outranks a delete.
            for key, put in planner.rows.items():
                if put is not None or key not in rows:
                    rows[key] = put
        plan.rows = rows
        plan._heap = self
        plan._cells = cells
        plan._planner = planner
        plan._mutated = None
        plan._serial = serial
        plan._size = size
        return plan

    def _largest(self, plan: Plan, touched: Mapping[str, object]) -> str:
        """The cell to blame for a plan that is too large."""

        def size(name: str) -> int:
            try:
                return len(dumps(touched.get(name), name, self.limits))
            except UnsavableValue:
                return self.limits.max_bytes

        changed = plan.changed
        return max([name for name in touched if name in changed] or [next(iter(changed))], key=size)

    def apply(self, plan: Plan) -> None:
        """Takes the plan's rows as saved."""
        cells = self.cells
        for name, cell in plan._cells.items():
            if cell:
                cells[name] = cell
            else:
                del cells[name]
        self.serial = plan._serial
        self.size = plan._size
        if plan._planner:
            plan._planner.apply()

    def has_objects(self, name: str) -> bool:
        """Whether the cell's saved value holds anything that can change in place."""
        return name in self.cells and self.cells[name][2] != 0

    def is_shared(self, name: str) -> bool:
        """Whether the cell's saved value shares objects with another's."""
        return name in self.cells and self.cells[name][1] is None

    def roll_back(self, name: str, only: Container[int] | None = None) -> Any:
        """Gives a cell's last saved value, having put its objects back, in place, as they were then.

        For use after `UnsavableValue`: other cells that share the objects are mended too. If one cannot be
        put back, such as a registered type's, gives a copy. `only` limits it to those objects.
        """
        _, row, root = self.cells[name]
        reader = Reader()
        if not root:
            return reader.value(unseal(row)[2])  # type: ignore[arg-type]
        nodes = self.homes[root].nodes
        keys = reachable([root], self.links)
        for key in (key for key in reversed(keys) if only is None or key in only):
            body, links, value = nodes[key]
            shape = shapes[type(value)]
            parts = [nodes[link][2] for link in links]
            if shape is None or shape.kind in ("exception", "custom") or float in map(type, parts):
                continue  # It cannot be reset from outside, or `_adopt` kept only the place of a part.
            if not is_unchanged(nodes[key], self.limits):
                overwrite(value, reader.value(unpack(body), iter(parts)))
        copy = reader.objects({key: nodes[key][:2] for key in keys})[root]
        with suppress(UnsavableValue):
            if digest(nodes[root][2], name, self.limits) == digest(copy, name, self.limits):
                return nodes[root][2]
        return copy

    def lend(self, objects: Iterable[object]) -> Loan | None:
        """Finds the saved objects, if any, that these lead to through whatever could be saved.

        It takes time in proportion to all that it can reach, saved or not.
        """
        homes = self.homes
        if not homes:
            return None
        seen: dict[int, object] = {}
        level = list(objects)
        while level:
            parents: list[object] = []
            data: list[object] = []
            for value in level:
                cls = type(value)
                if cls in ATOMS or id(value) in seen or (shape := shapes[cls]) is None or shape.inline:
                    continue
                seen[id(value)] = value
                if shape.kind == "custom":
                    with suppress(Exception):
                        data += shape.split(value)
                else:
                    parents.append(value)
            # The collector lists what objects hold in one step, whatever other threads are doing.
            level = gc.get_referents(*parents) + data
        found = {key: value for key, value in seen.items() if key in homes}
        return Loan(found) if found else None
