"""Opening an SQLite file safely: connections, forks, locks, migrations and what errors mean."""

import os
import random
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import quote

from flowengine.core.errors import StoreError, StoreUnavailable
from flowengine.durable.stores.base import LOCK_PATIENCE
from flowengine.durable.stores.statements import load_migrations, pending_migrations

T = TypeVar("T")

MIGRATIONS = load_migrations("sqlite")
# Syncing a log that is overwritten in place is cheaper than syncing one that grows, so it is kept short.
_SETTINGS = "PRAGMA synchronous=FULL; PRAGMA wal_autocheckpoint=128; PRAGMA journal_size_limit=16777216"
_jitter = random.Random()


class Line:
    """A connection made on first use, for whichever thread holds `lock`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.lock = threading.RLock()
        self.cursor: sqlite3.Cursor | None = None
        with _registry_lock:
            _lines.add(self)

    def connect(self, mode: str = "rw") -> sqlite3.Cursor:
        connection = sqlite3.connect(
            f"file:{quote(os.fsencode(self.path))}?mode={mode}",
            uri=True,
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            self.cursor = connection.executescript(_SETTINGS)
        except BaseException:
            connection.close()
            raise
        return self.cursor

    def disconnect(self) -> None:
        cursor, self.cursor = self.cursor, None
        if cursor is not None:
            cursor.connection.close()


_lines: weakref.WeakSet[Line] = weakref.WeakSet()
_registry_lock = threading.RLock()
_held_for_fork: list[Line] = []


def _before_fork() -> None:
    # A child inherits SQLite's record of its file locks but not the locks. Even a new connection there would
    # trust that record, and could lose commits. So no connection crosses a fork; the parent reconnects.
    _registry_lock.acquire()
    for line in list(_lines):
        line.lock.acquire()
        _held_for_fork.append(line)
        line.disconnect()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def patiently(path: str, attempt: Callable[[], T]) -> T:
    """Repeats `attempt` while the file is locked, and raises only our own errors.

    SQLite's own waiting backs off to ten tries a second, at which a busy neighbour starves the waiter.
    """
    since = None
    while True:
        try:
            return attempt()
        except sqlite3.Error as error:
            since = since or time.monotonic()
            waited = time.monotonic() - since
            if _code(error) not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL) or waited > LOCK_PATIENCE:
                raise explain(error, path) from error
        except (OverflowError, UnicodeEncodeError) as error:
            raise StoreError(f"The store {path!r} cannot hold that value: {error}.") from error
        time.sleep(_jitter.uniform(0, 0.002 if waited < 2 else 0.01))


def explain(error: sqlite3.Error, path: str) -> StoreError:
    store, folder = f"The store {path!r}", os.path.dirname(path)
    match _code(error):
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED | sqlite3.SQLITE_PROTOCOL:
            return StoreUnavailable(
                f"{store} is locked by another transaction. If that is your own, pass it as connection=."
            )
        case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR | sqlite3.SQLITE_NOMEM:
            return StoreUnavailable(f"{store} cannot be written: {error}. Check the disk's free space.")
        case sqlite3.SQLITE_NOTADB:
            return _not_a_database(path)
        case sqlite3.SQLITE_CORRUPT:
            return StoreError(f"{store} is damaged: {error}. Restore it from a backup.")
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
            return StoreError(f"{store} is read-only. Both the file and its folder must be writable.")
        case sqlite3.SQLITE_CANTOPEN if not os.path.isdir(folder):
            return StoreError(f"{store} cannot be opened: there is no folder {folder!r}.")
        case sqlite3.SQLITE_CANTOPEN if os.path.isdir(path):
            return StoreError(f"{store} is a folder. Give the path of a file.")
        case sqlite3.SQLITE_CANTOPEN:
            return StoreError(f"{store} cannot be opened. It must exist in a folder that is not read-only.")
    return StoreError(f"{store} failed: {error}.")


def _not_a_database(path: str) -> StoreError:
    return StoreError(f"{path!r} is not a flowengine store, nor any SQLite database. It was not changed.")


def split_script(script: str) -> list[str]:
    statements = [""]
    for line in script.splitlines(keepends=True):
        statements[-1] += line
        if line.rstrip().endswith(";") and sqlite3.complete_statement(statements[-1]):
            statements.append("")
    return [statement.strip() for statement in statements[:-1]]


def prepare(line: Line, *, create: bool, shared: bool) -> None:
    """Connects, and brings the file to today's format. Writes nothing to a file that it refuses."""
    if not create and not os.path.exists(line.path):
        raise StoreError(f"There is no store at {line.path!r}.")
    with line.lock:
        cursor = line.cursor or line.connect("rwc" if create else "rw")
        outdated = _lacking(cursor, line.path, create, shared)
        if cursor.execute("PRAGMA journal_mode=WAL").fetchall() != [("wal",)]:
            raise StoreError(f"The store {line.path!r} is on a file system where SQLite cannot use WAL.")
        if not outdated:
            return
        with cursor.connection:
            cursor.execute("BEGIN IMMEDIATE")
            # Asked again under the lock, since another process may have got there first.
            for script in _lacking(cursor, line.path, create, shared=True):
                for statement in split_script(script):
                    cursor.execute(statement)
            cursor.execute("UPDATE flowengine_version SET version = ?", (len(MIGRATIONS),))


def _lacking(cursor: sqlite3.Cursor, path: str, create: bool, shared: bool) -> list[str]:
    try:
        versions = cursor.execute("SELECT version FROM flowengine_version").fetchall()
    except sqlite3.OperationalError as error:
        if "no such table" not in str(error):
            raise
    else:
        return pending_migrations(MIGRATIONS, versions, f"The store {path!r}")
    names = [name for (name,) in cursor.execute("SELECT name FROM sqlite_master")]
    if "flowengine_version" in names:  # Made just now by another process.
        return _lacking(cursor, path, create, shared)
    if os.path.getsize(path) == 1:  # SQLite takes such a file for an empty one.
        raise _not_a_database(path)
    if not create:
        raise StoreError(f"{path!r} is not a flowengine store. It was not changed.")
    if names and not shared:
        raise StoreError(
            f"{path!r} is not a flowengine store but another application's database. It was not changed. "
            f"To keep runs beside its tables, open it as 'sqlite:///{quote(os.fsencode(path))}?shared=true'."
        )
    return MIGRATIONS
