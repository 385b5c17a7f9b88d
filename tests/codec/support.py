import dataclasses
from collections import deque

from flowengine.durable.codec import Limits, dumps, loads
from flowengine.durable.heap import Heap


def round_trip(value):
    return loads(dumps(value, "the value"))


def outline(value, seen=None):
    """A deep copy that is equal for two values only if their types, order and sharing are."""
    seen = {} if seen is None else seen
    cls = type(value)
    if isinstance(value, tuple):
        return cls, [outline(part, seen) for part in value]
    if isinstance(value, list | dict | set | deque | bytearray) or dataclasses.is_dataclass(value):
        if id(value) in seen:
            return "again", seen[id(value)]
        seen[id(value)] = len(seen)
    if isinstance(value, set | frozenset):
        return cls, sorted(repr(outline(part, seen)) for part in value)
    if isinstance(value, list | deque):
        return cls, getattr(value, "maxlen", None), [outline(part, seen) for part in value]
    if isinstance(value, dict) or dataclasses.is_dataclass(value):
        entries = value.items() if isinstance(value, dict) else vars(value).items()
        factory = getattr(value, "default_factory", None)
        return cls, factory, [(outline(key, seen), outline(part, seen)) for key, part in entries]
    return cls, repr(value)


class Saved:
    """A heap, and the rows that a store would hold for it."""

    def __init__(self, **limits):
        self.heap = Heap(Limits(**limits))
        self.rows = {}
        self.written = 0

    @property
    def size(self):
        return sum(map(len, self.rows.values()))

    def commit(self, plan):
        for key, row in plan.rows.items():
            if row is None:
                del self.rows[key]
            else:
                self.rows[key] = row
                self.written += len(row)
        self.heap.apply(plan)
        return plan

    def save(self, *args, **options):
        return self.commit(self.heap.plan(*args, **options))

    def load(self):
        return Heap.load(self.rows)[1]

    def resume(self):
        self.heap, values = Heap.load(self.rows)
        return values
