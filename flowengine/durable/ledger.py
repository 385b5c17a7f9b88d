"""What the journal notes about each visit: where it is saved, and what it may have changed since."""

import gc
from collections.abc import Container, Iterator, Sized
from types import FunctionType, ModuleType
from typing import Any

from flowengine.core.result import Key
from flowengine.core.step import FlowStepBase
from flowengine.core.visit import Visit
from flowengine.durable.codec.wire import ATOMS
from flowengine.durable.heap import Loan

SLOT, FALLBACK, KEPT = "", "!", "#"
"""The last part of a cell's name: a frame's latest child, an `on_error` step, and (a prefix) a kept value."""

_SEARCH_LIMIT = 500


class Ledger:
    """One for each visit, shared by its attempts. A holder of root frames has one too, with no cell."""

    # Defaults live on the class, so that the usual step sets only what differs.
    name = ""
    loan: Loan | None = None
    lent: tuple[object, ...] = ()
    """What the loan was found from."""
    has_many = False
    """Whether that leads to too many objects to list again at each of a composite's calls."""
    item: Any = None
    """The nearest `ForEachStep` item, unless a step made from other saved values stands in between."""
    memos = 0
    """How many of the steps from the flow down to this one were made from saved values."""
    working = False
    """Whether its code is running, so that it is sure to come and be staged."""

    # A frame as it was last saved.
    position: Any = None
    attempt = -1
    deadline: float | None = None

    def __init__(self, cell: str, prefix: str) -> None:
        self.cell = cell
        self.prefix = prefix
        """Starts the name of every cell under this one."""
        self.keys: dict[Any, None] = {}
        """The context keys touched."""
        self.below: dict[str, Ledger | None] = {}
        """The saved cells directly under this one."""

    def descendants(self) -> Iterator[str]:
        for cell, ledger in self.below.items():
            yield cell
            if ledger is not None:
                yield from ledger.descendants()


def ledger_above(visit: Visit) -> Ledger:
    ledger: Ledger = (visit._replaces or visit._parent)._ledger
    return ledger


def open_ledger(visit: Visit) -> Ledger:
    if visit._replaces is not None:
        cell = visit._replaces._ledger.prefix + FALLBACK
    elif visit._apart:
        cell = visit._parent._ledger.prefix + part_for(visit.key)
    else:
        cell = visit._parent._ledger.prefix
    ledger = visit._ledger = Ledger(cell, cell + "/")
    return ledger


def part_for(key: Key) -> str:
    """The last part of the cell's name for a child that was run apart."""
    return f"i{key}" if isinstance(key, int) else "s" + escaped(key)


def escaped(text: str) -> str:
    return text.replace("%", "%25").replace("/", "%2F")


def unescaped(part: str) -> str:
    return part.replace("%2F", "/").replace("%25", "%")


def note_memo(visit: Visit, ledger: Ledger, above: Ledger) -> None:
    """Works out `item` and `memos`."""
    if visit._origin is not None:
        ledger.memos = sum(link.memo is not None for link in visit._origin)
    elif visit._memo is None or visit._replaces is not None:
        ledger.item, ledger.memos = above.item, above.memos
    else:
        ledger.item, ledger.memos = None if visit._index is None else visit._memo, above.memos + 1


def saved_objects_of(step: FlowStepBase, saved: Container[int]) -> list[object]:
    """The saved objects that a step holds in its attributes, its arguments and its functions' closures.

    The search is cut short, since a step may also hold the whole of an application.
    """
    found: list[object] = []
    seen: set[int] = set()
    queue: list[Any] = [step]
    for value in queue:
        cls = type(value)
        if cls in ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        if id(value) in saved:
            found.append(value)
        elif len(seen) < _SEARCH_LIMIT:
            queue += _parts(value, cls)
    return found


def _parts(value: Any, cls: type) -> list[Any]:
    if cls is FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__]
    if issubclass(cls, FlowStepBase):
        own = [part for name, part in vars(value).items() if not name.startswith("_flow_")]
        spec = vars(value).get("_flow_spec")
        held = [*own, vars(value).get("_flow_record")]
        return held if spec is None else [*held, spec.options.when, None if own else spec.call]
    if issubclass(cls, type | ModuleType | Visit):
        return []
    if (
        cls.__module__ in ("builtins", "collections")
        and issubclass(cls, Sized)
        and len(value) > _SEARCH_LIMIT
    ):
        return []
    return gc.get_referents(value)
