"""Copying a value that is handed to an action, so that the action cannot edit the walk's state."""

import collections
import copy
import dataclasses
from collections.abc import Mapping
from enum import Enum
from typing import Any

import attrs

from flowengine.trees.expressions.access import INTERPRETER_TYPES, is_standard
from flowengine.trees.limits import MAX_NESTING, MAX_VALUES
from flowengine.trees.problems import describe
from flowengine.trees.responses import ActionResponse

SCALARS = frozenset({str, int, float, bool, type(None)})
_SPECIAL_DICTS = (collections.defaultdict, collections.OrderedDict, collections.Counter)


def detach(value: Any, *, json_like: bool = False) -> Any:
    """Copies Python's containers, at any depth. `json_like` unpacks objects too."""
    if type(value) in SCALARS:
        return value
    room = MAX_VALUES

    def copied(item: Any, depth: int) -> Any:
        nonlocal room
        if type(item) in SCALARS:
            return item
        if json_like:
            item = _unpack(item)
        kind = type(item)
        is_mapping = isinstance(item, Mapping) and (json_like or _is_plain_mapping(kind))
        if not is_mapping and kind not in (list, tuple, collections.deque):
            return item.copy() if kind in (set, bytearray) else item
        room -= len(item)
        if depth >= MAX_NESTING or room < 0:
            raise ValueError(f"the value is nested over {MAX_NESTING} deep, too large, or contains itself")
        if not is_mapping:
            parts = [copied(each, depth + 1) for each in item]
            return kind(parts, item.maxlen) if kind is collections.deque else kind(parts)
        members = copy.copy(item) if kind in _SPECIAL_DICTS and not json_like else {}
        for key, each in item.items():
            members[key] = copied(each, depth + 1)
        return members

    return copied(value, 0)


def _is_plain_mapping(kind: type) -> bool:
    return kind is dict or kind in _SPECIAL_DICTS or kind.__module__.startswith("flowengine.")


def _unpack(value: Any) -> Any:
    """One level of a value as JSON would have it. What is more than its public fields stays as it is."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping | str | int | float | BaseException) or callable(value):
        return value
    if isinstance(value, list | tuple | set | frozenset | collections.deque):
        return list(value)
    if isinstance(value, ActionResponse):
        return {"Status": value.status, "StatusCode": value.status_code, "Output": value.output}
    if isinstance(value, INTERPRETER_TYPES):
        raise TypeError(f"{describe(value)} is not data")
    if is_standard(type(value).__module__.partition(".")[0]):
        return value
    return public_fields(value) or value


def public_fields(value: Any) -> dict[str, Any] | None:
    """The data of an attrs, dataclass, pydantic or plain object."""
    if attrs.has(type(value)):
        names = [field.name for field in attrs.fields(type(value))]
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif hasattr(value, "__dict__") and not isinstance(value, (type, *INTERPRETER_TYPES)):
        names = [*vars(value), *(getattr(value, "__pydantic_extra__", None) or ())]
    else:
        return None
    return {name: getattr(value, name) for name in names if not name.startswith("_")}
