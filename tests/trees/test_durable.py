"""Trees on an Engine: pausing, resuming, editing and going back."""

from collections import Counter
from types import SimpleNamespace

import pytest

from flowengine import Engine, ExecuteState, Signal, Sleep, StaticFlowService, UnsavableValue
from flowengine.durable.stores.sqlite import SqliteStore
from flowengine.trees import ActionResponse, NodeTimeout
from tests.trees.hosting import ACTIONS, BROKEN, LOG
from tests.trees.support import act, call, count, goto, leaf, load, seen, select, tree


def approval(**changes):
    nodes = {
        "Root": act({"first": "Note"}, goto("Wait")),
        "Wait": act(
            {"beside": "Note", "ask": "Ask"}, goto("Yes", "Py|Session.get_output('ask').output == 'yes'")
        ),
        "Yes": act({"last": {"Action": "Note", "Input": "Py|TreeInput"}}),
    }
    return tree(**{key: node for key, node in (nodes | changes).items() if node})


def nested(inner):
    return {"RootTree": tree(Root=act({"sub": call("Inner", {"n": "Py|TreeInput.n + 1"})})), "Inner": inner}


def test_a_pause_for_input(host, store_url):
    host.url = store_url
    paused = host.start(approval(), {"n": 1})
    assert (paused.state, paused.status, paused.node) == (ExecuteState.WAITING, "Running", "Wait")
    assert (paused.result.waiting_for, set(paused.responses)) == (("ask",), {"first", "beside"})
    done = host.signal("ask", "yes")
    assert (done.status, done.node, done.last.output) == ("RanToCompletion", "Yes", {"n": 1})
    assert (sorted(LOG), done.result.result) == (["ask", "beside", "first", "last"], done.last)


@pytest.mark.parametrize("supplied", ["listed", "function", "async function"])
def test_a_pause_inside_subroutines(host, store_url, supplied):
    async def find(name):
        return approval()

    host.url = store_url
    source = nested(tree(Root=act({"deeper": call("Deepest", "Py|TreeInput")})))
    subroutines = {"listed": {"Deepest": approval()}, "function": lambda name: approval()}.get(supplied, find)
    assert host.start(source, {"n": 1}, subroutines=subroutines).state is ExecuteState.WAITING
    assert host.check() == []
    done = host.signal("ask", "yes")
    assert (done.responses, sorted(LOG)) == (
        {"sub": ActionResponse("Success", 0, {"n": 2})},
        ["ask", "beside", "first", "last"],
    )


def test_a_run_that_has_not_begun(host):
    host.source = approval()
    with host.engine() as engine:
        assert seen(engine.start("tree", id="run")).status == "Initialized"
        engine.cancel("run")
    assert (host.work().status, LOG) == ("CancelledBeforeExecution", [])


def test_a_loop_that_pauses_each_time_round(host):
    previous = []

    def ask_again(action):
        previous.append(action.previous_response and action.previous_response.output)
        return Signal("again")

    host.start(
        tree(Root=act({"a": "Ask"}, goto("Root", "Py|Session.get_output('a').output < 3"))),
        actions={"Ask": ask_again},
    )
    states = [host.signal("again", number).state.name for number in (1, 2, 3)]
    assert (states, previous) == (["WAITING", "WAITING", "COMPLETE"], [None, 1, 2])


def test_an_action_may_return_a_workflow(host):
    host.start(tree(Root=act({"a": "Haggle"})))
    host.signal("bid", 1)
    assert host.signal("bid", 2).last.output == 3


def test_a_tree_inside_a_flow_resumes(host):
    flow = StaticFlowService(load(approval(), actions=ACTIONS).with_options(into="answer"), name="outer")
    with Engine(host.url, flows=[flow]) as engine:
        engine.execute(flow, {"n": 1}, id="run")
        engine.signal("run", "ask", "yes")
        assert engine.execute(flow, {"n": 1}, id="run").context["answer"].output == {"n": 1}


def test_attempts_back_offs_and_intermediates_survive_restarts(host):
    def poll(action):
        action.intermediates["polls"] = action.intermediates.get("polls", 0) + 1
        LOG.append((action.attempt, action.intermediates["polls"]))
        if action.attempt % 2:
            raise OSError
        return ActionResponse("Busy")

    policy = count(4, 60_000, RetryWhen="Py|Response.status == 'Busy'")
    action = {"Action": "Poll", "RetryPolicy": policy, "ContinuationOnRetryExhaustion": True}
    host.start(tree(Root=act({"a": action})), actions={"Poll": poll})
    assert (host.work(seconds=59).status, LOG) == ("Running", [(1, 1)])
    done = [host.work(seconds=60) for _ in range(3)][-1]
    assert (done.last.status, LOG) == ("RetryExhaustedOnAction", [(1, 1), (2, 2), (3, 3), (4, 4)])


def test_deadlines_survive_restarts(host):
    hour = 3_600_000
    root = act({"a": {"Action": "Ask", "Timeout": hour, "ContinuationOnTimeout": True}}, goto("Next"))
    host.start(tree(Root=root, Next=act({"b": "Ask", "c": "Ask"}, Timeout=hour)))
    assert [host.work(minutes=31).node for _ in range(3)] == ["Root", "Next", "Next"]
    done = host.work(minutes=31)
    assert (done.status, type(done.error), done.last.status) == (
        "TimeoutOnNode",
        NodeTimeout,
        "TimeoutOnAction",
    )
    assert host.retry().state is ExecuteState.WAITING
    host.signal("b")
    assert host.signal("c").status == "RanToCompletion"


def test_a_signal_sent_in_time_wins_however_late_a_worker_looks(host):
    host.start(tree(Root=act({"a": {"Action": "Ask", "Timeout": 60_000}}, Timeout=90_000)))
    with host.engine() as engine:
        engine.signal("run", "a", "in time")
    assert host.work(days=1).last.output == "in time"


def test_callbacks_are_told_of_a_resume_and_a_cancel(host):
    calls = []
    callbacks = SimpleNamespace(
        before_visit_node=lambda node: calls.append((node.key, node.resumed)),
        after_visit_node=lambda node: calls.append((node.key, node.outcome.name)),
    )
    host.start(tree(Root=act({"a": "Ask"}, goto("Next")), Next=act({"b": "Ask"})), callbacks=callbacks)
    host.signal("a")
    with host.engine() as engine:
        engine.cancel("run")
    assert host.work().status == "Cancelled"
    assert calls == [
        ("Root", False),
        ("Root", True),
        ("Root", "COMPLETE"),
        ("Next", False),
        ("Next", "CANCEL"),
    ]


def test_a_skip_on_resuming_does_not_drop_an_action_that_is_under_way(host):
    callbacks = SimpleNamespace(before_visit_node=lambda node: node.resumed and node.skip("seen already"))
    host.start(tree(Root=act({"a": "Ask"})), callbacks=callbacks)
    assert host.signal("a", "answer").last.output == "answer"


@pytest.mark.parametrize(
    "root", [act({"a": {"Action": "Lock", "RetryPolicy": count(3)}}), leaf("a", {"Output": "Py|lambda: 1"})]
)
def test_an_output_that_cannot_be_saved_fails_the_walk(host, root):
    done = host.start(tree(Root=root), actions={"Lock": lambda action: LOG.append(1) or iter(())})
    assert (done.status, type(done.error), done.responses, len(LOG) < 2) == (
        "Failed",
        UnsavableValue,
        {},
        True,
    )


def test_a_long_loop_does_not_grow_what_is_saved(host):
    actions = {"Nap": lambda action: LOG.append(1) or Sleep("nap", 60 * (len(LOG) % 50 == 0))}
    sizes = [len(host.start(tree(Root=act({"a": "Nap"}, goto("Root"))), actions=actions).result.kept)]
    sizes.append(len(host.work(seconds=60).result.kept))
    assert (len(LOG), sizes[0]) == (100, sizes[1])


def test_the_stored_form_which_later_releases_must_read(host):
    result = host.start(tree(Root=act({"a": "Ask"}, goto("Root"))), {"n": 1}).result
    assert result.position == ("RootTree", "Root", 0, "Running")
    assert dict(host.signal("a", 5).result.kept) == {
        "input": {"n": 1},
        "last": "a",
        "previous:a": ("Success", 0, 5, None),
    }


def test_a_reader_sees_the_node_whose_action_is_running(sqlite_url):
    def look(action):
        now = seen(engine.get(action.run_id))
        return now.status, now.node

    source = tree(Root=act({"a": "Look"}, goto("Pick")), Pick=select(goto("End")), End=act({"b": "Look"}))
    with Engine(sqlite_url) as engine:
        done = seen(engine.execute(load(source, actions={"Look": look})))
    assert [done.responses[key].output for key in "ab"] == [("Running", "Root"), ("Running", "End")]


@pytest.mark.parametrize("stops_at", [1, 2])
def test_a_node_that_was_cut_off_resumes_as_the_same_visit(host, stops_at):
    told, keys = [], []

    def stop_once(action):
        keys.append(action.idempotency_key)
        if len(keys) == stops_at:
            raise KeyboardInterrupt
        return action.previous_response is None

    source = tree(Root=act({"a": "Stop"}, goto("Root", "Py|Session.get_output('a').output")))
    callbacks = SimpleNamespace(before_visit_node=lambda node: told.append(node.resumed))
    host.source, host.options = source, {"actions": {"Stop": stop_once}, "callbacks": callbacks}
    with host.engine() as engine, pytest.raises(KeyboardInterrupt):
        engine.execute("tree", id="run")
    assert host.work().last.output is False
    assert (told, keys[stops_at]) == ([turn == stops_at for turn in range(3)], keys[stops_at - 1])


def test_an_action_node_costs_one_commit(sqlite_url, monkeypatch):
    def commits(length):
        nodes = {
            f"n{at}": act({f"a{at}": "Ok"}, goto(f"n{at + 1}", "Py|TreeInput.go")) for at in range(length)
        }
        made.clear()
        engine.execute(
            load(tree(**nodes, **{f"n{length}": leaf()}), start="n0", name=f"of {length}"), {"go": True}
        )
        return len(made)

    made, commit = [], SqliteStore.commit
    monkeypatch.setattr(SqliteStore, "commit", lambda *args: made.append(1) or commit(*args))
    with Engine(sqlite_url) as engine:
        assert commits(20) - commits(10) == 10


class TestEdits:
    def test_other_nodes_and_selectors_may_change(self, host):
        host.start(approval())
        wait = act({"ask": "Ask", "added": "Note"}, goto("New"))
        host.source = approval(Root=select(goto("New")), Wait=wait, Yes=None, New=leaf())
        assert host.check() == []
        done = host.signal("ask")
        assert (done.node, sorted(LOG)) == ("New", ["added", "ask", "beside", "first"])

    @pytest.mark.parametrize("wrap", [lambda source: source, nested], ids=["top", "subroutine"])
    @pytest.mark.parametrize(
        ("changes", "reason"),
        [
            ({"Root": leaf(), "Wait": None}, "node 'Wait' of tree"),
            ({"Wait": act({"renamed": "Ask"})}, "action 'ask' of node 'Wait'"),
            ({"Wait": select(goto("Yes"))}, "action 'ask' of node 'Wait'"),
        ],
    )
    def test_losing_its_place_holds_the_run_and_loses_nothing(self, host, wrap, changes, reason):
        host.start(wrap(approval()), {"n": 1})
        host.source = wrap(approval(**changes))
        assert [reason in found for found in host.check()] == [True]
        held = host.signal("ask", "yes")
        assert (held.state, reason in held.result.reason) == (ExecuteState.HELD, True)
        host.source = wrap(approval())
        assert (host.work().status, sorted(LOG)) == ("RanToCompletion", ["ask", "beside", "first", "last"])

    def test_a_subroutine_that_is_gone_holds_the_run(self, host):
        host.start(nested(approval()), {"n": 1})
        host.source = {"RootTree": tree(Root=act({"sub": call("Other")})), "Other": tree(Root=leaf())}
        assert "subroutine 'Inner'" in host.signal("ask").result.reason

    def test_a_held_run_can_be_moved(self, host):
        host.start(approval())
        host.source = approval(Root=leaf(), Wait=None)
        assert host.signal("ask").state is ExecuteState.HELD
        assert (host.retry("Yes").status, LOG[-1]) == ("RanToCompletion", "last")


class TestRetrying:
    CHAIN = tree(
        Root=act({"a": "Note"}, goto("Mid")), Mid=act({"b": "Note"}, goto("End")), End=act({"c": "Note"})
    )

    @pytest.mark.parametrize("wrap", [lambda source: source, nested], ids=["top", "subroutine"])
    @pytest.mark.parametrize(("from_step", "again"), [(None, "c"), ("End", "c"), ("Mid", "bc")])
    def test_from_the_failure_or_from_a_node(self, host, wrap, from_step, again):
        BROKEN.add("c")
        assert host.start(wrap(self.CHAIN), {"n": 1}).status == "TimeoutOnAction"
        BROKEN.clear()
        assert (host.retry(from_step).status, "".join(LOG)) == ("RanToCompletion", "abc" + again)

    @pytest.mark.parametrize(("from_step", "log"), [("Root", "xabcxabc"), ("Inner/Root", "xabcabc")])
    def test_a_key_that_caller_and_subroutine_share(self, host, from_step, log):
        BROKEN.add("c")
        outer = tree(Root=act({"x": "Note"}, goto("Call")), Call=act({"sub": call("Inner")}))
        host.start({"RootTree": outer, "Inner": self.CHAIN})
        BROKEN.clear()
        assert (host.retry(from_step).status, "".join(LOG)) == ("RanToCompletion", log)

    def test_an_edited_selector_is_tried_again_without_the_actions(self, host):
        assert (
            host.start(tree(Root=act({"a": "Note"}, goto("", "Py|1")))).status
            == "Failed_EvaluateDynamicProperty"
        )
        host.source = tree(Root=act({"a": "Note"}, goto("", "Py|True")))
        assert (host.retry().status, LOG) == ("RanToCompletion", ["a"])

    def test_an_action_gets_its_attempts_and_its_time_again(self, host):
        BROKEN.add("a")
        host.start(tree(Root=act({"a": {"Action": "Note", "RetryPolicy": count(2), "Timeout": 60_000}})))
        host.clock.advance(hours=1)
        assert (host.retry().status, LOG) == ("TimeoutOnAction", ["a"] * 4)

    def test_a_returned_step_that_failed_is_resumed(self, host):
        actions = {"Ask": lambda action: LOG.append("ask") or Signal("a", timeout=60)}
        host.start(tree(Root=act({"a": "Ask"})), actions=actions)
        assert host.work(seconds=61).status == "TimeoutOnAction"
        assert (host.retry().state, LOG) == (ExecuteState.WAITING, ["ask"])

    def test_a_revisit_has_new_idempotency_keys(self, host):
        def fail(action):
            LOG.append(action.idempotency_key)
            raise OSError

        host.start(tree(Root=act({"a": "Fail"})), actions={"Fail": fail})
        host.retry()
        host.retry("Root")
        assert list(Counter(LOG).values()) == [2, 1]

    @pytest.mark.parametrize("wrap", [lambda source: source, nested], ids=["top", "subroutine"])
    @pytest.mark.parametrize("from_step", [None, "Reserve", "End"])
    def test_what_was_undone_is_done_again_once(self, host, wrap, from_step):
        BROKEN.add("c")
        nodes = {"Reserve": act({"r": "Reserve"}, goto("Wait")), "Wait": act({"w": "Ask"}, goto("End"))}
        host.start(wrap(tree(Root=select(goto("Reserve")), **nodes, End=act({"c": "Note"}))), {"n": 1})
        assert (host.signal("w").state, LOG) == (ExecuteState.FAIL, ["do r", "w", "c", "undo r"])
        BROKEN.clear()
        host.retry(from_step)
        assert LOG[4:] == ["do r", "w" if from_step == "Reserve" else "c"]
