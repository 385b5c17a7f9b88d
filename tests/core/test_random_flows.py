"""Every executor does what the model says, so they also agree with each other."""

import logging
import os
from itertools import count
from random import Random

import pytest

from flowengine import Failure, JumpError
from tests.core.model import BAD_JUMP, Generator, Model
from tests.core.random_flows import build
from tests.core.support import CANCEL, COMPLETE, FAIL, JUMP, listen, trail

SEEDS = range(int(os.environ.get("FLOWENGINE_TEST_SEEDS", 300)))


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.CRITICAL, "flowengine")


def comparable(value):
    if isinstance(value, dict):
        return {key: comparable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [comparable(each) for each in value]
    return "Failure" if isinstance(value, Failure) else value


@pytest.mark.parametrize("watched", [True, False])  # a run that nobody watches takes a shorter path
def test_random_flows_follow_the_model(run, watched):
    states = set()
    for seed in SEEDS:
        generator = Generator(Random(seed))
        plan = generator.flow()
        model, flow = Model(plan), build(plan)
        events = listen(flow.step_complete) if watched else []
        result = run(flow)
        errors = [BAD_JUMP if isinstance(error, JumpError) else str(error) for error in result.exceptions]
        order = sorted if generator.concurrent else list
        assert (result.state.name, comparable(result.result)) == (model.state, model.result), seed
        assert (order(trail(result)), order(errors)) == (order(model.calls), order(model.errors)), seed
        assert [e for e in errors if e[0] != "-"] == [e for e in model.errors if e[0] != "-"], seed
        if watched:
            assert order((e.step_name, e.state.name, e.attempt) for e in events) == order(model.events), seed
        states.add(result.state)
    assert states == {COMPLETE, FAIL, CANCEL}


def walk(node):
    yield node
    for child in [*node.children, *filter(None, [node.on_error])]:
        yield from walk(child)


def cancel_at(run, plan, moment):
    """Cancels at that call or event of the run. False if the run had ended, or was undoing, by then."""
    ticks, undoing, asked = count(), [], []

    def tick(*_):
        if next(ticks) == moment and not undoing:
            asked.append(True)
            flow.cancel()

    flow = build(plan, tick, lambda: undoing.append(True))
    flow.step_started += tick
    flow.step_complete += tick
    started, ended, undone = listen(flow.step_started), listen(flow.step_complete), listen(flow.step_undone)
    result = run(flow, data=None)
    if asked:
        assert result.state is CANCEL
        assert {event.step_name for event in started} <= {event.step_name for event in ended}
        undoable = {node.name for node in walk(plan) if node.undo}
        last = {event.step_name: event.state for event in ended if event.state is not JUMP}
        owed = {name for name in undoable if last.get(name) is COMPLETE}
        names = [event.step_name for event in undone]
        assert len(names) == len(set(names))
        assert owed <= set(names) or any(node.kind == "commit" for node in walk(plan))
    return bool(asked)


def test_a_cancel_at_any_moment_is_never_lost(run):
    cancelled = 0
    for seed in SEEDS[: len(SEEDS) // 10]:
        plan = Generator(Random(seed)).flow()
        for moment in count():
            if not cancel_at(run, plan, moment):
                break
            cancelled += 1
    assert cancelled > 200
