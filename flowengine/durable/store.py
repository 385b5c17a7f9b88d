"""What the engine asks of a database. A store keeps bytes and owners; it decides nothing about steps.

Times are seconds since the epoch. A `now` of None means the database's own clock. Every method is
thread-safe, is one transaction, returns only once that is on disk, and raises only `StoreError`.
After `StoreUnavailable` the caller may repeat the very same call, whether or not the first took effect,
and must get the outcome of making it once.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from enum import Enum
from typing import Any

import attrs

from flowengine.core.state import ExecuteState


class Delivery(Enum):
    """What became of a signal."""

    ACCEPTED = "ACCEPTED"
    DUPLICATE = "DUPLICATE"
    TOO_LATE = "TOO_LATE"


@attrs.define
class Letter:
    """A signal not yet consumed. Numbers rise in the order of sending within a run."""

    number: int
    topic: str
    payload: bytes
    sent_at: float


@attrs.define
class RunSummary:
    """A run without its saved state."""

    id: str
    flow: str
    state: ExecuteState
    created_at: float
    updated_at: float
    """When the run last changed state."""
    due_at: float | None
    """When a worker may next claim it: a start time, a deadline or the end of a lease."""
    priority: int
    waiting_for: tuple[str, ...]
    reason: str | None
    number: int
    """Rises with each new run, and is never used again."""


@attrs.define
class StoredRun:
    """One consistent view of a run."""

    summary: RunSummary
    digest: bytes
    outline: str
    head: bytes
    rows: Mapping[str, bytes]
    version: int
    """That of the last `Write`; 0 before any."""
    crashes: int
    """Leases that ran out since the run last made progress."""
    mail: int
    """How many signals and cancel requests the run has ever had."""
    cancel_requested: bool
    letters: Sequence[Letter]


@attrs.define
class Create:
    """Adds an `IDLE` run, due at `at` or now; or, given a token, a `RUNNING` one leased to it."""

    id: str
    flow: str
    digest: bytes
    """Identifies the starting data."""
    nonce: str
    """Unique to this request, so that a repeat of it is not taken for another caller's."""
    outline: str
    head: bytes
    rows: Mapping[str, bytes]
    at: float | None = None
    priority: int = 0
    token: str | None = None
    lease: float = 0.0


@attrs.define
class Release:
    """Gives a run up. `due_at` None leaves it until a signal, a cancel or an operator makes it due."""

    state: ExecuteState
    due_at: float | None = None
    waiting_for: tuple[str, ...] = ()
    reason: str | None = None
    if_mail: int | None = None
    """Release only if the run's `mail` still equals this. The rest of the write applies either way."""
    clear_cancel: bool = False


@attrs.define
class Write:
    """A checkpoint. It applies only while `token` owns the run, and only once for each `version`."""

    number: int
    token: str
    version: int
    """One more than the run's last."""
    head: bytes
    """Replaces the run's head. Most writes carry nothing else, and must cost one statement."""
    progress: bool = True
    """Sets `crashes` to 0."""
    rows: Mapping[str, bytes | None] | None = None
    """Rows to put; None deletes."""
    history: bytes | None = None
    """A page to append to the run's history."""
    consumed: Collection[int] = ()
    """Letters to remove. Their keys are still known as duplicates."""
    listen: Collection[str] = ()
    unlisten: Collection[str] = ()
    """Applied before `listen`."""
    read_mail: bool = False
    """Asks for `Mail`, which must hold every letter whose `sent_at` is before its `now`."""
    release: Release | None = None


@attrs.define
class Mail:
    """A run's mailbox at one moment."""

    count: int
    cancel_requested: bool
    letters: Sequence[Letter]
    now: float


Receipt = int | bool | Mail
"""For a `Create`: the new run's number, or False if the id is taken. For a `Write`: False if the token
no longer owns the run; `Mail` if it was asked for or `if_mail` stopped the release; otherwise True."""


@attrs.define
class Claim:
    """Asks for runs to drive. Each becomes `RUNNING`, owned by `token` and due again after `lease`.

    Taking a run whose lease ran out adds one to its `crashes`.
    """

    token: str
    """Fresh for each claim."""
    lease: float
    flows: Mapping[str, int | None]
    """The flows served, each with the most runs that may hold a live lease at once, over all workers.

    A run whose lease ran out keeps its place until it is taken over, since its owner may yet renew.
    """
    count: int = 1
    """The most to take, of those that are due: highest priority first, then longest due."""
    id: str | None = None
    """Take only this run."""
    force: bool = False
    """With `id`: take it in any state and whatever the limit, due or not, unless it holds a live lease."""


@attrs.frozen
class RunFilter:
    """Which runs to list, newest first."""

    states: Collection[ExecuteState] = ()
    flow: str | None = None
    id_prefix: str | None = None
    """With this, the order and the cursors go by id, as UTF-8 bytes, since no index has a range of ids by age."""
    before: int | str | None = None
    """Only runs with a lower `number`, or id: the cursor for paging."""
    limit: int = 100
    after: int | str | None = None
    """In place of `before`: only runs with a higher `number`, or id, and lowest first."""


class Store(ABC):
    """Subclass this to keep runs in another database; `flowengine.testing.StoreContract` checks the result.

    `connection` is the caller's own open connection: the change joins its transaction and is not committed.
    """

    @abstractmethod
    def commit(
        self, changes: Sequence[Create | Write], now: float | None, connection: Any = None
    ) -> list[Receipt]:
        """Applies the changes of many runs, at most one `Write` for each, and gives a receipt for each."""

    @abstractmethod
    def claim(self, claim: Claim, now: float | None) -> list[StoredRun]:
        """Takes ownership of runs and loads them."""

    @abstractmethod
    def renew(self, owned: Mapping[int, str], lease: float, now: float | None) -> None:
        """Extends the leases of the runs, by number, that those tokens still own."""

    def local_owners(self, flows: Collection[str], now: float) -> dict[int, str]:
        """The tokens of those flows' live leases, by number, if every owner is sure to be on this machine."""
        return {}

    @abstractmethod
    def peek(self, owned: Mapping[int, str]) -> dict[int, int]:
        """Gives `mail` for each of the runs that those tokens still own. Writes nothing."""

    @abstractmethod
    def next_due(self, flows: Collection[str]) -> float | None:
        """The earliest `due_at` among runs of those flows, whatever their limits. Writes nothing."""

    @abstractmethod
    def await_change(self, timeout: float) -> bool:
        """Blocks until another process may have made a run due or sent it mail, for `timeout` at most.

        A hint: False means that nothing was heard since the last call. One thread calls it at a time.
        """

    @abstractmethod
    def signal(
        self, id: str, topic: str, payload: bytes, key: str, now: float | None, connection: Any = None
    ) -> Delivery | None:
        """Adds a letter, unless the key is known or the run is complete or cancelled. None: no such run.

        A known key is `DUPLICATE` in any state. A run that listens on the topic stops listening on it,
        and is due now if it is `WAITING`.
        """

    @abstractmethod
    def broadcast(self, topic: str, payload: bytes, key: str, now: float | None) -> int:
        """Signals every run that listens on the topic, and gives their number."""

    @abstractmethod
    def request_cancel(self, id: str, now: float | None) -> ExecuteState | None:
        """Flags a run that has not ended, adds to its `mail` and, unless it is owned, makes it due.

        Gives the run's state, or None if there is no such run.
        """

    @abstractmethod
    def wake_held(self, flows: Collection[str], max_crashes: int, now: float | None) -> None:
        """Makes the `HELD` runs of those flows due, except those with `max_crashes` or more."""

    @abstractmethod
    def load(self, id: str, connection: Any = None) -> StoredRun | None:
        """Reads a run without claiming it. With `connection`, as that transaction sees it."""

    @abstractmethod
    def summary(self, id: str) -> RunSummary | None:
        """Reads where a run stands."""

    @abstractmethod
    def history(self, id: str, last: int | None = None) -> tuple[list[bytes], bytes] | None:
        """A run's history pages, or the `last` of them, oldest first; and its head as of the same moment."""

    @abstractmethod
    def find(self, where: RunFilter) -> list[RunSummary]:
        """Lists runs, in a time that does not grow with the store."""

    @abstractmethod
    def counts(self) -> dict[tuple[str, ExecuteState], int]:
        """How many runs each flow has in each state, in a time that does not grow with the store."""

    @abstractmethod
    def put_outline(self, digest: str, outline: bytes, connection: Any = None) -> None:
        """Keeps the shape of a flow, for readers that lack its code. Does nothing if it is known."""

    @abstractmethod
    def outline(self, digest: str) -> bytes | None:
        """Reads what `put_outline` kept."""

    @abstractmethod
    def prune(self, before: float) -> int:
        """Deletes runs that ended before that time, and older history pages of the others.

        Gives the number of runs deleted. May take many short transactions.
        """

    @abstractmethod
    def now(self) -> float:
        """The database's time."""

    @abstractmethod
    def close(self) -> None:
        """Closes every connection."""
