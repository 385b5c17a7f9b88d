"""Any value can be shown."""

import json
from collections import deque, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from enum import IntEnum

import pydantic
import pytest

from flowengine import DefinitionError, Unloaded
from flowengine.observe.text import block, one_line
from flowengine.observe.values import from_json, jsonable, pretty, preview


@dataclass
class Login:
    user: str
    password: str = field(repr=False)


class Account(pydantic.BaseModel):
    key: pydantic.SecretStr


class Touchy(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        ((1, {2}, deque([None])), [1, [2], [None]]),
        ({1: "a", "1": "b", (2, 3): "c"}, {"1": "a", "1 (1)": "b", "[2, 3]": "c"}),
        ([float("nan"), Decimal("1.10"), IntEnum("Size", "BIG").BIG], ["nan", "1.10", "Size.BIG"]),
        (datetime(2030, 1, 2, tzinfo=UTC), "2030-01-02T00:00:00+00:00"),
        (b"\xff", {"$type": "bytes", "hex": "ff"}),
        pytest.param(16**5000, "0x1" + "0" * 5000, id="a huge number"),
        (namedtuple("Point", "x")(1), {"$type": "Point", "x": 1}),
        (Unloaded("shop:Order", {"total": 4}), {"$type": "shop:Order", "total": 4}),
        (Login("ann", "secret"), {"$type": "Login", "user": "ann"}),
        (Account(key="secret"), {"$type": "Account", "key": "SecretStr('**********')"}),
        ([KeyError("k"), Touchy()], ["KeyError: 'k'", "Touchy: <its message could not be read>"]),
    ],
)
def test_values_become_json(value, plain):
    assert json.loads(json.dumps(jsonable(value), allow_nan=False)) == plain


def test_cycles_depth_and_sharing_all_come_to_an_end():
    loop, deep, doubled = [], [], [0]
    loop.append(loop)
    for _ in range(5_000):
        deep = [deep]
    for _ in range(100):
        doubled = [doubled] * 50
    assert jsonable(loop) == ["… (contains itself)"]
    assert "1 item" in json.dumps(jsonable(deep))
    assert "shown earlier" in json.dumps(jsonable(doubled))


def test_what_is_folded_is_counted():
    text = pretty({"rows": list(range(100_000)), "text": "x" * 10_500})
    assert len(text) < 1_000 and "99,980 more items" in text and "10,000 more characters" in text
    assert len(preview([["x" * 70] * 8] * 8, 60)) == 60


def test_controls_are_spelt_out():
    text = "é\n\t\x1b[0m\r\x9b\u202e\ud800"
    assert one_line(text) == r"é\n\t\x1b[0m\r\x9b\u202e\ud800"
    assert block(text) == "é\n\t" + r"\x1b[0m\r\x9b\u202e\ud800"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" ", "empty"),
        ("// note\n1", "comments"),
        ("[1,\n]", "comma"),
        ("```\n1\n```", "fence"),
        ("yes", "quotes"),
    ],
)
def test_bad_json_is_told_its_cause(text, cause):
    with pytest.raises(DefinitionError, match=cause):
        from_json(text, "the payload")
