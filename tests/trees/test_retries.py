"""Retry policies, timeouts, continuation flags and parallel actions."""

import asyncio
import threading
from types import SimpleNamespace

import anyio
import pytest

from flowengine import ExecuteState, Signal, Sleep, StaticFlowStep, StepTimeout
from flowengine.trees import (
    ActionFailed,
    ActionResponse,
    ActionTimeout,
    EvaluationError,
    NodeTimeout,
    ResponseRejected,
)
from tests.trees.support import act, count, goto, leaf, load, seen, tree


@pytest.fixture
def failing(walk, clock):
    """Walks one action that always fails. Gives the outcome, and the milliseconds at which it was tried."""

    def failing(**fields):
        began, times = clock.now(), []

        def fail(action):
            times.append(round((clock.now() - began).total_seconds() * 1000))
            raise ValueError(f"attempt {action.attempt}")

        root = act({"a": {"Action": "Fail", **fields}}, goto("End"))
        done = walk(tree(Root=root, End=leaf()), actions={"Fail": fail}, clock=clock)
        done.elapsed = round((clock.now() - began).total_seconds() * 1000)
        return done, times

    return failing


def backoff(kind, first, longest=0):
    return {"Type": kind, "MinBackoffMs": first, "MaxBackoffMs": longest}


@pytest.mark.parametrize(
    ("fields", "times", "error"),
    [
        ({}, [0], ActionFailed),
        ({"RetryPolicy": {"Type": "None", "MaxRetryCount": 5}}, [0], ActionFailed),
        ({"RetryPolicy": {"Type": "FixedCount"}}, [0], ActionFailed),
        ({"RetryPolicy": count(3, 100)}, [0, 100, 200], ActionFailed),
        ({"RetryPolicy": count(2, 90_000)}, [0, 90_000], ActionFailed),
        ({"RetryPolicy": count(2, 6000), "Timeout": 7000}, [0, 6000], ActionFailed),
        ({"RetryPolicy": count(9, 3000), "Timeout": 9000}, [0, 3000, 6000], ActionTimeout),
        (
            {"RetryPolicy": backoff("FixedInterval", 4000, 1), "Timeout": "10000"},
            [0, 4000, 8000],
            ActionTimeout,
        ),
        (
            {"RetryPolicy": backoff("ExponentialBackoff", 1000, 5000), "Timeout": "Py|20000.4"},
            [0, 2000, 6000, 11000, 16000],
            ActionTimeout,
        ),
        ({"RetryPolicy": backoff(2, 1000), "Timeout": 31000}, [0, 2000, 6000, 14000, 30000], ActionTimeout),
    ],
)
def test_when_attempts_are_made(failing, fields, times, error):
    done, tried = failing(**fields)
    assert (tried, done.status, type(done.error)) == (times, "TimeoutOnAction", error)
    assert done.elapsed == times[-1], "a timeout that the next wait would pass is declared at once"
    assert f"ValueError: attempt {len(times)}" in str(done.error)
    assert repr(done.error.__cause__) == repr(ValueError(f"attempt {len(times)}"))


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"RetryPolicy": count(2), "ContinuationOnRetryExhaustion": True}, "RetryExhaustedOnAction"),
        ({"ContinuationOnRetryExhaustion": True}, "RetryExhaustedOnAction"),
        ({"RetryPolicy": count(2, 9000), "Timeout": 9000, "ContinuationOnTimeout": True}, "TimeoutOnAction"),
    ],
)
def test_a_flag_stores_a_response_with_the_cause_and_carries_on(failing, fields, status):
    done, _ = failing(**fields)
    assert (done.status, done.node, done.last) == ("RanToCompletion", "End", ActionResponse(status))
    assert "ValueError: attempt" in done.last.error


@pytest.mark.parametrize(
    "fields",
    [
        {"RetryPolicy": count(2), "Timeout": 9000, "ContinuationOnTimeout": True},
        {
            "RetryPolicy": backoff("FixedInterval", 5000),
            "Timeout": 9000,
            "ContinuationOnRetryExhaustion": True,
        },
    ],
)
def test_neither_flag_covers_the_other_outcome(failing, fields):
    done, _ = failing(**fields)
    assert (done.status, done.responses) == ("TimeoutOnAction", {})


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"Timeout": 0}, "TimeoutOnAction"),
        ({"Timeout": 0, "ContinuationOnTimeout": True}, "RanToCompletion"),
        ({"Timeout": "Py|-2"}, "Failed"),
        ({"Timeout": "Py|None"}, "Failed_EvaluateDynamicProperty"),
        ({"RetryPolicy": count(0), "ContinuationOnRetryExhaustion": True}, "TimeoutOnAction"),
        (
            {"Input": {"a": "Py|1 / 0"}, "RetryPolicy": count(3), "ContinuationOnRetryExhaustion": True},
            "Failed_EvaluateDynamicProperty",
        ),
    ],
)
def test_actions_that_never_start(failing, fields, status):
    done, tried = failing(**fields)
    assert (done.status, tried) == (status, [])


def test_each_attempt_has_a_fresh_input_and_the_same_intermediates_and_key(walk):
    evaluated, log = [], []

    class Host:
        def next(self, what):
            evaluated.append(what)
            return 60_000 + len(evaluated)

    def flaky(action):
        log.append((action.attempt, action.input["n"], action.intermediates, action.idempotency_key))
        action.intermediates = action.attempt
        if action.attempt < 3:
            raise OSError
        return "done"

    action = {
        "Action": "Flaky",
        "RetryPolicy": backoff("FixedInterval", 1),
        "Timeout": "Py|UserContext.next('t')",
    }
    action |= {"Properties": {"n": "Py|UserContext.next('p')"}, "Input": {"n": "Py|UserContext.next('i')"}}
    done = walk(tree(Root=act({"a": action})), actions={"Flaky": flaky}, user_context=Host())
    assert (done.last.output, "".join(evaluated)) == ("done", "tipipip")
    assert [entry[:3] for entry in log] == [(1, 60_002, {}), (2, 60_004, 1), (3, 60_006, 2)]
    assert len({entry[3] for entry in log}) == 1


@pytest.mark.parametrize(
    "error", [TimeoutError(), NodeTimeout("x"), EvaluationError("x"), asyncio.CancelledError()]
)
def test_an_error_of_the_host_is_not_taken_for_the_walks_own(walk, error):
    def fail(action):
        raise error

    action = {
        "Action": "Fail",
        "RetryPolicy": count(2),
        "Timeout": 60_000,
        "ContinuationOnRetryExhaustion": True,
    }
    assert walk(tree(Root=act({"a": action})), actions={"Fail": fail}).last.status == "RetryExhaustedOnAction"


@pytest.fixture(params=["blocking", "async"])
def stuck(request):
    release = threading.Event()

    async def sleep(action):
        await anyio.sleep_forever()

    yield {"Stuck": sleep if request.param == "async" else lambda action: release.wait(60)}
    release.set()


def test_a_timeout_cuts_an_attempt_short_and_is_not_retried(walk, stuck):
    action = {"Action": "Stuck", "Timeout": 30, "RetryPolicy": count(1000)}
    done = walk(tree(Root=act({"a": action})), actions=stuck)
    assert (done.status, type(done.error), done.responses) == ("TimeoutOnAction", ActionTimeout, {})
    root = act({"a": action | {"ContinuationOnTimeout": True}}, goto("End"))
    done = walk(tree(Root=root, End=act({"b": "Ok"})), actions=stuck)
    assert (done.node, done.responses["a"]) == ("End", ActionResponse("TimeoutOnAction"))


def test_no_flag_softens_a_node_timeout(walk, stuck):
    action = {"Action": "Stuck", "Timeout": 60_000, "ContinuationOnTimeout": True}
    for actions in ({"a": action}, {"a": action, "b": action}):
        done = walk(tree(Root=act(actions, Timeout=30)), actions=stuck)
        assert (done.status, type(done.error), done.responses) == ("TimeoutOnNode", NodeTimeout, {})


def test_a_node_timeout_covers_back_offs_but_not_callbacks_or_selectors(walk, clock):
    class Slow:
        def before_visit_node(self, node):
            self.wait()

        def wait(self):
            clock.advance(hours=1)
            return True

    root = act({"a": "Ok"}, goto("Next", "Py|UserContext.wait()"), Timeout=60_000)
    late = act({"b": {"Action": "Boom", "RetryPolicy": backoff("FixedInterval", 25_000)}}, Timeout="C#|60000")
    done = walk(tree(Root=root, Next=late), callbacks=Slow(), user_context=Slow(), clock=clock)
    assert (done.status, done.node, list(done.responses)) == ("TimeoutOnNode", "Next", ["a"])


def test_the_actions_of_a_node_run_side_by_side(walk):
    together = threading.Barrier(20, timeout=20)
    actions = {"Meet": lambda action: together.wait()}
    done = walk(tree(Root=act({f"a{n}": "Meet" for n in range(20)})), actions=actions)
    assert sorted(response.output for response in done.responses.values()) == list(range(20))


def test_a_failure_cancels_its_siblings_waits_for_them_and_keeps_earlier_responses(walk):
    log, slow_began, ok_ended = [], threading.Event(), threading.Event()

    async def slow(action):
        slow_began.set()
        try:
            await anyio.sleep_forever()
        finally:
            log.append("cleaned up")

    def fail(action):
        assert slow_began.wait(20) and ok_ended.wait(20)
        raise ValueError

    flow = load(
        tree(Root=act({"ok": "Ok", "slow": "Slow", "fail": "Fail"})), actions={"Slow": slow, "Fail": fail}
    )
    flow.step_complete += lambda event: event.step_name == "ok" and ok_ended.set()
    done = walk(flow)
    assert (done.status, list(done.responses), log) == ("TimeoutOnAction", ["ok"], ["cleaned up"])
    assert [failure.path for failure in done.result.failures] == [("Root", "fail")]


def test_a_sibling_that_fails_as_it_is_stopped_does_not_decide_the_status(walk):
    began = threading.Event()

    async def resentful(action):
        began.set()
        try:
            await anyio.sleep_forever()
        finally:
            raise OSError("cut off")

    late = {"Action": "Ok", "Input": {"n": "Py|UserContext.wait(20) / 0"}}
    host = SimpleNamespace(wait=began.wait)
    done = walk(tree(Root=act({"a": "Resent", "b": late})), actions={"Resent": resentful}, user_context=host)
    assert done.status == "Failed_EvaluateDynamicProperty"
    assert [type(error.__cause__) for error in done.result.exceptions] == [OSError, ZeroDivisionError]


class TestRetryWhen:
    def poll(self, walk, attempts, **fields):
        keys = []

        def poll(action):
            keys.append(action.idempotency_key)
            action.intermediates["n"] = action.intermediates.get("n", 0) + 1
            return ActionResponse("Ready" if action.intermediates["n"] == 3 else "Busy")

        policy = count(attempts, RetryWhen='C#|Response.Status == "Busy"')
        return walk(
            tree(Root=act({"a": {"Action": "Poll", "RetryPolicy": policy, **fields}})), actions={"Poll": poll}
        ), keys

    def test_a_response_that_is_turned_down_is_asked_for_anew(self, walk):
        done, keys = self.poll(walk, 5)
        assert (done.last.status, len(set(keys))) == ("Ready", 3)

    def test_it_can_exhaust_the_attempts(self, walk):
        done, _ = self.poll(walk, 2)
        assert (type(done.error), type(done.error.__cause__)) == (ActionFailed, ResponseRejected)
        done, _ = self.poll(walk, 2, ContinuationOnRetryExhaustion=True)
        assert (done.last.status, "'Busy'" in done.last.error) == ("RetryExhaustedOnAction", True)


class TestReturnedSteps:
    def test_a_signal_pauses_the_walk_and_its_payload_is_the_output(self):
        async def ask(action):
            return Signal("approval")

        root = act({"ask": "Ask"}, goto("Yes", "C#|Session.GetLastActionResponse().Output.ok"))
        run = load(tree(Root=root, Yes=leaf()), actions={"Ask": ask}).start({})
        run.signal("approval", {"ok": True})
        assert seen(run.wait(20)).node == "Yes"

    def test_the_actions_timeout_covers_it(self, walk, clock):
        action = {"Action": "Nap", "Timeout": 60_000, "ContinuationOnTimeout": True}
        done = walk(
            tree(Root=act({"a": action})), actions={"Nap": lambda action: Sleep("nap", 3600)}, clock=clock
        )
        assert done.last.status == "TimeoutOnAction"

    def test_its_failure_is_a_failed_attempt(self, walk, clock):
        asked = []
        actions = {"Nap": lambda action: asked.append(action.attempt) or Sleep("nap", 3600, timeout=60)}
        done = walk(
            tree(Root=act({"a": {"Action": "Nap", "RetryPolicy": count(2)}})), actions=actions, clock=clock
        )
        assert (asked, type(done.error.__cause__)) == ([1, 2], StepTimeout)

    @pytest.mark.parametrize(
        ("options", "status"), [({"optional": True}, "Failure"), ({"when": bool}, "Skipped")]
    )
    def test_one_that_gives_no_result_still_leaves_a_response(self, walk, options, status):
        done = walk(
            tree(Root=act({"a": "Try"})), actions={"Try": lambda action: StaticFlowStep("x", len, **options)}
        )
        assert (done.state, done.last.status) == (ExecuteState.COMPLETE, status)
