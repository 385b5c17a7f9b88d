"""Swaps objects deep inside a value for others, copying only the containers on the way to them."""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from operator import is_
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import attrs

from flowengine.core.errors import UnsavableValue
from flowengine.core.registry import on_register, registrations
from flowengine.core.step import FlowStepBase

ATOMS = frozenset({type(None), bool, int, float, str, bytes})
all_atoms = ATOMS.issuperset

# Sorts of type. A VALUE has no identity worth keeping; DATA is saved whole, so is not looked into.
VALUE, DATA, ITEMS, ENTRIES, FIELDS, OTHER = range(6)
_VALUE_MODULES = {"datetime", "decimal", "fractions", "ipaddress", "pathlib", "re", "uuid", "zoneinfo"}


def _sort_of(cls: type) -> int:
    """How instances of a class hold other objects, if they are data at all."""
    if (
        cls in ATOMS
        or issubclass(cls, Enum | range | complex)
        or cls.__module__.partition(".")[0] in _VALUE_MODULES
    ):
        return VALUE
    registration = registrations.get(cls)
    if issubclass(cls, BaseException | bytearray) or (registration and registration.to_data):
        return DATA
    if issubclass(cls, list | tuple | set | frozenset | deque):
        return ITEMS
    if issubclass(cls, dict):
        return ENTRIES
    declared = attrs.has(cls) or dataclasses.is_dataclass(cls) or hasattr(cls, "__pydantic_fields__")
    if (declared or registration or cls is SimpleNamespace) and not issubclass(cls, FlowStepBase | type):
        return FIELDS
    return OTHER


_cached = lru_cache(maxsize=1024)(_sort_of)
on_register.append(_cached.cache_clear)
sort_of: Callable[[type], int] = _cached


class Rewriter:
    """Subclass it and write `swap`. An object met twice gets one replacement, so sharing holds."""

    def __init__(self) -> None:
        self.seen: dict[int, tuple[Any, Any]] = {}
        """By `id`: the object, which keeps that `id` taken, and what stands for it."""
        self._open: set[int] = set()
        self._cyclic: set[int] = set()

    def swap(self, value: Any, sort: int) -> Any:
        """Gives the replacement, or `value` itself to go on into its parts."""
        raise NotImplementedError

    def copied(self, original: Any) -> None:
        """Called for each container that had to be copied."""

    def rewrite(self, value: Any) -> Any:
        """`value` itself if nothing in it is swapped."""
        cls = type(value)
        if cls in ATOMS or (sort := sort_of(cls)) == VALUE:
            return value
        key = id(value)
        if known := self.seen.get(key):
            if key in self._open:
                self._cyclic.add(key)
            return known[1]
        self.seen[key] = (value, value)
        self._open.add(key)
        try:
            result = self.swap(value, sort)
            if result is value and ITEMS <= sort <= FIELDS:
                result = self._rewrite_parts(value, sort)
        except BaseException:
            del self.seen[key]
            raise
        finally:
            self._open.remove(key)
        if result is not value:
            if key in self._cyclic:
                raise UnsavableValue(
                    f"a {cls.__name__} holds both itself and a function or step; break the cycle"
                )
            self.seen[key] = (value, result)
        return result

    def _rewrite_parts(self, value: Any, sort: int) -> Any:
        fields = _fields(value) if sort == FIELDS else {}
        parts = (
            list(value)
            if sort == ITEMS
            else [*value, *value.values()]
            if sort == ENTRIES
            else [*fields.values()]
        )
        if all_atoms(map(type, parts)):
            return value
        new = list(map(self.rewrite, parts))
        if all(map(is_, parts, new)):
            return value
        self.copied(value)
        if isinstance(value, tuple | frozenset):
            base: Any = tuple if isinstance(value, tuple) else frozenset
            return base.__new__(type(value), new)
        twin = copy.copy(value)
        if sort == FIELDS:
            for name, part in zip(fields, new, strict=True):
                object.__setattr__(twin, name, part)
            return twin
        twin.clear()
        if sort == ENTRIES:
            twin.update(dict(zip(new[: len(value)], new[len(value) :], strict=True)))
        else:
            (twin.update if isinstance(twin, set) else twin.extend)(new)
        return twin


@lru_cache(maxsize=1024)
def _slots(cls: type) -> list[str]:
    members = (member for base in cls.__mro__ for member in vars(base).items())
    return [name for name, member in members if type(member) is MemberDescriptorType and name[:2] != "__"]


def _fields(value: Any) -> dict[str, Any]:
    fields = dict(getattr(value, "__dict__", ()))
    for name in _slots(value.__class__):
        if hasattr(value, name):
            fields[name] = getattr(value, name)
    return fields
