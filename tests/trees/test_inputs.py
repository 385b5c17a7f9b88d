"""Typed inputs."""

import enum
from dataclasses import dataclass, field, make_dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

import attrs
import pydantic
import pytest

from flowengine import DefinitionError
from flowengine.trees import ActionContext, EvaluationError
from tests.trees.support import act, count, load, tree


class Level(enum.Enum):
    Low = 0
    High = 1


@dataclass
class Disk:
    size_gb: int = 1
    tags: list[str] = field(default_factory=list)


@attrs.frozen
class AttrsDisk:
    size_gb: int = attrs.field(default=1, validator=attrs.validators.gt(0))
    tags: list[str] = attrs.Factory(list)


class PydanticDisk(pydantic.BaseModel):
    size_gb: pydantic.PositiveInt = 1
    tags: list[str] = []


class PlainDisk:
    size_gb: int = 1

    def __init__(self):
        self.tags = []


class TupleDisk(NamedTuple):
    size_gb: int = 1
    tags: list[str] = []  # noqa: RUF012


class DictDisk(TypedDict):
    size_gb: int


def built(kind, given, **options):
    def take(action: ActionContext[kind]):
        return action.input

    source = tree(Root=act({"a": {"Action": "Take", "Input": given, "RetryPolicy": count(2)}}))
    return load(source, actions={"Take": take}, **options).execute({}).raise_for_state().result.output


def as_field(kind, given):
    return built(make_dataclass("Input", [("value", kind)]), {"Value": given}, types=[Level]).value


@pytest.mark.parametrize("kind", [Disk, AttrsDisk, PydanticDisk, PlainDisk, TupleDisk])
class TestKindsOfClass:
    def test_keys_fill_fields_in_either_spelling(self, kind):
        disk = built(kind, {"SizeGb": "Py|1 + 1", "tags": ["a", 'C#|"b"']})
        assert (type(disk), disk.size_gb, disk.tags) == (kind, 2, ["a", "b"])

    def test_omitted_keys_keep_their_defaults_but_no_input_is_none(self, kind):
        assert (built(kind, {}).size_gb, built(kind, None)) == (1, None)

    def test_an_unknown_key_is_an_error(self, kind):
        with pytest.raises(EvaluationError, match=r"no field 'SizeGib'\. Did you mean 'size_gb'"):
            built(kind, {"SizeGib": 1})

    def test_a_value_that_does_not_fit_is_an_error(self, kind):
        with pytest.raises(EvaluationError, match=r"(?i)size_?gb"):
            built(kind, {"SizeGb": "big"})

    def test_a_whole_input_may_be_one_expression(self, kind):
        assert built(kind, "Py|UserContext", user_context=Disk(5)).size_gb == 5


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        (int, 2.0, 2),
        (int, "100", 100),
        (float, "C#|1", 1.0),
        (str, 5, "5"),
        (str | None, None, None),
        (bool, "false", False),
        (Decimal, 1.1, Decimal("1.1")),
        (date, "2020-01-02", date(2020, 1, 2)),
        (Path, "a/b", Path("a/b")),
        (int | None, None, None),
        (int | None, 3, 3),
        (int | str, "3", "3"),
        (Literal["a", "b"], "b", "b"),
        (Annotated[int, "note"], "1", 1),
        (tuple[int, str], [1, 2], (1, "2")),
        (set[int], [1, 1], {1}),
        (list[Disk], [{"SizeGb": 2}], [Disk(2)]),
        (dict[str, Disk | None], {"A": {}, "b": None}, {"A": Disk(), "b": None}),
        (DictDisk, {"size_gb": "2"}, {"size_gb": 2}),
        (Any, {"a": ["Py|Level.High"]}, {"a": [1]}),
        (list[Level], ["High", 1, "1", "C#|Level.High", 'C#|"High"', 100], [*[Level.High] * 5, 100]),
        (int, "C#<String>|1", 1),
    ],
)
def test_lossless_conversions(kind, given, expected):
    got = as_field(kind, given)
    assert (got, type(got)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        (int, 2.5),
        (int, None),
        (int, True),
        (bool, 1),
        (bool, "Py|TreeInput.missing"),
        (str, ["a"]),
        (list[str], "ab"),
        (tuple[int, int], [1]),
        (Level, "high"),
        (Literal["a"], "b"),
        (Disk, 1),
        (AttrsDisk, {"SizeGb": 0}),
        (PydanticDisk, {"SizeGb": 0}),
        (make_dataclass("Needy", ["needed"]), {}),
    ],
)
def test_anything_else_is_an_evaluation_error(kind, given):
    with pytest.raises(EvaluationError, match=r"Actions\.a\.Input: the value does not fit: TypeError: Value"):
        as_field(kind, given)


def test_annotations_may_be_strings(walk):
    def known(action: "ActionContext[Disk]"):
        return action.input

    def unknown(action: "ActionContext[Nope]"): ...  # noqa: F821

    source = tree(Root=act({"a": {"Action": "Take", "Input": {}}}))
    assert walk(source, actions={"Take": known}).last.output == Disk()
    with pytest.raises(DefinitionError, match="cannot read the input type"):
        load(source, actions={"Take": unknown})
