"""An expression reaches only what the host handed it, and does a bounded amount of work."""

import math
from pathlib import Path

import pydantic
import pytest

from flowengine.trees import EvaluationError, InvalidTree, validate
from tests.trees.support import act, call, evaluate, goto, leaf, refusal, tree


class Model(pydantic.BaseModel):
    n: int = 1


class Host:
    _secret = "hidden"
    model = Model()
    kind = Model
    module = math

    def __init__(self, path):
        self.path, self.hosts, self.settings = path, ["a1"], {"a": 1}

    def numbers(self):
        yield 1

    def error(self):
        try:
            raise ValueError
        except ValueError as error:
            return error


def problem(expression):
    [found] = refusal(tree(Root=leaf("a", {"Output": expression}))).problems
    assert found.path == "$.Tree.Root.Actions.a.Input.Output"
    return found


@pytest.mark.parametrize(
    ("expression", "construct"),
    [
        ("__import__('os')", "underscore"),
        ("UserContext._secret", "underscore"),
        ("().__class__", "underscore"),
        ("UserContext.\uff3f_class__", "syntax error"),
        ("UserContext._\uff3fclass__", "underscore"),
        ("f'{UserContext._secret}'", "underscore"),
        ("UserContext.go(_a=1)", "underscore"),
        *((f"{name}('a')", "not known") for name in ("open", "eval", "getattr", "type", "vars", "range")),
        ("scope", "not known"),
        ("budget", "not known"),
        ("(x := 1)", "assignment"),
        ("[1 for UserContext.a in [1]]", "form of loop"),
        ("[f() for f in [1]]", "calling 'f'"),
        ("(lambda: 1)()", "calling anything but"),
        ("lambda x: x", "lambda with parameters"),
        ("(yield)", "yield"),
        ("[*'ab']", "unpacking"),
        ("{**TreeInput}", "unpacking"),
        ("1 << 9999", "bitwise"),
        ("f'{1:999999999}'", "wide format"),
        ("f'{1:{TreeInput.n}}'", "wide format"),
        ("TreeInput.a is 'b'", "`is`"),
        ("Session.tally", "reading Session"),
        ("Session.store('a', 1)", "no method"),
        ("import os", "syntax error"),
        ("", "empty"),
        pytest.param("1+" * 2001 + "1", "longer than 4,000", id="long"),
        pytest.param("-" * 3000 + "1", "nest", id="deep"),
        pytest.param("[" * 1500 + "]" * 1500, "nested", id="brackets"),
    ],
)
def test_python_that_is_refused_when_loading(expression, construct):
    assert construct in problem(f"Py|{expression}").message


@pytest.mark.parametrize(
    ("expression", "construct"),
    [
        ("UserContext.A = 1", "assignment"),
        ("UserContext.A += 1", "assignment"),
        ("UserContext.A++", "`++`"),
        ("--UserContext.A", "`--`"),
        ("1; 2", "statement"),
        ("1); Foo(2", "statement"),
        ("1) + (2", "syntax error"),
        ("() => { var a = 1; return a; }", "statement"),
        ("new object()", "`new`"),
        ("new[] { 1 }", "`new`"),
        ("x => x", "lambda with parameters"),
        ("TreeInput.list.Any()", "LINQ"),
        ("from a in TreeInput select a", "LINQ"),
        ("UserContext.Get<int>()", "generic call"),
        ("TreeInput is string", "`is`"),
        ("TreeInput as string", "`as`"),
        ("TreeInput switch { _ => 1 }", "`switch`"),
        *((text, "bitwise") for text in ("1 & 2", "1 | 2", "1 ^ 2", "1 << 2", "~1")),
        *(
            (text, "format specifier")
            for text in ('$"{1:N2}"', '1.ToString("N")', 'string.Format("{0,5}", 1)')
        ),
        ("typeof(string)", "`typeof`"),
        ("UserContext.GetType()", "reflection"),
        ("UserContext._secret", "underscore"),
        ("UserContext.@_secret", "underscore"),
        *((text, "not known") for text in ("DateTime.Now", "Math.Abs(1)", "System.IO.File.Exists(1)")),
        pytest.param("(" * 1500 + "1" + ")" * 1500, "nesting", id="deep"),
    ],
)
def test_csharp_that_is_refused_when_loading(expression, construct):
    assert construct in problem(f"C#|{expression}").message


def test_a_refusal_gives_the_position_and_the_remedy():
    found = problem('C#|"é" + new Foo()')
    assert ("position 7 of" in found.message, "method on the user context" in found.suggestion) == (
        True,
        True,
    )
    assert "position 8 of" in problem("Py| 'é' + nope").message


@pytest.mark.parametrize(
    "expression",
    [
        "'{0._secret}'.format(UserContext)",
        "'{a._secret}'.format_map({'a': UserContext})",
        "{'f': '{0._secret}'.format}.f(UserContext)",
        "'%(a)s' % UserContext.settings",
        "UserContext.numbers().gi_frame",
        "UserContext.numbers.im_self",
        "UserContext.error().with_traceback(None)",
        "UserContext.module.pi",
        "UserContext.kind.mro()",
        "UserContext.kind()",
        "UserContext.model.parse_raw('{}')",
        "UserContext.path.unlink()",
        "UserContext.path.Unlink()",
        "UserContext.path.parent.joinpath('kept').read_text()",
        "UserContext.path.replace(UserContext.path.parent / 'moved')",
        "UserContext.hosts.clear()",
        "UserContext.settings.pop('a')",
        "Context.clear()",
        "Context.set_parameter('a', 1)",
        "[Session][0].tally",
        "[Session][0].scope(None)",
        "[one.store('a', None) for one in [Session]]",
        "{'f': lambda: 1}.f()",
    ],
)
def test_what_a_value_inherits_is_shut(expression, tmp_path):
    path = Path(tmp_path, "kept")
    path.write_text("kept")
    host = Host(path)
    with pytest.raises(EvaluationError) as caught:
        evaluate(f"Py|{expression}", {"n": 1}, user_context=host)
    assert isinstance(caught.value.__cause__, TypeError | AttributeError)
    assert (path.exists(), host.hosts, host.settings) == (True, ["a1"], {"a": 1})


def test_a_registered_module_opens_only_its_own_members():
    assert evaluate("Py|math.floor(math.pi)", types=[math]) == 3
    assert "no member" in str(refusal(tree(Root=leaf("a", {"Output": "Py|math.os"})), types=[math]))


@pytest.mark.parametrize(
    "expression",
    [
        "9 ** 9 ** 9",
        "(2 ** 4000) * (2 ** 4000)",
        "'a' * 10 ** 10",
        "10 ** 10 * [0]",
        "[[0] * 1000] * 100000",
        "['a' * 900000, 'b' * 900000]",
        "('a' * 9000).replace('a', 'b' * 9000)",
        "('a' * 9000).join('b' * 9000)",
        "[1 for a in 'a' * 999 for b in 'b' * 999 for c in 'c' * 999]",
        "[[c, c, c, c] for c in [[b] * 99 for b in [['a' * 99] * 99]] * 99]",
        "round(1, -10 ** 9)",
    ],
)
def test_growth_is_bounded(expression):
    with pytest.raises(EvaluationError) as caught:
        evaluate(f"Py|{expression}")
    assert isinstance(caught.value.__cause__, OverflowError)


@pytest.mark.parametrize(
    ("first", "grown"),
    [
        (3, "C#|TreeInput * TreeInput"),
        ("ab", "C#|TreeInput + TreeInput + TreeInput"),
        (1, f"Py|({'TreeInput, ' * 200})"),
    ],
)
def test_growth_from_call_to_call_is_bounded(walk, first, grown):
    trees = {
        "RootTree": tree(Root=act({"a": call("Grow", first)})),
        "Grow": tree(Root=act({"a": call("Grow", grown)})),
    }
    assert walk(trees).status == "Failed_EvaluateDynamicProperty"


def test_text_in_the_data_is_never_evaluated(walk):
    root = act({"a": {"Action": "Ok", "Input": {"text": "Py|TreeInput.text"}}}, goto("End"))
    source = tree(Root=root, End=leaf("end", {"Output": "Py|Session.get_output('a').output.text"}))
    assert walk(source, {"text": "Py|1 / 0"}).last.output == "Py|1 / 0"


def test_validating_runs_nothing():
    ran = []
    assert validate(tree(Root=leaf("a", {"Output": "Ex|x"})), executors={"Ex|": ran.append}) == ran == []


@pytest.mark.parametrize("depth", [15, 30, 62])
def test_deeply_nested_calls_work_or_are_refused_when_loading(depth):
    text = "Py|" + "UserContext.same(x=" * depth + "1" + ")" * depth
    host = type("Host", (), {"same": lambda self, x: x})()
    try:
        assert evaluate(text, user_context=host) == 1
    except InvalidTree as error:
        assert depth > 30 and "nest" in str(error)
