"""What the SQL stores have in common: every operation, in terms of named statements."""

import hashlib
import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from flowengine.core.errors import StoreError, StoreUnavailable
from flowengine.core.state import ExecuteState
from flowengine.durable.store import (
    Claim,
    Create,
    Delivery,
    Mail,
    Receipt,
    RunFilter,
    RunSummary,
    Store,
    StoredRun,
    Write,
)
from flowengine.durable.stores import batch, listing, records
from flowengine.durable.stores.statements import Rows, Transaction, Values

T = TypeVar("T")

LOCK_PATIENCE = 30.0
_PRUNE_BATCH = 500
_MOST_DOUBTS = 10_000


class SqlStore(Store):
    """A subclass supplies connections, transactions and the SQL of its dialect."""

    def __init__(self, name: str) -> None:
        self.name = name
        """Says which store this is in a message. Holds no password."""
        self._pid = os.getpid()
        self._closed = False
        self._doubts: dict[Hashable, int] = {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @abstractmethod
    def _write(self, script: Callable[[Transaction], T], now: float | None, connection: Any = None) -> T:
        """Runs the script in a transaction that may write. It may be called again after a rollback."""

    @abstractmethod
    def _read(self, script: Callable[[Transaction], T]) -> T:
        """Runs the script on one snapshot, without waiting for writers."""

    @abstractmethod
    def _advance(self, write: Write) -> bool:
        """Replaces only the head, in one statement. False if that matched no run."""

    @abstractmethod
    def _take(self, claim: Claim, transaction: Transaction) -> Rows:
        """Leases the runs that a claim without `force` is to have, and gives their numbers in order."""

    def _check_usable(self) -> None:
        if self._pid != os.getpid():
            raise StoreError(f"{self.name} was opened before a fork. Open a new Engine in each process.")
        if self._closed:
            raise StoreError(f"{self.name} is closed. Open a new Engine.")

    def _query(self, name: str, values: Values) -> Rows:
        return self._read(lambda transaction: transaction.run(name, values))

    def _query_each(self, name: str, batch: Sequence[Values]) -> Rows:
        return self._read(lambda transaction: transaction.each(name, batch)) if batch else []

    def _once(self, call: Hashable, attempt: Callable[[int, bool], T]) -> T:
        """Gives `attempt` a nonce, and whether an earlier try, which had that nonce, may have taken effect."""
        doubted = self._doubts.pop(call, None)
        nonce = int.from_bytes(os.urandom(7)) if doubted is None else doubted
        try:
            return attempt(nonce, doubted is not None)
        except StoreUnavailable:
            if len(self._doubts) >= _MOST_DOUBTS:
                self._doubts.pop(next(iter(self._doubts.copy())), None)
            self._doubts[call] = nonce
            raise

    def commit(
        self, changes: Sequence[Create | Write], now: float | None, connection: Any = None
    ) -> list[Receipt]:
        if len(changes) == 1 and connection is None:
            only = changes[0]
            if (
                type(only) is Write
                and only.release is None
                and only.history is None
                and not (only.rows or only.consumed or only.listen or only.unlisten or only.read_mail)
                and self._advance(only)
            ):
                return [True]
        receipts = batch.receipts(changes, *self._write(partial(batch.apply, changes), now, connection))
        # Letters can be large, so they are fetched with no lock held. Only the owner removes any.
        mailboxes = {
            change.number: receipt
            for change, receipt in zip(changes, receipts, strict=True)
            if isinstance(receipt, Mail) and receipt.count and isinstance(change, Write)
        }
        if mailboxes:
            letters = records.letters_by_run(self._query_each("letters", _by_number(mailboxes)))
            for number, mail in mailboxes.items():
                mail.letters = [letter for letter in letters[number] if letter.number <= mail.count]
        return receipts

    def claim(self, claim: Claim, now: float | None) -> list[StoredRun]:
        def take(transaction: Transaction) -> Rows:
            if claim.id is None or not claim.force:
                return self._take(claim, transaction)
            values = {"id": claim.id, "token": claim.token, "lease": claim.lease, "now": transaction.now}
            return transaction.run("seize", values)

        def attempt(_: int, doubted: bool) -> list[StoredRun]:
            taken = self._query("owned_by", {"token": claim.token}) if doubted else []
            numbers = [number for (number,) in taken or self._write(take, now)]
            runs = {run.summary.number: run for run in self._load(numbers, claim.token)}
            return [runs[number] for number in numbers if number in runs]

        return self._once(claim.token, attempt)

    def _load(self, numbers: Collection[int], token: str | None, connection: Any = None) -> list[StoredRun]:
        def script(transaction: Transaction) -> list[Rows]:
            return [transaction.each(name, wanted) for name in ("runs", "rows", "letters")]

        wanted = [{"number": number, "token": token} for number in numbers]
        return records.stored_runs(*self._see(script, connection)) if wanted else []

    def _see(self, script: Callable[[Transaction], T], connection: Any) -> T:
        return self._read(script) if connection is None else self._write(script, None, connection)

    def renew(self, owned: Mapping[int, str], lease: float, now: float | None) -> None:
        if owned:
            self._write(renew_leases(owned, lease), now)

    def peek(self, owned: Mapping[int, str]) -> dict[int, int]:
        return dict(self._query_each("peek", by_owner(owned)))

    def next_due(self, flows: Collection[str]) -> float | None:
        times = self._query_each("next_due", [{"flow": flow} for flow in flows])
        return min((time for (time,) in times if isinstance(time, float)), default=None)

    def signal(
        self, id: str, topic: str, payload: bytes, key: str, now: float | None, connection: Any = None
    ) -> Delivery | None:
        def attempt(nonce: int, _: bool) -> Delivery | None:
            found = self._post("signal", {"id": id, **letter, "nonce": nonce}, now, connection)
            if not found:
                return None
            [(sender,)] = found
            if sender is None:
                return Delivery.TOO_LATE
            return Delivery.ACCEPTED if sender == nonce else Delivery.DUPLICATE

        letter = _letter(topic, payload, key)
        return self._once((id, letter["key"]), attempt)

    def broadcast(self, topic: str, payload: bytes, key: str, now: float | None) -> int:
        def attempt(nonce: int, _: bool) -> int:
            return int(self._post("broadcast", {**letter, "nonce": nonce}, now, None)[0][0])

        letter = _letter(topic, payload, key)
        return self._once((None, topic, letter["key"]), attempt)

    def _post(self, name: str, values: Values, now: float | None, connection: Any = None) -> Rows:
        """Runs one statement that writes and takes `:now`."""
        return self._write(
            lambda transaction: transaction.run(name, {**values, "now": transaction.now}), now, connection
        )

    def request_cancel(self, id: str, now: float | None) -> ExecuteState | None:
        found = self._post("request_cancel", {"id": id}, now)
        return records.state_of(found[0][0]) if found else None

    def wake_held(self, flows: Collection[str], max_crashes: int, now: float | None) -> None:
        def script(transaction: Transaction) -> None:
            transaction.each("lock", held)
            transaction.each(
                "wake", [{**run, "crashes": max_crashes, "now": transaction.now} for run in held]
            )

        found = self._query_each("held", [{"flow": flow} for flow in flows])
        if held := _by_number([number for (number,) in found]):
            self._write(script, now)

    def load(self, id: str, connection: Any = None) -> StoredRun | None:
        named = self._see(lambda transaction: transaction.run("summary", {"id": id}), connection)
        found = self._load([number for number, *_ in named], None, connection)
        return found[0] if found else None

    def summary(self, id: str) -> RunSummary | None:
        found = self._query("summary", {"id": id})
        return records.summary_of(found[0]) if found else None

    def history(self, id: str, last: int | None = None) -> tuple[list[bytes], bytes] | None:
        values = {"id": id, "limit": 2**62 if last is None else last}
        head, pages = self._read(
            lambda transaction: [transaction.run(name, values) for name in ("head", "history")]
        )
        return ([page for (page,) in reversed(pages)], head[0][0]) if head else None

    def find(self, where: RunFilter) -> list[RunSummary]:
        def passes(flow: str, state: ExecuteState) -> bool:
            return where.flow in (None, flow) and (not where.states or state in where.states)

        groups = None
        if where.states or where.flow is not None:
            groups = {
                (flow, state): int(runs)
                for flow, state, runs in self._query("counts", {})
                if passes(flow, records.state_of(state))
            }
        numbers = listing.first_numbers(self._query_each, where, groups)
        rows = {row[0]: row for row in self._query_each("summaries", _by_number(numbers))}
        found = (records.summary_of(rows[number]) for number in numbers if number in rows)
        return [run for run in found if passes(run.flow, run.state)]  # It may have moved on meanwhile.

    def counts(self) -> dict[tuple[str, ExecuteState], int]:
        counts: dict[tuple[str, ExecuteState], int] = {}
        for flow, state, runs in self._query("counts", {}):
            group = (flow, records.state_of(state))
            counts[group] = counts.get(group, 0) + int(runs)
        return counts

    def put_outline(self, digest: str, outline: bytes, connection: Any = None) -> None:
        if not self._query("has_outline", {"digest": digest}):
            self._post("put_outline", {"digest": digest, "outline": outline}, None, connection)

    def outline(self, digest: str) -> bytes | None:
        found = self._query("outline", {"digest": digest})
        return found[0][0] if found else None

    def prune(self, before: float) -> int:
        def delete(runs: Sequence[Values], transaction: Transaction) -> Rows:
            transaction.each("lock", runs)
            return transaction.each("prune", runs)

        deleted = after = 0
        while found := self._query("prunable", {"after": after, "before": before, "limit": _PRUNE_BATCH}):
            runs = [{"number": number, "before": before} for (number,) in found]
            deleted += len(self._write(partial(delete, runs), None))
            after = found[-1][0]
        if deleted:
            self._post("prune_listeners", {}, None)
        return deleted


def _by_number(numbers: Collection[int]) -> list[Values]:
    return [{"number": number} for number in numbers]


def by_owner(owned: Mapping[int, str]) -> list[Values]:
    return [{"number": number, "token": token} for number, token in owned.items()]


def renew_leases(owned: Mapping[int, str], lease: float) -> Callable[[Transaction], None]:
    def script(transaction: Transaction) -> None:
        leases = [{**run, "lease": lease, "now": transaction.now} for run in by_owner(owned)]
        transaction.each("lock", leases)
        transaction.each("renew", leases)

    return script


def _letter(topic: str, payload: bytes, key: str) -> Values:
    # A key is only ever compared, and its digest fits an index whatever its length.
    return {"topic": topic, "payload": payload, "key": hashlib.sha256(records.encode_name(key)).digest()[:16]}
