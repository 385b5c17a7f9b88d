"""What the parts of one engine share: the store, its time, and the threads that write to it."""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from threading import Lock

from flowengine.core.clock import Clock
from flowengine.core.errors import StoreError
from flowengine.core.events import Audience
from flowengine.core.state import IDLE
from flowengine.durable.codec import Limits
from flowengine.durable.committer import Committer
from flowengine.durable.errand import block
from flowengine.durable.keeper import Keeper
from flowengine.durable.lease import Lease
from flowengine.durable.outages import BRIEF
from flowengine.durable.owners import has_died
from flowengine.durable.store import Release, Store, StoredRun

_CLOCK_CHECK_EVERY = 10.0


class Backend:
    """Holds no reference to its `Engine`."""

    def __init__(self, store: Store, lease: float, clock: Clock | None, limits: Limits) -> None:
        self.store, self.lease, self.clock, self.limits = store, lease, clock, limits
        self.audience = Audience()
        self.committer = Committer(store, self.given_time)
        self.keeper = Keeper(store, lease, self.given_time)
        self.wakers: set[Callable[[], object]] = set()
        """Called when a run may have become due, or has been released, by something done here."""
        self._watchers: dict[str, set[Callable[[], object]]] = {}
        self._watching = Lock()
        self.listening = Lock()
        """Held by the one thread that is in the store's `await_change`."""
        self.outlines: set[str] = set()
        """The digests of those known to be stored."""
        self.closed = False
        self._pid = os.getpid()
        self._skew = 0.0
        self._next_clock_check = 0.0

    def check_open(self) -> None:
        if self._pid != os.getpid():
            raise StoreError("This Engine was opened before a fork. Open a new Engine in each process.")
        if self.closed:
            raise StoreError("This Engine is closed. Open a new one.")

    def given_time(self) -> float | None:
        """The `now` for the store: None leaves it to the database."""
        return None if self.clock is None else self.clock.now().timestamp()

    def now(self) -> float:
        """The database's time, or the given clock's, with no round trip."""
        return time.time() + self._skew if self.clock is None else self.clock.now().timestamp()

    def check_clock(self) -> None:
        """Measures how far this machine's clock is from the database's, if that was last done long ago."""
        # By the wall clock, whose jumps are the very thing to notice.
        if self.clock is None and not 0 < self._next_clock_check - time.time() <= _CLOCK_CHECK_EVERY:
            before, theirs, after = time.time(), self.store.now(), time.time()
            self._skew = 0.0 if before <= theirs <= after else theirs - (before + after) / 2
            self._next_clock_check = after + _CLOCK_CHECK_EVERY

    def wake(self) -> None:
        for wake in tuple(self.wakers):
            wake()

    def hold(self, id: str, number: int, token: str, version: int, head: bytes) -> Lease:
        """Starts to keep a lease that the store has granted."""
        lease = Lease(self.committer, self._let_go, id, number, token, version, head)
        lease.patience = max(self.lease, BRIEF)
        self.keeper.add(lease)
        return lease

    def hold_claimed(self, stored: StoredRun, token: str) -> Lease:
        lease = self.hold(stored.summary.id, stored.summary.number, token, stored.version, stored.head)
        lease.crashes, lease.mail_count = stored.crashes, stored.mail
        return lease

    def _let_go(self, lease: Lease) -> None:
        self.keeper.drop(lease)
        if self.wakers:
            self.wake()
        for tell in tuple(self._watchers.get(lease.id, ())):
            tell()

    @contextmanager
    def watching(self, id: str, tell: Callable[[], object]) -> Iterator[None]:
        """Calls `tell` if this engine lets go of that run."""
        with self._watching:
            self._watchers.setdefault(id, set()).add(tell)
        try:
            yield
        finally:
            with self._watching:
                self._watchers[id].discard(tell)
                if not self._watchers[id]:
                    del self._watchers[id]

    def for_anyone(self) -> Release:
        """Gives a run up for any worker to take at once, even one whose idea of the time is a little behind."""
        return Release(IDLE, self.now() - 1)

    def give_back(self, lease: Lease) -> None:
        """Releases a run that will not be driven any further here, without waiting."""
        lease.patience = BRIEF
        lease.ask_to_release(self.for_anyone())
        lease.write()

    def expire(self, lease: Lease) -> None:
        """Lets a forfeited lease run out now. If that fails, it still will in time."""
        with suppress(StoreError):
            self.store.renew({lease.number: lease.token}, 0, self.given_time())

    def expire_orphans(self, flows: Collection[str]) -> None:
        """Ends the leases of processes that are known to have died, so that nobody waits them out."""
        owners = self.store.local_owners(flows, self.now())
        dead = set(filter(has_died, set(owners.values())))
        if dead:
            orphans = {number: token for number, token in owners.items() if token in dead}
            self.store.renew(orphans, 0, self.given_time())

    def close(self) -> None:
        """Runs still being driven are stopped and released."""
        was_closed, self.closed = self.closed, True
        if was_closed:
            return
        if self._pid == os.getpid():
            leases = list(self.keeper.leases.values())
            for lease in leases:
                lease.on_loss()
                self.give_back(lease)
            for lease in leases:
                block(lease.write(), 2 * BRIEF)
            self.wake()
            self.keeper.close()
            self.committer.close()
        self.store.close()
