"""Every mistake is reported up front, with its place and a suggestion."""

import jsonschema
import pytest

from flowengine import DefinitionError
from flowengine.trees import InvalidTree, schema, validate
from flowengine.trees.fields import FIELDS
from tests.trees.hosting import haggle
from tests.trees.support import act, call, count, goto, leaf, load, refusal, select, tree

SUMMARY = {"Action": "LeafNodeSummaryAction", "Input": {}}


def one(**fields):
    return act({"a": {"Action": "Ok", **fields}})


def found(root, **options):
    [problem] = validate(tree(Root=root), **options)
    assert problem.suggestion
    return problem


def meets_schema(source):
    return jsonschema.Draft7Validator(schema()).is_valid(source)


@pytest.mark.parametrize(
    ("root", "path", "text"),
    [
        ({}, "", "has no Type"),
        ([], "", "an array, not an object"),
        ({"Type": "Lief"}, ".Type", "Did you mean 'Leaf'?"),
        ({"Type": "Action"}, "", "has no Actions"),
        ({"Type": "Action", "Actions": []}, ".Actions", "expected an object"),
        ({"Type": "Action", "Actions": {"a": {}}}, ".Actions.a", "has no Action"),
        (act({"a": call("RootTree")}, Type="Action"), ".Actions.a", "cannot have a SubroutineAction"),
        (act({"a": "Ok"}, Type="Subroutine"), ".Actions", "needs a SubroutineAction"),
        (act({"a": "SubroutineAction"}), ".Actions.a", "has no Input"),
        (act({"a": call(None)}), ".Actions.a.Input", "no TreeName"),
        (leaf("a", {"status": "x"}), ".Actions.a.Input.status", "Did you mean 'Status'?"),
        (select({}), ".ChildSelector[0]", "has no Child"),
        (select(goto("", "TreeInput.n > 1")), ".ChildSelector[0].ShouldSelect", "starts with exactly `Py|`"),
        (select(goto("", 1)), ".ChildSelector[0].ShouldSelect", "expected true or false"),
        (one(Timeout=-2), ".Actions.a.Timeout", "below -1"),
        (one(Timeout="5s"), ".Actions.a.Timeout", "expected a number"),
        (one(ContinuationOnTimeout="yes"), ".Actions.a.ContinuationOnTimeout", "true or false"),
        (one(RetryPolicy={}), ".Actions.a.RetryPolicy", "has no Type"),
        (one(RetryPolicy=count(2, -1)), ".Actions.a.RetryPolicy.MinBackoffMs", "out of range"),
    ],
)
def test_errors_of_shape_stop_loading_and_fail_the_schema(root, path, text):
    problem = found(root)
    assert (problem.path, problem.severity, text in str(problem)) == (f"$.Tree.Root{path}", "error", True)
    assert refusal(tree(Root=root)).problems == (problem,)
    assert not meets_schema(tree(Root=root))


@pytest.mark.parametrize(
    ("root", "path"),
    [
        (select(goto(""), Type="Unknown"), ".Type"),
        (select(), ".ChildSelector"),
        ({"Type": "Selection"}, ".ChildSelector"),
        (select(goto(""), Timeout=5), ".Timeout"),
        (select(goto(""), Actions={}), ".Actions"),
        (act({}), ".Actions"),
        (leaf(ChildSelector=[goto("Root")]), ".ChildSelector"),
        (leaf(CacheVars={}), ".CacheVars"),
        (leaf(Actions={"a": SUMMARY, "b": SUMMARY}), ".Actions"),
        (one(Input=5), ".Actions.a.Input"),
        (act({"a": SUMMARY}), ".Actions.a"),
    ],
)
def test_what_the_format_forbids_but_can_walk_fails_validation_and_loads(root, path):
    problem = found(root)
    assert (problem.path, problem.severity, problem.fatal) == (f"$.Tree.Root{path}", "error", False)
    assert load(tree(Root=root)).problems == (problem,)
    assert not meets_schema(tree(Root=root))


@pytest.mark.parametrize(
    ("root", "text"),
    [
        (one(Timout=5), "Did you mean 'Timeout'?"),
        (act({"a": "Okk"}), "not registered. Did you mean 'Ok'?"),
        (one(RetryPolicy={"Type": "FixedInterval", "MinBackoffMs": 5}), "without limit"),
        (one(RetryPolicy={"Type": "ExponentialBackoff"}, Timeout=5), "no wait"),
        (one(RetryPolicy=count(0)), "never run"),
        (one(RetryPolicy=count(3, 5, Type="FixedInterval"), Timeout=5), "ignores MaxRetryCount"),
        (one(ContinuationOnTimeout=True), "cannot fire"),
        (
            one(RetryPolicy={"Type": 1, "MinBackoffMs": 5}, Timeout=5, ContinuationOnRetryExhaustion=True),
            "cannot fire",
        ),
        (
            act({"a": "Ok", "b": "Ok"}, goto("", "C#|Session.GetLastActionResponse() != null")),
            "finished last",
        ),
        (act({"probe": "Ok"}, goto("", 'C#|Session.GetOutput("Probe") != null')), "Did you mean 'probe'?"),
        (select(goto("", "C#|Cache.rol == 1"), CacheVars={"roll": 1}), "Did you mean 'roll'?"),
        (one(Input={"a": "py|1"}), "is plain text"),
    ],
)
def test_warnings_are_logged_and_do_not_stop_loading(root, text, caplog):
    problem = found(root, actions=["Ok"])
    assert (problem.severity, text in str(problem)) == ("warning", True)
    assert load(tree(Root=root)).problems == (problem,)
    assert caplog.messages == [str(problem)]


def test_every_problem_is_reported_at_once():
    source = {
        "RootTree": tree(
            Start=select(goto("Rebot"), goto("Reboot", "Py|1 +"), goto("Reboot", "C#|new A()")),
            Reboot=act({"a": "Ok"}),
            **{"a b": act({"a": call("Helpr")})},
        ),
        "Helper": tree(Root={}),
    }
    error = refusal(source)
    assert {problem.path for problem in error.problems} == {
        "$.RootTree.Tree",
        "$.RootTree.Tree.Start.ChildSelector[0].Child",
        "$.RootTree.Tree.Start.ChildSelector[1].ShouldSelect",
        "$.RootTree.Tree.Start.ChildSelector[2].ShouldSelect",
        '$.RootTree.Tree["a b"].Actions.a',
        '$.RootTree.Tree["a b"].Actions.a.Input.TreeName',
        "$.Helper.Tree.Root",
    }
    assert all(str(problem) in str(error) for problem in error.problems)
    assert validate(source) == list(error.problems)


@pytest.mark.parametrize(
    ("root", "options"),
    [
        (act({"a": call("Elsewhere")}), {"subroutines": []}),
        (leaf("a", {"Output": "C#|Severity.High"}), {"types": []}),
        (select(goto("", "Flag|on")), {"executors": {}}),
    ],
)
def test_what_only_the_host_knows_is_a_warning_until_it_says(root, options):
    assert (found(root).severity, found(root, **options).severity) == ("warning", "error")


def test_a_folder_is_validated_as_one(tmp_path):
    (tmp_path / "a.json").write_text('{"Tree": {"Root": {}}}')
    (tmp_path / "b.json").write_text("{")
    assert [problem.file for problem in validate(tmp_path)] == [
        str(tmp_path / name) for name in ("a.json", "b.json")
    ]


def test_a_message_cannot_steer_the_terminal():
    assert str(found(select(goto("\x1b[2J\n")))).isprintable()
    assert str(found(leaf(**{"\x1b]0;\u202e": 1}))).isprintable()


class TestSchema:
    def test_it_is_a_json_schema_of_the_fields_that_are_read(self):
        jsonschema.Draft7Validator.check_schema(schema())
        definitions = schema()["definitions"]
        for what, names in FIELDS.items():
            assert set(definitions[what.replace(" policy", "Policy")]["properties"]) == set(names)

    def test_it_accepts_a_tree_and_a_dictionary(self):
        action = call("B", 1, Timeout="Py|5", RetryPolicy=count(2, RetryWhen="Py|True"), Properties={})
        root = act({"a": action, "b": "Ok"}, goto("End", "C#|true") | {"Label": "x"}, CacheVars={"a": "Py|1"})
        lone = tree(Root=root, End=leaf("end", {"Output": 1}))
        assert meets_schema(lone)
        assert meets_schema({"A": lone, "B": lone})
        assert validate({"A": lone, "B": lone}) == []


class TestHostRules:
    def rules(self, node):
        return {"properties": {"Tree": {"additionalProperties": node}}}

    def test_they_apply_to_each_tree_in_any_letter_case(self):
        rules = self.rules({"required": ["Properties"], "description": "Give each node an owner."})
        source = {"A": {"tree": {"Root": leaf(properties={})}}, "B": tree(Root=leaf())}
        [problem] = refusal(source, entry="A", rules=rules).problems
        assert (problem.path, problem.suggestion) == ("$.B.Tree.Root", "Give each node an owner.")
        assert validate(source, rules=[rules]) == [problem]

    @pytest.mark.parametrize("kind", ["action", 2])
    def test_another_spelling_of_a_type_does_not_escape_them(self, kind):
        rule = {"if": {"properties": {"Type": {"const": "Action"}}}, "then": {"required": ["Timeout"]}}
        assert "'Timeout' is a required" in found(act({"a": "Ok"}, Type=kind), rules=self.rules(rule)).message

    def test_they_apply_to_supplied_subroutines(self, walk):
        root = act({"a": call("Other")}, Properties={})
        rules = self.rules({"required": ["Properties"]})
        done = walk(tree(Root=root), rules=rules, subroutines=lambda name: tree(Root=leaf()))
        assert type(done.error.__cause__) is InvalidTree

    @pytest.mark.parametrize(
        ("rules", "message"),
        [({"type": 1}, "not a JSON Schema"), ({"$ref": "other.json"}, "not part of them")],
    )
    def test_bad_rules_are_refused(self, rules, message):
        assert message in str(refusal(tree(Root=leaf()), rules=rules))


def test_a_key_that_only_looks_the_same_is_explained():
    [problem] = validate(tree(Root=select(goto("Cafe\u0301")), Café=leaf()))
    assert "accents are encoded another way" in problem.suggestion


def test_a_workflow_given_as_an_action_is_told_how_to_run():
    with pytest.raises(DefinitionError, match="return it from one"):
        load(tree(Root=leaf()), actions={"Haggle": haggle})
