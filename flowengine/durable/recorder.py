"""Turns visits that have arrived into one change to the run's saved state, when that is safe."""

from typing import Any

import attrs

from flowengine.core.errors import UnsavableValue
from flowengine.core.run import Run
from flowengine.core.state import CANCEL, FAIL
from flowengine.core.visit import Visit
from flowengine.durable.heap import Heap, Plan
from flowengine.durable.holds import Arrival, Batch, Holds
from flowengine.durable.layout import Draft, Layout
from flowengine.durable.lease import CONSUME, Lease, MailChange
from flowengine.durable.mending import Mender

_HEADROOM = 1024 * 1024
"""A run at its size limit must still be able to record a failure, and its undos."""
_MOST_TRIES = 5


class Recorder:
    """The caller holds the context's lock."""

    def __init__(self, run: Run, heap: Heap, layout: Layout, lease: Lease) -> None:
        self._run, self._heap, self._layout, self._lease = run, heap, layout, lease
        self.holds = Holds(layout.cell_of)
        self.mail_changes: list[MailChange] = []
        """To go with the next change."""
        self._refusals: dict[str, int] = {}

    def record(self, visit: Visit, history: list[Any]) -> Arrival | None:
        """None if the visit was simply staged. Otherwise the arrival tells when it is, or why it was not."""
        holds = self.holds
        if not (holds.cells or holds.objects):
            draft = self._layout.draft((visit,))
            try:
                plan = self._heap.plan(draft.cells, draft.removed, draft.loans)
            except (UnsavableValue, RuntimeError):
                pass  # the long way round meets it again, and deals with it
            else:
                self.accept(draft, plan, history)
                return None
        arrival = Arrival(visit, history)
        self._settle(holds.arrive(arrival))
        return arrival

    def withdraw(self, arrival: Arrival) -> None:
        """Gives up waiting, with the visit unrecorded."""
        assert arrival.batch is not None
        self.holds.withdraw(arrival)
        self._settle(arrival.batch)

    def accept(self, draft: Draft, plan: Plan, history: list[Any]) -> None:
        self._heap.apply(plan)
        self._layout.accept(draft)
        for visit, _, _ in draft.visits:
            if visit._letters:
                self.mail_changes += ((CONSUME, number) for number in visit._letters)
                visit._letters = ()
        if self.mail_changes:
            mail_changes, self.mail_changes = self.mail_changes, []
            self._lease.stage((self._heap.size, plan.rows, history), mail_changes)
        elif plan.rows or history:
            self._lease.stage((self._heap.size, plan.rows, history))
        if self._refusals:
            self._refusals.clear()

    def _settle(self, batch: Batch) -> None:
        """Records the batch, unless it has to wait for a running step."""
        holds, tries = self.holds, 0
        while batch.arrivals:
            if any(holds.blockers(batch)):
                return
            draft = self._layout.draft([arrival.visit for arrival in batch.arrivals])
            mender = Mender(self._heap, self._layout, self._run.context._data, list(batch.arrivals))
            try:
                plan = self._plan(batch, draft, mender)
            except RuntimeError as error:  # another thread changed a container as it was being read
                tries += 1
                if tries == _MOST_TRIES - 1:
                    batch = holds.contest(batch, holds.foreign(batch))
                elif tries >= _MOST_TRIES:
                    self._hold(f"a value keeps changing while it is being saved ({error})")
                    return
            except UnsavableValue as error:
                cell = vars(error)["cell"]
                # The fault may be a sibling's passing state, or mending it may undo a sibling's work.
                if holds.is_foreign(batch, cell):
                    batch = holds.contest(batch, [cell])
                elif mender.reaches_far(cell, cell in draft.cells) and (others := holds.foreign(batch)):
                    batch = holds.contest(batch, others)
                elif not self._refuse(error, mender, cell in draft.cells):
                    return
            else:
                if clashes := holds.clashes(batch, draft, plan):
                    batch = holds.contest(batch, clashes)
                    continue
                self.accept(draft, plan, [entry for arrival in batch.arrivals for entry in arrival.history])
                break
        holds.dissolve(batch)
        for arrival in batch.arrivals:
            arrival.set()

    def _plan(self, batch: Batch, draft: Draft, mender: Mender) -> Plan:
        heap, limits = self._heap, self._heap.limits
        if self._run.ending or all(arrival.visit.state in (FAIL, CANCEL) for arrival in batch.arrivals):
            own_cells = {cell: value for cell, value in draft.cells.items() if cell in self._layout.keys}
            heap.plan(own_cells, draft.removed, draft.loans, mender.describe)  # the context gets no more room
            heap.limits = attrs.evolve(limits, max_bytes=max(limits.max_bytes, heap.size) + _HEADROOM)
        try:
            return heap.plan(draft.cells, draft.removed, draft.loans, mender.describe)
        finally:
            heap.limits = limits

    def _refuse(self, error: UnsavableValue, mender: Mender, drafted: bool) -> bool:
        """Fails the visits at fault. False if the run cannot go on."""
        cell = vars(error)["cell"]
        self._refusals[cell] = self._refusals.get(cell, 0) + 1
        if self._refusals[cell] > _MOST_TRIES:
            self._hold(str(error))
            return False
        for arrival in mender.mend(error, drafted):
            arrival.error = error
            self.holds.withdraw(arrival)
            arrival.set()
        return True

    def _hold(self, problem: str) -> None:
        self._run.hold(f"the run stopped at its last checkpoint: {problem}")
        self._run.abandon()
