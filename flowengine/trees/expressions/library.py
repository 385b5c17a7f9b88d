"""The functions, and the methods of built-in values, that expressions may call. None changes a value."""

import datetime
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum
from typing import Any

from flowengine.trees.conversions import as_text
from flowengine.trees.expressions.budget import Budget
from flowengine.trees.problems import describe

# Each takes the evaluation's budget first.
Function = Callable[..., Any]


def as_member(kind: type[Enum], value: Any) -> Any:
    """The member that has this value, if one does: JSON-like data holds an enum as its value."""
    if type(value) in (int, str):
        return next((member for member in kind if member.value == value), value)
    return value


def equal(left: Any, right: Any) -> bool:
    """Equality by value in which, as in C#, `true` is not 1."""
    if isinstance(left, Enum):
        right = as_member(type(left), right)
    elif isinstance(right, Enum):
        left = as_member(type(right), left)
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def negate(value: Any) -> bool:
    if value is None:
        raise TypeError("`not` got null, and a missing value is not false; write `is None` to test for one")
    return not value


def text(budget: Budget, value: Any) -> str:
    return budget.made(value) if type(value) is str else as_text(budget.whole(value))


def formatted(budget: Budget, value: Any, conversion: Callable[[Any], str] | None, spec: str) -> str:
    """One field of an f-string."""
    budget.whole(value)
    return format(conversion(value) if conversion else value, spec)


def _plain(function: Function) -> Function:
    return lambda budget, /, *args, **keywords: budget.made(function(*args, **keywords))


def _own(name: str) -> Function:
    return lambda budget, owner, /, *args, **keywords: budget.made(getattr(owner, name)(*args, **keywords))


def _round(_: Budget, number: Any, digits: int | None = None) -> Any:
    if digits is not None and abs(digits) > 100:
        raise OverflowError("round takes at most 100 digits")
    return round(number, digits)


def _extreme(pick: Function) -> Function:
    def extreme(budget: Budget, *values: Any, **default: Any) -> Any:
        if default.keys() - {"default"}:
            raise TypeError(f"{pick.__name__} takes only the keyword 'default'")
        return pick(budget.loop(values[0] if len(values) == 1 else values), **default)

    return extreme


def _join(budget: Budget, separator: str, parts: Iterable[str]) -> str:
    listed = budget.whole(list(budget.loop(parts)))
    budget.spend(len(separator) * len(listed))
    return separator.join(listed)


def _replace(budget: Budget, string: str, old: str, new: str, count: int = -1) -> str:
    budget.spend(len(string) + string.count(old) * len(new))
    return string.replace(old, new, count)


def _contains(_: Budget, whole: Any, part: Any) -> bool:
    if isinstance(whole, str) and not isinstance(part, str):
        raise TypeError(f"expected a string to look for, got {describe(part)}")
    return part in whole if isinstance(part, str) else any(equal(item, part) for item in whole)


FUNCTIONS: dict[str, Function] = {
    **{function.__name__: _plain(function) for function in (abs, bool, float, int, len)},
    "all": lambda budget, items: all(budget.loop(items)),
    "any": lambda budget, items: any(budget.loop(items)),
    "list": lambda budget, items=(): list(budget.loop(items)),
    "max": _extreme(max),
    "min": _extreme(min),
    "round": _round,
    "set": lambda budget, items=(): set(budget.loop(items)),
    "sorted": lambda budget, items, *, reverse=False: sorted(budget.loop(items), reverse=reverse),
    "str": lambda budget, value="": str(budget.whole(value)),
    "sum": lambda budget, items: sum(budget.loop(items)),
}

_STRING_METHODS = (
    "capitalize casefold endswith find isalnum isalpha isdigit islower isspace isupper lower lstrip partition "
    "removeprefix removesuffix rfind rpartition rsplit rstrip split splitlines startswith strip title upper"
)
_TIME_METHODS = "date isoformat isoweekday strftime time timestamp total_seconds weekday"
_TIMES = (datetime.date, datetime.time, datetime.timedelta)

# Method name -> the types that have it, and what it does.
METHODS: dict[str, tuple[type | tuple[type, ...], Function]] = {
    **{name: (str, _own(name)) for name in _STRING_METHODS.split()},
    **{name: (_TIMES, _own(name)) for name in _TIME_METHODS.split()},
    "count": ((str, list, tuple), _own("count")),
    "index": ((str, list, tuple), _own("index")),
    "join": (str, _join),
    "replace": (str, _replace),
    "get": (Mapping, lambda _, mapping, key, default=None: mapping.get(key, default)),
    "items": (Mapping, _plain(lambda mapping: list(mapping.items()))),
    "keys": (Mapping, _plain(list)),
    "values": (Mapping, _plain(lambda mapping: list(mapping.values()))),
    "Contains": (Collection, _contains),
    "ContainsKey": (Mapping, lambda _, mapping, key: key in mapping),
    "EndsWith": (str, lambda _, string, end: string.endswith(end)),
    "StartsWith": (str, lambda _, string, start: string.startswith(start)),
    "Equals": (object, lambda _, left, right: equal(left, right)),
    "ToString": (object, text),
    "ToLower": (str, _own("lower")),
    "ToLowerInvariant": (str, _own("lower")),
    "ToUpper": (str, _own("upper")),
    "ToUpperInvariant": (str, _own("upper")),
    "Trim": (str, lambda budget, string, *chars: budget.made(string.strip("".join(chars) or None))),
}
