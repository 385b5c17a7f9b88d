"""A step or a result works with Python's usual tools."""

import copy
import pickle
from unittest import mock

import attrs
import pytest

from flowengine import FlowStepBase, Retry
from tests.core.support import FAIL, failing, flow_of, mark, messages


@attrs.define
class Charge(FlowStepBase):
    amount: int = 1

    def do_execute(self):
        return self

    def do_undo(self):
        raise AssertionError("the real refund ran")


class Whoami(FlowStepBase):
    def do_execute(self):
        return self


@pytest.mark.parametrize("options", [{}, {"into": "n"}, {"timeout": 30}])
@pytest.mark.parametrize("on_class", [True, False])
def test_a_patch_reaches_a_flow_that_is_already_built(run, options, on_class):
    step = Whoami(**options)
    flow = flow_of(step)
    with mock.patch.object(Whoami if on_class else step, "do_execute", return_value="patched"):
        assert run(flow).result == "patched"


def test_a_patched_undo_runs_in_place_of_the_real_one(run):
    flow = flow_of(Charge(), failing("b"))
    with mock.patch.object(Charge, "do_undo") as refund:
        assert (messages(run(flow)), refund.call_count) == (["b"], 1)


def test_self_equals_its_step_and_no_other(run):
    step = Whoami()
    assert {step: "mine", step.with_options(): "its copy's"}[run(step).result] == "mine"


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_keep_everything(clone):
    step = clone(Charge(5).with_options(name="again", into="n", retry=Retry(attempts=2)))
    assert (step.step_name, flow_of(step).execute().context["n"].amount) == ("again", 5)
    result = clone(flow_of(mark("a"), failing("b")).execute())
    assert (result.state, messages(result), result.context) == (FAIL, ["b"], {"trail": ["a"]})
