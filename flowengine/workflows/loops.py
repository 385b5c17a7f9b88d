"""What a `for` loop that pauses runs over.

Python's iterators cannot be saved faithfully. These hold the container itself, and give the item for a
count that the loop keeps apart, so a container that does not change is saved once.
"""

import gc
import itertools
import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from enum import EnumType
from typing import Any

import attrs

from flowengine.core.registry import register_type

END: Any = object()


class Items:
    """The items of a loop."""

    def at(self, index: int) -> Any:
        """The item for pass `index`, or `END`. Called once for each pass, in order."""
        raise NotImplementedError

    def given(self, start: int, stop: int) -> Iterable[Any]:
        """The objects that those passes were given, and so may have changed."""
        return ()


@attrs.frozen(eq=False)
class Indexed(Items):
    """A list, tuple, range or string. As in Python, a list may grow or shrink under the loop."""

    sequence: Any

    def at(self, index: int) -> Any:
        try:
            return self.sequence[index]
        except IndexError:
            return END

    def given(self, start: int, stop: int) -> Iterable[Any]:
        return self.sequence[start:stop]  # type: ignore[no-any-return]


@attrs.frozen(eq=False)
class Backwards(Items):
    """`reversed()` of the same."""

    sequence: Any
    last: int

    def at(self, index: int) -> Any:
        place = self.last - index
        return self.sequence[place] if 0 <= place < len(self.sequence) else END

    def given(self, start: int, stop: int) -> Iterable[Any]:
        return self.sequence[self.last - stop + 1 : self.last - start + 1]  # type: ignore[no-any-return]


@attrs.frozen(eq=False)
class Members(Items):
    """A set or dict. The order is kept, since a set has another in each process; values are read live."""

    container: Any
    order: list[Any]
    view: str = "keys"

    def at(self, index: int) -> Any:
        container, order = self.container, self.order
        if len(container) != len(order):
            raise self._changed("size")
        if index == len(order):
            if not all(key in container for key in order):
                raise self._changed("keys")
            return END
        key = order[index]
        if key not in container:
            raise self._changed("keys")
        if self.view == "keys":
            return key
        return container[key] if self.view == "values" else (key, container[key])

    def given(self, start: int, stop: int) -> Iterable[Any]:
        keys = self.order[start:stop]
        return keys if self.view == "keys" else [*keys, *map(self.container.get, keys)]

    def _changed(self, what: str) -> RuntimeError:
        kind = "dictionary" if isinstance(self.container, dict) else "Set"
        change = "changed size" if what == "size" else "keys changed"
        return RuntimeError(f"{kind} {change} during iteration")


@attrs.frozen(eq=False)
class Counting(Items):
    """`itertools.count()` in whole numbers."""

    start: int
    step: int

    def at(self, index: int) -> int:
        return self.start + index * self.step


@attrs.frozen(eq=False)
class Zipped(Items):
    """`zip()`, and `enumerate()` as a zip with a count."""

    parts: tuple[Items, ...]
    strict: bool = False

    def at(self, index: int) -> Any:
        row: list[Any] = []
        for part in self.parts:
            item = part.at(index)
            if item is END:
                if self.strict:
                    self._check_lengths(index, len(row))
                return END
            row.append(item)
        return tuple(row) if row else END

    def given(self, start: int, stop: int) -> Iterable[Any]:
        return [item for part in self.parts for item in part.given(start, stop)]

    def _check_lengths(self, index: int, ended: int) -> None:
        """Let `zip` itself word the error, on iterators that are as far along as ours."""
        rest = (_next_only(part, index) for part in self.parts[ended + 1 :])
        next(zip(*[[None]] * ended, [], *rest, strict=True), None)


def _next_only(part: Items, index: int) -> Iterator[None]:
    if part.at(index) is not END:
        yield None


class Unsaved(Items):
    """A generator, file or other iterator. It serves in memory; a durable run refuses to save it."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator
        self._index = -1
        self._item = END

    def at(self, index: int) -> Any:
        if index > self._index:
            self._item, self._index = next(self._iterator, END), index
        elif index < self._index:
            raise RuntimeError("a retry cannot go back in a loop over an iterator; loop over list(...) of it")
        return self._item


for _kind in (Indexed, Backwards, Members, Counting, Zipped):
    register_type(_kind, name=f"flowengine.loop.{_kind.__name__}")


def is_savable(items: Items) -> bool:
    """Whether no iterator lies beneath."""
    return all(map(is_savable, items.parts)) if isinstance(items, Zipped) else not isinstance(items, Unsaved)


_SEQUENCES = {kind.__iter__ for kind in (list, tuple, range, str, bytes, bytearray)}
_KEYED = {kind.__iter__ for kind in (set, frozenset, dict, OrderedDict)}
_VIEWS = {
    type(getattr(kind(), view)()): view
    for kind in (dict, OrderedDict)
    for view in ("keys", "values", "items")
}


def _is_sequence(value: object) -> bool:
    """A subclass counts unless it changes how items are reached."""
    kind: Any = type(value)
    iterate = getattr(kind, "__iter__", None)
    return iterate in _SEQUENCES and kind.__getitem__ is iterate.__objclass__.__getitem__


def loop_over(iterable: Any) -> Items:
    """Stands for `iter()`."""
    if isinstance(iterable, Items):
        return iterable
    if _is_sequence(iterable):
        return Indexed(iterable)
    if isinstance(iterable, EnumType):
        return Indexed(tuple(iterable))
    if getattr(type(iterable), "__iter__", None) in _KEYED:
        return Members(iterable, list(iterable))
    if view := _VIEWS.get(type(iterable)):
        (mapping,) = gc.get_referents(iterable)  # `.mapping` would give only a read-only proxy.
        if type(mapping).__getitem__ is dict.__getitem__ and type(mapping).__iter__ in _KEYED:
            return Members(mapping, list(mapping), view)
    return Unsaved(iter(iterable))


def _enumerate(iterable: Any, start: int = 0) -> Items:
    return Zipped((Counting(operator.index(start), 1), loop_over(iterable)))


def _zip(*iterables: Any, strict: bool = False) -> Items:
    return Zipped(tuple(map(loop_over, iterables)), bool(strict))


def _reversed(sequence: Any, /) -> Items:
    native = reversed(sequence)
    own_way = hasattr(getattr(type(sequence), "__reversed__", None), "__code__")
    items = Unsaved(native) if own_way else loop_over(sequence)
    if isinstance(items, Indexed):
        return Backwards(sequence, len(sequence) - 1)
    if isinstance(items, Members):
        return attrs.evolve(items, order=items.order[::-1])
    return Unsaved(native)


def _count(start: Any = 0, step: Any = 1) -> Items:
    whole = type(start) is type(step) is int
    return Counting(start, step) if whole else Unsaved(itertools.count(start, step))


BUILDERS: dict[Any, Callable[..., Items]] = {
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    itertools.count: _count,
}


def loop_builder(function: Any) -> Any:
    """Our version of `enumerate`, `zip`, `reversed` or `count`, unless the name has come to mean another."""
    return BUILDERS.get(function, function)
