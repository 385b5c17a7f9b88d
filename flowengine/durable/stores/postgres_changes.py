"""Hears that another process has changed a PostgreSQL store."""

import selectors
import threading
import time
from typing import Any

import psycopg

from flowengine.durable.stores.postgres_server import Pool

_POLL_SECONDS = 0.1
_LONGEST_LISTEN = 0.25
"""`close` may have to wait this long."""


class Changes:
    """Listens on the channel named after the schema. Behind a pooler, watches for any commit instead."""

    def __init__(self, pool: Pool, sender: str) -> None:
        self._pool = pool
        self._sender = sender
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._connection: psycopg.Connection[Any] | None = None
        self._socket: selectors.BaseSelector | None = None
        """Set while listening."""
        self._snapshot: object = None

    def wait(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        with self._lock:
            try:
                while not self._closing.is_set():
                    if self._connection is None:
                        self._connect()
                        return True  # Anything may have happened while nobody listened.
                    if self._hear(self._connection, max(deadline - time.monotonic(), 0)):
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
        if pid == connection.info.backend_pid:
            connection.execute(f'LISTEN "{self._pool.address.schema}"')
            self._socket = selectors.DefaultSelector()
            self._socket.register(connection.fileno(), selectors.EVENT_READ)

    def _hear(self, connection: psycopg.Connection[Any], seconds: float) -> bool:
        if self._socket is not None:
            # psycopg's own waiting wakes ten times a second, which was a large part of an idle worker's time.
            if not self._socket.select(min(seconds, _LONGEST_LISTEN)):
                return False
            return bool({notice.payload for notice in connection.notifies(timeout=0)} - {self._sender})
        self._closing.wait(min(seconds, _POLL_SECONDS))
        before, self._snapshot = self._snapshot, connection.execute("SELECT pg_current_snapshot()").fetchall()
        return before != self._snapshot

    def _disconnect(self) -> None:
        for opened in (self._socket, self._connection):
            if opened is not None:
                opened.close()
        self._socket = self._connection = None

    def close(self) -> None:
        self._closing.set()
        with self._lock:
            self._disconnect()
