"""Reads a postgresql:// URL. No message repeats any part of one that could be its password."""

import re
from contextlib import suppress
from typing import Any

import attrs
import psycopg
from psycopg.conninfo import conninfo_to_dict

from flowengine.core.errors import StoreError

# Left to the system, a dead server would go unnoticed for hours.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
    "fallback_application_name": "flowengine",
}


@attrs.frozen
class Address:
    """Where a store is."""

    name: str
    schema: str
    parameters: dict[str, Any] = attrs.field(repr=False)


def parse_url(url: str) -> Address:
    """`schema` is our own option; the others are libpq's."""
    # libpq would take the rest of such a password for a host or a database, and name it in its errors.
    if re.search(r"[@/].*@", url.partition("://")[2], re.DOTALL):
        raise _malformed("it has an '@' after the end of its user name and password")
    login, at, rest = url.rpartition("@")
    place, _, query = rest.partition("?")
    options = [option for option in query.split("&") if option]
    schemas = [option.removeprefix("schema=") for option in options if option.startswith("schema=")]
    others = "&".join(option for option in options if not option.startswith("schema="))
    schema = schemas[-1] if schemas else "flowengine"
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema):
        raise StoreError("The schema= of a PostgreSQL URL takes up to 63 lower-case letters, digits and '_'.")
    given = None
    with suppress(psycopg.Error, UnicodeError):  # Their messages quote the URL, so they must not be chained.
        given = conninfo_to_dict(f"{login}{at}{place}?{others}")
    if given is None or "\0" in url:
        raise _malformed("it has an unknown option, a space or a stray '%'")
    if not re.fullmatch(r"[0-9,]*", str(given.get("port", ""))):
        raise _malformed("its port is not a number")
    user, host, port, database = (given.get(part) for part in ("user", "host", "port", "dbname"))
    shown = f"{f'{user}@' if user else ''}{host or ''}{f':{port}' if port else ''}/{database or ''}"
    shown += f"?schema={schema}" if schemas else ""
    parameters = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
    return Address(f"The store {f'postgresql://{shown}'!r}", schema, parameters)


def _malformed(why: str) -> StoreError:
    return StoreError(
        f"The PostgreSQL URL cannot be read: {why}. Write postgresql://user:password@host:5432/database, "
        "with %40 for '@', %2F for '/', %25 for '%' and %20 for a space inside any part."
    )
