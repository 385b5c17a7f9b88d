"""How a type is taken apart and put together, and that for each standard type we know."""

import ipaddress
import pathlib
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from operator import attrgetter
from types import EllipsisType, SimpleNamespace
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs

from flowengine.durable.codec.wire import ATOMS

Parts = list[Any] | dict[Any, Any]


class Refusal(Exception):
    """Why a value cannot be saved, as the end of a sentence that starts with where it is."""

    path = ""
    part: object = None
    """The inline value at fault, if it is not the object being written."""


@attrs.frozen
class Shape:
    """One type's stored form. It has `make`, or `new` and `fill`, which let it close a cycle."""

    kind: str
    split: Callable[[Any], Parts]
    """Gives a fresh list or dict, which another thread cannot change under us."""
    make: Callable[[Any], Any] | None = None
    new: Callable[[], Any] | None = None
    fill: Callable[[Any, Any], object] | None = None
    name: str | None = None
    """The stored name of the class, unless `kind` says it all."""
    inline: bool = False
    """Immutable and small: written wherever it is used, and not tracked by identity."""
    inspects: bool = False
    """Hashes or reads a list of parts while it is put together, so those must be whole by then."""


@attrs.define
class Unloaded:
    """Stands for an instance of a class that this process does not have, when a run is only read."""

    type_name: str
    fields: dict[str, Any]

    def __hash__(self) -> int:
        # It may stand for a dict key or a member of a set.
        return hash((self.type_name, frozenset(v for v in self.fields.values() if type(v) in ATOMS)))


_MAP_KEYS = frozenset({str, int})


def _pairs(mapping: Mapping[Any, Any]) -> list[Any]:
    return list(chain.from_iterable(mapping.items()))


def _split_dict(mapping: dict[Any, Any]) -> Parts:
    copy = dict.copy(mapping)
    return copy if _MAP_KEYS.issuperset(map(type, copy)) else _pairs(copy)


def _entries(parts: Parts) -> Iterable[tuple[Any, Any]]:
    return parts.items() if isinstance(parts, dict) else zip(parts[::2], parts[1::2], strict=True)


def _fill_dict(mapping: dict[Any, Any], parts: Parts) -> None:
    dict.update(mapping, parts if type(parts) is dict else _entries(parts))


def _fill_defaultdict(mapping: defaultdict[Any, Any], parts: list[Any]) -> None:
    mapping.default_factory = parts[0] if isinstance(parts[0], type) else None
    _fill_dict(mapping, parts[1:])


def _split_defaultdict(mapping: defaultdict[Any, Any]) -> Parts:
    factory = mapping.default_factory
    if factory is not None and not isinstance(factory, type):
        raise Refusal("is a defaultdict whose factory is a function. Use a class, such as list, or a dict.")
    return [factory, *_pairs(dict.copy(mapping))]


def bare(value: Any) -> Any:
    """Refuses a container that has been given attributes, which its shape would lose."""
    if getattr(value, "__dict__", None):
        raise Refusal(
            f"is a {type(value).__name__} with attributes of its own ({', '.join(vars(value))}). "
            "Keep them in a dataclass beside it."
        )
    return value


def _split_zone(zone: ZoneInfo) -> Parts:
    if zone.key is None:
        raise Refusal("has a time zone that was read from a file. Use ZoneInfo('Area/City').")
    return [zone.key]


def _scalar(kind: str, make: Callable[..., Any], split: Callable[[Any], Iterable[Any]]) -> Shape:
    return Shape(kind, lambda value: list(split(value)), lambda parts: make(*parts), inline=True)


def _as_text(kind: str, make: Callable[[str], Any]) -> Shape:
    return _scalar(kind, make, lambda value: [str(value)])


def _clock(cls: type, *fields: str) -> Shape:
    def make(*parts: Any) -> Any:
        return cls(*parts[:-1], fold=parts[-1])

    split = attrgetter(*fields, "hour", "minute", "second", "microsecond", "tzinfo", "fold")
    return _scalar(cls.__name__, make, split)


_BOUNDS = attrgetter("start", "stop", "step")
_PATHS = (pathlib.PurePosixPath, pathlib.PureWindowsPath, pathlib.PosixPath, pathlib.WindowsPath)
_ADDRESSES = [
    getattr(ipaddress, f"IPv{version}{form}")
    for version in (4, 6)
    for form in ("Address", "Network", "Interface")
]

STANDARD: dict[type, Shape] = {
    list: Shape("list", list.copy, new=list, fill=list.extend),
    tuple: Shape("tuple", list, tuple),
    dict: Shape("dict", _split_dict, new=dict, fill=_fill_dict, inspects=True),
    set: Shape("set", list, new=set, fill=set.update, inspects=True),
    frozenset: Shape("frozenset", list, frozenset, inspects=True),
    bytearray: Shape("bytearray", lambda data: [bytes(data)], lambda parts: bytearray().join(parts)),
    deque: Shape(
        "deque",
        lambda items: [items.maxlen, *items],
        new=deque,
        fill=lambda items, parts: items.__init__(parts[1:], parts[0]),
    ),
    OrderedDict: Shape(
        "OrderedDict",
        lambda mapping: _pairs(bare(mapping)),
        new=OrderedDict,
        fill=lambda mapping, parts: mapping.update(_entries(parts)),
        inspects=True,
    ),
    Counter: Shape(
        "Counter", lambda counts: _split_dict(bare(counts)), new=Counter, fill=_fill_dict, inspects=True
    ),
    defaultdict: Shape(
        "defaultdict", _split_defaultdict, new=defaultdict, fill=_fill_defaultdict, inspects=True
    ),
    SimpleNamespace: Shape(
        "namespace",
        lambda space: _split_dict(vars(space)),
        new=SimpleNamespace,
        fill=lambda space, parts: _fill_dict(vars(space), parts),
    ),
    slice: Shape("slice", lambda value: list(_BOUNDS(value)), lambda parts: slice(*parts)),
    range: _scalar("range", range, _BOUNDS),
    EllipsisType: _scalar("ellipsis", lambda: ..., lambda _: ()),
    complex: _scalar("complex", complex, attrgetter("real", "imag")),
    Decimal: _as_text("Decimal", Decimal),
    Fraction: _scalar("Fraction", Fraction, Fraction.as_integer_ratio),
    UUID: _scalar("UUID", lambda data: UUID(bytes=data), lambda value: [value.bytes]),
    date: _scalar("date", date, attrgetter("year", "month", "day")),
    time: _clock(time),
    datetime: _clock(datetime, "year", "month", "day"),
    timedelta: _scalar("timedelta", timedelta, attrgetter("days", "seconds", "microseconds")),
    timezone: _scalar("timezone", timezone, lambda zone: zone.__getinitargs__()),
    ZoneInfo: _scalar("ZoneInfo", ZoneInfo, _split_zone),
    re.Pattern: _scalar("Pattern", re.compile, attrgetter("pattern", "flags")),
    **{cls: _as_text(cls.__name__, cls) for cls in (*_PATHS, *_ADDRESSES)},
}


def _pydantic_zone(seconds: int) -> Any:
    core = sys.modules.get("pydantic_core")
    return core.TzInfo(seconds) if core else timezone(timedelta(seconds=seconds))


PYDANTIC_ZONE = _scalar(
    "TzInfo",
    _pydantic_zone,
    lambda zone: [int(zone.utcoffset(None).total_seconds())],
)
"""The zone of every aware time that pydantic parses."""
