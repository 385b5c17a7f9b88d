"""Reaching a PostgreSQL server safely: connections, migrations and what errors mean."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from flowengine.core.errors import StoreError, StoreUnavailable
from flowengine.durable.stores.postgres_message import Cursor, in_schema
from flowengine.durable.stores.postgres_url import Address
from flowengine.durable.stores.statements import load_migrations, pending_migrations

MIGRATIONS = load_migrations("postgres")
MOST_CONNECTIONS = 8
_OLDEST_SERVER = 13
# libpq gives no code for a failed login.
_REFUSED = re.compile(
    "auth|password|does not exist|no such|pg_hba|permission|not permitted|invalid|certificate"
)


class Pool:
    """Connections made on demand. A failure to connect reaches the caller at once, with its cause."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._idle: list[Cursor] = []
        self._places = threading.Semaphore(MOST_CONNECTIONS)
        self._has_connected = False
        self._closed = False

    def connect(self) -> psycopg.Connection[Any]:
        """A new connection, outside the pool."""
        try:
            connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self.address.parameters)
        except (psycopg.Error, UnicodeError) as error:
            why = " ".join(str(error).split())
        else:
            self._has_connected = True
            return connection
        # Raised out here because psycopg's error carries the password. A login that once worked may do so again.
        if not self._has_connected and _REFUSED.search(why):
            raise StoreError(f"{self.address.name} refused the login. Check the URL. {why}")
        raise StoreUnavailable(f"{self.address.name} cannot be reached: {why}")

    @contextmanager
    def cursor(self) -> Iterator[Cursor]:
        with self._places:
            cursor = self._take_idle() or psycopg.ClientCursor(self.connect())
            try:
                yield cursor
            except errors.ReadOnlySqlTransaction:
                cursor.connection.close()  # After a failover, a new connection finds the new primary.
                raise
            finally:
                if cursor.connection.pgconn.transaction_status == TransactionStatus.IDLE:
                    self._idle.append(cursor)
                else:
                    cursor.connection.close()
                if self._closed:
                    self.close()

    def _take_idle(self) -> Cursor | None:
        while True:
            try:
                cursor = self._idle.pop()
            except IndexError:
                return None
            try:
                # If the server hung up meanwhile, the first read gets its farewell and the second fails.
                cursor.connection.pgconn.consume_input()
                cursor.connection.pgconn.consume_input()
            except psycopg.OperationalError:
                cursor.connection.close()
            else:
                return cursor

    def close(self) -> None:
        self._closed = True
        while cursor := self._take_idle():
            cursor.connection.close()


def explain(error: psycopg.Error | UnicodeError, address: Address) -> StoreError:
    store, schema = address.name, address.schema
    if isinstance(error, UnicodeError):
        return StoreError(f"{store} cannot hold that value: {error}.")
    why = error.diag.message_primary or " ".join(str(error).split())
    match error:
        case errors.InsufficientPrivilege():
            return StoreError(
                f"{store} lacks a privilege: {why}. The role needs USAGE on the schema {schema!r} and SELECT, "
                "INSERT, UPDATE and DELETE on its tables. To make the store it needs CREATE on the database, "
                "or to own the schema; to migrate it, to own the tables."
            )
        case errors.LockNotAvailable() | errors.DeadlockDetected():
            return StoreUnavailable(
                f"{store} has a run locked by another transaction. If that is your own, pass it as connection=."
            )
        case errors.ReadOnlySqlTransaction():
            return StoreUnavailable(f"{store} is read-only: {why}. Connect to the primary server.")
        case errors.ProgramLimitExceeded() | psycopg.DataError():
            return StoreError(f"{store} cannot hold that value: {why}.")
        case psycopg.OperationalError() | errors.IdleInTransactionSessionTimeout():
            return StoreUnavailable(f"{store} is unavailable: {why}")
    return StoreError(f"{store} failed: {why}.")


def prepare(cursor: Cursor, address: Address, *, create: bool) -> None:
    """Brings the schema to today's format. Writes nothing to one that it refuses."""
    server = cursor.connection.info
    if server.server_version < _OLDEST_SERVER * 10_000:
        raise StoreError(f"{address.name} needs PostgreSQL {_OLDEST_SERVER} or later.")
    if server.parameter_status("server_encoding") != "UTF8":
        raise StoreError(f"{address.name} needs a database that was created with ENCODING 'UTF8'.")
    if not _lacking(cursor, address, create):
        return
    with cursor.connection.transaction():
        # The timeout frees the others if this process freezes while it has the lock.
        cursor.execute(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '30s';"
            "SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0;"
            "SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))",
            [f"flowengine migrates {address.schema}"],
        )
        # Asked again under the lock, since another process may have got there first.
        scripts = _lacking(cursor, address, create)
        # IF NOT EXISTS would demand the right to create it even where it exists.
        if not cursor.execute("SELECT FROM pg_namespace WHERE nspname = %s", [address.schema]).rowcount:
            cursor.execute(f'CREATE SCHEMA "{address.schema}"')
        for script in scripts:
            cursor.execute(in_schema(script, address.schema))
        cursor.execute(
            in_schema("UPDATE flowengine.version SET version = %s", address.schema), [len(MIGRATIONS)]
        )


def _lacking(cursor: Cursor, address: Address, create: bool) -> list[str]:
    listed = cursor.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", [address.schema])
    tables = {name for (name,) in listed.fetchall()}
    if not tables:
        if not create:
            raise StoreError(f"{address.name} does not exist: the schema {address.schema!r} has no tables.")
        return MIGRATIONS
    if not tables >= {"version", "runs"}:
        raise StoreError(
            f"{address.name} is not a flowengine store: the schema {address.schema!r} holds other tables. "
            "It was not changed. Name another with ?schema= in the URL."
        )
    versions = cursor.execute(in_schema("SELECT version FROM flowengine.version", address.schema)).fetchall()
    return pending_migrations(MIGRATIONS, versions, address.name)
