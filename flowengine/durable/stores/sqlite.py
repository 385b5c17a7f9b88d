"""The store in an SQLite file: WAL, `synchronous=FULL`, any number of threads and processes."""

import heapq
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from flowengine.core.errors import StoreError
from flowengine.durable.lent import LentConnection
from flowengine.durable.store import Claim, Write
from flowengine.durable.stores.base import SqlStore
from flowengine.durable.stores.sqlite_file import Line, explain, patiently, prepare, split_script
from flowengine.durable.stores.statements import Rows, Transaction, Values, load_statements

T = TypeVar("T")

_POLL_SECONDS = 0.05
# SQLite has no schemas, so a prefix keeps our tables apart from the user's.
_STATEMENTS = {
    name: split_script(text.replace("flowengine.", "flowengine_"))
    for name, text in load_statements("sqlite").items()
}
[_ADVANCE_ONE] = _STATEMENTS["advance_one"]


class _Transaction(Transaction):
    """Runs each statement at once."""

    def __init__(self, cursor: sqlite3.Cursor, now: float | None) -> None:
        self._cursor = cursor
        self.now = now

    def run(self, name: str, values: Values) -> Rows:
        rows: Rows = []
        for statement in _STATEMENTS[name]:
            rows += self._cursor.execute(statement, values)
        return rows

    def each(self, name: str, batch: Sequence[Values]) -> Rows:
        rows: Rows = []
        for statement in _STATEMENTS[name] if batch else ():
            if statement.startswith("SELECT"):
                for values in batch:
                    rows += self._cursor.execute(statement, values)
            else:
                self._cursor.executemany(statement, batch)
        return rows


def _transact(cursor: sqlite3.Cursor, begin: str, script: Callable[[Transaction], T], now: float | None) -> T:
    try:
        cursor.execute(begin)
        # The clock is read under the write lock, so that times rise in the order of commits.
        result = script(_Transaction(cursor, time.time() if now is None else now))
        cursor.execute("COMMIT")
    except BaseException:
        if cursor.connection.in_transaction:
            cursor.execute("ROLLBACK")
        raise
    return result


class SqliteStore(SqlStore):
    """`shared` allows adding the store to a database that so far holds only other tables."""

    def __init__(self, path: str, *, create: bool = True, shared: bool = False) -> None:
        if path in ("", ":memory:") or "\0" in path:
            raise StoreError(f"A store is a file, and {path!r} names none. Give a path such as 'runs.db'.")
        self._path = os.path.abspath(os.path.expanduser(path))
        super().__init__(f"The store {self._path!r}")
        self._writer = Line(self._path)
        self._reader = Line(self._path)
        self._heard: tuple[sqlite3.Cursor, int] | None = None
        self._closing = threading.Event()
        try:
            patiently(self._path, partial(prepare, self._writer, create=create, shared=shared))
        except BaseException:
            self.close()
            raise

    def _on(self, line: Line, action: Callable[[sqlite3.Cursor], T]) -> T:
        def attempt() -> T:
            with line.lock:
                self._check_usable()
                return action(line.cursor or line.connect())

        return patiently(self._path, attempt)

    def _write(self, script: Callable[[Transaction], T], now: float | None, connection: Any = None) -> T:
        if connection is None:
            return self._on(self._writer, lambda cursor: _transact(cursor, "BEGIN IMMEDIATE", script, now))
        self._check_usable()
        try:
            return self._join(connection, script, now)
        except sqlite3.Error as error:
            raise explain(error, self._path) from error

    def _read(self, script: Callable[[Transaction], T]) -> T:
        def read(cursor: sqlite3.Cursor) -> T:
            return _transact(cursor, "BEGIN", script, None)

        # A second connection costs more to open than a short visit does, so it waits for a second thread.
        if self._reader.cursor is None and self._writer.lock.acquire(blocking=False):
            try:
                return self._on(self._writer, read)
            finally:
                self._writer.lock.release()
        return self._on(self._reader, read)

    def _advance(self, write: Write) -> bool:
        writer = self._writer
        with writer.lock:
            cursor = writer.cursor  # None after a close or a fork.
            if cursor is None:
                return False
            try:
                values = (write.head, write.progress, write.number, write.token, write.version)
                return cursor.execute(_ADVANCE_ONE, values).rowcount == 1
            except sqlite3.Error:
                return False  # The long way round waits for a lock, or meets the error again and explains it.

    def _join(self, connection: Any, script: Callable[[Transaction], T], now: float | None) -> T:
        if isinstance(connection, LentConnection):
            raise StoreError(
                f"{self.name} takes connection= only in start, start_many and signal, not async."
            )
        if not isinstance(connection, sqlite3.Connection):
            raise StoreError(
                f"{self.name} needs an sqlite3.Connection as connection=, not {type(connection).__name__}."
            )
        cursor = connection.cursor()
        cursor.row_factory = None
        theirs = os.fsdecode(cursor.execute("PRAGMA database_list").fetchall()[0][2])
        if not (os.path.exists(theirs) and os.path.samefile(theirs, self._path)):
            raise StoreError(f"{self.name} is not the file that connection= has open, which is {theirs!r}.")
        if not connection.in_transaction:
            if connection.isolation_level is None or getattr(connection, "autocommit", None) is True:
                return _transact(cursor, "BEGIN IMMEDIATE", script, now)
            cursor.execute("BEGIN IMMEDIATE")  # As the caller's own first write would have.
        cursor.execute("SAVEPOINT flowengine")
        try:
            cursor.execute(_STATEMENTS["take_write_lock"][0])
            return script(_Transaction(cursor, time.time() if now is None else now))
        except BaseException:
            if connection.in_transaction:
                cursor.execute("ROLLBACK TO flowengine")
            raise
        finally:
            if connection.in_transaction:
                cursor.execute("RELEASE flowengine")

    def _take(self, claim: Claim, transaction: Transaction) -> Rows:
        queues = [
            queue for flow, limit in claim.flows.items() for queue in _queues(transaction, claim, flow, limit)
        ]
        numbers = [number for _, _, number in islice(heapq.merge(*queues), max(claim.count, 0))]
        lease = {"token": claim.token, "lease": claim.lease, "now": transaction.now}
        transaction.each("take", [{**lease, "number": number} for number in numbers])
        return [(number,) for number in numbers]

    def local_owners(self, flows: Collection[str], now: float) -> dict[int, str]:
        return dict(self._query_each("owners", [{"flow": flow, "now": now} for flow in flows]))

    def await_change(self, timeout: float) -> bool:
        # On the connection that makes all of our writes, `data_version` moves only for other people's.
        def look(cursor: sqlite3.Cursor) -> tuple[sqlite3.Cursor, int]:
            return cursor, cursor.execute("PRAGMA data_version").fetchall()[0][0]

        self._check_usable()
        deadline = time.monotonic() + timeout
        # The pause comes first, or a busy neighbour would keep the caller spinning.
        while not self._closing.wait(min(_POLL_SECONDS, deadline - time.monotonic())):
            before, self._heard = self._heard, self._on(self._writer, look)
            if before != self._heard:
                return True
            if time.monotonic() >= deadline:
                break
        return False

    def now(self) -> float:
        return time.time()

    def close(self) -> None:
        self._closed = True
        self._closing.set()
        for line in (self._reader, self._writer):
            with line.lock:
                line.disconnect()


def _queues(transaction: Transaction, claim: Claim, flow: str, limit: int | None) -> list[Iterator[Any]]:
    """The flow's runs that may be taken, as queues of (-priority, due_at, number) in order."""
    values = {"flow": flow, "id": claim.id, "now": transaction.now, "count": claim.count}
    if limit is None:
        return [_due(transaction, {**values, "lapsed": True})]
    # A run whose lease ran out keeps its place under the limit, since its owner may yet wake and renew.
    [(leased, live)] = transaction.run("leases", values)
    return [
        islice(transaction.run("lapsed", values), max(limit - live, 0)),
        islice(_due(transaction, {**values, "lapsed": False}), max(limit - leased, 0)),
    ]


def _due(transaction: Transaction, values: Values) -> Iterator[Any]:
    """Goes down the priorities one by one, so as never to walk over the runs that are due later."""
    if values["id"] is not None:
        yield from transaction.run("due_by_id", values)
        return
    priority = float("inf")
    while level := transaction.run("next_priority", {**values, "priority": priority}):
        [(priority,)] = level
        yield from transaction.run("due", {**values, "priority": priority})
