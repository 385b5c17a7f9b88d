"""What C# operators, casts and static methods mean, where Python's would differ."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sized
from decimal import Decimal
from enum import Enum
from typing import Any

from flowengine.trees.conversions import condition, to_bool, to_decimal, to_enum, to_float, to_number, to_str
from flowengine.trees.expressions import access, budget
from flowengine.trees.expressions.library import equal, text
from flowengine.trees.problems import describe

Binary = Callable[[Any, Any], Any]

_NUMBERS = frozenset({int, float})
_FORMAT_PART = re.compile(r"\{\{|\}\}|\{(\d{1,3})\}|[{}]")


def negate(value: Any) -> bool:
    return not condition(value)


def equals(left: Any, right: Any) -> bool:
    return left == right if type(left) is type(right) else equal(*_alike(left, right))


def differs(left: Any, right: Any) -> bool:
    return not equals(left, right)


def _alike(left: Any, right: Any) -> tuple[Any, Any]:
    """JSON has no decimals, so 1.1 from a file has to meet the host's Decimal("1.1")."""
    if {type(left), type(right)} == {float, Decimal}:
        return to_decimal(left), to_decimal(right)
    return left, right


def _lifted(symbol: str, operation: Binary, if_null: bool | None) -> Binary:
    """An operator on numbers and times. With null on either side it gives `if_null`."""

    def apply(left: Any, right: Any) -> Any:
        if type(left) in _NUMBERS and type(right) in _NUMBERS:
            return operation(left, right)
        if left is None or right is None:
            return if_null
        if isinstance(left, bool | Sized) or isinstance(right, bool | Sized):
            raise TypeError(f"cannot apply {symbol} to {describe(left)} and {describe(right)}")
        if isinstance(left, Enum) and type(left) is type(right):
            return operation(left.value, right.value)
        return operation(*_alike(left, right))

    return apply


def _divide(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
    if right == 0 and float in (type(left), type(right)):
        return left * math.copysign(math.inf, right)
    return left / right


def _remainder(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        return left - right * _divide(left, right)
    if float in (type(left), type(right)):
        return math.fmod(left, right) if right else math.nan
    return left % right


OPERATORS: dict[str, Binary] = {
    "==": equals,
    "!=": differs,
    "<": _lifted("<", operator.lt, False),
    "<=": _lifted("<=", operator.le, False),
    ">": _lifted(">", operator.gt, False),
    ">=": _lifted(">=", operator.ge, False),
    "-": _lifted("-", operator.sub, None),
    "*": _lifted("*", budget.multiply_numbers, None),
    "/": _lifted("/", _divide, None),
    "%": _lifted("%", _remainder, None),
}
_sum = _lifted("+", operator.add, None)


def add(spent: budget.Budget, left: Any, right: Any) -> Any:
    if isinstance(left, str) or isinstance(right, str):
        return text(spent, left) + text(spent, right)
    return _sum(left, right)


def size(owner: Any, name: str) -> Any:
    """`.Length` or `.Count`: the value's own member if it has one."""
    own = access.find(owner, name)
    if own is not access.MISSING and not callable(own):
        return own
    if isinstance(owner, Mapping) and name == "Length":
        return None
    if isinstance(owner, Sized):
        return len(owner)
    raise access.no_such_member(owner, name)


def item(spent: budget.Budget, owner: Any, key: Any) -> Any:
    if isinstance(owner, Mapping):
        return owner.get(key)
    if isinstance(owner, str | list | tuple) and (type(key) is not int or key < 0):
        raise IndexError(f"{describe(key)} is not an index")
    return access.item(spent, owner, key)


def format_text(spent: budget.Budget, template: Any, *values: Any) -> str:
    def fill(part: re.Match[str]) -> str:
        if part[0] in ("{{", "}}"):
            return part[0][0]
        if part[1] is None or int(part[1]) >= len(values):
            raise ValueError(f"string.Format cannot fill {describe(template)} from {len(values)} value(s)")
        return text(spent, values[int(part[1])])

    return _FORMAT_PART.sub(fill, template)


def has_format_specifier(template: str) -> bool:
    return bool(re.search(r"\{\d+\s*[:,]", template.replace("{{", "")))


def is_null_or_empty(value: Any) -> bool:
    return value is None or not to_str(value)


def is_null_or_white_space(value: Any) -> bool:
    return value is None or not to_str(value).strip()


def parse_enum(kind: Any, value: Any, ignore_case: Any = False) -> Any:
    if not (isinstance(kind, type) and issubclass(kind, Enum)):
        raise TypeError("Enum.Parse needs an enum type")
    names = {name.lower(): name for name in kind.__members__} if condition(ignore_case) else {}
    return to_enum(names.get(to_str(value).lower(), value), kind)


def cast_to_registered(kind: Any, value: Any) -> Any:
    return to_enum(value, kind) if isinstance(kind, type) and issubclass(kind, Enum) else value


def _truncate(value: Any) -> int:
    return int(to_number(value))


def _cast_to_string(value: Any) -> str | None:
    return None if value is None else to_str(value)


INTEGER_TYPES = ("Int16", "Int32", "Int64", "UInt16", "UInt32", "UInt64", "Byte", "SByte")
CASTS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("int", "long", "short", "byte", "uint", "ulong", "ushort", *INTEGER_TYPES), _truncate),
    **dict.fromkeys(("double", "float", "Double", "Single"), to_float),
    **dict.fromkeys(("decimal", "Decimal"), to_decimal),
    **dict.fromkeys(("bool", "Boolean"), to_bool),
    **dict.fromkeys(("string", "String"), _cast_to_string),
}
