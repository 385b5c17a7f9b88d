"""What `Py|` and `C#|` expressions mean."""

import enum
import math
import threading
from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import anyio
import pytest

from flowengine.trees import EvaluationError
from tests.trees.support import act, evaluate, goto, leaf, load, refusal, tree


class Colour(enum.Enum):
    Red = 1
    Green = 2


@dataclass
class Rack:
    name: str = "r7"
    free_slots: int = 3
    spare: None = None


class Fleet:
    rack = Rack()
    colour = Colour.Green
    price = Decimal("1.1")
    opened = date(2020, 1, 2)

    def get_vm_count(self, more=0):
        return 2 + more

    async def get_count_async(self):
        return 5

    def last_status(self, session):
        return session.get_last_action_response().status


DATA = {
    "n": 7,
    "x": 1.0,
    "s": " Hi ",
    "on": True,
    "off": None,
    "list": [1, 2, 3],
    "map": {"Key": 1, "ab2": 2},
}


def value(expression):
    return evaluate(expression, DATA, user_context=Fleet(), types=[Colour])


def assert_same(got, expected):
    assert (got, type(got)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("TreeInput.n * 2 + 1 - 7 // 2 + 7 % 4 + 2 ** 3", 23),
        ("TreeInput.n / 2", 3.5),
        ("1 < TreeInput.n <= 7 != 8", True),
        ("TreeInput.on and not TreeInput.n > 9 or false", True),
        ("TreeInput.nope is None and TreeInput.off == null", True),
        ("'yes' if 2 in TreeInput.list else 'no'", "yes"),
        ("TreeInput.list[-1] + TreeInput['map']['Key'] + TreeInput.map.get('no', 1)", 5),
        ("TreeInput.list[1:]", [2, 3]),
        ("TreeInput.map.AB2", 2),
        ("TreeInput.s.strip().upper().replace('I', 'O')", "HO"),
        ("f'{TreeInput.n:03d} {TreeInput.s!r}'", "007 ' Hi '"),
        ("'-'.join(str(n) for n in sorted(TreeInput.list, reverse=True))", "3-2-1"),
        ("[n * m for n in TreeInput.list for m in (1, 10) if n > 2]", [3, 30]),
        ("{k: v for k, v in TreeInput.map.items()}", {"Key": 1, "ab2": 2}),
        ("any(n > 2 for n in TreeInput.list) and all([True]) and len({1, 1}) == 1", True),
        ("max(TreeInput.list) + min(4, 5) + sum(TreeInput.list) + abs(-1) + round(1.6) + int('2')", 18),
        ("UserContext.rack.free_slots + UserContext.get_vm_count(more=1)", 6),
        ("UserContext.Rack.FreeSlots + UserContext.GetVMCount()", 5),
        ("await UserContext.get_count_async()", 5),
        ("UserContext.colour == Colour.Green and UserContext.colour.name == 'Green'", True),
        ("UserContext.opened.year, UserContext.opened.isoformat()", (2020, "2020-01-02")),
        ("Context.n + Context['n']", 14),
        ("  1 +\\\n 1 # two", 2),
        ("'Py|1'", "Py|1"),
    ],
)
def test_python(expression, expected):
    assert_same(value(f"Py|{expression}"), expected)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("TreeInput.n > 1 && TreeInput.n <= 7 || false", True),
        ("!TreeInput.on ? 1 : 2", 2),
        ("-7 / 2", -3),
        ("-7 % 2", -1),
        ("7 / 2.0", 3.5),
        ("1.0 / 0", math.inf),
        ("(int)-2.9 + (long)TreeInput.x", -1),
        ("(double)TreeInput.n", 7.0),
        ("(int?)TreeInput.off", None),
        ("(string)TreeInput.s + (bool)TreeInput.on", " Hi True"),
        ("0x10 + 0b11 + 1_000L", 1019),
        ('"" + TreeInput.x + null + 1.5 + false + Colour.Red', "11.5FalseRed"),
        ('1 + 2 + "3"', "33"),
        ("TreeInput.on == 1 || 1 == true", False),
        ("TreeInput.x == 1 && UserContext.Price == 1.1 && UserContext.Price > 1m", True),
        ('TreeInput.off ?? TreeInput.nope ?? "last"', "last"),
        ("TreeInput.off?.Deep.Deeper", None),
        ("TreeInput.list?[0]", 1),
        ('TreeInput["map"]["Key"] + TreeInput.list[2]', 4),
        ('TreeInput.map["no"]', None),
        ("TreeInput.list.Count + TreeInput.s.Length + TreeInput.map.Count", 9),
        ('TreeInput.list.Contains(2) && TreeInput.s.Contains("H") && TreeInput.map.ContainsKey("Key")', True),
        ("TreeInput.list.Contains(true)", False),
        ('TreeInput.s.Trim().StartsWith("H") && TreeInput.s.EndsWith(" ") && TreeInput.n.Equals(7)', True),
        ("TreeInput.s.ToLower() + TreeInput.s.ToUpper()", " hi  HI "),
        ("TreeInput.on.ToString() + UserContext.Colour.ToString()", "TrueGreen"),
        ('string.Format("{1}{{{0}}}", 1.0, true)', "True{1}"),
        ('string.IsNullOrEmpty(TreeInput.off) && String.IsNullOrWhiteSpace(" ")', True),
        (r'@"a\b""" + "\t\u00e9" + ' + "'c'", 'a\\b"\téc'),
        ('$"{{{TreeInput.n + 1}}} {TreeInput.on}"', "{8} True"),
        ('(Colour)Enum.Parse(typeof(Colour), "Red")', Colour.Red),
        ("(Colour)2 == UserContext.Colour && (int)Colour.Red == 1", True),
        ('((JObject)TreeInput.map)["Key"].Value<double>()', 1.0),
        ("(dynamic)(object)TreeInput.n", 7),
        ("(await UserContext.GetCountAsync()) + UserContext.GetCountAsync().Result", 10),
        ("await Session.GetLastActionResponseAsync() == null /* none yet */", True),
        ("UserContext.Rack.Name", "r7"),
    ],
)
def test_csharp(expression, expected):
    assert_same(value(f"C#|{expression}"), expected)


@pytest.mark.parametrize("test", ["X == 0", "X == false", 'X == ""', "X < 1", "X >= 0", "X + 1 == 1"])
def test_a_missing_value_never_matches_by_coercion(test):
    assert value("C#|" + test.replace("X", "TreeInput.nope")) is False


@pytest.mark.parametrize("test", ["C#|!X", "C#|(int)X == 0", "C#|(bool)X", "Py|not X", "Py|X < 1", "Py|X.y"])
def test_where_a_missing_value_would_have_to_be_coerced_it_is_an_error(test):
    with pytest.raises(EvaluationError):
        value(test.replace("X", "TreeInput.nope"))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("Py|UserContext.rack.free_slot", "Did you mean 'free_slots'?"),
        ("C#|UserContext.Rack.Spare.Name", "cannot read 'Name' of null"),
        ("Py|TreeInput['nope']", "there is no key 'nope'"),
        ("C#|TreeInput.list[-1]", "is not an index"),
        ("C#|TreeInput.n && true", "must be true or false"),
        ("C#|TreeInput.s > 1", "cannot apply >"),
        ("C#|1 / 0", "ZeroDivisionError"),
        ("C#|UserContext.GetCountAsync() == 5", "write `await`"),
        ("Py|UserContext.rack()", "is not a method"),
        ('C#|Enum.Parse(typeof(Colour), "red")', "Did you mean 'Red'?"),
        ('C#<Int32>|"1"', "expected Int32"),
        ("C#<Boolean>|1", "expected Boolean"),
    ],
)
def test_errors_name_the_place_and_the_cause(expression, message):
    with pytest.raises(EvaluationError, match=r"\$\.Tree\.Root\.Actions\.out\.Input\.Output") as caught:
        value(expression)
    assert message in str(caught.value)


def test_a_typed_prefix_checks_but_does_not_convert_and_ends_at_its_first_bar():
    assert_same(value("C#<Double>|1"), 1)
    assert value('C#<String>|"a>|b"') == "a>|b"
    assert value("C#<Collections.Generic.List`1[String]>|TreeInput.list") == [1, 2, 3]
    assert "Use a .NET name" in str(refusal(tree(Root=leaf("a", {"Output": "C#<int>|1"}))))


def test_a_typed_prefix_is_ignored_where_the_type_is_known(walk):
    root = act({"a": "Ok"}, goto("End", "C#<String>|true"), Timeout="C#<Boolean>|60000")
    assert walk(tree(Root=root, End=leaf())).node == "End"


@pytest.mark.parametrize(
    "text", ["Py|lambda: UserContext.n", "C#|(Func<int>)(() => { return UserContext.n; })"]
)
def test_a_lambda_reads_its_values_when_it_is_called(text):
    host = {"n": 1}
    function = evaluate(text, user_context=host)
    host["n"] = 2
    assert function() == 2


def test_an_async_lambda():
    assert anyio.run(value("C#|async () => await UserContext.GetCountAsync()")) == 5


def test_the_session_can_be_handed_to_the_host(walk):
    root = act({"a": "Ok"}, goto("End", 'C#|UserContext.LastStatus(Session) == "Success"'))
    assert walk(tree(Root=root, End=leaf()), user_context=Fleet()).node == "End"


def test_reading_does_not_grow_a_defaultdict():
    counts = defaultdict(int)
    assert evaluate('C#|UserContext.a ?? UserContext["b"]', user_context=counts) is None
    assert counts == {}


@pytest.mark.parametrize("call", ["UserContext.get('a')", "UserContext.client.get('a')", "Client.get('a')"])
def test_host_methods_do_not_run_on_the_event_loop(call):
    class Client:
        def get(self, key):
            return threading.current_thread()

    host = Client()
    host.client = Client()
    flow = load(tree(Root=leaf("a", {"Output": f"Py|{call}"})), user_context=host, types={"Client": host})
    assert anyio.run(flow.execute_async, {}).result.output is not threading.current_thread()
