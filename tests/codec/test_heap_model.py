"""Random steps against a heap. After each, the rows must load as the live cells, sharing included."""

import os
import random
from dataclasses import dataclass, field

import pytest

from flowengine.durable.heap import Heap
from tests.codec.support import Saved, outline

SEEDS = int(os.environ.get("FLOWENGINE_HEAP_SEEDS", "40"))


@dataclass(eq=False)
class Box:
    items: list = field(default_factory=list)


def mutable_parts(roots):
    found, queue = {}, list(roots)
    for value in queue:
        if isinstance(value, list | dict | Box | tuple) and id(value) not in found:
            found[id(value)] = value
            queue += (
                [value.items] if isinstance(value, Box) else value.values() if type(value) is dict else value
            )
    return [value for value in found.values() if type(value) in (list, dict)]


def new_value(rng, reach, depth=0):
    roll = rng.random()
    if reach and roll < 0.3:
        return rng.choice(reach)
    if depth > 2 or roll < 0.5:
        return rng.choice([1, 1.0, True, None, "text", (1, "a"), "x" * rng.choice([10, 300, 2000])])
    parts = [new_value(rng, reach, depth + 1) for _ in range(rng.randrange(4))]
    return rng.choice([list, tuple, Box, lambda parts: dict(enumerate(parts))])(parts)


def mutate(rng, reach):
    target = rng.choice(reach)
    if target and rng.random() < 0.5:
        target.pop() if type(target) is list else target.popitem()
    elif type(target) is list:
        target.append(new_value(rng, reach))
    else:
        target[rng.randrange(4)] = new_value(rng, reach)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_rows_always_load_as_the_live_cells(seed):
    rng = random.Random(seed)
    saved, cells = Saved(), {}
    names = [f"cell{number}" for number in range(rng.choice([3, 8, 20]))]
    for _ in range(120):
        before = {name: outline(value) for name, value in cells.items()}
        everything = mutable_parts(cells.values())
        lent = rng.sample(everything, 1) if everything and rng.random() < 0.4 else []
        loan = saved.heap.lend([lent])
        watched = rng.sample(everything, min(1, len(everything)))
        sibling, watched_before = saved.heap.lend(watched), outline(watched)
        picked = rng.sample(names, rng.randrange(4))
        reach = mutable_parts([*lent, *(cells.get(name) for name in picked)])
        for _ in range(rng.randrange(3) if reach else 0):
            mutate(rng, reach)
        removed = [name for name in picked if name in cells and rng.random() < 0.2]
        for name in removed:
            del cells[name]
        for name in picked:
            if rng.random() < 0.5:
                cells[name] = new_value(rng, reach)
        touched = {name: cells[name] for name in picked if name in cells}

        saved.heap.plan(touched, removed, [loan])  # A plan that is not applied leaves no trace.
        plan = saved.heap.plan(touched, removed, [loan])
        after = {name: outline(value) for name, value in cells.items()}
        differing = {name for name in names if before.get(name, "none") != after.get(name, "none")}
        assert differing <= set(plan.changed) == {name for name in names if name in plan.changed}
        still_held = {id(part) for part in mutable_parts(cells.values())}
        if watched and id(watched[0]) in still_held and outline(watched) != watched_before:
            assert plan.mutated & sibling.objects.keys()
        saved.commit(plan)

        heap, loaded = Heap.load(dict(rng.sample(sorted(saved.rows.items()), len(saved.rows))))
        assert outline(loaded) == outline(cells)
        assert heap.size == saved.heap.size == saved.size
        assert saved.heap.plan(cells).rows == {}
        if rng.random() < 0.1:
            saved.heap, cells = heap, loaded
    saved.save({}, list(cells))
    assert saved.rows == {}
