"""Generated and mutated trees and expressions raise only our errors, and mean what they should."""

import copy
import json
import random
from types import SimpleNamespace

import pytest

from flowengine import ExecuteState
from flowengine.trees import EvaluationError, InvalidTree, TreeError, TreeOutcome, validate
from tests.trees.support import SEEDS, act, call, count, evaluate, goto, leaf, load, select, tree

pytestmark = pytest.mark.parametrize("seed", SEEDS)

DATA = {"n": 3, "x": 1.5, "s": "ab", "t": True, "z": None, "l": [1, "a"], "m": {"n": 0, "Big": {"n": 2}}}
PATHS = [f"TreeInput.{path}" for path in (*DATA, "m.n", "m.Big.n", "m.Nope", "N", "z.n")]
LITERALS = ["0", "2", "1.5", '"a"', '""']
SHARED = [
    "(@ + @)",
    "(@ - @)",
    "(@ * @)",
    "(@ / @)",
    "(@ % @)",
    "(@ == @)",
    "(@ != @)",
    "(@ < @)",
    "(@ >= @)",
]
SHARED += ["(-@)", "(@)[@]"]
PYTHON = [
    "(@ and @)",
    "(@ or @)",
    "(not @)",
    "(@ if @ else @)",
    "(@ in @)",
    "(@ < @ < @)",
    "len(@)",
    "[@, @]",
]
PYTHON += ["(@).startswith(@)", "str(@)", "{@: @}", "[@ for v in @ if @]", "max(@, @)", "(@ ** 2)", "(@)[@:]"]
CSHARP = ["(@ && @)", "(@ || @)", "(!@)", "(@ ? @ : @)", "(@ ?? @)", "(@)?.n", "((int)@)", "((string)@)"]
CSHARP += ["(@).Contains(@)", "(@).EndsWith(@)", "(@).Count", '$"{(@)}"', "string.Format(@, @)", "((int?)@)"]
SCRAPS = [
    *"()[]{}.,;:?!\"'\\$@#_=<>|&*\n\0é\ud800",
    "await ",
    "lambda:",
    "=>",
    "/*",
    "//",
    "1e999",
    "0x",
    "new ",
]
SCRAPS += ["Session", "Cache.", "typeof(", "?.", "Enum.Parse(", ".Value<", " for ", "f'{", "async ", "ref "]


def expression(rng, forms, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([*PATHS, *LITERALS])
    first, *rest = rng.choice(forms).split("@")
    return first + "".join(expression(rng, forms, depth - 1) + part for part in rest)


def any_expression(rng):
    prefix, forms = rng.choice([("Py|", PYTHON), ("C#|", CSHARP)])
    return prefix + expression(rng, SHARED + forms * 2, rng.randint(1, 3))


def mutated(rng, text, keep=0):
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(keep, len(text))
        text = text[:at] + rng.choice(["", *SCRAPS]) + text[at + rng.choice([0, 0, 1, 4]) :]
    return text


def outcome_of(text, data):
    try:
        return repr(evaluate(text, data))
    except EvaluationError as error:
        return type(error.__cause__)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_python_expressions_agree_with_python(seed):
    rng = random.Random(seed)
    for _ in range(300):
        text = expression(rng, SHARED + PYTHON * 2, 3).replace("TreeInput.m", "TreeInput.m.Big")
        text = text.replace("Big.Big", "Big")
        try:
            ours = evaluate(f"Py|{text}", DATA)
        except EvaluationError:
            continue
        code = text.replace("TreeInput.N", "TreeInput.n")
        assert ours == eval(compile(code, "", "eval"), {"TreeInput": Members(DATA)}), text


class Members(dict):
    """Gives plain Python our member access."""

    def __getattr__(self, name):
        found = self.get(name)
        return Members(found) if type(found) is dict else found


def test_shortcuts_change_no_result(seed, monkeypatch):
    rng = random.Random(seed)
    texts = [any_expression(rng) for _ in range(300)]
    quick = {text: outcome_of(text, DATA) for text in texts}
    monkeypatch.setattr("flowengine.trees.expressions.source._DEEPEST_SHORTCUT", -1)
    assert quick == {text: outcome_of(text, DATA) for text in texts}
    assert sum(isinstance(outcome, str) for outcome in quick.values()) > 50


def test_mutated_expressions(seed):
    rng, refused = random.Random(seed), 0
    for _ in range(700):
        try:
            outcome_of(mutated(rng, any_expression(rng), keep=3), DATA)
        except InvalidTree:
            refused += 1
    assert 0 < refused < 700


def test_expressions_nested_to_the_limit(seed):
    rng = random.Random(seed)
    for prefix, forms in ("Py|", PYTHON), ("C#|", CSHARP):
        for form in SHARED + forms:
            text = "TreeInput.n"
            for _ in range(rng.randint(15, 66)):
                text = form.replace("@", text, 1).replace("@", "1")
            try:
                outcome_of(prefix + text, DATA)
            except InvalidTree as error:
                assert "nest" in str(error)


RETRIED = {
    "Action": "Boom",
    "RetryPolicy": count(2, 5, RetryWhen="Py|False"),
    "ContinuationOnRetryExhaustion": True,
}
TREES = {
    "RootTree": tree(
        Root=select(goto("Work", "Py|Cache.n > 1"), goto("End"), CacheVars={"n": "C#|TreeInput.n"}),
        Work=act({"a": RETRIED, "b": {"Action": "Ok", "Input": {"s": "Py|1"}}}, goto("Call"), Timeout=90_000),
        Call=act({"c": call("Other", {"n": 1}, Timeout=90_000)}, goto("End") | {"Label": "x"}, Properties={}),
        End=leaf("d", {"Status": "Done", "StatusCode": 1, "Output": "Py|TreeInput.l"}),
    ),
    "Other": tree(Start=leaf("e", "Py|{'Output': TreeInput.n}")) | {"RootTreeNodeKey": "Start"},
}
ODD = [
    None,
    True,
    -1,
    0,
    2.5,
    1e308,
    float("nan"),
    float("inf"),
    10**400,
    "",
    " ",
    "Root",
    "Leaf",
    "RootTree",
]
ODD += [[], {}, [[]], {"Type": 3}, {"Tree": {}}, "SubroutineAction", "LeafNodeSummaryAction", "Py|", "\ud800"]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def load_and_walk(source, clock):
    """Whether it loaded."""
    problems = validate(source, executors={}, types=(), subroutines=())
    try:
        flow = load(source, max_visits=20, callbacks=SimpleNamespace(after_visit_node=repr))
    except InvalidTree as error:
        assert any(problem.fatal for problem in problems) or "no tree called" in str(error)
        return False
    assert not any(problem.fatal for problem in problems)
    result = flow.execute(DATA, clock=clock)
    assert [error for error in result.exceptions if not isinstance(error, TreeError)] == []
    assert TreeOutcome.of(result).status.startswith("Ran") == (result.state is ExecuteState.COMPLETE)
    assert flow.outline().children
    return True


def test_mutated_trees(seed, clock):
    rng, loaded = random.Random(seed), 0
    for _ in range(250):
        source = copy.deepcopy(TREES)
        for _ in range(rng.randint(1, 2)):
            (owner, key), (other, other_key) = rng.choices(list(places(source)), k=2)
            owner[key] = copy.deepcopy(rng.choice([rng.choice(ODD), other[other_key], any_expression(rng)]))
            if rng.random() < 0.2:
                moved = owner.pop(key)
                if isinstance(owner, dict):
                    owner[rng.choice([key.upper(), "", str(other_key)])] = moved
        if '"Type": 1' not in json.dumps(source):  # as a policy, it would retry for ever
            loaded += load_and_walk(source, clock)
    assert loaded > 10


def test_mutated_files(seed, tmp_path, clock):
    rng, path, loaded = random.Random(seed), tmp_path / "tree.json", 0
    for _ in range(150):
        path.write_bytes(mutated(rng, json.dumps(TREES, indent=1)).encode(errors="surrogatepass"))
        loaded += load_and_walk(path, clock)
    assert loaded > 0


def test_generated_graphs_are_walked_as_a_plain_loop_would(seed):
    rng = random.Random(seed)
    for _ in range(40):
        names = ["Root", *"ABCDE"]
        edges = {
            name: [(rng.choice(names), rng.randint(1, 12)) for _ in range(rng.randint(1, 3))]
            for name in names
        }
        expected, at = [], "Root"
        while at:
            expected.append(at)
            at = next((child for child, limit in edges[at] if len(expected) < limit), None)
        nodes = {
            name: act(
                {name: "Note"}, *(goto(child, f"C#|UserContext.Count < {limit}") for child, limit in ways)
            )
            for name, ways in edges.items()
        }
        path = []
        actions = {"Note": lambda action: action.user_context.append(action.node_key)}
        done = TreeOutcome.of(load(tree(**nodes), actions=actions, user_context=path).execute({}))
        assert (path, done.node, done.last_action) == (expected, expected[-1], expected[-1])
