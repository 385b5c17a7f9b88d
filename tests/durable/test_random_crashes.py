"""Random flows, crashed before and after every write, end as the reference model says an uncrashed run must."""

import logging
import os
from random import Random

import pytest

from flowengine import Call, Engine, ForEachStep, JumpError, ParallelStep, Retry, SequenceStep, Signal, Sleep
from flowengine import StaticFlowService as Flow
from flowengine import StaticFlowStep as Step
from flowengine.testing import FakeClock, execute_with_crashes
from tests.core.model import BAD_JUMP, Generator, Model
from tests.core.random_flows import build
from tests.core.test_random_flows import comparable

SEEDS = range(int(os.environ.get("FLOWENGINE_TEST_SEEDS", 40)))


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.CRITICAL, "flowengine")


def assert_follows_the_model(result, generator, model, seed):
    errors = [BAD_JUMP if isinstance(error, JumpError) else str(error) for error in result.exceptions]
    order = sorted if generator.concurrent else list
    assert (result.state.name, comparable(result.result)) == (model.state, model.result), seed
    assert order(result.context.get("trail", [])) == order(model.calls), seed
    assert order(errors) == order(model.errors), seed


@pytest.mark.parametrize("repeat_steps", [True, False])
def test_a_crash_at_any_write_changes_nothing(store_url, repeat_steps):
    for seed in SEEDS:
        generator = Generator(Random(seed))
        plan = generator.flow()
        result = execute_with_crashes(build(plan), store=store_url, repeat_steps=repeat_steps)
        assert_follows_the_model(result, generator, Model(plan), seed)


def test_what_is_stored_is_what_the_run_gave(store_url):
    for seed in SEEDS:
        generator = Generator(Random(seed))
        plan = generator.flow()
        with Engine(store_url) as engine:
            result = engine.execute(build(plan))
            assert_follows_the_model(result, generator, Model(plan), seed)
            assert_follows_the_model(engine.get(result.id), generator, Model(plan), seed)


def test_a_recorded_step_never_runs_again():
    for seed in SEEDS:
        generator = Generator(Random(seed))
        plan, calls = generator.flow(), []
        flow = build(plan, lambda calls=calls: calls.append(1), lambda calls=calls: calls.append(1))
        result = execute_with_crashes(flow, repeat_steps=False)
        if not generator.concurrent:  # a crash also cuts off the siblings of the step that was recorded
            assert len(calls) == len(result.context.get("trail", [])), seed


class Sharing:
    """Flows whose steps wait, checkpoint and change shared objects in place, in ways that commute."""

    def __init__(self, random):
        self.random, self.count = random, 0

    def steps(self, depth, item=None):
        return [self.step(depth)(item) for _ in range(self.random.randint(1, 3))]

    def step(self, depth):
        """Gives a function from the nearest item to a step."""
        self.count += 1
        name, pick = f"s{self.count}", self.random.choice
        kind = pick(["sequence", "parallel", "each", "leaf"] if depth < 3 else ["leaf"])
        if kind == "leaf":
            return pick([self.add, self.append, self.flaky, self.counting, self.sleep, self.mark])(name)
        if kind == "each":
            inner, limit, key = self.step(depth + 1), pick([1, 2, None]), pick(["items", "same items"])
            return lambda _: ForEachStep(name, key, inner, limit=limit)
        inner = [self.step(depth + 1) for _ in range(self.random.randint(1, 3))]
        block = SequenceStep if kind == "sequence" else ParallelStep
        return lambda item: block(name, *(make(item) for make in inner))

    def add(self, name):
        key = self.random.choice("ab")
        return lambda _: Step(name, lambda step: step.context.modify(key, lambda n: n + 1) and None)

    def append(self, name):
        key = self.random.choice(["log", "same log"])
        return lambda _: Step(name, lambda step: step.context[key].append(name))

    def mark(self, name):
        return lambda item: (
            Call(name, lambda: None) if item is None else Call(name, item["marks"].append, name)
        )

    def flaky(self, name):
        def act(step):
            step.context["log"].append(f"{name}.{step.attempt}")
            if step.attempt < 2:
                raise OSError(name)

        return lambda _: Step(name, act, retry=Retry(2, delay=60))

    def counting(self, name):
        def act(step):
            log = step.context["log"]
            for done in range(step.saved.get("done", 0), 2):
                log.append(f"{name}:{done}")
                step.saved["done"] = done + 1
                step.checkpoint()

        return lambda _: Step(name, act)

    def sleep(self, name):
        return lambda _: Sleep(name, 3600)


def shared_data():
    log, items = [], [{"marks": []} for _ in range(2)]
    return {"a": 0, "b": 0, "log": log, "same log": log, "items": items, "same items": items[::-1]}


def summary(context):
    assert context["log"] is context["same log"]
    assert context["items"][0] is context["same items"][-1]
    return context["a"], context["b"], sorted(context["log"]), [sorted(i["marks"]) for i in context["items"]]


def test_siblings_that_share_objects_end_as_they_do_uncrashed(store_url):
    for seed in SEEDS[: len(SEEDS) // 2]:
        flow = Flow(*Sharing(Random(seed)).steps(0), Signal("go", into="answer"), name="sharing")
        run = flow.start(shared_data(), clock=FakeClock())
        run.signal("go", seed)
        expected = run.wait(60).raise_for_state().context
        result = execute_with_crashes(flow, shared_data(), signals={"go": seed}, store=store_url)
        assert (summary(result.context), result.context["answer"]) == (summary(expected), seed), seed
