"""What can be wrong with a tree's file, and how it is told."""

import difflib
import json
from collections.abc import Collection, Iterable
from typing import Literal
from unicodedata import normalize

import attrs

Keys = tuple[str | int, ...]

_MOST_GUESSES = 25


@attrs.frozen
class Problem:
    """One finding about a tree. `fatal` errors stop it from loading; the rest only fail validation."""

    keys: Keys
    message: str
    suggestion: str
    severity: Literal["error", "warning"] = "error"
    fatal: bool = True
    file: str | None = None
    line: int | None = None
    column: int | None = None

    @property
    def path(self) -> str:
        """Where it is, as a JSON path such as `$.Tree.Root.ChildSelector[0].Child`."""
        return json_path(self.keys)

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)
        text = f"{self.severity}: {self.path}: {self.message}. {self.suggestion}"
        return printable(f"{place}: {text}" if place else text)


class Report:
    """Collects the problems of one document."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._guesses = 0

    def refuse(self, keys: Keys, message: str, suggestion: str) -> None:
        """The tree cannot be walked as its author meant."""
        self.problems.append(Problem(keys, message, suggestion))

    def invalid(self, keys: Keys, message: str, suggestion: str) -> None:
        """The format forbids this, but gives it a meaning, so trees that have it still load."""
        self.problems.append(Problem(keys, message, suggestion, fatal=False))

    def warn(self, keys: Keys, message: str, suggestion: str) -> None:
        self.problems.append(Problem(keys, message, suggestion, "warning", fatal=False))

    def guess(self, name: str, known: Collection[str], otherwise: str) -> str:
        # A guess reads every known name, so thousands of them in a big tree would take quadratic time.
        self._guesses += len(known) > 50
        return (
            suggest(name, known, otherwise)
            if len(known) <= 50 or self._guesses <= _MOST_GUESSES
            else otherwise
        )


def suggest(name: str, known: Iterable[str], otherwise: str) -> str:
    """Offer the known name that `name` most resembles."""
    by_lower = {normalize("NFC", each.lower()[:100]): each for each in known}
    close = difflib.get_close_matches(normalize("NFC", name.lower()[:100]), by_lower, n=1, cutoff=0.7)
    if not close:
        return otherwise
    best = by_lower[close[0]]
    looks_the_same = best != name and normalize("NFC", best) == normalize("NFC", name)
    return f"Did you mean {best!r}?" + " Its accents are encoded another way, so copy it." * looks_the_same


def json_path(keys: Keys) -> str:
    return "$" + "".join(
        f".{key}"
        if isinstance(key, str) and key.isidentifier()
        else f"[{json.dumps(key, ensure_ascii=False)}]"
        for key in keys
    )


def printable(text: str) -> str:
    """Escape what a terminal would act on."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def describe(value: object) -> str:
    """A value as a message shows it: briefly, and in the words of JSON."""
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, str):
        return f"the string {value[:60]!r}{'...' if len(value) > 60 else ''}"
    if isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 200):
        return f"the number {value}"
    if type(value) in (dict, list):
        return "an object" if type(value) is dict else "an array"
    return f"a value of type {type(value).__name__}"
