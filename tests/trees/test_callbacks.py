"""Callbacks around each node, and cancelling a walk."""

import threading
from types import SimpleNamespace

import pytest

from flowengine import (
    Call,
    DefinitionError,
    Signal,
)
from flowengine.trees import ActionResponse, TreeOutcome
from tests.trees.support import Recorder, act, goto, leaf, load, seen, select, tree


class TestCallbacks:
    def test_they_are_told_the_outcome_and_the_child(self, walk):
        recorder = Recorder()
        walk(tree(Root=select(goto("A")), A=act({"a": "Boom"})), callbacks=recorder)
        assert recorder.calls == [
            *(("before", "Root"), ("after", "Root", "COMPLETE", "A")),
            *(("before", "A"), ("after", "A", "FAIL", None)),
        ]

    def test_properties_are_evaluated_for_each(self, walk):
        got = []

        async def note(node):
            got.append((node.properties, dict(node.responses), node.tree_name, node.user_context))

        root = act({"a": "Ok"}, Properties={"status": "C#|Session.GetLastActionResponse()?.Status"})
        walk(
            tree(Root=root),
            callbacks=SimpleNamespace(before_visit_node=note, after_visit_node=note),
            user_context=1,
        )
        assert got == [
            ({"status": None}, {}, "RootTree", 1),
            ({"status": "Success"}, {"a": ActionResponse("Success")}, "RootTree", 1),
        ]

    def test_a_skip_leaves_out_the_actions_and_is_then_cleared(self, walk):
        reasons = []
        callbacks = SimpleNamespace(
            before_visit_node=lambda node: node.skip("busy" if node.key in ("Skipped", "Sum") else " "),
            after_visit_node=lambda node: reasons.append(node.skip_reason),
        )
        why = "C#|Session.GetCurrentNodeSkipActionContext()"
        source = tree(
            Root=act({"a": "Ok"}, goto("Skipped")),
            Skipped=act({"b": "Boom", "c": "Unregistered"}, goto("Next", f'{why} == "busy"')),
            Next=select(goto("Sum", f"{why} == null")),
            Sum=leaf("sum", {"Status": "Never"}),
        )
        done = walk(source, callbacks=callbacks)
        assert (done.node, done.last_action, list(done.responses)) == ("Sum", "a", ["a"])
        assert reasons == [None, "busy", None, "busy"]

    def test_an_error_before_ends_the_walk_without_after(self, walk):
        afters = []
        callbacks = SimpleNamespace(before_visit_node=lambda node: 1 / 0, after_visit_node=afters.append)
        done = walk(tree(Root=act({"a": "Ok"})), callbacks=callbacks)
        assert (done.status, type(done.error), afters, done.responses) == (
            "Failed",
            ZeroDivisionError,
            [],
            {},
        )

    def test_bad_properties_fail_even_without_callbacks(self, walk):
        assert walk(tree(Root=leaf(Properties={"a": "Py|1 / 0"}))).status == "Failed_EvaluateDynamicProperty"

    @pytest.mark.parametrize(
        ("root", "status", "errors"),
        [
            (act({"a": "Boom"}), "TimeoutOnAction", ["ActionFailed", "ZeroDivisionError"]),
            (
                select(goto("", "Py|1")),
                "Failed_EvaluateDynamicProperty",
                ["EvaluationError", "ZeroDivisionError"],
            ),
            (leaf(), "Failed", ["ZeroDivisionError"]),
        ],
    )
    def test_an_error_after_hides_nothing(self, walk, root, status, errors):
        done = walk(tree(Root=root), callbacks=SimpleNamespace(after_visit_node=lambda node: 1 / 0))
        assert (done.status, [type(error).__name__ for error in done.result.exceptions]) == (status, errors)

    def test_an_object_with_neither_method_is_refused(self):
        with pytest.raises(DefinitionError, match="before_visit_node"):
            load(tree(Root=leaf()), callbacks={"before_visit_node": print})


class TestCancelling:
    def test_mid_walk(self):
        started, recorder = threading.Event(), Recorder()
        actions = {"Wait": lambda action: started.set() or Signal("never")}
        source = tree(Root=act({"a": "Ok"}, goto("Hold")), Hold=act({"b": "Wait"}, goto("End")), End=leaf())
        run = load(source, actions=actions, callbacks=recorder).start({})
        assert started.wait(20)
        so_far = seen(run.snapshot())
        assert (so_far.status, so_far.node, so_far.last_action) == ("Running", "Hold", "a")
        run.cancel()
        done = seen(run.wait(20))
        assert (done.status, done.node, list(done.responses)) == ("Cancelled", "Hold", ["a"])
        assert recorder.calls[-1] == ("after", "Hold", "CANCEL", None)

    def test_before_the_walk(self):
        import anyio

        flow, results = load(tree(Root=act({"a": "Boom"}))), []
        flow.flow_execute_complete += results.append

        async def main():
            with anyio.CancelScope() as scope:
                scope.cancel()
                await flow.execute_async({})

        anyio.run(main)
        assert TreeOutcome.of(results[0]) == TreeOutcome("CancelledBeforeExecution")

    def test_by_an_action_which_undoes_returned_steps(self, walk):
        UNDONE.clear()
        actions = {"Drain": drain, "Quit": lambda action: action.cancel()}
        done = walk(tree(Root=act({"a": "Drain"}, goto("Quit")), Quit=act({"b": "Quit"})), actions=actions)
        assert (done.status, done.node, UNDONE) == ("Cancelled", "Quit", ["3"])


UNDONE = []


def undo(visit):
    UNDONE.append(visit.result)


def drain(action):
    return Call("drain", str, 3, undo=undo)
