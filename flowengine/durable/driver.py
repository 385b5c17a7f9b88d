"""Drives one owned run until it ends, parks or is stopped, and then gives it up."""

from collections.abc import Callable
from contextlib import suppress

from flowengine.core.errors import CannotResume, UnsavableValue
from flowengine.core.logs import log_error
from flowengine.core.result import FlowResult
from flowengine.core.run import Run
from flowengine.core.scope import Parked
from flowengine.core.service import FlowService
from flowengine.core.state import CANCEL, COMPLETE, HELD, IDLE, WAITING
from flowengine.core.waiting import Letter
from flowengine.durable.backend import Backend
from flowengine.durable.errand import Errand
from flowengine.durable.heap import Plan
from flowengine.durable.journal import RunJournal
from flowengine.durable.layout import Draft
from flowengine.durable.lease import Lease
from flowengine.durable.loading import RETRY_ROW, Loaded, load, load_for_reading, prepare
from flowengine.durable.outages import BRIEF
from flowengine.durable.store import Mail, Release, StoredRun

MOST_CRASHES = 5
"""A run is held once this many owners in a row have died with it before any step ended."""


def resume(backend: Backend, flow: FlowService, stored: StoredRun, lease: Lease) -> "Driver":
    """Loads a claimed run, which may take a while."""
    try:
        loaded = load(stored, flow, backend.limits)
        if stored.crashes >= MOST_CRASHES:
            raise CannotResume(
                f"its worker died {stored.crashes} times in a row with no step ending; mend the cause, then "
                "retry(id)"
            )
        prepare(loaded, loaded.retry)
        repair = None if loaded.retry is None else _plan_repair(loaded)
    except CannotResume as reason:
        return _stuck(backend, flow, stored, lease, str(reason))
    driver = Driver(backend, lease, loaded.run)
    journal = driver.save_to(loaded)
    if repair is not None:
        journal.recorder.accept(*repair, [])
    driver.read(Mail(stored.mail, stored.cancel_requested, stored.letters, 0))
    return driver


def _plan_repair(loaded: Loaded) -> tuple[Draft, Plan]:
    """What an operator's retry changes."""
    draft = loaded.layout.draft_repaired(loaded.heap.cells)
    try:
        plan = loaded.heap.plan(draft.cells, draft.removed, describe=lambda _: "what the retry changes")
    except UnsavableValue as error:
        raise CannotResume(str(error)) from error
    plan.rows[RETRY_ROW] = None
    return draft, plan


def _stuck(backend: Backend, flow: FlowService, stored: StoredRun, lease: Lease, reason: str) -> "Driver":
    """For a run that cannot go forward. It is held, unless it is to be cancelled and can be undone."""
    if stored.cancel_requested:
        with suppress(CannotResume):
            loaded = load(stored, flow, backend.limits)
            if loaded.run.ending is None or stored.crashes < MOST_CRASHES:
                loaded.run.cancelled, loaded.run.ending = True, loaded.run.ending or CANCEL
                driver = Driver(backend, lease, loaded.run)
                driver.save_to(loaded)
                return driver
    run = load_for_reading(stored, backend.limits, flow)[0]
    if stored.cancel_requested and all(entry.failures is not None for entry in run.undo_log.entries.values()):
        run.ending = CANCEL
    else:
        run.held_reason = reason
    return Driver(backend, lease, run)


class Driver:
    """Without `save_to`, it runs nothing, and only releases the run as held or ended."""

    _journal: RunJournal | None = None

    def __init__(self, backend: Backend, lease: Lease, run: Run) -> None:
        self._backend, self.lease, self.run = backend, lease, run
        run.now = backend.now
        run.fake_clock = backend.clock if hasattr(backend.clock, "advance") else None
        if backend.audience.events:
            run.audience = run.audience.within(backend.audience)

    def save_to(self, loaded: Loaded) -> RunJournal:
        run, lease = self.run, self.lease
        run.journal = self._journal = RunJournal(self._backend, run, loaded.heap, loaded.layout, lease)
        lease.on_mail, lease.on_loss = self.read, run.abandon
        if lease.is_over:
            run.abandon()
        return self._journal

    def give_back(self) -> None:
        """Releases the run, if that is still to be done, without waiting."""
        if not self.lease.is_over:
            self._backend.give_back(self.lease)

    def read(self, mail: Mail) -> None:
        if mail.cancel_requested:
            self.run.cancel()
        letters = [Letter(one.number, one.topic, one.payload, one.sent_at) for one in mail.letters]
        self.run.room.deliver(letters, mail.count)

    async def drive(
        self, errand: Errand, *, forfeits: Callable[[BaseException], bool] | None = None
    ) -> FlowResult | None:
        """Gives where the run stands, or None if it should be driven again or has another owner.

        An exception releases the run, unless `forfeits` gives up the lease for it, which counts as a crash.
        """
        run, lease = self.run, self.lease
        shown = run.flow._flow_follow(run)
        try:
            result = await self._drive(errand)
            if run.interruption is not None:
                raise run.interruption
            return result
        except BaseException as error:
            run.abandon()
            lease.patience = BRIEF
            if forfeits is not None and forfeits(error):
                await errand.call(self._backend.expire, lease, shield=True)
            while not lease.is_over and not isinstance(error, GeneratorExit):
                lease.ask_to_release(self._backend.for_anyone())
                await errand.wait(lease.write(), shield=True)
            raise
        finally:
            shown._state, shown._run = IDLE if lease.released is None else lease.released.state, None
            run.dismantle()
            if not run.abandoned:  # else a step may still be running, and must find that it is too late
                run.journal = None

    async def _drive(self, errand: Errand) -> FlowResult | None:
        run, lease = self.run, self.lease
        release = await self._advance(errand)
        while not lease.is_over:
            lease.ask_to_release(release, progress=release.state is WAITING or release.state.is_final)
            if errand.runtime.on_loop or not lease.write_here():
                await errand.wait(lease.write(errand.runtime))
            if not lease.is_over:
                release = self._in_light_of_mail(release)
        if lease.error is not None:
            raise lease.error
        state = release.state
        if lease.released is not release or not (state.is_final or state is WAITING or state is HELD):
            return None
        result = run.result(state, release.waiting_for, release.reason)
        if state is HELD:
            log_error(f"run {run.id!r} of flow {result.flow!r} is held: {release.reason}")
        elif state.is_final and (result.failures or run.audience.events or run.audience.outer):
            await run.announce(result, errand.runtime)
        return result

    async def _advance(self, errand: Errand) -> Release:
        """Runs the flow, and says how to give the run up."""
        run, state = self.run, self.run.ending
        knew_of_cancel = run.cancelled
        if self._journal is not None:
            try:
                state = await run.advance(errand.runtime)
                self._journal.conclude()
            except Parked:
                state = None
            if run.interruption is not None:
                raise run.interruption
        # The count is read first: a cancel is acted on before it is counted.
        mail, parking = self.lease.mail_count if self._journal is None else run.room.mail, run.room.parking
        if run.cancelled and not knew_of_cancel and run.ending is None:
            return self._backend.for_anyone()
        if run.held_reason is not None:
            return Release(HELD, reason=run.held_reason, if_mail=mail)
        if state is COMPLETE:
            return Release(COMPLETE, if_mail=mail)
        if state is not None:
            return Release(state, clear_cancel=True)
        if parking is None or run.abandoned:
            return self._backend.for_anyone()
        return Release(WAITING, parking.due, parking.names, if_mail=parking.mail)

    def _in_light_of_mail(self, release: Release) -> Release:
        """Mail came as the run was being given up. If it matters, the run is to be driven again."""
        mail = self.lease.mail
        assert mail is not None
        listening = self._journal.listening if self._journal and release.state is WAITING else None
        is_wanted = listening and any(letter.topic in listening for letter in mail.letters)
        if is_wanted or (mail.cancel_requested and self.run.ending is None):
            return self._backend.for_anyone()
        return Release(release.state, release.due_at, release.waiting_for, release.reason, mail.count)
