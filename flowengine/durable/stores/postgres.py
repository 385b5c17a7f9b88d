"""The store in a PostgreSQL schema, for any number of machines."""

import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from flowengine.core.errors import StoreError
from flowengine.durable.store import Claim, Write
from flowengine.durable.stores.base import LOCK_PATIENCE, SqlStore, by_owner, renew_leases
from flowengine.durable.stores.postgres_caller import cursor_on
from flowengine.durable.stores.postgres_changes import Changes
from flowengine.durable.stores.postgres_message import Cursor, Message, statements_for
from flowengine.durable.stores.postgres_server import Pool, explain, prepare
from flowengine.durable.stores.postgres_url import parse_url
from flowengine.durable.stores.statements import Rows, Transaction

T = TypeVar("T")

_LOCKED = (errors.LockNotAvailable, errors.DeadlockDetected)
# By chance and not by count, so that processes which write only once do their share.
_CHANCE_OF_SUMMING = 0.01
_chance = random.Random()


class PostgresStore(SqlStore):
    """Takes a libpq URL, with the added option `schema` (default `flowengine`)."""

    def __init__(self, url: str, *, create: bool = True) -> None:
        self._address = parse_url(url)
        super().__init__(self._address.name)
        self._statements = statements_for(self._address.schema)
        self._sender = os.urandom(8).hex()
        self._pool = Pool(self._address)
        self._changes = Changes(self._pool, self._sender)
        try:
            with self._explained(), self._pool.cursor() as cursor:
                prepare(cursor, self._address, create=create)
            self._identity = self._query("identity", {})
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        self._check_usable()
        try:
            yield
        except (psycopg.Error, UnicodeError) as error:
            raise explain(error, self._address) from error

    def _compose(
        self, begin: str | None, script: Callable[[Transaction], T], now: float | None, sender: str
    ) -> tuple[Message, T]:
        message = Message(self._statements, now)
        if begin is not None:
            message.run(begin, {})
        result = script(message)
        if message.makes_work:
            message.run("notify", {"channel": self._address.schema, "sender": sender})
        return message, result

    def _send(self, message: Message) -> None:
        with self._pool.cursor() as cursor:
            message.send(cursor)

    def _read(self, script: Callable[[Transaction], T]) -> T:
        message, result = self._compose("begin_read", script, None, self._sender)
        with self._explained():
            self._send(message)
        return result

    def _write(self, script: Callable[[Transaction], T], now: float | None, connection: Any = None) -> T:
        if connection is not None:
            return self._join(connection, script, now)
        message, result = self._compose("begin_write", script, now, self._sender)
        if _chance.random() < _CHANCE_OF_SUMMING:
            message.run("sum_counts", {})
        deadline = time.monotonic() + LOCK_PATIENCE
        with self._explained():
            while True:
                try:
                    self._send(message)
                    return result
                except _LOCKED:
                    if self._closed or time.monotonic() > deadline:
                        raise

    def _join(self, connection: Any, script: Callable[[Transaction], T], now: float | None) -> T:
        with self._explained():
            cursor = cursor_on(connection, self.name)
        theirs = cursor.connection
        alone = theirs.autocommit and theirs.info.transaction_status == TransactionStatus.IDLE
        # No sender, since this process too must hear of the change when the caller commits it.
        message, result = self._compose("begin_write" if alone else None, script, now, "")
        with self._explained():
            if alone:
                self._send_if_ours(message, cursor)
                return result
            cursor.execute("SAVEPOINT flowengine")
            try:
                self._send_if_ours(message, cursor)
            except BaseException:
                with suppress(psycopg.Error):
                    cursor.execute("ROLLBACK TO flowengine; RELEASE flowengine")
                raise
            cursor.execute("RELEASE flowengine")
        return result

    def _send_if_ours(self, message: Message, cursor: Cursor) -> None:
        identity = None
        with suppress(errors.UndefinedTable):
            cursor.execute(self._statements["identity"].text)
            identity = cursor.fetchall()
        if identity != self._identity:
            theirs = cursor.connection.info.dbname
            raise StoreError(f"{self.name} is not in the database that connection= has open, {theirs!r}.")
        message.send(cursor)

    def _advance(self, write: Write) -> bool:
        values = {name: getattr(write, name) for name in ("number", "token", "version", "head", "progress")}
        return bool(self._post("advance_one", values, None))

    def _take(self, claim: Claim, transaction: Transaction) -> Rows:
        limited = [{"flow": flow} for flow, most in claim.flows.items() if most is not None]
        transaction.each("lock_limits", limited)
        values = {
            "token": claim.token,
            "lease": claim.lease,
            "count": max(claim.count, 0),
            "id": claim.id,
            "limited": bool(limited),
            "now": transaction.now,
        }
        return transaction.each(
            "take", [{**values, "flow": flow, "most": most} for flow, most in claim.flows.items()]
        )

    def renew(self, owned: Mapping[int, str], lease: float, now: float | None) -> None:
        # A caller's open transaction may have one run locked, and that must not cost the others their leases.
        if not owned:
            return
        leases = [{**run, "lease": lease, "now": now} for run in by_owner(owned)]
        locked = self._write(lambda transaction: transaction.each("renew_unlocked", leases), now)
        if rest := {number: owned[number] for (number,) in locked}:
            message, _ = self._compose("begin_write", renew_leases(rest, lease), now, self._sender)
            with self._explained(), suppress(*_LOCKED):  # Nobody can claim a run while it is locked.
                self._send(message)

    def put_outline(self, digest: str, outline: bytes, connection: Any = None) -> None:
        # Committed apart, or every other start of the flow would wait for the caller's transaction.
        super().put_outline(digest, outline)

    def await_change(self, timeout: float) -> bool:
        with self._explained():
            return self._changes.wait(timeout)

    def now(self) -> float:
        return float(self._query("now", {})[0][0])

    def close(self) -> None:
        self._closed = True
        if self._pid == os.getpid():  # A forked child would hang up on its parent's sessions.
            self._changes.close()
            self._pool.close()
