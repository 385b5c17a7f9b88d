"""The runner's journal for a run on an engine."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from flowengine.core.context import ContextView
from flowengine.core.errors import CannotResume, UnsavableValue
from flowengine.core.frame import Frame
from flowengine.core.journal import Journal
from flowengine.core.logs import log_error
from flowengine.core.run import Run
from flowengine.core.runtime import in_running_loop
from flowengine.core.scope import Latch, Parked
from flowengine.core.state import RUNNING
from flowengine.core.step import FlowStepBase
from flowengine.core.visit import Visit
from flowengine.core.waiting import Letter
from flowengine.durable.backend import Backend
from flowengine.durable.codec import loads
from flowengine.durable.errand import block
from flowengine.durable.heap import Heap
from flowengine.durable.history import entry_of
from flowengine.durable.holds import ANY_OBJECT, Arrival
from flowengine.durable.layout import HEADERS, Draft, Layout
from flowengine.durable.lease import LISTEN, UNLISTEN, Lease
from flowengine.durable.ledger import Ledger, ledger_above, note_memo, open_ledger, saved_objects_of
from flowengine.durable.recorder import Recorder

_RECHECK, _RECHECK_HALTING = 1.0, 0.05
_MANY = 200


class RunJournal(Journal):
    """Everything about what is saved happens under the context's lock, which steps' writes also take."""

    def __init__(self, backend: Backend, run: Run, heap: Heap, layout: Layout, lease: Lease) -> None:
        self._backend, self._run, self._heap, self._lease = backend, run, heap, lease
        self._lock = run.context._lock
        self._room = run.room
        self.recorder = Recorder(run, heap, layout, lease)
        self.staged = lease.staged
        self.listening: Counter[str] | None = None
        self._touch_loosely: Callable[[Any], None] = run.top._ledger.keys.setdefault
        self._watched: dict[object, Callable[[], None]] | None = None

    def begin(self, visit: Visit, step: FlowStepBase) -> None:
        ledger: Ledger = visit._ledger or open_ledger(visit)
        ledger.name = visit._spec.name
        if visit._spec.visit_type is Frame:
            assert isinstance(visit, Frame)
            visit._kind = step.step_kind  # type: ignore[attr-defined]
            if visit._unsaved is None:
                visit._unsaved = {}
        else:
            ledger.working = True
        has_siblings = self._room.branches > 1
        touch = partial(self.recorder.holds.touch, ledger) if has_siblings else ledger.keys.setdefault
        if self._watched:
            touch = partial(self._touch_watched, touch)
        visit.context = ContextView(self._run.context, touch)
        above = ledger_above(visit)
        if above.memos or visit._memo is not None or visit._origin is not None:
            note_memo(visit, ledger, above)
            if ledger.memos and not visit.state.is_final:
                with self._lock:
                    # A step made from an item alone can reach nothing else that is saved.
                    by_item_alone = ledger.memos == 1 and ledger.item is not None
                    held = () if by_item_alone else saved_objects_of(step, self._heap.homes)
                    ledger.lent = (ledger.item, *held)
                    self._lend(ledger)

    def watch(self, keys: Iterable[object], notice: Callable[[], None]) -> None:
        self._watched = dict.fromkeys(keys, notice)
        self._touch_loosely = partial(self._touch_watched, self._run.top._ledger.keys.setdefault)

    def _touch_watched(self, touch: Callable[[Any], None], key: Any) -> None:
        if self._watched and key in self._watched:
            notice, self._watched = self._watched[key], None
            notice()
        touch(key)

    def hold_arguments(self, frame: Visit) -> None:
        ledger = frame._ledger
        if ledger.loan is None and ledger.lent and self._room.branches > 1:
            with self._lock:
                loan = ANY_OBJECT if ledger.has_many else self._heap.lend(ledger.lent)
                if loan is not None:
                    ledger.loan, ledger.has_many = loan, loan is ANY_OBJECT or len(loan.objects) > _MANY
                    self.recorder.holds.take(ledger)

    def _lend(self, ledger: Ledger) -> None:
        if ledger.loan is None:
            ledger.loan = self._heap.lend(ledger.lent)
            if ledger.loan is not None and self._room.branches > 1:
                self.recorder.holds.take(ledger)

    async def stage(self, visit: Visit, *, attempt_ended: bool = False) -> None:
        run = self._run
        if run.abandoned:
            raise Parked
        ledger = visit._ledger or open_ledger(visit)
        is_users = attempt_ended and visit._parent._ledger.cell  # not the flow itself, nor its undoing
        history = [entry_of(visit, run.now())] if is_users else []
        with self._lock:
            view = visit.context
            if attempt_ended and type(view) is ContextView and view._on_touch is not None:
                view._on_touch = self._touch_loosely  # a callback that the step left behind may still write
            ledger.working = False
            arrival = self.recorder.record(visit, history)
        if arrival is not None:
            while not arrival.is_set:
                self._give_up_if_hopeless(arrival)
                await visit._scope.wait(arrival, _RECHECK_HALTING if run.halting else _RECHECK, patient=True)
            if arrival.error is not None:
                raise arrival.error

    def _give_up_if_hopeless(self, arrival: Arrival) -> None:
        """In a run that is halting, a holder that is not running its code will never arrive."""
        run = self._run
        if run.halting:
            with self._lock:
                assert arrival.batch is not None
                if run.abandoned:
                    raise Parked
                blockers = self.recorder.holds.blockers(arrival.batch)
                if not arrival.is_set and not any(ledger.working for ledger in blockers):
                    self.recorder.withdraw(arrival)
                    raise Parked

    def stage_headers(self) -> None:
        draft = Draft()
        draft.cells[HEADERS] = dict(self._run.headers)
        try:
            with self._lock:
                self.recorder.accept(draft, self._heap.plan(draft.cells), [])
        except UnsavableValue as error:
            log_error(f"run {self._run.id!r} goes on without its new headers", error)

    async def flush(self, visit: Visit) -> None:
        scope = visit._scope
        if self.staged and (scope.on_loop or not self._lease.write_here()):
            await scope.wait(self._lease.write(scope.runtime), patient=True)
        if self._run.abandoned:
            raise Parked

    def checkpoint(self, visit: Visit) -> None:
        run, ledger = self._run, visit._ledger
        with self._lock:
            if run.abandoned:
                raise Parked
            if visit._given_up or visit.state is not RUNNING:
                return
            keys = list(ledger.keys)
            arrival = self.recorder.record(visit, [])
            if arrival is not None and not arrival.is_set and in_running_loop():
                self.recorder.withdraw(arrival)  # the siblings that it would wait for need this thread
                return
        while arrival is not None and not arrival.is_set:
            self._give_up_if_hopeless(arrival)
            block(arrival, _RECHECK_HALTING)
        if arrival is not None and arrival.error is not None:
            raise arrival.error
        with self._lock:  # the step still has whatever objects it was given or has read
            if not visit._given_up:
                for key in keys:
                    visit.context.get(key)
                self._lend(ledger)
        if self.staged and not self._lease.write_here():
            block(self._lease.write())
        if run.abandoned:
            raise Parked

    def conclude(self) -> None:
        """Stages how the run ended, and any writes by callbacks of steps that had already ended."""
        if self._run.ending is None and not self._run.top._ledger.keys:
            return
        with self._lock:
            while (arrival := self.recorder.record(self._run.top, [])) and arrival.error is not None:
                log_error(f"run {self._run.id!r} dropped a write that came after its step", arrival.error)

    def listen(self, topics: Collection[str]) -> None:
        with self._lock:
            self.listening = self.listening or Counter()
            self.listening.update(topics)
            self.recorder.mail_changes += ((LISTEN, topic) for topic in topics)

    def unlisten(self, listened: Collection[str], topics: Collection[str]) -> None:
        with self._lock:
            listening = self.listening = self.listening or Counter()
            for topic in listened:
                listening[topic] -= 1
                if not listening[topic]:
                    del listening[topic]
            # A signal ends the listening in the store, so another wait on its topic must start it again.
            self.recorder.mail_changes += ((LISTEN if listening[t] else UNLISTEN, t) for t in topics)

    def consume(self, visit: Visit, letter: Letter) -> Letter:
        try:
            payload = loads(letter.payload)
        except CannotResume as error:
            raise CannotResume(f"a signal on {letter.topic!r} cannot be read: {error}") from error
        visit._letters += (letter.number,)
        return letter._replace(payload=payload)

    async def fetch_mail(self, visit: Visit) -> None:
        run, lease, scope = self._run, self._lease, visit._scope
        asked_at = run.now()
        while True:
            lease.ask_for_mail()
            if scope.on_loop or not lease.write_here():
                await scope.wait(lease.write(), patient=True)
            if run.abandoned:
                raise Parked
            # If this machine's clock is ahead, a signal could yet be sent in time.
            early = asked_at - lease.mail.now if lease.mail is not None else 0.001
            if early <= 0:
                return
            await scope.wait(Latch(), min(early, _RECHECK), patient=True)
