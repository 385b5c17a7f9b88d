"""Steps made at run time go to bytes and back, and find their code only among the names that are mentioned."""

import dataclasses
import functools
import os
import sys

import attrs
import pytest

from flowengine import (
    AnyOf,
    Call,
    CannotResume,
    FlowStepBase,
    ForEachStep,
    ParallelStep,
    Retry,
    Signal,
    Sleep,
    StaticFlowService,
    StaticFlowStep,
    UnsavableValue,
)
from flowengine.core.mentions import Mentions
from flowengine.core.step_records import Named, StepRecord, record_step, restore_step
from flowengine.durable.codec import dumps, loads
from flowengine.testing import FakeClock


def double(n):
    return 2 * n


def explode():
    raise KeyError("no")


def doubling(n):
    return Call("item", double, n)


def three_items(context):
    return [1, 2, 3]


@attrs.define
class Scale(FlowStepBase):
    factor: int
    history: list = attrs.Factory(list)

    def do_execute(self):
        return self.factor * 7


@dataclasses.dataclass
class Account:
    balance: int

    def deposit(self, amount):
        return self.balance + amount


class Service:
    def greet(self, name):
        return f"hello {name}"

    def action(self):
        return Call("greet", self.greet, "Ann")


SHARED = StaticFlowService(StaticFlowStep("one", lambda step: 1), name="shared")
HANDLERS = {"negate": lambda n: -n}
MAKERS = [
    (lambda: Call("c", double, 4), 8),
    (lambda: Call("c", os.path.basename, "a/b"), "b"),
    (lambda: Call("c", sorted, [1, -2], kwargs={"key": abs}), [1, -2]),
    (lambda: Call("c", functools.partial(double, 5)), 10),
    (lambda: Call("c", Account(3).deposit, 4), 7),
    (lambda: Call("c", "a b".split), ["a", "b"]),
    (lambda: Call("c", HANDLERS["negate"], 4), -4),
    (lambda: Call("c", explode, retry=Retry(2, on=KeyError), on_error=Call("d", double, 1)), 2),
    (lambda: Scale(3).with_options(name="scale", timeout=5), 21),
    (lambda: ParallelStep("p", Call("a", double, 1), Scale(1), limit=1), {"a": 2, "Scale": 7}),
    (lambda: ForEachStep("each", three_items, doubling), [2, 4, 6]),
    (lambda: AnyOf("any", Signal("s"), Sleep("nap", 5)), ("nap", None)),
    (lambda: StaticFlowService(Call("a", double, 2), name="inner"), 4),
    (lambda: SHARED, 1),
    (lambda: SHARED.with_options(name="again", retry=Retry()), 1),
    (Service().action, "hello Ann"),
]


def through_bytes(step, function):
    record = loads(dumps(record_step(step, Mentions(function)), "the step"))
    return restore_step(record, Mentions(function))


@pytest.mark.parametrize(("make", "result"), MAKERS)
def test_a_restored_step_has_its_name_its_options_and_its_result(make, result):
    step = make()
    restored = through_bytes(step, make)
    assert restored.outline() == step.outline()
    assert StaticFlowService(restored).execute({}, clock=FakeClock()).result == result


def test_a_function_in_a_closure_is_mentioned():
    def local(n):
        return n + 1

    def action():
        return Call("c", local, 1)

    assert through_bytes(action(), action).fn is local


def test_arguments_stay_the_objects_that_the_run_holds():
    items = [1]
    record = record_step(Call("c", double, items), Mentions(doubling))
    assert restore_step(record, Mentions(doubling)).args[0] is items


def test_a_subclass_is_saved_as_it_is_at_each_save():
    def action():
        return Scale(1)

    step = action()
    record = record_step(step, Mentions(action))
    step.factor = 5
    assert restore_step(loads(dumps(record, "it")), Mentions(action)).factor == 5


def test_a_new_field_of_a_subclass_takes_its_default():
    assert restore_step(StepRecord("Scale", {"factor": 1}), Mentions(lambda: Scale)).history == []


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (Call("c", explode), "explode.*doubling.. does not mention"),
        (Call("c", lambda: 1), "lambda.*module level"),
        (Scale(1), "Scale.*does not mention"),
    ],
)
def test_code_that_is_not_mentioned_is_not_saved(step, words):
    with pytest.raises(UnsavableValue, match=words):
        record_step(step, Mentions(doubling))


@pytest.mark.parametrize(
    "name", ["explode", "os.getpid", "double.__globals__", "colorsys.rgb_to_hsv", "eval"]
)
def test_a_record_cannot_name_anything_else(name):
    sys.modules.pop("colorsys", None)
    record = StepRecord("flowengine.Call", {"step_name": "c", "fn": Named(name), "args": (), "kwargs": {}})
    with pytest.raises(CannotResume, match="no longer mentions"):
        restore_step(record, Mentions(doubling))
    assert "colorsys" not in sys.modules
