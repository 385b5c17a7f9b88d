"""Any value of a run as plain JSON data: whole for programs, folded for people."""

import dataclasses
import json
import math
import re
import sys
from collections import deque
from collections.abc import Collection, Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import islice
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, NamedTuple
from uuid import UUID

import attrs

from flowengine.core.errors import DefinitionError
from flowengine.durable import Unloaded
from flowengine.observe.text import block, counted, error_line, one_line

TYPE_KEY = "$type"
_LONGEST_INT_BITS = 14_000  # Python refuses to write more than 4,300 decimal digits
_MOST_REPEATED = 1_000_000  # shared objects are written out each time, which can grow exponentially


class Fold(NamedTuple):
    """How much of a value to keep. What is left out is replaced by a count."""

    items: int = 20
    """Of each collection."""
    text: int = 500
    """Characters of each string."""
    depth: int = 6
    total: int = 200
    """Items in all."""


BRIEF = Fold(items=8, text=80, depth=3, total=40)
USUAL = Fold()
WHOLE = Fold(sys.maxsize, sys.maxsize, 200, sys.maxsize)


def jsonable(value: Any, fold: Fold = WHOLE) -> Any:
    """Dicts with string keys, lists, strings, finite numbers, booleans and None, whatever the value is.

    An instance, loaded or not, is a dict of its fields with its class's name under `$type`.
    """
    return _Flattener(fold).flatten(value)


def preview(value: Any, most: int = 120) -> str:
    """One safe line of at most that many characters."""
    fold = BRIEF._replace(text=max(BRIEF.text, most - 30)) if isinstance(value, str) else BRIEF
    return one_line(json.dumps(jsonable(value, fold), ensure_ascii=False), most)


def pretty(value: Any, fold: Fold = USUAL) -> str:
    """Safe, folded and indented JSON text."""
    return block(json.dumps(jsonable(value, fold), ensure_ascii=False, indent=2))


def from_json(text: str, what: str) -> Any:
    """The value of JSON that a person typed. Raises `DefinitionError`, naming `what`, rather than guess."""
    try:
        return json.loads(
            text.removeprefix("\ufeff"),
            object_pairs_hook=_unique,
            parse_float=_finite,
            parse_constant=_finite,
        )
    except json.JSONDecodeError as error:
        problem = f"{error.msg} (line {error.lineno}, column {error.colno}). {_likely_cause(error)}"
    except RecursionError:
        problem = "it is nested too deeply"
    except ValueError as error:
        problem = one_line(str(error), 120)
    raise DefinitionError(f"{what} is not valid JSON: {problem}")


def _likely_cause(error: json.JSONDecodeError) -> str:
    before, found = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 1]
    if not error.doc.strip():
        return "It is empty"
    if found in ("/", "#"):
        return "JSON has no comments"
    if re.match(r",\s*[]}]", before[-1:] + found) or re.match(r",\s*[]}]", error.doc[error.pos :]):
        return "JSON allows no comma after the last item"
    return "Remove the Markdown fence" if found == "`" else "Text goes in double quotes"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r:.80} is given twice")
        found[key] = value
    return found


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a finite number")
    return number


class _Flattener:
    def __init__(self, fold: Fold) -> None:
        self._fold = fold
        self._room = fold.total
        self._room_for_repeats = _MOST_REPEATED
        self._open: set[int] = set()
        self._seen: dict[int, object] = {}  # holds each object, so that its id is not reused

    def flatten(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return self._text(f"{type(value).__name__}.{value.name}")
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, int):
            return int(value) if value.bit_length() < _LONGEST_INT_BITS else self._text(hex(value))
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(float(value))
        if isinstance(value, bytes | bytearray):
            return {TYPE_KEY: type(value).__name__, "hex": self._text(value.hex())}
        if isinstance(value, BaseException):
            return self._text(error_line(value))
        name, parts = parts_of(value)
        return self._text(_as_text(value)) if parts is None else self._container(value, name, parts)

    def _text(self, text: str) -> str:
        over = len(text) - self._fold.text
        return str.__str__(text) if over <= 0 else f"{text[:-over]}… {counted(over, 'more character')}"

    def _container(self, value: object, name: str | None, parts: Collection[Any]) -> Any:
        if id(value) in self._open:
            return "… (contains itself)"
        if id(value) in self._seen:
            self._room_for_repeats -= len(parts)
            if self._room_for_repeats < 0:
                return "… (shown earlier)"
        self._seen[id(value)] = value
        shown = min(len(parts), self._fold.items, self._room) if len(self._open) < self._fold.depth else 0
        self._room -= shown
        rest = counted(len(parts) - shown, "more item" if shown else "item") if shown < len(parts) else None
        self._open.add(id(value))
        flat: Any
        if isinstance(parts, Mapping):
            flat = {} if name is None else {TYPE_KEY: name}
            for key in islice(parts, shown):
                flat[self._key(key, flat)] = self.flatten(parts[key])
            if rest:
                flat[self._key("…", flat)] = rest
        else:
            flat = [*map(self.flatten, islice(parts, shown)), *([f"… {rest}"] if rest else [])]
        self._open.remove(id(value))
        return flat

    def _key(self, key: object, taken: Mapping[str, Any]) -> str:
        flat = self.flatten(key)
        text = flat if isinstance(flat, str) else json.dumps(flat, ensure_ascii=False)
        while text in taken:  # such as 1 beside "1"
            text = f"{text} ({len(taken)})"
        return text


def parts_of(value: Any) -> tuple[str | None, Collection[Any] | None]:
    """An instance's class name and fields, a collection's items, or neither."""
    kind = type(value)
    if isinstance(value, Unloaded):
        return value.type_name, value.fields
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return kind.__name__, dict(zip(kind._fields, value, strict=False))
    if isinstance(value, Mapping | list | tuple | Set | deque):
        return None, value
    if attrs.has(kind):
        names = [field.name for field in attrs.fields(kind) if field.repr]
    elif dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if field.repr]
    elif hasattr(kind, "__pydantic_fields__"):
        names = [name for name, field in kind.__pydantic_fields__.items() if field.repr]
    elif isinstance(value, SimpleNamespace):
        names = list(vars(value))
    else:
        return None, None
    return kind.__name__, {name: getattr(value, name, None) for name in names}


def _as_text(value: object) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    try:
        return str(value) if isinstance(value, Decimal | UUID | PurePath | timedelta) else repr(value)
    except Exception:
        return f"<{type(value).__name__}>"
