"""Short ways to write trees in tests."""

import os
from types import SimpleNamespace

import pytest

from flowengine.trees import InvalidTree, TreeFlow, TreeOutcome

SEEDS = range(int(os.environ.get("FLOWENGINE_TEST_SEEDS", 3)))  # set it for a longer search


def tree(**nodes):
    return {"Tree": nodes}


def goto(child, when=None):
    return {"Child": child} if when is None else {"Child": child, "ShouldSelect": when}


def select(*selectors, **fields):
    return {"Type": "Selection", "ChildSelector": list(selectors), **fields}


def act(actions, *selectors, **fields):
    """`actions` maps keys to an action, or to just its name."""
    actions = {key: {"Action": one} if isinstance(one, str) else one for key, one in actions.items()}
    kind = "Subroutine" if any(one["Action"] == "SubroutineAction" for one in actions.values()) else "Action"
    return {
        "Type": kind,
        "Actions": actions,
        **({"ChildSelector": list(selectors)} if selectors else {}),
        **fields,
    }


def call(name, given=None, **fields):
    return {"Action": "SubroutineAction", "Input": {"TreeName": name, "TreeInput": given}, **fields}


def leaf(key=None, summary=None, **fields):
    actions = {"Actions": {key: {"Action": "LeafNodeSummaryAction", "Input": summary}}} if key else {}
    return {"Type": "Leaf", **actions, **fields}


def count(attempts, wait=0, **fields):
    return {"Type": "FixedCount", "MaxRetryCount": attempts, "MinBackoffMs": wait, **fields}


def ok(action):
    return action.input


def boom(action):
    raise ValueError("boom")


ACTIONS = {"Ok": ok, "Boom": boom}


def load(source, **options):
    return TreeFlow.load(source, **{**options, "actions": ACTIONS | options.get("actions", {})})


def refusal(source, **options):
    with pytest.raises(InvalidTree) as caught:
        load(source, **options)
    return caught.value


def seen(result):
    """A result and its outcome in one."""
    outcome = TreeOutcome.of(result)
    return SimpleNamespace(
        result=result,
        state=result.state,
        error=result.exceptions[0] if result.exceptions else None,
        status=outcome.status,
        node=outcome.node,
        last=outcome.last_response,
        last_action=outcome.last_action,
        responses=outcome.responses,
    )


def evaluate(expression, data=None, **options):
    """The value of an expression; raises what failed it."""
    flow = load(tree(Root=leaf("out", {"Output": expression})), **options)
    return flow.execute(data or {}).raise_for_state().result.output


class Recorder:
    """Callbacks that note what they are told."""

    def __init__(self):
        self.calls = []

    def before_visit_node(self, node):
        self.calls.append(("before", node.key))

    def after_visit_node(self, node):
        self.calls.append(("after", node.key, node.outcome.name, node.child))

    @property
    def path(self):
        return [call[1] for call in self.calls if call[0] == "before"]
