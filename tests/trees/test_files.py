"""Reading files as people save them."""

import json

import pytest

from flowengine import DefinitionError
from flowengine.trees import TreeFlow, validate
from tests.trees.support import act, count, goto, leaf, load, ok, refusal, tree

SOURCE = tree(
    Root=act({"a": {"Action": "Ok", "Input": {"Größe": "é // :"}, "RetryPolicy": count(2)}}, goto("End")),
    End=leaf(),
)
CLEAN = json.dumps(SOURCE, indent=2, ensure_ascii=False)


@pytest.fixture
def saved(tmp_path):
    def saved(text, encoding="utf-8"):
        path = tmp_path / "repair.json"
        path.write_bytes(text.encode(encoding))
        return path

    return saved


def recased(change):
    text = CLEAN
    for name in ("Tree", "Type", "Actions", "Action", "Input", "RetryPolicy", "FixedCount", "Child", "Leaf"):
        text = text.replace(f'"{name}"', f'"{change(name)}"')
    return text


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("\ufeff" + CLEAN, id="byte-order mark"),
        pytest.param(CLEAN.replace("\n", " // a: 'b\r\n"), id="CRLF and comments"),
        pytest.param(CLEAN.replace("\n", " // a\r"), id="CR"),
        pytest.param('/* "Tree": { */' + CLEAN + "\n// end", id="block comment"),
        pytest.param(CLEAN.replace("}\n", "},\n").replace("]\n", "],\n"), id="trailing commas"),
        pytest.param(CLEAN.replace('"', "'"), id="single quotes"),
        pytest.param(CLEAN.replace('"Type"', "Type").replace('"Root"', "Root"), id="bare keys"),
        pytest.param(recased(str.lower), id="lower case"),
        pytest.param(recased(str.upper), id="upper case"),
        pytest.param(CLEAN.replace('"Leaf"', "3").replace('"FixedCount"', '"3"'), id="enums by number"),
        pytest.param(CLEAN.replace('"Leaf"', '"Leaf", "Actions": null'), id="null for absent"),
        pytest.param(CLEAN.replace("{", '{"$schema": "tree.schema.json",', 1), id="$schema"),
    ],
)
def test_it_loads_like_a_clean_file(saved, walk, text):
    flow = load(saved(text))
    done = walk(flow)
    assert (flow.name, flow.problems, done.node, done.last.output) == (
        "repair",
        (),
        "End",
        {"Größe": "é // :"},
    )


def test_keys_and_action_names_keep_their_case():
    assert "Did you mean 'End'?" in str(refusal(tree(Root=act({"a": "Ok"}, goto("end")), End=leaf())))
    assert "Did you mean 'Ok'?" in str(load(tree(Root=act({"a": "ok"}))).problems[0])


@pytest.mark.parametrize(
    ("text", "line", "column"),
    [
        ('{\n  "Tree": {\n    "Root" {}\n}}', 3, 12),
        ('\ufeff{\r\n"é": 1\r\n "b": 2}', 3, 2),
        ('{"Tree": {}}\n\n  }', 3, 3),
        ('{\n "Tree": “a”}', 2, 10),
        ("", 1, 1),
    ],
)
def test_a_syntax_error_gives_line_and_column(saved, text, line, column):
    [problem] = refusal(saved(text)).problems
    assert (problem.line, problem.column) == (line, column)
    assert f"repair.json:{line}:{column}: error" in str(problem)


def test_other_problems_give_line_and_column_too(saved):
    [problem] = validate(saved('{Tree: {\n  Root: {type: 1, // "x"\n  childSelector: [{child: "No"}]}}}'))
    assert (problem.path, problem.line, problem.column) == ("$.Tree.Root.childSelector[0].child", 3, 20)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"Tree": {"Root": {"Type": "Leaf"}, \'R\\u006fot\': {"Type": "Leaf"}}}', "key 'Root' is repeated"),
        ('{"Tree": {"Root": {"Type": "Leaf", "type": "Leaf"}}}', "field Type is repeated"),
        ("[]", "holds an array"),
        ("{}", "has no Tree"),
        pytest.param("[" * 100_000, "nested more than 64", id="deep"),
        pytest.param(" " * (33 << 20), "larger than 32 MiB", id="large"),
    ],
)
def test_files_that_are_refused(saved, text, message):
    assert message in str(refusal(saved(text)))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_as_the_cause(saved, encoding):
    assert "Save it as UTF-8" in str(refusal(saved(CLEAN, encoding)))


def test_paths_that_hold_no_tree(tmp_path):
    assert "No such file" in str(refusal(tmp_path / "nope.json"))
    assert "has no .json" in str(refusal(tmp_path))
    assert "json.loads" in str(refusal(CLEAN))


def test_mappings_that_are_refused():
    looped, shared = {}, [0]
    looped["a"] = looped
    for _ in range(3):
        shared = [shared] * 900_000
    assert "nested more than 64" in str(refusal(tree(Root=leaf(Properties=looped))))
    assert "more than 2,000,000 values" in str(refusal(tree(Root=leaf(Properties={"a": shared}))))
    assert "Keys must be strings" in str(refusal({"Tree": {1: leaf()}}))


def test_a_mapping_is_neither_changed_nor_followed(walk):
    source = {"tree": {"Root": {"type": "leaf", **leaf("a", {"Output": [1]})}}}
    del source["tree"]["Root"]["Type"]
    before, flow = json.dumps(source), load(source)
    assert json.dumps(source) == before
    source["tree"]["Root"]["Actions"]["a"]["Input"]["Output"].append(2)
    walk(flow).last.output.append(3)
    assert walk(flow).last.output == [1]


def test_a_node_or_a_tree_may_be_called_tree(walk):
    assert walk(tree(Root=act({"a": "Ok"}, goto("Tree")), Tree=leaf())).node == "Tree"
    assert walk({"Tree": tree(Root=leaf()), "Other": tree(Root=leaf())}, entry="Tree").node == "Root"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"actions": [ok]}, "maps names to functions"),
        ({"actions": {"A": 1}}, "must be a function"),
        ({"actions": {"A": lambda: 1}}, "must take one argument"),
        ({"actions": {"SubroutineAction": ok}}, "is built in"),
        ({"executors": {"Py|": str}}, "a prefix of its own"),
        ({"types": [1]}, "a list of classes"),
        ({"max_visits": 0}, "1 or more"),
        ({"subroutines": 1}, "expected a path"),
    ],
)
def test_arguments_that_are_refused(options, message):
    with pytest.raises(DefinitionError, match=message):
        TreeFlow.load(tree(Root=leaf()), **{"actions": {}} | options)
