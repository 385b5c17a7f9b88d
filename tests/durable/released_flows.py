"""The flows whose runs are in `stores/`. Saved runs name these classes and steps, so only add to this file.

To make the file for a new format: `python -m tests.durable.released_flows tests/durable/stores/format_N.db`.
Tracebacks are saved with their paths, so run it in a copy of the project at a neutral one.
"""

import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from flowengine import (
    AnyOf,
    Call,
    Cron,
    Engine,
    ForEachStep,
    ParallelStep,
    Retry,
    SequenceStep,
    Signal,
    Sleep,
    TreeFlow,
    Until,
    current_visit,
    pause,
    workflow,
)
from flowengine import StaticFlowService as Flow
from flowengine import StaticFlowStep as Step
from flowengine.testing import FakeClock

calls = []
"""What steps did in this process."""
healthy = []
"""Until this has an item, the flaky steps fail."""


@dataclass
class Line:
    name: str
    price: Decimal
    packed: bool = False


def note(name, result=None):
    calls.append(name)
    return result


def noting(name, result=None, **options):
    return Call(name, note, name, result, **options)


def undoable(name):
    return noting(name, name.upper(), undo=lambda visit: note(f"undo {visit.result}"))


def flaky(step):
    step.saved.setdefault("key", step.idempotency_key)
    if not healthy:
        raise ConnectionError("no answer")
    return note("flaky", (step.attempt, step.saved["key"] == step.idempotency_key))


def refund(visit):
    if not healthy:
        raise ConnectionError("no answer")
    note("refund")


def refuse(step):
    raise ValueError("refused")


def pack(line):
    line.packed = True
    return note(f"pack {line.name}", line.price)


def counting(step):
    for done in range(step.saved.get("done", 0), 3):
        if done == 2 and not healthy:
            raise KeyboardInterrupt
        step.context["counted"] = step.saved["done"] = note(f"count {done}", done + 1)
        step.checkpoint()


def packing(line):
    return SequenceStep("line", Signal("go", f"go {line.name}"), Call("pack", pack, line), undo=refund)


@workflow
def review(name, rounds=2):
    answers = []
    for number in range(rounds):
        yield Call("ask", note, f"ask {name} {number}")
        answers.append((yield Signal("answer", topic=f"go {number}")))
    return answers


@workflow
async def publish(lines):
    try:
        answers = await pause(review(lines[0].name))
    finally:
        await pause(Call("tidy", note, "tidy"))
    return answers, lines is current_visit().context["lines"]


TREE = {
    "Tree": {
        "Root": {
            "Type": "Action",
            "Actions": {"look": {"Action": "Look"}},
            "ChildSelector": [{"Child": "Ask"}],
        },
        "Ask": {
            "Type": "Action",
            "Actions": {"ask": {"Action": "Ask", "Timeout": 10**9}},
            "ChildSelector": [{"ShouldSelect": "Py|Session.get_output('look').output == 7", "Child": "End"}],
        },
        "End": {"Type": "Leaf"},
    }
}
ACTIONS = {"Look": lambda action: note("look", 7), "Ask": lambda action: Signal("approval", "go")}
AN_HOUR = Retry(attempts=3, delay=3600, max_delay=None, jitter=0)

FLOWS = [
    Flow(noting("first"), name="idle"),
    Flow(noting("first"), Signal("go", timeout=timedelta(days=30)), name="signal"),
    Flow(Sleep("nap", 60), Until("then", datetime(2030, 1, 2, tzinfo=UTC)), noting("woke", 1), name="sleep"),
    Flow(Cron("tick", "0 3 * * *", "Europe/Paris"), noting("ticked", 2), name="cron"),
    Flow(AnyOf("race", Signal("never"), Sleep("deadline", 60)), name="any"),
    Flow(Step("flaky", flaky, retry=AN_HOUR), name="back-off"),
    Flow(
        ParallelStep("both", noting("done", (1, 2)), Signal("go"), Step("spare", refuse, optional=True)),
        name="parallel",
    ),
    Flow(ForEachStep("lines", "lines", packing, limit=2), name="each"),
    Flow(Step("bad", refuse, on_error=Flow(Signal("go"), noting("mended", 3), name="mend")), name="on-error"),
    Flow(undoable("book"), Signal("go"), Step("bad", refuse), name="undo"),
    Flow(noting("charge", undo=refund, retry=AN_HOUR), Step("bad", refuse), name="undoing"),
    Flow(undoable("book"), Step("flaky", flaky), name="failed"),
    Flow(Step("count", counting), name="checkpoint"),
    Flow(undoable("book"), Signal("never"), name="cancelled"),
    publish,
    TreeFlow.load(TREE, actions=ACTIONS, name="tree"),
]


def make(path):
    lines = [Line("ink", Decimal("2.50")), Line("pen", Decimal("1.25"))]
    with Engine(path, FLOWS, clock=FakeClock()) as engine:
        for name in engine.flows:
            data = {"lines": lines, "first": lines[0], 7: {1, 2}} if name != "tree" else {}
            try:
                (engine.start if name == "idle" else engine.execute)(name, data, id=name)
            except KeyboardInterrupt:
                assert name == "checkpoint"
        engine.signal("each", "go ink")
        engine.execute("each", {"lines": lines, "first": lines[0], 7: {1, 2}}, id="each")
        engine.signal("signal", "go", lines[1], key="early")
        engine.cancel("cancelled")
        engine.retry("failed")
    with closing(sqlite3.connect(path)) as database:
        database.execute("VACUUM")


if __name__ == "__main__":
    from tests.durable import released_flows  # so that classes are saved under the name that the test uses

    released_flows.make(sys.argv[1])
