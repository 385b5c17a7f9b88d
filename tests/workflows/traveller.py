"""Takes one run one pause further each time that it is launched, under whichever Python: `traveller.py STORE`."""

import dataclasses
import itertools
import sys
from decimal import Decimal

from flowengine import Call, Engine, ExecuteState, Signal, pause, workflow

MISSING = object()


@dataclasses.dataclass
class Bag:
    items: list


@workflow
async def pack(bag, labels):
    bag.items += [f"{label!r:>4}" + await pause(Signal("item", "go")) for label in labels]
    return bag


@workflow
def journey():
    import json

    bag, mark, fares = Bag([]), MISSING, {"bus": Decimal("1.5"), "ferry": Decimal(2)}
    seen = []
    try:
        for n, (_, fare) in zip(itertools.count(1), fares.items()):
            seen.append((n, str(fare), (yield Signal("ride", "go"))))
            fares["ferry"] *= 2
        for town in {"Aden", "Bern"}:
            seen.append(len(town + (yield Signal("town", "go"))))
        try:
            yield Call("lose", open, "/no/such/ticket")
        except OSError as error:
            same = (yield pack(bag, "a")) is bag
            return json.dumps([seen, bag.items, same, mark is MISSING, error.filename])
    finally:
        yield Signal("home", "go")


if __name__ == "__main__":
    with Engine(sys.argv[1]) as engine:
        if engine.start(journey(), id="run").state is ExecuteState.WAITING:
            engine.signal("run", "go", "!")
        result = engine.execute(journey(), id="run")
        print(result.result or result.reason or result.exceptions or result.waiting_for[0])
