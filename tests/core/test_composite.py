"""A composite written on the public protocol alone has all that the built-in ones have."""

import asyncio
from datetime import datetime, timedelta

import pytest

from flowengine import Composite, DefinitionError, FlowError, Retry, Sleep, StepTimeout
from tests.core.support import (
    CANCEL,
    COMPLETE,
    JUMP,
    Step,
    failing,
    flow_of,
    forever,
    kinds,
    listen,
    mark,
    note,
    trail,
    undoable,
)


class Repeat(Composite):
    def __init__(self, name, step, times, **options):
        super().__init__(name, **options)
        self.step, self.times = step, times

    async def drive(self, frame):
        for turn in range(frame.position or 0, self.times):
            frame.position = turn
            if frame.adopt(await frame.run(self.step, turn=turn)):
                return None
        return frame.last.result


def driven_by(drive, **options):
    return type("Own", (Composite,), {"drive": lambda _, frame: drive(frame)})(**options)


def test_each_turn_has_its_events_key_and_undo(run):
    flow = flow_of(Repeat("r", undoable("a", lambda step: note(step, step.idempotency_key)), 3), failing("b"))
    events = listen(flow.step_complete)
    result = run(flow)
    assert (len(set(trail(result)[:3])), trail(result)[3:]) == (3, ["-a"] * 3)
    assert [event.path for event in events] == [("r", "a")] * 3 + [("r",), ("b",)]


def test_a_retry_goes_on_from_the_position(run):
    def body(visit):
        note(visit, visit.parent.position)
        assert len(visit.context["trail"]) != 2

    assert trail(run(Repeat("r", Step("a", body), 3, retry=Retry(delay=0)))) == [0, 1, 1, 2]


def test_adopt_passes_on_failures_jumps_and_timeouts(run):
    assert run(Repeat("r", failing("a"), 3)).failures[0].path == ("r", "a")
    assert trail(run(Repeat("r", Step("a", lambda step: step.jump("c")), 3), mark("b"), mark("c"))) == ["c"]
    assert kinds(run(Repeat("r", Step("a", forever), 3, timeout=0.01))) == [StepTimeout]


def test_call_wait_and_until(run, clock):
    async def drive(frame):
        letter = await frame.wait(["a", "b"])
        nothing = await frame.wait(["a"], frame.now() + timedelta(hours=1))
        in_time, _ = await frame.until(frame.now() + timedelta(hours=1), frame.run(Sleep("long", 9999)))
        return await frame.call(str.upper, letter.topic), letter.payload, nothing, in_time

    flow = flow_of(driven_by(drive))
    flow.signal("b", 1)
    assert run(flow, data=None, clock=clock).result == ("B", 1, None, False)


def test_a_shielded_child_runs_after_a_cancel(run):
    async def drive(frame):
        outcome = await frame.run(Step("stop", lambda step: step.cancel()))
        await frame.run(mark("refused"))
        await frame.run_shielded(mark("clean up"))
        frame.adopt(outcome)

    result = run(driven_by(drive))
    assert (result.state, trail(result)) == (CANCEL, ["clean up"])


def test_children_apart_keep_their_outcomes(run):
    unused = mark("unused")

    async def drive(frame):
        await frame.run_apart(mark("a"))
        await frame.pass_over(unused)
        await frame.run_all("bc", mark, limit=2)
        return {key: outcome.state for key, outcome in frame.outcomes.items()}

    assert (run(driven_by(drive)).result, unused.state) == (dict.fromkeys("abc", COMPLETE), JUMP)


@pytest.mark.parametrize("depth", [0, 30])
def test_awaiting_anything_else_under_execute_is_explained(depth):
    async def drive(_):
        await asyncio.sleep(0)

    step = driven_by(drive)
    for _ in range(depth):
        step = flow_of(step)
    with pytest.raises(FlowError, match="only its frame"):
        flow_of(step).execute()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda frame: frame.wait(),
        lambda frame: frame.wait("topic"),
        lambda frame: frame.wait(until=datetime(2000, 1, 1)),
        lambda frame: frame.until(datetime(2000, 1, 1), frame.wait(["topic"])),
    ],
)
def test_a_wrong_wait_fails_rather_than_hangs(run, mistake):
    assert kinds(run(driven_by(mistake))) == [DefinitionError]
