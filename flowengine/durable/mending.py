"""After a value has proved unsavable: whose fault it is, and putting the last saved one in its place."""

from collections.abc import Iterator
from typing import Any

from flowengine.core.errors import UnsavableValue
from flowengine.core.frame import Frame
from flowengine.core.visit import Visit
from flowengine.durable import records
from flowengine.durable.codec import dumps
from flowengine.durable.heap import Heap
from flowengine.durable.holds import Arrival, ledgers_of
from flowengine.durable.layout import TEXT_KEY, Layout
from flowengine.durable.ledger import KEPT, ledger_above, unescaped

_NEVER_SAVED: Any = object()


class Mender:
    """The caller holds the context's lock."""

    def __init__(self, heap: Heap, layout: Layout, data: dict[Any, Any], arrivals: list[Arrival]) -> None:
        self._heap, self._layout, self._data, self._arrivals = heap, layout, data, arrivals

    def describe(self, cell: str) -> str:
        """Names a cell for users."""
        if cell in self._layout.keys:
            return self._layout.describe_key(cell)
        for visit in self._visits():
            if cell == visit._ledger.cell:
                parts = [name for name in _PARTS if not self._is_savable(vars(visit).get(name))]
                return f"the {_PARTS[parts[0] if parts else 'result']} of step {visit._ledger.name!r}"
            if (name := _kept_name(visit, cell)) is not None:
                return f"{name!r} of step {visit._ledger.name!r}"
        return f"a value that step {self._arrivals[-1].visit._ledger.name!r} changed"

    def reaches_far(self, cell: str, drafted: bool) -> bool:
        """Whether mending the cell may undo changes that other steps have made to its objects."""
        return drafted and self._heap.has_objects(cell)

    def mend(self, error: UnsavableValue, drafted: bool) -> list[Arrival]:
        """Gives the arrivals that lose writes by it. `drafted` is False if the cell only shares an object."""
        cell: str = vars(error)["cell"]
        arrivals = self._arrivals
        if not drafted:
            loans = [ledger.loan for one in arrivals for ledger in ledgers_of(one.visit) if ledger.loan]
            self._heap.roll_back(cell, {key for loan in loans for key in loan.objects} or None)
            return [one for one in arrivals if one.visit._ledger.loan] or arrivals
        if cell in self._layout.keys:
            key = self._layout.keys[cell]
            blamed = [one for one in arrivals if any(key in ledger.keys for ledger in ledgers_of(one.visit))]
            value = self._last_saved(cell)
            if value is _NEVER_SAVED:
                self._data.pop(key, None)
            else:
                self._data[key] = value if cell[0] == TEXT_KEY else value[1]
            return arrivals if self._heap.is_shared(cell) else blamed
        for visit in self._visits():
            if cell == visit._ledger.cell:
                self._mend_record(visit)
            elif (name := _kept_name(visit, cell)) is not None:
                assert isinstance(visit, Frame)
                vars(error)["kept"] = name
                value = self._last_saved(cell)
                visit.discard(name) if value is _NEVER_SAVED else visit.keep(name, value)
            else:
                continue
            return [one for one in arrivals if visit._ledger in ledgers_of(one.visit)]
        return arrivals

    def _mend_record(self, visit: Visit) -> None:
        own = vars(visit)
        # If each part can be saved alone, then together they are too large.
        spoilt = [name for name in _PARTS if not self._is_savable(own.get(name))] or list(_PARTS)
        before = Visit()
        cell = visit._ledger.cell
        if spoilt != ["result"] and ledger_above(visit).below.get(cell) is visit._ledger:
            before = records.visit_from(self._last_saved(cell))[0]
        for name in spoilt:
            if name in own:
                own[name] = None if name == "result" else getattr(before, name, None)

    def _last_saved(self, cell: str) -> Any:
        return self._heap.roll_back(cell) if cell in self._heap.cells else _NEVER_SAVED

    def _is_savable(self, value: object) -> bool:
        try:
            dumps(value, "", self._heap.limits)
        except UnsavableValue:
            return False
        return True

    def _visits(self) -> Iterator[Visit]:
        for arrival in self._arrivals:
            visit = arrival.visit
            while visit._ledger.cell:
                yield visit
                visit = visit._parent


_PARTS = {"result": "result", "saved": "`saved` notes", "position": "position"}
"""The attributes of a visit that hold users' values, and what users call them."""


def _kept_name(visit: Visit, cell: str) -> str | None:
    part = cell.removeprefix(visit._ledger.prefix + KEPT)
    return unescaped(part) if part != cell else None
