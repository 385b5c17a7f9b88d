"""Build an action's typed input from evaluated data.

cattrs picks the rule for each type. The rules for scalars and arrays are ours, because its own would make
2 of 2.5, True of "false" and a list of letters of a string.
"""

import dataclasses
import datetime
import functools
import inspect
import sys
import typing
from collections import abc
from collections.abc import Callable, Mapping
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Any
from uuid import UUID

import attrs
import cattrs

from flowengine.trees import conversions
from flowengine.trees.copying import detach, public_fields
from flowengine.trees.problems import describe, suggest

_ARRAYS: dict[Any, type] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Iterable, abc.Collection), list),
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    abc.Set: frozenset,
}
_SCALARS: dict[type, Callable[[Any], Any]] = {
    bool: conversions.to_bool,
    int: conversions.to_int,
    float: conversions.to_float,
    Decimal: conversions.to_decimal,
    str: conversions.to_str,
    UUID: lambda value: UUID(conversions.to_str(value)),
    datetime.date: datetime.date.fromisoformat,
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
}


class _Mismatch(TypeError):
    """Part of an input does not fit. `where` leads from the input to that part."""

    def __init__(self, reason: str, where: str = "", *, unknown_key: bool = False) -> None:
        super().__init__(f"{where.removeprefix('.')}: {reason}" if where else reason)
        self.reason, self.where, self.unknown_key = reason, where, unknown_key


def build_input(kind: Any, value: Any) -> Any:
    """Raises `TypeError`, naming the part that does not fit. No input gives None, not a default instance."""
    try:
        return None if value is None else _structure(value, kind, "")
    except _Mismatch as mismatch:
        raise TypeError(str(mismatch)) from None


def _structure(value: Any, kind: Any, where: str) -> Any:
    try:
        return _converter().structure(value, kind)
    except _Mismatch as inner:
        raise _Mismatch(inner.reason, where + inner.where, unknown_key=inner.unknown_key) from None
    except cattrs.BaseValidationError as error:
        raise _Mismatch("; ".join(cattrs.transform_error(error)), where) from None
    except Exception as error:
        raise _Mismatch(str(error), where) from None


@functools.cache
def _converter() -> cattrs.Converter:
    converter = cattrs.Converter(forbid_extra_keys=True, structure_fallback_factory=lambda _: _instance)
    for scalar in _SCALARS:
        converter.register_structure_hook(scalar, _scalar)
    for applies, rule in (
        (lambda kind: isinstance(kind, type) and issubclass(kind, Enum), conversions.to_enum),
        (lambda kind: _origin(kind) in _ARRAYS, _array),
        (_is_record, _record),
        (lambda kind: _origin(kind) in (dict, abc.Mapping, abc.MutableMapping), _mapping),
        (lambda kind: _origin(kind) in (typing.Union, UnionType), _one_of),
        (lambda kind: kind is Any or kind is object, lambda value, _: detach(value, json_like=True)),
    ):
        converter.register_structure_hook_func(applies, rule)
    return converter


def _origin(kind: Any) -> Any:
    return typing.get_origin(kind) or kind


def _instance(value: Any, kind: Any) -> Any:
    if not isinstance(value, _origin(kind)):
        raise TypeError(f"expected {_origin(kind).__name__}, got {describe(value)}")
    return value


def _scalar(value: Any, kind: Any) -> Any:
    if issubclass(kind, Enum):
        return conversions.to_enum(value, kind)
    if type(value) is kind or (kind is str and value is None):  # as in C#, a string may be null
        return value
    base = next(cls for cls in kind.__mro__ if cls in _SCALARS)
    converted = _SCALARS[base](value)
    return converted if base is kind else kind(converted)


def _array(value: Any, kind: Any) -> Any:
    if not isinstance(value, list | tuple | set | frozenset):
        raise TypeError(f"expected an array, got {describe(value)}")
    kinds = typing.get_args(kind) or (Any,)
    if _origin(kind) is not tuple or kinds[-1] is ... or not typing.get_args(kind):
        kinds = kinds[:1] * len(value)
    if len(kinds) != len(value):
        raise TypeError(f"expected {len(kinds)} items, got {len(value)}")
    return _ARRAYS[_origin(kind)](_structure(item, kinds[i], f"[{i}]") for i, item in enumerate(value))


def _mapping(value: Any, kind: Any) -> Any:
    if not isinstance(value, Mapping):
        raise TypeError(f"expected an object, got {describe(value)}")
    keys, items = typing.get_args(kind) or (Any, Any)
    return {
        _structure(key, keys, f".{key}"): _structure(item, items, f".{key}") for key, item in value.items()
    }


def _one_of(value: Any, union: Any) -> Any:
    kinds = [kind for kind in typing.get_args(union) if kind is not NoneType]
    if type(value) in typing.get_args(union) and not isinstance(value, list | dict):
        return value
    if value is None:
        raise TypeError(f"expected {union}, got null")
    mismatches = []
    for kind in kinds:
        try:
            return _structure(value, kind, "")
        except _Mismatch as mismatch:
            mismatches.append(mismatch)
    raise mismatches[0] if len(kinds) == 1 else _Mismatch(", or ".join(map(str, mismatches)))


def _is_pydantic(kind: Any) -> bool:
    return hasattr(kind, "model_validate") and hasattr(kind, "model_fields")


def _has_constructor(kind: Any) -> bool:
    return attrs.has(kind) or dataclasses.is_dataclass(kind) or _is_named_tuple(kind)


def _is_named_tuple(kind: Any) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _is_record(kind: Any) -> bool:
    if not isinstance(kind, type) or issubclass(kind, dict | Enum):  # cattrs has TypedDict
        return False
    if _has_constructor(kind) or _is_pydantic(kind):
        return True
    return kind.__module__.partition(".")[0] not in sys.stdlib_module_names


@functools.cache
def _fields(kind: Any) -> dict[str, tuple[str, Any]]:
    """Each name that a file may use -> the constructor's name for it, and its type."""
    if _is_pydantic(kind):
        return {
            spelling: (name, field.annotation)
            for name, field in kind.model_fields.items()
            for spelling in (name, field.validation_alias)
            if isinstance(spelling, str)
        }
    hints = _type_hints(kind)
    if attrs.has(kind):
        return {
            field.alias: (field.alias, _Raw if field.converter else hints.get(field.name, field.type or Any))
            for field in attrs.fields(kind)
            if field.init
        }
    if dataclasses.is_dataclass(kind):
        return {
            field.name: (field.name, hints[field.name]) for field in dataclasses.fields(kind) if field.init
        }
    if _is_named_tuple(kind):
        return {name: (name, hints.get(name, Any)) for name in kind._fields}
    names = [*hints, *(public_fields(kind()) or ())]
    return {name: (name, hints.get(name, Any)) for name in names if not name.startswith("_")}


class _Raw:
    """Stands for the type of a field that converts its own value."""


def _type_hints(kind: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(kind, localns={kind.__name__: kind})
    except NameError as error:
        raise TypeError(f"cannot read the annotations of {kind.__name__}: {error}") from None


def _record(value: Any, kind: Any) -> Any:
    if isinstance(value, kind) or kind is _Raw:
        return value
    given = value if isinstance(value, Mapping) else public_fields(value)
    if given is None:
        raise TypeError(f"expected an object for {kind.__name__}, got {describe(value)}")
    fields, is_pydantic = _fields(kind), _is_pydantic(kind)
    arguments: dict[str, Any] = {}
    for key, item in given.items():
        name, field_type = fields.get(key) or fields.get(conversions.snake_case(key)) or (key, None)
        if field_type is None and not (is_pydantic and kind.model_config.get("extra") == "allow"):
            advice = suggest(conversions.snake_case(key), fields, f"It has {', '.join(fields) or 'none'}.")
            raise _Mismatch(f"{kind.__name__} has no field {key!r}. {advice}", unknown_key=True)
        if name in arguments:
            raise TypeError(f"the field {name!r} is given twice")
        if item is None and _has_constructor(kind):
            default = inspect.signature(kind).parameters[name].default
            if default is None:
                continue
            # A missing value must not reach an action that cannot do without it.
            if default is inspect.Parameter.empty and field_type is str:
                raise _Mismatch("expected a string, got null", f".{key}")
        try:
            arguments[name] = _structure(item, field_type or Any, f".{key}")
        except _Mismatch as mismatch:
            if mismatch.unknown_key or not is_pydantic:
                raise
            arguments[name] = item  # the model's own validators may know what to do with it
    if is_pydantic:
        return kind.model_validate(arguments, by_name=True, by_alias=False)
    if _has_constructor(kind):
        return kind(**arguments)
    instance = kind()
    for name, item in arguments.items():
        setattr(instance, name, item)
    return instance
