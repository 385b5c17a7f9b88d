import json
import threading

import anyio
import pytest

from flowengine import Sleep
from flowengine.trees import ActionFailed, ActionResponse, WalkLimitExceeded
from tests.trees.support import Recorder, act, call, count, goto, leaf, load, refusal, seen, select, tree

DOUBLE = tree(Start=leaf("sum", {"Status": "Doubled", "Output": "Py|TreeInput * 2"})) | {
    "RootTreeNodeKey": "Start"
}
CALLER = tree(Root=act({"sub": call("Double", "Py|TreeInput.n")}))


def test_from_a_dictionary(walk):
    recorder = Recorder()
    done = walk({"RootTree": CALLER, "Double": DOUBLE}, {"n": [1]}, callbacks=recorder)
    assert (done.responses, done.node) == ({"sub": ActionResponse("Doubled", 0, [1, 1])}, "Root")
    assert recorder.path == ["Root", "Start"]


def test_from_a_folder(walk, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "Double.JSON5").write_text(json.dumps(DOUBLE))
    (tmp_path / "main.json").write_text(json.dumps({"Main": CALLER, "Spare": DOUBLE}))
    for ignored in (".hidden.json", "notes.txt", "tree.schema.json"):
        (tmp_path / ignored).write_text("not a tree")
    assert walk(tmp_path, {"n": 2}, entry="Main").last.output == 4
    assert walk(tmp_path / "main.json", {"n": 3}, entry="Main", subroutines=tmp_path).last.output == 6


def test_from_a_host_function(walk, tmp_path):
    asked = []
    (tmp_path / "any.json").write_text(json.dumps(DOUBLE))

    async def by_path(name, file_path):
        asked.append((name, file_path))
        return tmp_path / file_path

    action = {
        "Action": "SubroutineAction",
        "Input": {"TreeName": "Py|'D'", "TreeInput": 2, "TreeFilePath": "any.json"},
    }
    assert walk(tree(Root=act({"sub": action})), subroutines=by_path).last.output == 4
    assert asked == [("D", "any.json")]
    assert walk(CALLER, {"n": 1}, subroutines=lambda name: DOUBLE).last.output == 2
    own = load(tree(Root=leaf("sum", {"Output": "Py|UserContext"})), user_context="its own")
    assert walk(CALLER, user_context="the caller's", subroutines=lambda name: own).last.output == "its own"


def test_a_host_function_that_raises_is_a_failed_attempt(walk):
    answers = iter([None, DOUBLE])
    source = tree(Root=act({"sub": call("Double", 4, RetryPolicy=count(2))}))
    assert walk(source, subroutines=lambda name: next(answers)).last.output == 8
    done = walk(source, subroutines={}.__getitem__)
    assert (done.status, type(done.error.__cause__)) == ("TimeoutOnAction", KeyError)


def test_names_are_checked_when_loading():
    assert "no tree called 'Double'. Did you mean 'Dubble'?" in str(
        refusal({"RootTree": CALLER, "Dubble": DOUBLE})
    )
    assert "already in" in str(
        refusal({"RootTree": CALLER, "Double": DOUBLE}, subroutines={"Double": DOUBLE})
    )
    assert "Pick one with `entry=`: 'A', 'B'" in str(refusal({"A": DOUBLE, "B": DOUBLE}))


def test_a_subroutine_has_its_own_responses_and_answers_with_its_status_if_it_has_none(walk):
    child = tree(Root=select(goto("", "C#|Session.GetLastActionResponse() != null")))
    source = {
        "RootTree": tree(Root=act({"a": "Ok"}, goto("Call")), Call=act({"sub": call("Child")})),
        "Child": child,
    }
    assert walk(source).last == ActionResponse("RanToCompletion_NoChildMatched")


def test_a_retry_continues_the_subroutine_and_a_revisit_starts_a_new_one(walk):
    log = []

    def flaky(action):
        log.append("flaky")
        if len(log) == 2:
            raise OSError

    root = act({"sub": call("Child", RetryPolicy=count(2))}, goto("Root", "Py|len(UserContext) < 4"))
    child = tree(Root=act({"first": "First"}, goto("Next")), Next=act({"second": "Flaky"}))
    actions = {"First": lambda action: log.append("first"), "Flaky": flaky}
    done = walk({"RootTree": tree(Root=root), "Child": child}, actions=actions, user_context=log)
    assert (done.status, log) == (
        "RanToCompletion_NoChildMatched",
        ["first", "flaky", "flaky", "first", "flaky"],
    )


@pytest.mark.parametrize(
    ("child", "status"),
    [
        (act({"a": "Boom"}), "RanToCompletion"),
        (act({"a": "Unregistered"}), "RanToCompletion"),
        (act({"a": "Ok"}, Timeout=0), "RanToCompletion"),
        (select(goto("", "Py|1")), "Failed_EvaluateDynamicProperty"),
    ],
)
def test_which_failures_of_a_subroutine_the_flag_covers(walk, child, status):
    root = act({"sub": call("Child", ContinuationOnRetryExhaustion=True)})
    assert walk({"RootTree": tree(Root=root), "Child": tree(Root=child)}).status == status


def test_the_cause_of_a_failure_leads_into_the_subroutine(walk):
    done = walk({"RootTree": tree(Root=act({"sub": call("Child")})), "Child": tree(Root=act({"a": "Boom"}))})
    assert (type(done.error), type(done.error.__cause__)) == (ActionFailed, ActionFailed)
    assert "ValueError: boom" in str(done.error)


def test_a_timeout_stops_the_subroutine(walk, clock):
    ran = []
    root = act({"sub": call("Child", Timeout=60_000, ContinuationOnTimeout=True)})
    child = tree(Root=act({"nap": "Nap"}, goto("Next")), Next=act({"a": "Note"}))
    actions = {"Nap": lambda action: Sleep("nap", 3600), "Note": ran.append}
    done = walk({"RootTree": tree(Root=root), "Child": child}, actions=actions, clock=clock)
    assert (done.last.status, ran) == ("TimeoutOnAction", [])


def test_subroutines_run_beside_each_other_and_ordinary_actions(walk):
    together = threading.Barrier(3, timeout=20)
    root = act({"x": call("Child", 1), "y": call("Child", 2), "z": "Meet"})
    child = tree(Root=act({"a": "Meet"}, goto("End")), End=leaf("end", {"Output": "Py|TreeInput"}))
    done = walk(
        {"RootTree": tree(Root=root), "Child": child}, actions={"Meet": lambda action: together.wait()}
    )
    assert (done.responses["x"].output, done.responses["y"].output) == (1, 2)


def test_recursion_up_to_the_limit(walk):
    down = act(
        {"sub": call("RootTree", {"n": "Py|TreeInput.n - 1"}, Timeout=60_000)}, goto("Add"), Timeout=60_000
    )
    source = tree(
        Root=select(goto("Down", "Py|TreeInput.n > 0"), goto("Zero")),
        Down=down,
        Zero=leaf("zero", {"Output": 0}),
        Add=leaf("add", {"Output": "Py|TreeInput.n + Session.get_output('sub').output"}),
    )
    assert walk(source, {"n": 32}, callbacks=Recorder()).last.output == 528
    done = walk(source, {"n": 33})
    assert (done.status, type(done.error)) == ("Failed", WalkLimitExceeded)


def test_recursion_that_doubles_is_stopped_whatever_its_retries(walk):
    again = call("RootTree", RetryPolicy=count(5), ContinuationOnRetryExhaustion=True)
    assert type(walk(tree(Root=act({"x": again, "y": again}))).error) is WalkLimitExceeded


def test_cancelling_the_run_stops_the_subroutine_before_the_run_ends():
    began, log = threading.Event(), []

    async def hang(action):
        began.set()
        try:
            await anyio.sleep_forever()
        finally:
            log.append("cleaned up")

    child = tree(Root=act({"a": "Hang"}, goto("Next")), Next=act({"b": "Note"}))
    root = act({"sub": call("Child", RetryPolicy=count(3), ContinuationOnRetryExhaustion=True)})
    run = load(
        {"RootTree": tree(Root=root), "Child": child}, actions={"Hang": hang, "Note": log.append}
    ).start({})
    assert began.wait(20)
    run.cancel()
    done = seen(run.wait(20))
    assert (done.status, done.responses, log) == ("Cancelled", {}, ["cleaned up"])
