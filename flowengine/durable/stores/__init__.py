"""The stores that ship with flowengine: an SQLite file and a PostgreSQL schema."""

import os
import re
from urllib.parse import parse_qsl, unquote

from flowengine.core.errors import StoreError
from flowengine.durable.store import Store
from flowengine.durable.stores.sqlite import SqliteStore

__all__ = ["open_store"]

_URL = re.compile(r"\s*([a-z][a-z0-9]+)(\+\w+)?://(.*)", re.IGNORECASE | re.DOTALL)


def open_store(location: str | os.PathLike[str], *, create: bool = True) -> Store:
    """Opens and migrates the store at a path, an `sqlite:///path` URL or a `postgresql://` URL.

    With `create=False` a store that does not exist is a `StoreError`, and nothing is made.
    """
    location = os.fspath(location)
    url = _URL.match(location)
    if url is None:
        # Neither may become the name of a new file, nor be echoed: each can hold a password.
        if re.match(r"postgres(ql)?:|\s*(host|hostaddr|dbname|user|password|service)\s*=", location):
            raise StoreError("Give a PostgreSQL store as a string such as 'postgresql://user@host/database'.")
        return SqliteStore(location, create=create)
    scheme, rest = url[1].lower(), url[3].strip()
    if scheme in ("postgres", "postgresql"):
        return _open_postgres(f"postgresql://{rest}", create)
    if scheme == "sqlite":
        return _open_sqlite_url(rest, create)
    raise StoreError(f"There is no store for {scheme}:// URLs. Give a file's path or a postgresql:// URL.")


def _open_sqlite_url(rest: str, create: bool) -> Store:
    path, _, query = rest.partition("?")
    options = parse_qsl(query, keep_blank_values=True)
    if not path.startswith("/") or options not in ([], [("shared", "true")]):
        raise StoreError(
            "An SQLite URL is sqlite:///relative.db or sqlite:////absolute.db, "
            "and its only option is ?shared=true."
        )
    return SqliteStore(unquote(path[1:]), create=create, shared=bool(options))


def _open_postgres(url: str, create: bool) -> Store:
    try:
        from flowengine.durable.stores.postgres import PostgresStore
    except ImportError as error:
        raise StoreError(
            "A PostgreSQL store needs psycopg 3: install the 'postgres' extra, or 'psycopg[binary]'."
        ) from error
    return PostgresStore(url, create=create)
