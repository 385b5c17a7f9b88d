"""Conversions that lose nothing, shared by casts, typed inputs and the fields of the format."""

import functools
import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from typing import Any

from flowengine.trees.problems import describe, suggest

_NUMBER = re.compile(
    r"\s*[-+]?(?:(\d{1,100})|(?:\d{1,100}\.?\d{0,100}|\.\d{1,100})(?:[eE][-+]?\d{1,3})?)\s*", re.ASCII
)
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
LONGEST_MS = 100 * 365 * 24 * 3600 * 1000


@functools.lru_cache(maxsize=4096)
def snake_case(name: str) -> str:
    """`GetVMCount` as Python spells it: `get_vm_count`."""
    return _WORD_START.sub("_", name).lower()


def to_number(value: Any) -> int | float | Decimal:
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value)):
        return int(value) if match[1] else float(value)
    if isinstance(value, Enum):
        return to_number(value.value)
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise TypeError(f"expected a number, got {describe(value)}")
    return value


def to_int(value: Any) -> int:
    number = to_number(value)
    if not isinstance(number, int) and not (math.isfinite(number) and number == int(number)):
        raise TypeError(f"expected a whole number, got {describe(value)}")
    return int(number)


def to_timeout(value: Any) -> int | None:
    """Milliseconds, or None for no limit."""
    milliseconds = round(to_number(value))
    return None if milliseconds == -1 or milliseconds > LONGEST_MS else milliseconds


def to_float(value: Any) -> float:
    return float(to_number(value))


def to_decimal(value: Any) -> Decimal:
    number = to_number(value)
    return Decimal(value if type(value) is str else str(number))


def to_bool(value: Any) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value.strip().lower() in ("true", "false"):
        return value.strip().lower() == "true"
    raise TypeError(f"expected true or false, got {describe(value)}")


def condition(value: Any) -> bool:
    if value is True or value is False:
        return value
    raise TypeError(f"a condition must be true or false, not {describe(value)}")


def to_str(value: Any) -> str:
    if type(value) is str:
        return value
    if not isinstance(value, str | int | float | Decimal | Enum):
        raise TypeError(f"expected a string, got {describe(value)}")
    return as_text(value.value if isinstance(value, Enum) and isinstance(value, str) else value)


def to_enum(value: Any, kind: type[Enum]) -> Any:
    """A member, by name or value. As in .NET, a number that names no member stays that number."""
    if isinstance(value, kind):
        return value
    if isinstance(value, str) and value in kind.__members__:
        return kind[value]
    numbered = all(isinstance(member.value, int) for member in kind)
    try:
        return kind(to_int(value) if numbered else value)
    except (TypeError, ValueError) as error:
        if numbered and isinstance(error, ValueError):
            return to_int(value)
        advice = suggest(str(value), kind.__members__, f"Its members are {', '.join(kind.__members__)}.")
        raise TypeError(f"{describe(value)} is not a member of {kind.__name__}. {advice}") from None


def as_text(value: Any) -> str:
    """A value as C# prints it."""
    if type(value) is str:
        return value
    if value is None:
        return ""
    if isinstance(value, Enum):
        return str(value.name)
    if isinstance(value, float):
        if not math.isfinite(value):
            return json.dumps(value)
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else repr(value).upper()
    if isinstance(value, Mapping | list):
        return json.dumps(
            value if isinstance(value, list) else dict(value), default=as_text, ensure_ascii=False
        )
    return str(value)
