"""Claims due runs on one thread, and drives them as tasks of an event loop."""

import asyncio
import math
from collections.abc import Callable, Collection
from functools import partial
from threading import Thread
from time import monotonic, sleep

import anyio

from flowengine.core.async_runtime import AsyncRuntime, LoopThread, current_runtime
from flowengine.core.errors import StoreError, StoreUnavailable
from flowengine.core.logs import log_error
from flowengine.core.runtime import Job, ThreadBell
from flowengine.core.state import IDLE
from flowengine.durable.backend import Backend
from flowengine.durable.catalog import Catalog
from flowengine.durable.driver import MOST_CRASHES, Driver, resume
from flowengine.durable.errand import LoopErrand, block
from flowengine.durable.outages import BRIEF, Outage, Truce
from flowengine.durable.owners import new_token
from flowengine.durable.store import Claim, Release, StoredRun

_POLL = 0.2
"""The store's hints may be lost, as they are behind PgBouncer."""
_SUSPECT_CRASHES = 3
"""From here, runs take turns, so that one which kills workers does not get the others held with it."""
_SUSPECTS_TURN = 1.0
_ORPHANS_EVERY = 1.0


class Worker:
    """One call of `Engine.work`. `stop` and `abandon` work from any thread, and from a signal handler."""

    def __init__(
        self,
        backend: Backend,
        catalog: Catalog,
        names: Collection[str] | None,
        concurrency: int,
        until_idle: bool,
        grace: float,
    ) -> None:
        self._backend, self._catalog, self._names = backend, catalog, names
        self._concurrency, self._until_idle, self._grace = concurrency, until_idle, grace
        self._bell = ThreadBell()
        self._in_flight: dict[Driver, None] = {}
        self._stop_by: float | None = None
        self._failure: BaseException | None = None
        self._greeted: set[str] = set()
        self._next_orphan_check = 0.0
        self._truce = Truce(backend.lease, backend.now)
        self._claim: Claim | None = None
        """Kept through an outage, since it may have taken effect."""

    def stop(self) -> None:
        """Claims no more, and gives the steps in flight the grace period to finish."""
        self._stop_by = self._stop_by or monotonic() + self._grace
        for driver in list(self._in_flight):  # at once: the claiming thread may be waiting for the store
            driver.run.halting = True
        self._bell.ring()

    def abandon(self) -> None:
        """Stops without waiting for the steps in flight."""
        self._stop_by = -math.inf
        self._bell.ring()

    def work(self) -> None:
        """Blocks. The loop has a thread of its own, started when the first run is claimed."""
        loops: list[LoopThread] = []

        def launch(driver: Driver) -> None:
            loops[:] = loops or [LoopThread()]
            loops[0].submit(self._drive(driver, loops[0].runtime))

        try:
            self._serve(launch)
        finally:
            for loop in loops:
                loop.close(BRIEF)
        if self._failure is not None:
            raise self._failure

    async def work_async(self) -> None:
        runtime = current_runtime()
        errand = LoopErrand(runtime)

        def launch_here(driver: Driver) -> None:
            if is_open:
                tasks.start_soon(self._drive, driver, runtime)
            else:
                self._finish(driver)

        job = Job(self._serve, lambda driver: runtime.call_soon(lambda: launch_here(driver)))
        thread = Thread(target=job.run, name="flowengine worker", daemon=True)
        try:
            async with anyio.create_task_group() as tasks:
                is_open = True
                try:
                    thread.start()
                    await errand.wait(job.done)
                finally:
                    is_open = False
                    self.abandon()
        finally:
            for driver in list(self._in_flight):  # their tasks were cancelled before they began
                self._finish(driver)
            await errand.wait(job.done, shield=True)
            thread.join()
        if (failure := job.error or self._failure) is not None:
            raise failure

    async def _drive(self, driver: Driver, runtime: AsyncRuntime) -> None:
        try:
            await driver.drive(LoopErrand(runtime), forfeits=partial(self._forfeits, driver))
        except Exception as error:
            log_error(f"run {driver.run.id!r} was let go, and will be tried again", error)
        except BaseException as error:
            if not _ends_work(error):
                raise
        finally:
            self._finish(driver)

    def _forfeits(self, driver: Driver, error: BaseException) -> bool:
        """Called before the run is let go, so that a worker that is to end cannot claim it again."""
        is_to_blame = _is_a_crash(error) and not driver.lease.is_over
        if is_to_blame:
            driver.lease.forfeit()  # first, or winding down would release the run with no crash counted
        if _ends_work(error):
            self._failure = self._failure or error
            self.abandon()
        return is_to_blame

    def _finish(self, driver: Driver) -> None:
        driver.give_back()
        self._in_flight.pop(driver, None)
        self._bell.ring()

    # The claiming thread

    def _serve(self, launch: Callable[[Driver], None]) -> None:
        backend, outage = self._backend, Outage()
        backend.wakers.add(self._bell.ring)
        listener = (
            None if self._until_idle else Thread(target=self._listen, name="flowengine listener", daemon=True)
        )
        try:
            if listener is not None:
                listener.start()
            while self._stop_by is None:
                try:
                    pause = self._take_runs(launch)
                    outage.end()
                except StoreUnavailable as error:
                    pause, self._truce.is_cut_off = outage.pause_after(error), True
                except StoreError:
                    if not backend.closed:
                        raise
                    break
                if pause is None:
                    break
                self._bell.lock.acquire(timeout=pause)
        except BaseException:
            self.abandon()
            raise
        finally:
            self.stop()
            self._wind_down()
            backend.wakers.discard(self._bell.ring)
            if listener is not None and listener.is_alive():
                listener.join()

    def _take_runs(self, launch: Callable[[Driver], None]) -> float | None:
        """Gives how long to wait before looking again, or None if the work is done."""
        backend, store = self._backend, self._backend.store
        backend.check_open()
        flows = dict(self._catalog.flows)
        limits = {n: self._catalog.limits.get(n) for n in flows if self._names is None or n in self._names}
        if new := limits.keys() - self._greeted:
            store.wake_held(new, MOST_CRASHES, backend.given_time())
            self._greeted |= new
        busy = len(self._in_flight)
        if self._truce.holds(lambda: store.next_due(limits)) or busy >= self._concurrency:
            return _POLL
        backend.check_clock()
        if new or monotonic() >= self._next_orphan_check:
            backend.expire_orphans(limits)
            self._next_orphan_check = monotonic() + _ORPHANS_EVERY
        is_last_look = self._until_idle and not busy
        if self._claim is None and not is_last_look:
            due = store.next_due(limits)
            gap = math.inf if due is None else due - backend.now()
            if gap > 0:
                return min(gap, _POLL) if backend.clock is None else _POLL
        claim = self._claim or Claim(new_token(), backend.lease, limits, self._concurrency - busy)
        self._claim = claim
        claimed = store.claim(claim, backend.given_time())
        self._claim = None
        leases = [backend.hold_claimed(stored, claim.token) for stored in claimed]
        try:
            for stored in claimed:
                lease = leases[0]
                lease.patience = math.inf
                if self._must_take_turns(stored):
                    lease.ask_to_release(Release(IDLE, backend.now() + _SUSPECTS_TURN))
                    lease.write()
                else:
                    driver = resume(backend, flows[stored.summary.flow], stored, lease)
                    self._in_flight[driver] = None
                    if self._stop_by is not None:  # it was stopped as it claimed
                        driver.run.halting = True
                    launch(driver)
                del leases[0]
        finally:
            for lease in leases:
                backend.give_back(lease)
        return 0 if claimed else None if is_last_look else _POLL

    def _must_take_turns(self, stored: StoredRun) -> bool:
        return _SUSPECT_CRASHES <= stored.crashes < MOST_CRASHES and any(
            _SUSPECT_CRASHES <= driver.lease.crashes < MOST_CRASHES for driver in list(self._in_flight)
        )

    def _listen(self) -> None:
        backend = self._backend
        while self._stop_by is None and not backend.closed:
            try:
                with backend.listening:
                    if backend.store.await_change(_POLL):
                        backend.wake()
            except StoreError:  # the claiming thread reports it
                sleep(_POLL)

    def _wind_down(self) -> None:
        assert self._stop_by is not None
        for driver in list(self._in_flight):
            driver.lease.patience = BRIEF
            driver.run.halt()
        while self._in_flight and (left := self._stop_by - monotonic()) > 0:
            self._bell.lock.acquire(timeout=min(left, _POLL))
        # Released from here, since a step may be blocking the loop.
        drivers = list(self._in_flight)
        for driver in drivers:
            driver.run.abandon()
            driver.give_back()
        for driver in drivers:
            block(driver.lease.write(), 2 * BRIEF)


def _ends_work(error: BaseException) -> bool:
    """Whether a step raised it in order to end the program, as `sys.exit()` does."""
    return isinstance(error, KeyboardInterrupt) or (_is_a_crash(error) and not isinstance(error, Exception))


def _is_a_crash(error: BaseException) -> bool:
    """Whether the run itself is to blame for an exception that ended the driving of it."""
    is_cancel = isinstance(error, asyncio.CancelledError) or type(error).__name__ == "Cancelled"
    return not (is_cancel or isinstance(error, KeyboardInterrupt | GeneratorExit))
