"""Forge's own example files, unchanged. They are not ours, so they lie outside the checkout."""

import enum
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jsonschema
import pyjson5
import pytest

from flowengine.trees import ActionContext, ActionNotFound, ActionResponse, schema, validate
from tests.trees.support import Recorder, refusal

EXAMPLES = Path(__file__).parents[3] / "shared" / "trees" / "forge-examples"
VALID, INVALID = EXAMPLES / "ExampleSchemas", EXAMPLES / "InvalidTestSchemas"

pytestmark = pytest.mark.skipif(not EXAMPLES.exists(), reason="Forge's example files are not here")


class FooEnum(enum.IntEnum):
    TestEnumOne = 0
    TestEnumTwo = 1


@dataclass
class Item:
    name: str = ""
    value: str = ""
    int_property_in_object: int = 0


@dataclass
class Custom:
    nested_object: Item


class User:
    name = "MyName"
    resource_type = "Container"
    custom_object = Custom(Item(int_property_in_object=10))

    def get_count(self):
        return 1

    async def get_count_async(self):
        return 2


@dataclass
class Command:
    command: str


@dataclass
class Everything:
    command: str
    int_expression: int
    bool_expression: bool
    nested_object: Item
    object_array: list[Item]
    string_array: list[str]
    long_array: list[int]
    bool_delegate: Callable[[], bool]
    bool_delegate_async: Callable[[], Awaitable[bool]]
    string_dictionary: dict[str, str]
    object_dictionary: dict[str, Item]
    dynamic_object: Any
    foo_enum_array: list[FooEnum] = field(default_factory=list)


def collect(action: ActionContext[Command]):
    return ActionResponse("Success", output=f"{action.input.command}_Results")


HOST = {
    "user_context": User(),
    "types": [FooEnum],
    "actions": {
        "CollectDiagnosticsAction": collect,
        "TardigradeAction": lambda action: ActionResponse("Success"),
    },
}


def test_tardigrade(walk):
    recorder = Recorder()
    done = walk(VALID / "TardigradeSchema.json", callbacks=recorder, **HOST)
    assert done.status == "RanToCompletion"
    assert recorder.path == ["Root", "Container", "Tardigrade", "Tardigrade_Success"]
    collected = done.responses["Container_CollectDiagnosticsAction"]
    assert collected == ActionResponse("Success", 0, "RunCollectDiagnostics.exe_Results")
    assert done.last_action == "Tardigrade_TardigradeAction"


def test_leaf_summary(walk):
    done = walk(VALID / "LeafNodeSummarySchema.json", **HOST)
    assert (done.status, done.last) == ("RanToCompletion", ActionResponse("Success", 0, "TheCommand_Results"))


def test_subroutine(walk):
    done = walk(VALID / "SubroutineSchema.json", entry="ParentTree", **HOST)
    assert (done.status, done.responses["Root_Subroutine"]) == (
        "RanToCompletion",
        ActionResponse("Success", 10),
    )


def test_typed_input(walk):
    given = []

    async def check(action: ActionContext[Everything]):
        given.append(action.input)
        return action.input.bool_delegate() and await action.input.bool_delegate_async()

    done = walk(
        VALID / "TestEvaluateInputTypeSchema.json",
        **HOST | {"actions": {"TestEvaluateInputTypeAction": check}},
    )
    assert (done.status, done.last) == ("RanToCompletion", ActionResponse("Success", 0, True))
    (got,) = given
    assert got.foo_enum_array == [1, 1, 1, 1, 1, 1, 100, 100, 1, 0]
    assert (got.int_expression, got.long_array, got.nested_object) == (
        1,
        [1, 3, 2],
        Item("MyName_MyName", "MyValue", 1),
    )
    assert got.object_dictionary["TestKey2"].int_property_in_object == 10
    assert got.dynamic_object["DynamicPropertyExpression"] == "MyName"


def test_an_unregistered_action_passes_validation_and_fails_the_walk(walk):
    assert validate(INVALID / "InvalidActionTestSchema.json") == []
    done = walk(INVALID / "InvalidActionTestSchema.json")
    assert (done.status, type(done.error)) == ("Failed_ActionNotFound", ActionNotFound)


@pytest.mark.parametrize(
    ("name", "reason"),
    [("InvalidTestSchemaErrorContent", "has no Input"), ("InvalidTestSchema", "has no Type")],
)
def test_invalid_files(name, reason):
    path = INVALID / f"{name}.json"
    assert [reason in problem.message for problem in validate(path) if problem.severity == "error"] == [True]
    assert reason in str(refusal(path))


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*/*.json")), ids=lambda path: path.stem)
def test_the_published_schema_agrees_with_validate(path):
    data = pyjson5.loads(path.read_text(encoding="utf-8-sig"))
    is_valid = not any(problem.severity == "error" for problem in validate(path))
    assert jsonschema.Draft7Validator(schema()).is_valid(data) == is_valid
