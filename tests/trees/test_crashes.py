"""A process that dies anywhere in a walk leaves a run that ends as if it had not."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from flowengine import Call, Engine, SequenceStep, Sleep, TreeOutcome
from flowengine.testing import FakeClock, execute_with_crashes
from tests.trees.support import SEEDS, act, call, count, goto, leaf, load, seen, tree

TICK = {"Action": "Tick", "RetryPolicy": count(2, RetryWhen="Py|Response.output == 3")}
TREES = {
    "RootTree": tree(
        Root=act({"a": "Tick"}, goto("Call")),
        Call=act({"sub": call("Loop", "Py|Context.n")}, goto("End"), Timeout=10**9),
        End=leaf("end", {"Output": "Py|[TreeInput.n, Session.get_output('sub').output]"}),
    ),
    "Loop": tree(Root=act({"b": TICK}, goto("Root", "Py|Context.n < TreeInput + 3"))),
}
CHILD = """
import os, sys
from tests.trees.test_crashes import walk
walk(sys.argv[1], sys.argv[2], int(sys.argv[3]), lambda: os._exit(9))
"""


def walk(url, log, crash_at=None, crash=None):
    """Notes each action and callback in the log, and crashes just after the one with that number."""
    points = iter(range(100))

    def reach(line):
        with open(log, "a") as file:
            print(line, file=file)
        if next(points) == crash_at:
            crash()

    def tick(action):
        action.context["n"] += 1
        reach(f"tick {action.context['n']} {action.idempotency_key}")
        return action.context["n"]

    class Callbacks:
        def after_visit_node(self, node):
            reach("after")

    flow, clock = load(TREES, actions={"Tick": tick}, callbacks=Callbacks()), FakeClock()
    clock.advance(hours=0 if crash else 1)  # past the dead process's lease
    with Engine(url, clock=clock) as engine:
        return engine.execute(flow, {"n": 0}, id="run")


@pytest.mark.parametrize("crash_at", range(9))
def test_a_crash_repeats_at_most_the_action_that_it_cut_off(sqlite_url, tmp_path, crash_at):
    log = tmp_path / "log"
    command = [sys.executable, "-c", CHILD, sqlite_url, log, str(crash_at)]
    assert subprocess.run(command, cwd=Path(__file__).parents[2], timeout=120).returncode == 9
    before = log.read_text().splitlines()
    result = walk(sqlite_url, log)
    assert (TreeOutcome.of(result).last_response.output, result.context["n"]) == ([0, 4], 4)
    ticks = [line for line in log.read_text().splitlines() if line != "after"]
    assert (len(set(ticks)), len(ticks)) == (4, 4 + (before[-1] != "after"))


def add(action):
    return action.context.modify(action.input["key"], lambda total: total + action.input["by"], 0)


def flaky(action):
    if action.attempt < action.input["by"]:
        raise OSError
    return action.attempt


def nap(action):
    return SequenceStep(
        "pause", Sleep("nap", 3600 * action.input["by"]), Call("then", abs, -action.input["by"])
    )


def random_tree(rng, name, callable_trees):
    """Each counter sends the walk back only the first time, so it ends."""
    nodes = {"n3": leaf("end", {"Output": "Py|[TreeInput.n, Session.get_output('n0 a').status]"})}
    for number in range(3):
        node, given = f"n{number}", {"key": "Py|TreeInput.path + '/a'", "by": rng.randint(1, 3)}
        action = {"Action": rng.choice(["Add", "Flaky", "Nap"]), "Input": given}
        if callable_trees and rng.random() < 0.4:
            action = call(rng.choice(callable_trees), {"n": number, "path": f"Py|TreeInput.path + '/{node}'"})
        action |= {"RetryPolicy": count(rng.randint(1, 3), rng.choice([0, 60_000]))}
        action |= {"Timeout": rng.choice([-1, 9_000_000]), "ContinuationOnTimeout": rng.random() < 0.8}
        action |= {"ContinuationOnRetryExhaustion": rng.random() < 0.8}
        counting = {"Action": "Add", "Input": {"key": f"Py|TreeInput.path + '/{node}'", "by": 1}}
        back = goto(f"n{rng.randint(0, number)}", f"Py|Session.get_output('{node} count').output == 1")
        nodes[node] = act({f"{node} a": action}, goto(f"{node} counter"))
        nodes[f"{node} counter"] = act(
            {f"{node} count": counting, f"{node} beside": "Ok"}, back, goto(f"n{number + 1}")
        )
    return {name: tree(**nodes) | {"RootTreeNodeKey": "n0"}}


@pytest.mark.parametrize("seed", SEEDS)
def test_crashes_around_every_checkpoint_change_nothing(seed):
    rng = random.Random(seed)
    trees = random_tree(rng, "RootTree", ["Inner"]) | random_tree(rng, "Inner", [])
    flow = load(trees, actions={"Add": add, "Flaky": flaky, "Nap": nap})
    plain = seen(flow.execute({"n": 1, "path": ""}, clock=FakeClock()))
    crashed = seen(execute_with_crashes(flow, {"n": 1, "path": ""}))
    assert (crashed.status, crashed.node, crashed.responses) == (plain.status, plain.node, plain.responses)
    assert crashed.result.context == plain.result.context
