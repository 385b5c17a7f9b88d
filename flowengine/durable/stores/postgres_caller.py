"""A cursor on the caller's own connection, sync or async."""

import inspect
from functools import partial
from typing import Any, cast

import psycopg
from psycopg.rows import tuple_row

from flowengine.core.errors import StoreError
from flowengine.durable.lent import LentConnection
from flowengine.durable.stores.postgres_message import Cursor


class _BlockingCursor:
    """An async cursor with the methods of a sync one."""

    def __init__(self, lent: LentConnection) -> None:
        self._lent = lent
        self._cursor = psycopg.AsyncClientCursor(lent.connection, row_factory=tuple_row)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._cursor, name)
        return partial(self._lent.run, member) if inspect.iscoroutinefunction(member) else member


def cursor_on(connection: Any, store: str) -> Cursor:
    if isinstance(connection, psycopg.Connection):
        return psycopg.ClientCursor(connection, row_factory=tuple_row)
    if not isinstance(connection, LentConnection):
        raise StoreError(
            f"{store} needs a psycopg.Connection as connection=, not {type(connection).__name__}."
        )
    if not isinstance(connection.connection, psycopg.AsyncConnection):
        raise StoreError(
            f"{store} needs a psycopg.AsyncConnection as connection= of an async call, "
            f"not {type(connection.connection).__name__}."
        )
    return cast(Cursor, _BlockingCursor(connection))
