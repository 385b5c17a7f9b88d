"""A transaction as one message to PostgreSQL.

The server has the whole of it before it takes a lock, and commits without hearing from us again. So a worker
that freezes blocks nobody, and a pooler such as PgBouncer has no session state to lose.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import attrs
import psycopg

from flowengine.core.errors import StoreError
from flowengine.durable.stores.statements import Rows, Transaction, Values, load_statements

Cursor = psycopg.ClientCursor[tuple[Any, ...]]

MOST_BYTES = 200 << 20
"""Sent as hex, this stays under the server's 512 MiB for one literal."""
_PARAMETER = re.compile(r"(?<!:):(\w+)(::(\w+)\[\])?")
_TIMES = {"now": "statement_timestamp()", "clock": "clock_timestamp()"}


# Each gives the items of an array. psycopg can write arrays too, but that took most of a large batch's time.
def _plain_items(values: list[Any]) -> str:
    return json.dumps(values)[1:-1]  # PostgreSQL reads null, true and Infinity in any letter case.


def _text_items(values: list[Any]) -> str:
    if None in values:
        return ",".join(["NULL" if text is None else _text_items([text]) for text in values])
    if '"' in (together := "".join(values)) or "\\" in together:
        values = [text.replace("\\", "\\\\").replace('"', '\\"') for text in values]
    return '"' + '","'.join(values) + '"'


def _bytes_items(values: list[bytes]) -> str:
    return "\\\\x" + ",\\\\x".join([value.hex() for value in values])


_ITEMS: Mapping[str, Callable[[list[Any]], str]] = {
    "bigint": _plain_items,
    "float8": _plain_items,
    "boolean": _plain_items,
    "text": _text_items,
    "bytea": _bytes_items,
}


@attrs.frozen
class Statement:
    """The SQL under one name, as psycopg takes it."""

    text: str
    results: int
    columns: Mapping[str, Callable[[list[Any]], str]]


def in_schema(sql: str, schema: str) -> str:
    return sql.replace("flowengine.", f'"{schema}".')


@cache
def statements_for(schema: str) -> Mapping[str, Statement]:
    def placeholder(match: re.Match[str]) -> str:
        if match[1] in _TIMES:
            return f"coalesce(%(now)s::float8, date_part('epoch', {_TIMES[match[1]]}))"
        return f"%({match[1]})s{match[2] or ''}"

    return {
        name: Statement(
            _PARAMETER.sub(placeholder, in_schema(sql, schema)),
            sql.count(";"),
            {column: _ITEMS[kind] for column, _, kind in _PARAMETER.findall(sql) if kind},
        )
        for name, sql in load_statements("postgres").items()
    }


class Message(Transaction):
    """Gathers statements. `send` runs them, and fills in the rows that each was promised."""

    def __init__(self, statements: Mapping[str, Statement], now: float | None) -> None:
        self.now = now
        self.makes_work = False
        """Whether another process may find a run due, or with mail, because of this."""
        self._statements = statements
        self._bytes = 0
        self._parts: list[tuple[Statement, Values, Rows]] = []

    def run(self, name: str, values: Values) -> Rows:
        self.makes_work |= name in ("signal", "broadcast", "request_cancel", "wake")
        rows: Rows = []
        self._parts.append((self._statements[name], values, rows))
        return rows

    def each(self, name: str, batch: Sequence[Values]) -> Rows:
        if not batch:
            return []
        if name == "create":
            self.makes_work |= any(run["token"] is None for run in batch)
        elif name == "release":
            self.makes_work |= any(run["due_at"] is not None for run in batch)
        arrays = {}
        for column, items in self._statements[name].columns.items():
            values = [item[column] for item in batch]
            if items is _bytes_items:
                self._count_bytes(values)
            arrays[column] = f"{{{items(values)}}}"
        return self.run(name, {**batch[0], **arrays})

    def _count_bytes(self, values: list[bytes]) -> None:
        # The server would answer as if it were short of memory, and the same batch would be sent for ever.
        self._bytes += sum(map(len, values))
        if self._bytes > MOST_BYTES:
            raise StoreError(
                f"One transaction of a PostgreSQL store holds up to {MOST_BYTES >> 20} MiB of values. Start "
                "fewer runs at a time, and keep large data outside the runs."
            )

    def send(self, cursor: Cursor) -> None:
        cursor.execute("".join([cursor.mogrify(part.text, values) for part, values, _ in self._parts]))
        position = -1
        for statement, _, rows in self._parts:
            position += statement.results
            cursor.set_result(position)
            if cursor.pgresult is not None and cursor.pgresult.ntuples:
                rows[:] = cursor.fetchall()
