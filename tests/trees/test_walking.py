"""Node types, selectors, statuses and cycles."""

import threading
from types import SimpleNamespace

import pytest

from flowengine import (
    DefinitionError,
    ExecuteState,
    FlowError,
    Sleep,
    StaticFlowService,
    StaticFlowStep,
)
from flowengine.testing import execute_with_crashes
from flowengine.trees import ActionResponse, EvaluationError, TreeOutcome, WalkLimitExceeded
from tests.trees.support import (
    Recorder,
    act,
    call,
    count,
    evaluate,
    goto,
    leaf,
    load,
    refusal,
    seen,
    select,
    tree,
)


def test_the_first_true_selector_wins_and_later_ones_are_not_evaluated(walk):
    root = select(goto("A", "Py|TreeInput.n == 1"), goto("B", "C#|TreeInput.n == 2"), goto("A", "Py|1 / 0"))
    done = walk(tree(Root=root, A=leaf(), B=leaf()), {"n": 2})
    assert (done.status, done.node, done.state) == ("RanToCompletion", "B", ExecuteState.COMPLETE)


@pytest.mark.parametrize(
    ("condition", "node"), [("", "A"), ("  ", "A"), (True, "A"), ("true", "A"), (False, "B"), ("False", "B")]
)
def test_blank_and_literal_conditions(walk, condition, node):
    assert walk(tree(Root=select(goto("A", condition), goto("B")), A=leaf(), B=leaf())).node == node


@pytest.mark.parametrize(
    "condition", ["Py|1", "Py|TreeInput.missing", 'C#|"true"', "Py|not TreeInput.missing"]
)
def test_a_condition_has_no_truthiness(walk, condition):
    done = walk(tree(Root=select(goto("A", condition)), A=leaf()))
    assert (done.status, done.node) == ("Failed_EvaluateDynamicProperty", "Root")
    assert isinstance(done.error, EvaluationError)
    assert "$.Tree.Root.ChildSelector[0].ShouldSelect" in str(done.error)


@pytest.mark.parametrize(
    ("root", "status"),
    [
        (leaf(), "RanToCompletion"),
        (act({"a": "Ok"}), "RanToCompletion"),
        (select(goto("")), "RanToCompletion"),
        (act({}), "RanToCompletion"),
        (select(goto("Root", False)), "RanToCompletion_NoChildMatched"),
        (select(), "RanToCompletion_NoChildMatched"),
        (act({"a": "Ok"}, ChildSelector=[]), "RanToCompletion_NoChildMatched"),
        ({"Type": "Unknown", "ChildSelector": [goto("Root", False)]}, "RanToCompletion_NoChildMatched"),
        (
            {"Type": "Leaf", "ChildSelector": [goto("Root")], "Actions": {"a": {"Action": "Boom"}}},
            "RanToCompletion",
        ),
        (select(goto(""), Actions={"a": {"Action": "Boom"}}, Timeout=0), "RanToCompletion"),
    ],
)
def test_how_a_walk_ends(walk, root, status):
    done = walk(tree(Root=root))
    assert (done.status, done.node, done.state) == (status, "Root", ExecuteState.COMPLETE)


def test_the_start_node(walk):
    source = tree(A=leaf(), B=leaf()) | {"RootTreeNodeKey": "A"}
    assert (walk(source).node, walk(source, start="B").node) == ("A", "B")


def test_an_unregistered_action_stops_its_node_before_any_sibling_starts(walk):
    ran = []
    done = walk(tree(Root=act({"a": "Note", "b": "Notes"})), actions={"Note": ran.append})
    assert (done.status, ran) == ("Failed_ActionNotFound", [])
    assert "Did you mean 'Note'?" in str(done.error)


def test_a_response_that_says_failure_is_an_answer(walk):
    calls = []

    def refuse(action):
        calls.append(action.attempt)
        return ActionResponse("Failure", 7, "no")

    action = {"Action": "Refuse", "RetryPolicy": {"Type": "FixedCount", "MaxRetryCount": 3}}
    root = act({"a": action}, goto("Sad", 'C#|Session.GetOutput("a").StatusCode == 7'))
    done = walk(tree(Root=root, Sad=leaf()), actions={"Refuse": refuse})
    assert (done.node, calls, done.result.result) == ("Sad", [1], ActionResponse("Failure", 7, "no"))


def test_what_an_action_is_told(walk):
    told = {}

    def look(action):
        names = "input properties user_context tree_name node_key action_key action_name attempt previous_response"
        told.update({name: getattr(action, name) for name in names.split()}, run_id=action.run_id)
        action.context["seen"] = True

    action = {"Action": "Look", "Input": {"n": "Py|TreeInput.n + 1"}, "Properties": {"p": ["C#|UserContext"]}}
    done = walk(tree(Root=act({"key": action})), {"n": 1}, actions={"Look": look}, user_context="me")
    assert told == {
        "input": {"n": 2},
        "properties": {"p": ["me"]},
        "user_context": "me",
        "tree_name": "RootTree",
        "node_key": "Root",
        "action_key": "key",
        "action_name": "Look",
        "attempt": 1,
        "previous_response": None,
        "run_id": done.result.id,
    }
    assert (done.last, done.result.context["seen"]) == (ActionResponse("Success"), True)


def test_tree_input_stays_as_it_began_while_context_moves_on(walk):
    def edit(action):
        action.context["items"].append(2)
        action.input["items"].append(3)

    root = act({"a": {"Action": "Edit", "Input": "Py|TreeInput"}}, goto("End"))
    end = leaf("end", {"Output": "Py|[TreeInput.items, Context.items]"})
    assert walk(tree(Root=root, End=end), {"items": [1]}, actions={"Edit": edit}).last.output == [[1], [1, 2]]


@pytest.mark.parametrize(
    ("summary", "response"),
    [
        (
            {"Status": "Done", "StatusCode": "Py|1 + 1", "Output": [1, "C#|2"]},
            ActionResponse("Done", 2, [1, 2]),
        ),
        ({"Output": True}, ActionResponse(None, 0, True)),
        ({}, ActionResponse()),
        ("Py|{'Status': 'Made'}", ActionResponse("Made")),
    ],
)
def test_leaf_summaries(walk, summary, response):
    done = walk(tree(Root=leaf("sum", summary)))
    assert (done.last, done.last_action) == (response, "sum")


@pytest.mark.parametrize(
    "summary", ["C#|Session.GetLastActionResponse()", "Py|{'Extra': 1}", {"StatusCode": "x"}]
)
def test_a_summary_that_is_no_response_is_an_evaluation_error(walk, summary):
    done = walk(tree(Root=leaf("sum", summary)))
    assert (done.status, done.responses) == ("Failed_EvaluateDynamicProperty", {})


def test_a_revisit_runs_every_action_again_with_its_previous_response(walk):
    log = []

    def tick(action):
        log.append(
            (
                action.previous_response,
                action.input["last"],
                dict(action.intermediates),
                action.idempotency_key,
            )
        )
        action.intermediates["dirty"] = True
        return 1 + (action.previous_response.output if action.previous_response else 0)

    quiet = []
    ticking = {"Action": "Tick", "Input": {"last": "C#|Session.GetLastActionResponse()"}}
    root = act({"tick": ticking}, goto("Other", "Py|Session.get_output('tick').output == 1"), goto("End"))
    nodes = tree(Root=root, Other=act({"x": "Quiet", "y": "Quiet"}, goto("Root")), End=leaf())
    done = walk(nodes, actions={"Tick": tick, "Quiet": lambda action: quiet.append(1)})
    assert (done.node, done.responses["tick"].output, len(quiet)) == ("End", 2, 2)
    assert [entry[:3] for entry in log] == [
        (None, None, {}),
        (ActionResponse("Success", 0, 1), {"Status": "Success", "StatusCode": 0, "Output": None}, {}),
    ]
    assert log[0][3] != log[1][3]


def test_on_a_loop_to_itself_the_last_response_is_null_and_none_does_not_stop_siblings(walk):
    lasts = []
    noting = {"Action": "Note", "Input": {"last": 'C#|Session.GetOutput("a")'}}
    root = act({"a": noting, "b": "Ok"}, goto("Root", "Py|len(UserContext) < 3"))
    walk(
        tree(Root=root),
        actions={"Note": lambda action: lasts.append(action.input["last"])},
        user_context=lasts,
    )
    assert lasts == [None] * 3


def test_cache_vars_are_evaluated_once_after_the_actions_and_only_selectors_see_them(walk):
    calls = []
    host = SimpleNamespace(roll=lambda: calls.append(1) or len(calls))
    root = act(
        {"a": {"Action": "Ok", "Input": {"cache": "C#|Cache"}}},
        goto("A", "C#|Cache.roll == 2"),
        goto(
            "B",
            'C#|Cache.roll == 1 && Cache.status == "Success" && Cache.other == null && Cache.nope == null',
        ),
        CacheVars={
            "roll": "C#|UserContext.Roll()",
            "status": 'C#|Session.GetOutput("a").Status',
            "other": "C#|Cache",
        },
    )
    done = walk(tree(Root=root, A=leaf(), B=leaf("b", {"Output": "C#|Cache"})), user_context=host)
    assert (done.node, calls) == ("B", [1])
    assert (done.responses["a"].output, done.last.output) == ({"cache": None}, None)


def test_external_executors(walk):
    async def shout(text, visit):
        return f"{text.upper()} {visit.cancelled}"

    executors = {
        "Ex|": shout,
        "Ex": lambda text: "second",
        "Yes|": lambda text: "true",
        "Ms|": lambda text: text,
    }
    action = {"Action": "Ok", "Input": {"a": "Ex|hi", "b": "Exit", "c": "Py|'Ex|no'"}, "Timeout": "Ms|9000"}
    done = walk(tree(Root=act({"a": action}, goto("End", "Yes|")), End=leaf()), executors=executors)
    assert (done.node, done.last.output) == ("End", {"a": "HI False", "b": "second", "c": "Ex|no"})
    assert walk(tree(Root=leaf("a", {"Output": "Ex|x"})), executors={"Ex|": int}).status == (
        "Failed_EvaluateDynamicProperty"
    )


def test_literals_and_keys_are_left_alone(walk):
    given = {"C#|key": "C# rocks", "date": "2020-01-02T03:04:05Z", "Py": "Py", "n": [1.5, None, False]}
    assert walk(tree(Root=act({"a": {"Action": "Ok", "Input": given}}))).last.output == given


def test_an_endless_loop_is_stopped(walk):
    done = walk(tree(Root=select(goto("Root"))), max_visits=500)
    assert (done.status, type(done.error)) == ("Failed", WalkLimitExceeded)
    assert "500 nodes without a pause" in str(done.error)


def test_a_pause_resets_the_count_of_visits(clock):
    rounds = []
    actions = {"Nap": lambda action: rounds.append(1) or Sleep("nap", 60)}
    source = tree(Root=act({"a": "Nap"}, goto("Root", "Py|len(UserContext) < 20")))
    flow = load(source, actions=actions, user_context=rounds, max_visits=5)
    assert (flow.execute({}, clock=clock).state, len(rounds)) == (ExecuteState.COMPLETE, 20)


def test_nodes_and_actions_fire_the_events_of_steps():
    flow = load(tree(Root=act({"a": "Ok"}, goto("End")), End=leaf()))
    paths = []
    flow.step_complete += lambda event: paths.append(event.path)
    flow.execute({})
    assert paths == [("Root", "a", "Ok"), ("Root", "a"), ("Root",), ("End",)]


def test_a_tree_stands_where_a_step_may():
    inner = load(tree(Root=leaf("sum", {"Output": "Py|TreeInput.n * 2"})), name="double")
    setup = StaticFlowStep("set", lambda step: step.context.set_parameter("n", 4))
    result = StaticFlowService(setup, inner.with_options(into="answer")).execute({})
    assert result.context["answer"].output == 8
    with pytest.raises(FlowError, match="not the run of a tree"):
        TreeOutcome.of(result)


def test_runs_of_one_tree_do_not_see_each_other():
    together = threading.Barrier(4, timeout=20)
    echo = {"Action": "Meet", "Input": {"n": "Py|TreeInput.n"}}
    flow = load(
        tree(Root=act({"a": echo})), actions={"Meet": lambda action: (together.wait(), action.input["n"])[1]}
    )
    runs = [flow.start({"n": n}) for n in range(4)]
    assert [run.wait(20).result.output for run in runs] == [0, 1, 2, 3]


def test_an_action_can_finish_the_walk(walk):
    done = walk(
        tree(Root=act({"a": "Stop"}, goto("End")), End=leaf()), actions={"Stop": lambda one: one.finish(5)}
    )
    assert (done.status, done.node, done.last.output) == ("RanToCompletion", "Root", 5)


def test_the_outline_has_nodes_and_labelled_edges():
    root = select(goto("A", "Py|TreeInput.n > 1"), goto("B") | {"Label": "else"})
    outline = load(tree(A=act({"a": "Ok"}), B=leaf(), Root=root), name="t").outline()
    assert (outline.name, outline.kind, [child.name for child in outline.children]) == (
        "t",
        "tree",
        ["Root", "A", "B"],
    )
    assert outline.edges == (("Root", "A", "TreeInput.n > 1"), ("Root", "B", "else"))


def test_a_start_node_does_not_move_the_root_that_subroutine_calls_use(walk):
    source = tree(Entry=act({"sub": call("RootTree")}), Root=leaf("sum", {"Output": "root"}))
    assert walk(source, start="Entry").last.output == "root"
    assert walk(tree(Only=leaf()), start="Only").node == "Only"
    assert "Did you mean 'Entry'?" in str(refusal(source, start="Entyr"))


def test_one_node_can_be_run_alone(walk):
    recorder = Recorder()
    check = act({"a": {"Action": "Ok", "Input": "Py|TreeInput"}}, goto("Root", "Py|TreeInput.n > 1"))
    flow = load(tree(Root=act({"b": "Boom"}), Check=check), callbacks=recorder)
    done = walk(flow.node("Check"), {"n": 2})
    assert (done.result.result, done.last.output, recorder.calls) == ("Root", {"n": 2}, [])
    assert walk(flow.node("Check"), {"n": 0}).result.result is None
    assert walk(flow.node("Root")).status == "TimeoutOnAction"
    with pytest.raises(DefinitionError, match="Did you mean 'Check'"):
        flow.node("check")


def test_untyped_data_is_made_json_like_wherever_it_stands(walk):
    host = SimpleNamespace(name="a1", _secret=1, state=ExecuteState.IDLE, zones=("x",))
    plain = {"name": "a1", "state": ExecuteState.IDLE.value, "zones": ["x"]}
    source = tree(Root=act({"a": {"Action": "Ok", "Input": {"host": "Py|UserContext"}}}))
    assert walk(source, user_context=host).last.output == {"host": plain}
    assert evaluate({"host": "Py|UserContext"}, user_context=host) == {"host": plain}
    assert evaluate("Py|UserContext", user_context=host) is host


def test_an_action_can_answer_later_from_another_thread(walk):
    def later(action):
        threading.Thread(target=action.defer().complete, args=[ActionResponse("Late")]).start()

    assert walk(tree(Root=act({"a": "Later"})), actions={"Later": later}).last.status == "Late"


def test_a_quick_sibling_does_not_become_the_last_response_of_an_input(walk):
    async def quick(action):
        return "sibling"

    def second_try(action):
        return action.input if action.attempt == 2 else 1 / 0

    reading = {
        "Action": "Read",
        "Input": "Py|Session.get_last_action_response().output",
        "RetryPolicy": count(2),
    }
    source = tree(
        Root=act({"a": {"Action": "Ok", "Input": "Py|'before'"}}, goto("Both")),
        Both=act({"b": "Quick", "c": reading}),
    )
    flow = load(source, actions={"Quick": quick, "Read": second_try})
    assert walk(flow).responses["c"].output == "before"
    assert seen(execute_with_crashes(flow, {})).responses["c"].output == "before"


def test_a_summary_on_an_action_node_is_not_found(walk):
    done = walk(tree(Root=act({"a": {"Action": "LeafNodeSummaryAction", "Input": {}}})))
    assert (done.status, "only on a Leaf" in str(done.error)) == ("Failed_ActionNotFound", True)
