import copy
import pickle
import sys
import threading

import pytest

from flowengine import FlowContext


def test_it_is_a_mapping():
    context = FlowContext({"a": 1})
    context.set_parameter("b", 2)
    context.update({"c": 3}, d=4)
    del context["a"]
    assert (context.pop("b"), context.pop("b", None), context.setdefault("c", 9)) == (2, None, 3)
    assert (context.get_parameter("x"), context.get_parameter("x", 0), context.get_parameter("c")) == (
        None,
        0,
        3,
    )
    assert context == {"c": 3, "d": 4} == dict(context) == pickle.loads(pickle.dumps(context))
    assert (context.popitem(), list(context.items()), len(context)) == (("d", 4), [("c", 3)], 1)


def test_a_copy_is_independent_and_iterating_allows_changes():
    context = FlowContext({"a": 1})
    twin = copy.copy(context)
    for key in context:
        context[key * 2] = 2
    assert (context, twin) == ({"a": 1, "aa": 2}, {"a": 1})


def test_modify_needs_a_value_or_a_default():
    context = FlowContext()
    with pytest.raises(KeyError):
        context.modify("n", abs)
    assert context.modify("n", abs, default=-2) == context["n"] == 2


def test_modify_and_atomic_lose_nothing_between_threads():
    context, totals = FlowContext({"n": 0, "from": 0, "to": 0}), set()

    def move(context):
        context["from"] -= 1
        context["to"] += 1

    def work():
        for _ in range(2000):
            context.modify("n", lambda n: n + 1)
            context.atomic(move)
            snapshot = context.copy()
            totals.add(snapshot["from"] + snapshot["to"])

    threads = [threading.Thread(target=work) for _ in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert (context, totals) == ({"n": 8000, "from": -8000, "to": 8000}, {0})
