"""Reads the SQL that ships in `sql/`, and says how a store runs it."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from flowengine.core.errors import StoreError

Values = Mapping[str, Any]
Rows = list[tuple[Any, ...]]

_FOLDER = os.path.join(os.path.dirname(__file__), "sql")


class Transaction(ABC):
    """Runs named statements in order.

    The rows they give are sure to be there only once the transaction is over. That lets a store send the
    whole of it to a server in one message, so that no lock is ever held while the server waits for Python.
    """

    now: float | None
    """What to pass for `:now`. None leaves it to the server."""

    @abstractmethod
    def run(self, name: str, values: Values) -> Rows:
        """Runs a statement once."""

    @abstractmethod
    def each(self, name: str, batch: Sequence[Values]) -> Rows:
        """Runs a statement for a batch, which may be empty. The rows come in no particular order."""


Reader = Callable[[str, Sequence[Values]], Rows]
"""`Transaction.each` in a transaction of its own."""


def _read(*path: str) -> str:
    with open(os.path.join(_FOLDER, *path), encoding="utf-8") as file:
        return file.read()


def load_statements(dialect: str) -> dict[str, str]:
    """The text under each `-- name:` line of the shared file and the dialect's own, without comments."""
    _, *parts = re.split(r"(?m)^-- name: (\w+)$", _read("shared.sql") + _read(f"{dialect}.sql"))
    bodies = (re.sub(r"(?m)^ *--.*\n", "", body).strip() for body in parts[1::2])
    return dict(zip(parts[::2], bodies, strict=True))


def load_migrations(dialect: str) -> list[str]:
    """The scripts in order. A store's version is the number of them that it has had."""
    names = sorted(name for name in os.listdir(os.path.join(_FOLDER, dialect)) if name.endswith(".sql"))
    return [_read(dialect, name) for name in names]


def pending_migrations(migrations: list[str], versions: Rows, store: str) -> list[str]:
    """The scripts that a store with those rows in its `version` table lacks. Refuses one that is ahead of them."""
    if len(versions) != 1 or not isinstance(version := versions[0][0], int) or version < 1:
        raise StoreError(f"{store} is damaged: it has no version. Restore it from a backup.")
    if version > len(migrations):
        raise StoreError(
            f"{store} was written by a newer flowengine: its format is {version}, and this release reads "
            f"up to {len(migrations)}. Upgrade flowengine. The store was not changed."
        )
    return migrations[version:]
