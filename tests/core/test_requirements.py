"""The nine things that a flow engine must handle."""

import threading

import anyio

from flowengine import FlowService, FlowStepBase, ForEachStep, ParallelStep, SequenceStep
from tests.core.support import COMPLETE, FAIL, IDLE, JUMP, Step, failing, flow_of, mark, trail


def test_1_a_step_may_raise(run):
    error = OSError("disk")
    broken, after = failing("broken", error), mark("after")
    result = run(mark("before"), broken, after)
    assert (result.state, result.exceptions, trail(result)) == (FAIL, (error,), ["before"])
    assert (broken.state, broken.fail_exception, after.state) == (FAIL, error, IDLE)


def test_2_steps_exchange_parameters(run):
    def add_ten(visit):
        visit.context.set_parameter("value", visit.context.get_parameter("value") + 10)
        visit.complete()

    assert run(Step("1", add_ten), Step("2", add_ten), data={"value": 10}).context == {"value": 30}


def test_3_a_flow_returns_a_result(run):
    result = run(
        Step("half", lambda _: 21, into="half"), Step("whole", lambda step: step.context["half"] * 2)
    )
    assert (result.state, result.result) == (COMPLETE, 42)


def test_4_a_step_may_skip_the_next(run):
    skipped = mark("skipped")
    result = run(Step("decide", lambda step: step.skip_next()), skipped, mark("last"))
    assert (result.state, trail(result), skipped.state) == (COMPLETE, ["last"], JUMP)


def test_5_a_step_may_have_sub_steps(run):
    both = ParallelStep("both", mark("a"), SequenceStep("pair", mark("b"), mark("c")))
    assert run(both).result == {"a": "a", "pair": {"b": "b", "c": "c"}}
    broken = run(ParallelStep("both", failing("a"), SequenceStep("pair", mark("b"), failing("c"))))
    assert [failure.path for failure in broken.failures] == [("both", "a"), ("both", "pair", "c")]


def test_6_steps_may_be_asynchronous(run):
    async def awaiting(_):
        await anyio.sleep(0.001)
        return 1

    def calling_back(visit):
        threading.Timer(0.001, visit.defer().complete, [visit.context["first"] + 1]).start()

    assert run(Step("await", awaiting, into="first"), Step("callback", calling_back)).result == 2


def test_7_a_step_may_jump_over_several(run):
    flow = flow_of(Step("route", lambda step: step.jump("d")), mark("b"), mark("c"), mark("d"), mark("e"))
    assert trail(run(flow)) == ["d", "e"]
    assert [step.state for step in flow.steps] == [JUMP, JUMP, JUMP, COMPLETE, COMPLETE]


def test_8_steps_may_be_composed_dynamically(run):
    class Planned(FlowService):
        def create_steps(self):
            return (mark(name) for name in "ab")

    flow = flow_of(Planned())
    flow.add_step(Step("plan", lambda _: ["c", "d"], into="plan"))
    flow.add_step(ForEachStep("each", "plan", mark))
    assert trail(run(flow)) == ["a", "b", "c", "d"]


def test_9_steps_are_reusable(run):
    class Double(FlowStepBase):
        def do_execute(self):
            self.context["n"] *= 2

    double = Double()
    twice = flow_of(double, double.with_options(name="again"), name="twice")
    thrice = flow_of(twice, double)
    assert [run(flow, data={"n": 1}).context["n"] for flow in (twice, thrice, twice)] == [4, 8, 4]
