"""`TreeInput` stays as it began, and is saved apart from the context only when it has to be."""

import os
from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace

import pytest

from flowengine import Call, Engine, StaticFlowService
from flowengine.testing import execute_with_crashes
from tests.trees.hosting import ACTIONS, BROKEN
from tests.trees.support import act, goto, leaf, load, tree

SHOW = leaf("out", {"Output": "Py|TreeInput"})


def data():
    lines = [1]
    return {"lines": lines, "n": 1, "order": {"lines": lines}, "text": "x" * 1000}


def append(visit):
    visit.context["order"]["lines"].append(2)


def overwrite(visit):
    visit.context.update(n=2, text="", new=1)


def remove(visit):
    del visit.context["lines"]


@pytest.mark.parametrize("edit", [append, overwrite, remove])
@pytest.mark.parametrize("inside_a_flow", [False, True])
def test_it_outlives_edits_and_crashes(edit, inside_a_flow):
    source = tree(
        Root=act({"a": "Ok"}, goto("Edit")), Edit=act({"b": "Edit", "c": "Ok"}, goto("Show")), Show=SHOW
    )
    flow = load(source, actions={"Edit": edit})
    result = execute_with_crashes(StaticFlowService(flow, name="outer") if inside_a_flow else flow, data())
    assert list(result.result.output.items()) == list(data().items())
    assert result.context != data()


def test_a_tree_that_comes_to_read_it_later_finds_it(host):
    callbacks = SimpleNamespace(after_visit_node=append)
    nodes = {"Root": act({"a": "Ask"}, goto("Wait")), "Wait": act({"b": "Ask"}, goto("Show")), "Show": leaf()}
    host.start(tree(**nodes), data(), callbacks=callbacks)
    host.signal("a")
    host.source = tree(**nodes | {"Show": SHOW})
    assert host.signal("b").last.output == data()


def test_it_outlives_an_undo(host):
    BROKEN.add("b")
    source = tree(Root=act({"a": "Hold"}, goto("Next")), Next=act({"b": "Note"}, goto("Show")), Show=SHOW)
    actions = ACTIONS | {"Hold": lambda action: Call("hold", len, "", undo=append)}
    assert host.start(source, data(), actions=actions).result.context["lines"] == [1, 2]
    BROKEN.clear()
    assert host.retry().last.output == data()


def test_data_that_no_step_reaches_for_is_saved_once(tmp_path):
    def count(action):
        action.context["n"] += 1

    size, source = (
        1_000_000,
        tree(Root=act({"a": "Count"}, goto("Show")), Show=leaf("out", {"Output": "Py|TreeInput.n"})),
    )
    with Engine(tmp_path / "runs.db") as engine:
        result = engine.execute(load(source, actions={"Count": count}), {"n": 1, "log": [os.urandom(size)]})
    assert (result.result.output, result.context["n"]) == (1, 2)
    assert size < (tmp_path / "runs.db").stat().st_size < 1.5 * size


@pytest.mark.parametrize(
    "make", [lambda: {1}, lambda: deque([1], 3), lambda: OrderedDict(a=1), lambda: defaultdict(list, a=[1])]
)
def test_every_kind_of_container_is_copied(walk, make):
    source = tree(Root=act({"a": "Clear"}, goto("Show")), Show=SHOW)
    done = walk(source, {"x": make()}, actions={"Clear": lambda action: action.context["x"].clear()})
    assert repr(done.last.output["x"]) == repr(make())
