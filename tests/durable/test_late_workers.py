"""Under a block's timeout, what counts is when signals were sent, not when a worker came."""

import pytest

from flowengine import (
    AnyOf,
    ExecuteState,
    ForEachStep,
    ParallelStep,
    SequenceStep,
    Signal,
    Sleep,
    StepTimeout,
)
from tests.durable.support import flow_of, settled

SECOND_WAITS = {
    "signal": Signal("y"),
    "any": AnyOf("any", Signal("y"), Sleep("nap", 600)),
    "parallel": ParallelStep("p", Signal("y")),
    "each": ForEachStep("each", [1], lambda _: Signal("y")),
    "flow": flow_of(Signal("y"), name="in"),
}


@pytest.mark.parametrize("in_time", [True, False])
@pytest.mark.parametrize("kind", SECOND_WAITS)
def test_a_wait_reached_after_the_deadline_takes_a_signal_sent_before_it(engine, clock, kind, in_time):
    engine.execute(flow_of(SequenceStep("s", Signal("x"), SECOND_WAITS[kind], timeout=60)), id="run")
    engine.signal("run", "x")
    clock.advance(seconds=59 if in_time else 61)
    engine.signal("run", "y")
    clock.advance(days=1)
    assert settled(engine).state is (ExecuteState.COMPLETE if in_time else ExecuteState.FAIL)


def test_no_work_starts_after_the_deadline(engine, clock, log):
    engine.execute(
        flow_of(SequenceStep("s", Signal("x"), ParallelStep("p", log.step("late")), timeout=60)), id="run"
    )
    engine.signal("run", "x")
    clock.advance(days=1)
    assert [type(error) for error in settled(engine).exceptions] == [StepTimeout]
    assert log == []
