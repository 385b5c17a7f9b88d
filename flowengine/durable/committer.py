"""Puts the changes of many runs on disk in one transaction, and sits out outages."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from threading import Lock
from time import monotonic

from flowengine.core.errors import StoreError, StoreUnavailable
from flowengine.core.runtime import Runtime
from flowengine.durable.outages import Outage
from flowengine.durable.store import Create, Receipt, Store, Write
from flowengine.durable.threads import OnDemand

_EARLY_START = 128
"""With this many requests waiting, a database server may as well work while the loop does."""


class Request(ABC):
    """Something with a change to commit."""

    patience: float
    """For how many seconds of an outage it waits."""
    stalled_since: float | None = None

    @abstractmethod
    def take(self) -> Create | Write | None:
        """The change, as late as possible. Gives the same one until `settle`."""

    @abstractmethod
    def settle(self, receipt: Receipt | None) -> None:
        """The change is on disk or was refused; None if there was none."""

    @abstractmethod
    def fail(self, error: StoreError) -> None:
        """The change may or may not have been made, and will not be tried again."""


class Committer:
    """Whatever is asked for during one commit goes in the next."""

    def __init__(self, store: Store, given_time: Callable[[], float | None]) -> None:
        self._store, self._given_time = store, given_time
        self._queue: dict[Request, None] = {}
        self._turn = Lock()
        self._is_busy = False
        """Whether the last commit was shared."""
        self._outage = Outage()
        self._thread = OnDemand("flowengine committer", self._serve, self._queue)

    def submit(self, request: Request, runtime: Runtime | None = None) -> None:
        """Commits on another thread. Give the runtime of a caller that is about to wait on it."""
        self._queue[request] = None
        # Tasks that woke together come back together, and one thread at a time is the quicker for both.
        if runtime is None or not self._is_busy or len(self._queue) % _EARLY_START == 0:
            self._thread.wake()
        else:
            runtime.call_next_turn(self._wake_if_needed)

    def _wake_if_needed(self) -> None:
        if self._queue:
            self._thread.wake()

    def commit_here(self, request: Request) -> bool:
        """Saves a lone caller the trip to another thread. False if it must `submit` after all."""
        if self._queue or self._turn.locked():
            return False
        with self._turn:
            try:
                change = request.take()
                receipt = None if change is None else self._store.commit((change,), self._given_time())[0]
            except StoreError:
                return False
            request.settle(receipt)
        return True

    def close(self) -> None:
        self._thread.stop()
        for request in self._drain():
            request.fail(StoreError("The Engine was closed while a run was being saved."))

    def _drain(self) -> list[Request]:
        requests = list(self._queue)
        for request in requests:
            self._queue.pop(request, None)
        return requests

    def _serve(self) -> None:
        with self._turn:
            requests = self._drain()
            self._is_busy = len(requests) > 1
            stalled = self._commit(requests)
        if not stalled:
            self._outage.end()
            return
        now = monotonic()
        for request, error in stalled:
            request.stalled_since = request.stalled_since or now
            if now - request.stalled_since >= request.patience:
                request.fail(error)
            else:
                self._queue[request] = None
        self._thread.pause(self._outage.pause_after(stalled[0][1]))

    def _commit(self, requests: list[Request]) -> list[tuple[Request, StoreUnavailable]]:
        """Gives the requests that an outage stopped."""
        try:
            changes = [request.take() for request in requests]
            wanted = [change for change in changes if change is not None]
            receipts = iter(self._store.commit(wanted, self._given_time()) if wanted else ())
        except StoreUnavailable as error:
            return [(request, error) for request in requests]
        except Exception as error:
            if len(requests) > 1:  # one bad change must not take the others with it
                return [stalled for request in requests for stalled in self._commit([request])]
            requests[0].fail(_as_store_error(error))
            return []
        for request, change in zip(requests, changes, strict=True):
            request.stalled_since = None
            request.settle(None if change is None else next(receipts))
        return []


def _as_store_error(error: Exception) -> StoreError:
    if isinstance(error, StoreError):
        return error
    failure = StoreError(f"A run could not be saved: {error!r}")
    failure.__cause__ = error
    return failure
