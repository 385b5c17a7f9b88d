"""With no code, `retry` accepts the names that it would with the code, or leaves the verdict to a worker."""

import pytest

from flowengine import (
    Call,
    Engine,
    ForEachStep,
    ParallelStep,
    RunConflict,
    SequenceStep,
    Signal,
    StaticFlowService,
    TreeFlow,
    workflow,
)

NAMES = ["early", "e1", "both", "done", "d1", "inner", "i1", "last", "late", "l1", "item", "mend", "typo"]
NAMES += ["Root", "End", "act", "RootTree/End", "both/inner", ""]
LAST = {"waiting": Signal("last"), "complete": Call("last", abs, 1), "failed": Call("last", int, "x")}


def ok(name):
    return Call(name, abs, 1, undo=id)


def blocks(last):
    both = ParallelStep("both", SequenceStep("done", ok("d1")), SequenceStep("inner", ok("i1"), last))
    return [SequenceStep("early", ok("e1")), both, SequenceStep("late", ok("l1"))]


def handler(last):
    return [Call("early", int, "x", on_error=SequenceStep("mend", ok("i1"), last))]


def tree(last):
    root = {"Type": "Action", "Actions": {"act": {"Action": "Act"}}, "ChildSelector": [{"Child": "End"}]}
    nodes = {"Root": root, "End": {"Type": "Leaf"}}
    return [ok("early"), TreeFlow.load({"Tree": nodes}, actions={"Act": lambda action: last})]


@workflow
def paused():
    yield Call("i1", abs, 1)
    yield Signal("last")


def made_at_run_time(last):
    return [ForEachStep("late", lambda _: [1], lambda _: SequenceStep("item", ok("i1"), last))]


def accepted(store, steps):
    """The names that `retry` takes with the flow's code, and those that it takes without."""
    flow, verdicts = StaticFlowService(*steps), []
    with Engine(store, [flow]) as coded, Engine(store) as bare:
        for engine in (coded, bare):
            verdicts.append(set())
            id = coded.execute(flow, {}).id
            for name in NAMES:
                try:
                    engine.retry(id, name)
                except RunConflict:
                    continue
                verdicts[-1].add(name)
                id = coded.execute(flow, {}).id
    return verdicts


@pytest.mark.parametrize("ending", LAST)
@pytest.mark.parametrize("steps", [blocks, handler, tree])
def test_the_outline_gives_the_codes_verdict(tmp_path, steps, ending):
    with_code, without = accepted(tmp_path / "runs.db", steps(LAST[ending]))
    assert without == with_code != set()


def test_a_workflows_pauses_are_in_its_outline(tmp_path):
    assert accepted(tmp_path / "runs.db", [paused()]) == [{"i1", "last"}] * 2


def test_a_block_made_at_run_time_leaves_the_verdict_to_a_worker(tmp_path):
    with_code, without = accepted(tmp_path / "runs.db", made_at_run_time(LAST["waiting"]))
    assert "i1" in with_code and without == set(NAMES)
