"""A mistake is a `DefinitionError` where it is made, and names the step."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass
from datetime import date, datetime, timedelta

import attrs
import pytest

from flowengine import (
    AnyOf,
    Call,
    Cron,
    DefinitionError,
    FlowService,
    FlowStepBase,
    ForEachStep,
    ParallelStep,
    Retry,
    SequenceStep,
    Signal,
    Sleep,
    StaticFlowService,
    Until,
    workflow,
)
from tests.core.support import Step, flow_of, forever, mark


class Works(FlowStepBase):
    def do_execute(self):
        pass


def generator(_):
    yield


@workflow
def pausing():
    yield Signal("go")


MISTAKES = [
    (lambda: flow_of(mark("x"), mark("x")), "two steps named 'x'"),
    (lambda: flow_of(mark("x")).add_step(mark("x")), "two steps named 'x'"),
    (lambda: ParallelStep("x", Works(), Works()), "'x' has two steps named 'Works'"),
    (lambda: SequenceStep("x", print), "'x'.*StaticFlowStep"),
    (lambda: SequenceStep("x", Works), r"'x'.*Works\(\)"),
    (lambda: SequenceStep("x", [mark("a")]), "'x'.*unpack"),
    (lambda: SequenceStep("x", None), "'x'.*not a step"),
    (lambda: SequenceStep(mark("a"), mark("b")), "name comes first"),
    (lambda: StaticFlowService("x", mark("a")), "name="),
    (lambda: flow_of().add_step(3), "not a step"),
    (lambda: flow_of(FlowStepBase("x")), "'x'.*do_execute"),
    (lambda: Step("", print), "non-empty"),
    (lambda: Step("x", None), "'x' needs a function"),
    (lambda: Step("x", generator), "'x' is a generator"),
    (lambda: mark("x", undo=generator), "'x' is a generator"),
    (lambda: Call("x", 5), "'x' needs a function"),
    (lambda: Call("x", pausing), "'x'.*goes in the list itself"),
    (lambda: Step("x", pausing), "'x'.*goes in the list itself"),
    (lambda: Call("x", flow_of()), "'x'.*goes in the list itself"),
    *[(lambda kind=kind: kind("x", forever), "'x'.*cannot be async") for kind in (Sleep, Until, Signal)],
    (lambda: ForEachStep("x", "items", forever), "'x': make_step cannot be async"),
    (lambda: Retry(attemps=2), "no option 'attemps'"),
    (lambda: Call("x", print, sep=""), "'x'.*kwargs="),
    (lambda: Call("x", print, kwargs=[1]), "'x'.*kwargs"),
    (lambda: Call("x", forever, executor=Executor()), "'x'.*async"),
    (lambda: mark("x", executor=Executor()), "'x'.*only a Call"),
    (lambda: mark("x", timout=1), "'x'.*did you mean 'timeout'"),
    (lambda: Works("x", retries=1), "'x'.*did you mean 'retry'"),
    (lambda: mark("x").with_options(optinal=True), "'x'.*did you mean 'optional'"),
    *[
        (lambda t=t: mark("x", timeout=t), "'x': timeout")
        for t in (-1, timedelta(-1), math.nan, "5", True, 10**400)
    ],
    (lambda: mark("x", retry=3), r"'x'.*Retry\(attempts=3\)"),
    (lambda: mark("x", when=True), "'x': when"),
    (lambda: mark("x", on_error=print), "'x': on_error"),
    (lambda: mark("x", on_error=Works), "'x': on_error"),
    (lambda: mark("x", on_error=FlowStepBase("y")), "'y'.*do_execute"),
    (lambda: mark("x", optional="no"), "'x': optional"),
    (lambda: mark("x", undo_on_failure=True), "'x'.*no undo"),
    *[(lambda n=n: ParallelStep("x", limit=n), "'x': limit") for n in (0, -1, 1.5, True)],
    (lambda: ForEachStep("x", iter([1, 2]), mark), "'x': items"),
    (lambda: ForEachStep("x", "items", mark("a")), "'x': make_step"),
    (lambda: Sleep("x", -1), "'x'.*negative"),
    (lambda: Until("x", datetime(2030, 1, 1)), "'x'.*naive"),
    (lambda: Until("x", date(2030, 1, 1)), "'x'.*datetime"),
    *[(lambda e=e: Cron("x", e, "UTC"), "'x'.*cron") for e in ("daily", "0 0 30 2 *", "", None)],
    (lambda: Cron("x", "* * * * *", "Mars/Olympus"), "'x'.*time zone"),
    (lambda: Signal("x", topic=5), "'x'.*topic"),
    (lambda: AnyOf("x"), "'x'.*for ever"),
    (lambda: AnyOf("x", mark("a")), "'x'.*only waits"),
    (lambda: Retry(attempts=0), "attempts"),
    (lambda: Retry(delay=-1), "delay"),
    (lambda: Retry(factor=0.5), "factor"),
    (lambda: Retry(jitter=2), "jitter"),
    (lambda: Retry(on=int), "exception types"),
    (lambda: Retry(on=forever), "async"),
    (lambda: flow_of().execute([1]), "mapping"),
    (lambda: flow_of().execute(clock=5), r"now\(\)"),
]


@pytest.mark.parametrize(("define", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_refused(define, message):
    with pytest.raises(DefinitionError, match=message):
        define()


@pytest.mark.parametrize(
    "enclose",
    [lambda flow: flow, flow_of, lambda flow: ParallelStep("p", flow), lambda flow: mark("a", on_error=flow)],
)
def test_a_flow_cannot_contain_itself(enclose):
    flow = flow_of(name="loop")
    with pytest.raises(DefinitionError, match="'loop' contains itself"):
        flow.add_step(enclose(flow))
    assert flow.steps == ()


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda self: [self], "contains itself"),
        (lambda self: [SequenceStep("s", self)], "contains itself"),
        (lambda self: [type(self)()], "without end"),
        (lambda self: None, "must give steps"),
        (lambda self: [mark("a"), mark("a")], "two steps"),
    ],
)
def test_created_steps_are_checked_before_anything_runs(run, create, message):
    flow = type("Made", (FlowService,), {"create_steps": create})()
    for _ in range(2):
        with pytest.raises(DefinitionError, match=message):
            run(flow, data=None)


def test_the_created_steps_of_a_nested_flow_are_checked_before_anything_runs():
    class Twins(FlowService):
        def create_steps(self):
            return mark("a"), mark("a")

    with pytest.raises(DefinitionError, match="two steps"):
        flow_of(mark("first"), SequenceStep("s", Twins(), optional=True)).execute()


@pytest.mark.parametrize("name", ["context", "state", "result", "attempt", "complete", "cancelled"])
@pytest.mark.parametrize("decorate", [attrs.define, attrs.define(slots=False), dataclass])
def test_a_field_may_not_hide_a_member(decorate, name):
    with pytest.raises(DefinitionError, match=f"'Clash' has a field '{name}'"):
        flow_of(decorate(type("Clash", (Works,), {"__annotations__": {name: int}}))(1))


def test_an_attribute_may_not_hide_a_member():
    class Clash(Works):
        def __init__(self):
            self.jump = 3

    with pytest.raises(DefinitionError, match="'jump'"):
        flow_of(Clash())
