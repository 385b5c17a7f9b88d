"""A run's head: its latest changes, held in the run's own row so that most checkpoints are one statement.

A head is a document, `[1, nonce, size, rows, history, size, rows, history, ...]`, that grows by one triple
for each change. Once it is too long for a database page, its rows and history spill to their own tables.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple
from zlib import crc32

from flowengine.durable.codec.wire import VERSION, damaged, pack, seal, unseal

Rows = dict[str, bytes | None]
"""Rows to put; None deletes."""
Change = tuple[int, Rows, list[Any]]
"""The size of the whole state afterwards, the rows that differ, and new history entries."""

LONGEST = 1900  # PostgreSQL compresses, or moves out of line, a row of over 2 kB.
_OPEN_ARRAY, _END_ARRAY = b"\x9f", b"\xff"


class Contents(NamedTuple):
    nonce: str
    size: int
    rows: Rows
    history: list[Any]


def new_head(nonce: str, change: Change) -> bytes:
    return _closed(_OPEN_ARRAY + pack((VERSION, nonce, *change))[1:])


def extended(head: bytes, changes: list[Change]) -> bytes:
    body = head[:-5]
    for change in changes:
        body += pack(change)[1:]  # the three items, without the byte that makes them an array
    return _closed(body)


def _closed(body: bytes) -> bytes:
    body += _END_ARRAY
    return body + crc32(body).to_bytes(4, "little")


def contents(head: bytes) -> Contents:
    """Raises only `CannotResume`."""
    try:
        document = unseal(head)
        rows: Rows = {}
        for changed in document[3::3]:
            rows.update(changed)
        history = [entry for entries in document[4::3] for entry in entries]
        return Contents(document[1], document[-3], rows, history)
    except Exception as error:
        raise damaged(error)  # noqa: B904


def spilled(head: bytes, changes: list[Change]) -> tuple[bytes, Rows, bytes | None]:
    """Gives an empty head, and the rows and the page of history that take over from the old one."""
    nonce, size, rows, history = contents(head)
    for change in changes:
        size = change[0]
        rows.update(change[1])
        history += change[2]
    return new_head(nonce, (size, {}, [])), rows, seal([VERSION, *history]) if history else None


def has_history(head: bytes, changes: list[Change]) -> bool:
    return any(change[2] for change in changes) or bool(contents(head).history)


def fits(head: bytes, changes: list[Change]) -> bool:
    """Whether the changes' rows, which are most of their size, leave the head short enough."""
    length = len(head)
    for _, rows, _ in changes:
        for row in rows.values():
            length += 8 if row is None else len(row) + 8
    return length < LONGEST


def current_rows(stored: Mapping[str, bytes], latest: Rows) -> dict[str, bytes]:
    return {key: row for key, row in {**stored, **latest}.items() if row is not None}
