"""The heartbeat: renews the leases of the runs being driven here, and notices mail for them."""

from collections.abc import Callable
from time import monotonic

from flowengine.core.errors import StoreError
from flowengine.durable.lease import Lease
from flowengine.durable.store import Store
from flowengine.durable.threads import OnDemand

_PEEK_EVERY = 0.1


class Keeper:
    """It has a thread to itself, so that neither a busy event loop nor a slow commit costs a lease."""

    def __init__(self, store: Store, seconds: float, given_time: Callable[[], float | None]) -> None:
        self._store, self._seconds, self._given_time = store, seconds, given_time
        self.leases: dict[str, Lease] = {}
        self._renewed = (0.0, 0.0)
        self._thread = OnDemand("flowengine keeper", self._serve, self.leases)

    def add(self, lease: Lease) -> None:
        was_idle = not self.leases
        if was_idle:
            self._renewed = self._times()
        earlier, self.leases[lease.id] = self.leases.get(lease.id), lease
        if earlier is not None:  # its lease ran out, and it has yet to learn that
            _nudge(earlier)
        self._thread.wake()

    def drop(self, lease: Lease) -> None:
        if self.leases.get(lease.id) is lease:
            self.leases.pop(lease.id, None)

    def nudge(self, id: str) -> None:
        """Has the run, if it is driven here, read its mail now."""
        lease = self.leases.get(id)
        if lease is not None:
            _nudge(lease)

    def close(self) -> None:
        self._thread.stop()

    def _times(self) -> tuple[float, float]:
        return monotonic(), self._given_time() or 0.0

    def _serve(self) -> None:
        self._thread.pause(min(_PEEK_EVERY, self._seconds / 6))
        leases = list(self.leases.values())
        owned = {lease.number: lease.token for lease in leases}
        now = self._times()
        try:
            if owned and any(a - b >= self._seconds / 3 for a, b in zip(now, self._renewed, strict=True)):
                self._store.renew(owned, self._seconds, self._given_time())
                self._renewed = now
            counts = self._store.peek(owned) if owned else {}
        except StoreError:  # each run meets it at its next write, and reports it there
            return
        for lease in leases:
            # A run that is no longer ours finds that out from the write, with no race against its release.
            if counts.get(lease.number) != lease.mail_count:
                _nudge(lease)


def _nudge(lease: Lease) -> None:
    if not lease.is_over:
        lease.ask_for_mail()
        lease.write()
