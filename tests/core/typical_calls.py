"""Checked by mypy, never run. Each `type: ignore` marks a mistake that a user's checker must find."""

from datetime import timedelta
from typing import Any, assert_type

import attrs

import flowengine
from flowengine import (
    AnyOf,
    Call,
    Composite,
    ExecuteState,
    FlowContext,
    FlowResult,
    FlowRun,
    FlowService,
    FlowStepBase,
    ForEachStep,
    Frame,
    ParallelStep,
    Retry,
    Signal,
    Sleep,
    StaticFlowService,
    StaticFlowStep,
    StepEvent,
    Visit,
    log_events,
)
from flowengine.testing import FakeClock


@attrs.define
class Charge(FlowStepBase):
    step_name = "charge"
    amount: int

    async def do_execute(self) -> int:
        assert_type(self.context, FlowContext)
        assert_type(self.attempt, int)
        assert_type(self.idempotency_key, str)
        assert_type(self.defer(), Visit)
        assert_type(self.context.modify("n", len), int)
        self.next_flow = "ship"
        self.fail("no")  # type: ignore[arg-type]
        return self.amount

    def do_undo(self) -> None:
        assert_type(self.cancelled, bool)


class Twice(Composite):
    async def drive(self, frame: Frame) -> Any:
        return [(await frame.run(Charge(1), turn=turn)).result for turn in range(2)]


class Order(FlowService):
    def create_steps(self) -> list[FlowStepBase]:
        return [Charge(1), Twice()]


assert_type(Charge(1).with_options(name="again", timeout=timedelta(seconds=1)), Charge)
flow = StaticFlowService(
    Order(retry=Retry(attempts=None, delay=timedelta(seconds=1), max_delay=None, on=(OSError, KeyError))),
    StaticFlowStep("route", lambda step: step.jump("ship") if step.context["free"] else None),
    ParallelStep("notify", Call("mail", print, "sent", kwargs={"end": ""}), limit=2, optional=True),
    ForEachStep("each", "amounts", Charge, limit=None, when=lambda context: context["paid"]),
    AnyOf("race", Signal("ok", timeout=5), Sleep("late", lambda context: context["seconds"])),
    name="fulfil",
)
flow.flow_execute_complete += lambda result: assert_type(result.state, ExecuteState)
log_events(flow)


@flow.step_complete.subscribe
async def show(event: StepEvent) -> None:
    assert_type(event.index, int | None)
    assert_type(flow.execute({"n": 1}, clock=FakeClock()).exceptions, tuple[BaseException, ...])
    assert_type(await flow.execute_async(), FlowResult)
    assert_type(flow.start({}), FlowRun)
    await show(event)


flow.step_complete -= show
flow.flow_execute_complete += show  # type: ignore[arg-type]
StaticFlowStep("a", print, timout=1)  # type: ignore[call-arg]
StaticFlowStep("a", print, retry=3)  # type: ignore[arg-type]
StaticFlowService(print)  # type: ignore[arg-type]
_ = flowengine.StaticFlow  # type: ignore[attr-defined]
