"""The host's own objects and enums, in expressions and in what actions are given."""

import enum
import ipaddress
from dataclasses import dataclass
from types import SimpleNamespace

import pydantic
import pytest

from flowengine import StaticFlowService, StaticFlowStep
from flowengine.trees import ActionContext, EvaluationError
from tests.trees.support import act, call, evaluate, leaf, load, tree


class Kind(enum.Enum):
    DISK = 1
    FAN = 2


class Size(enum.Enum):
    SMALL = 1


class Open(pydantic.BaseModel, extra="allow"):
    known: int = 1


def given(walk, value):
    source = tree(Root=act({"a": {"Action": "Ok", "Input": {"x": "Py|TreeInput.x"}}}))
    return walk(source, {"x": value}).last.output["x"]


@pytest.mark.parametrize(
    "value",
    [
        pydantic.AnyUrl("https://example.com"),
        pydantic.SecretStr("secret"),
        ValueError("why"),
        ipaddress.ip_network("192.0.2.0/24"),
    ],
)
def test_what_is_more_than_its_public_fields_arrives_whole(walk, value):
    assert given(walk, value) is value


def test_a_models_extra_fields_arrive(walk):
    assert given(walk, Open(more=2)) == {"known": 1, "more": 2}


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("C#|TreeInput.kind == Kind.DISK", True),
        ("C#|Kind.DISK != TreeInput.kind", False),
        ("C#|TreeInput.kind == Kind.FAN", False),
        ("Py|TreeInput.kind == Kind.DISK", True),
        ("Py|Kind.DISK is TreeInput.kind", True),
        ("Py|TreeInput.kind in (Kind.FAN, Kind.DISK)", True),
        *(
            (f"{prefix}|{other} == Kind.DISK", False)
            for prefix in ("Py", "C#")
            for other in ("true", "Size.SMALL", "null")
        ),
    ],
)
def test_an_enum_passed_to_a_subroutine_still_equals_itself(test, expected):
    trees = {
        "RootTree": tree(Root=act({"a": call("Inner", {"kind": "Py|Kind.DISK"})})),
        "Inner": tree(Root=leaf("out", {"Output": test})),
    }
    assert load(trees, types=[Kind, Size]).execute({}).result.output is expected


@dataclass
class Target:
    host: str
    note: str = ""
    tags: list[str] = None


def typed(action: ActionContext[Target]):
    return action.input


def test_a_missing_value_does_not_fill_a_required_string(walk):
    def run(**members):
        return walk(tree(Root=act({"a": {"Action": "Typed", "Input": members}})), actions={"Typed": typed})

    assert "Host: expected a string, got null" in str(run(Host="Py|TreeInput.hots").error)
    assert run(Host="a", Note=None, Tags=None).last.output == Target("a", None, None)


class Snake:
    def __init__(self):
        self.spare_count = 1

    def get_count(self):
        return 1


class Pascal:
    SpareCount = 2

    def GetCount(self):
        return 2


class Later:
    async def get_count(self):
        return 3


@pytest.mark.parametrize("text", ["C#|UserContext.now.SpareCount", "C#|UserContext.now.GetCount()"])
def test_one_expression_meets_values_of_many_types(text):
    holder = SimpleNamespace()
    flow = load(tree(Root=leaf("out", {"Output": text})), user_context=holder)

    def output(value):
        holder.now = value
        result = flow.execute({})
        return type(result.exceptions[0]) if result.exceptions else result.result.output

    values = [
        None,
        Snake(),
        Snake(),
        Pascal(),
        {"SpareCount": 4, "GetCount": lambda: 4},
        Later(),
        Snake(),
        "text",
    ]
    assert list(map(output, values)) == [EvaluationError, 1, 1, 2, 4, EvaluationError, 1, EvaluationError]


@pytest.mark.parametrize(
    ("text", "user_context", "reason"),
    [
        ("Py|UserContext.get_count()", Later(), "write `await`"),
        ("Py|UserContext.clear()", type("Hosts", (list,), {})(), "not open"),
        ("Py|UserContext.model_dump()", Open(), "not open"),
        ("C#|UserContext.x\uff3f", SimpleNamespace(x_=1), "no member"),
    ],
)
def test_a_guard_holds_the_second_time_too(text, user_context, reason):
    flow = load(tree(Root=leaf("out", {"Output": text})), user_context=user_context)
    assert [reason in str(flow.execute({}).exceptions[0]) for _ in range(2)] == [True, True]


def test_a_member_named_like_a_python_keyword():
    assert evaluate("C#|UserContext.From", user_context=type("Mail", (), {"from": 1})()) == 1


def test_an_action_may_name_the_next_step_of_the_flow_round_its_tree():
    def leave(action):
        action.next_flow = "last"

    inner = load(tree(Root=act({"a": "Leave"})), actions={"Leave": leave})
    steps = StaticFlowStep("passed", lambda step: 1 / 0), StaticFlowStep("last", lambda step: "reached")
    assert StaticFlowService(inner, *steps).execute({}).result == "reached"
