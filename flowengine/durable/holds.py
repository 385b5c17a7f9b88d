"""Keeps a sub-step from being recorded with a running sibling's half-done writes.

A running step holds the context keys that it has touched and the saved objects that it was handed. A visit
whose record would change something held waits, in a batch, until the holders arrive and join that batch.
Each waiting visit blocks its own lane, so a batch never has more visits than its block's `limit`.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from flowengine.core.errors import UnsavableValue
from flowengine.core.scope import Latch
from flowengine.core.visit import Visit
from flowengine.durable.codec.wire import ATOMS
from flowengine.durable.heap import Loan, Plan
from flowengine.durable.layout import Draft
from flowengine.durable.ledger import Ledger

Thing = str | int
"""A context key's cell, or a saved object's `id`."""

ANY_OBJECT = Loan({0: None})
"""Stands for a loan too large to list: it clashes with a change to any saved object."""


class Arrival(Latch):
    """A visit that asks to be recorded. It is set once that is done or refused."""

    __slots__ = ("batch", "error", "history", "visit")

    def __init__(self, visit: Visit, history: list[Any]) -> None:
        super().__init__()
        self.visit, self.history = visit, history
        self.error: UnsavableValue | None = None
        self.batch: Batch | None = None


class Batch:
    """Visits that must be recorded together."""

    def __init__(self) -> None:
        self.arrivals: list[Arrival] = []
        self.things: set[Thing] = set()
        self.contested: set[Thing] = set()
        """Those of its things that running steps must let go of first."""


class _Hold:
    __slots__ = ("batch", "ledgers")

    def __init__(self) -> None:
        self.ledgers: set[Ledger] = set()
        self.batch: Batch | None = None


def ledgers_of(visit: Visit) -> Iterator[Ledger]:
    """Its own and those of the frames round it."""
    while visit._ledger.cell:
        yield visit._ledger
        visit = visit._parent
    yield visit._ledger


class Holds:
    """The caller holds the context's lock."""

    def __init__(self, cell_of: Callable[[Any], str]) -> None:
        self._cell_of = cell_of
        self.cells: dict[Thing, _Hold] = {}
        self.objects: dict[Thing, _Hold] = {}

    def touch(self, ledger: Ledger, key: Any) -> None:
        if key not in ledger.keys:
            ledger.keys[key] = None
            self._hold(self._cell_of(key)).ledgers.add(ledger)

    def take(self, ledger: Ledger) -> None:
        """Holds all that is in the ledger."""
        for thing in self.things_of(ledger):
            self._hold(thing).ledgers.add(ledger)

    def arrive(self, arrival: Arrival) -> Batch:
        """Moves what the visit holds to a batch, which takes in every other that has any of the same."""
        batch = arrival.batch = Batch()
        batch.arrivals.append(arrival)
        for ledger in ledgers_of(arrival.visit):
            for thing in self.things_of(ledger):
                self._hold(thing).ledgers.discard(ledger)
                batch = self._claim(batch, thing)
        return batch

    def blockers(self, batch: Batch) -> Iterator[Ledger]:
        """The running steps that the batch is known to wait for."""
        return (ledger for thing in batch.contested for ledger in self._hold(thing).ledgers)

    def clashes(self, batch: Batch, draft: Draft, plan: Plan) -> list[Thing]:
        """The things that the plan would save although steps outside the batch have a part in them."""
        changed, mutated = plan.changed, plan.mutated
        # A plain value counts even if it is unchanged, since two steps' assignments may have cancelled out.
        things: list[Thing] = [c for c, value in draft.cells.items() if type(value) in ATOMS or c in changed]
        things += draft.removed
        if mutated:
            things += (*mutated, *ANY_OBJECT.objects)
            things += [cell for cell in self.cells if self.is_foreign(batch, cell) and cell in changed]
        return [thing for thing in things if self.is_foreign(batch, thing)]

    def foreign(self, batch: Batch) -> list[Thing]:
        """All that steps outside the batch hold."""
        return [thing for thing in (*self.cells, *self.objects) if self.is_foreign(batch, thing)]

    def is_foreign(self, batch: Batch, thing: Thing) -> bool:
        hold = self._index(thing).get(thing)
        return hold is not None and (bool(hold.ledgers) or hold.batch not in (None, batch))

    def contest(self, batch: Batch, things: Iterable[Thing]) -> Batch:
        """Makes the batch wait for these things."""
        for thing in things:
            batch = self._claim(batch, thing)
            batch.contested.add(thing)
        return batch

    def withdraw(self, arrival: Arrival) -> None:
        """Takes a visit out of its batch unrecorded. It holds its things again."""
        assert arrival.batch is not None
        arrival.batch.arrivals.remove(arrival)
        self.take(arrival.visit._ledger)

    def dissolve(self, batch: Batch) -> None:
        for thing in batch.things:
            index = self._index(thing)
            index[thing].batch = None
            if not index[thing].ledgers:
                del index[thing]
        batch.things.clear()
        batch.contested.clear()

    def things_of(self, ledger: Ledger) -> list[Thing]:
        return [*map(self._cell_of, ledger.keys), *(ledger.loan.objects if ledger.loan else ())]

    def _claim(self, batch: Batch, thing: Thing) -> Batch:
        hold = self._hold(thing)
        other = hold.batch
        if other is None:
            hold.batch = batch
            batch.things.add(thing)
        elif other is not batch:
            if len(other.things) + len(other.arrivals) > len(batch.things) + len(batch.arrivals):
                batch, other = other, batch
            for moved in other.things:
                self._hold(moved).batch = batch
            for arrival in other.arrivals:
                arrival.batch = batch
            batch.arrivals += other.arrivals
            batch.things |= other.things
            batch.contested |= other.contested
        return batch

    def _index(self, thing: Thing) -> dict[Thing, _Hold]:
        return self.cells if type(thing) is str else self.objects

    def _hold(self, thing: Thing) -> _Hold:
        index = self._index(thing)
        return index.get(thing) or index.setdefault(thing, _Hold())
