"""Hears that another process has changed a PostgreSQL store."""

import threading
import time
from typing import Any

import psycopg

from flowengine.durable.stores.postgres_server import Pool

_POLL_SECONDS = 0.1


class Changes:
    """Listens on the channel named after the schema. Behind a pooler, watches for any commit instead."""

    def __init__(self, pool: Pool, sender: str) -> None:
        self._pool = pool
        self._sender = sender
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._connection: psycopg.Connection[Any] | None = None
        self._listening = False
        self._snapshot: object = None

    def wait(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        with self._lock:
            try:
                while not self._closing.is_set():
                    if self._connection is None:
                        self._connect()
                        return True  # Anything may have happened while nobody listened.
                    if self._hear(self._connection, min(_POLL_SECONDS, max(deadline - time.monotonic(), 0))):
                        return True
                    if time.monotonic() >= deadline:
                        break
            except psycopg.Error:
                self._disconnect()
                raise
            finally:
                if self._closing.is_set():
                    self._disconnect()
        return False

    def _connect(self) -> None:
        self._connection = connection = self._pool.connect()
        # A pooler makes up the process id that it announces. LISTEN would stay on a session that others get next.
        [(pid,)] = connection.execute("SELECT pg_backend_pid()").fetchall()
        self._listening = pid == connection.info.backend_pid
        if self._listening:
            connection.execute(f'LISTEN "{self._pool.address.schema}"')

    def _hear(self, connection: psycopg.Connection[Any], seconds: float) -> bool:
        if self._listening:
            senders = {notice.payload for notice in connection.notifies(timeout=seconds, stop_after=1)}
            return bool(senders - {self._sender})
        self._closing.wait(seconds)
        before, self._snapshot = self._snapshot, connection.execute("SELECT pg_current_snapshot()").fetchall()
        return before != self._snapshot

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def close(self) -> None:
        self._closing.set()
        with self._lock:
            self._disconnect()
