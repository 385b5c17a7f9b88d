"""Values come back equal, with their types and sharing, or are refused."""

import collections
import dataclasses
import datetime as dt
import enum
import http
import io
import ipaddress
import pathlib
import re
import threading
import tracemalloc
import types
import typing
import uuid
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import attrs
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowengine.core.errors import UnsavableValue
from flowengine.core.result import Failure
from flowengine.core.retry import Retry
from flowengine.durable.codec import Limits, digest, dumps, loads
from tests.codec.support import outline, round_trip


class Colour(enum.Enum):
    RED = object()


class Level(enum.IntEnum):
    LOW = 1


class Mode(enum.StrEnum):
    FAST = "fast"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(typing.NamedTuple):
    x: object
    y: object = 0


@dataclasses.dataclass
class Order:
    lines: object = None


@dataclasses.dataclass(frozen=True, slots=True)
class Money:
    amount: int


@attrs.frozen(cache_hash=True)
class Sku:
    _code: str


@dataclasses.dataclass
class Person:
    name: str
    friends: object = None

    def __hash__(self):
        return hash(self.name)


class Model(pydantic.BaseModel, extra="allow"):
    when: dt.datetime
    site: pydantic.HttpUrl | None = None
    tags: list[str] = []
    _note: str = "none"


@pydantic.dataclasses.dataclass
class Checked:
    count: int = pydantic.Field(default=1, gt=0)


# Add only at the end: format_1.json has these in order.
EXAMPLES = [
    *(None, True, 0, -(2**200), 2**64, 1.0, -0.0, float("nan"), float("inf"), 1j, ..., b"\0", bytearray(b"a")),
    *("", "a\0b", "\ud800", "\ud83d\ude00", {"\udfff": ["\ud800"] * 50}, ("\ud800",)),
    *((), (1, ()), tuple(range(40)), [[], ()], {1, 2}, frozenset({(1, 2)}), {1: 1, "1": 2}, {True: 1, None: 2}),
    *({(1, 2): [], frozenset(): {}, 2**70: 0}, {2**70: 0}, range(1, 9, 2), slice(1, None, [2])),
    *(Decimal("1.10"), Decimal("-sNaN5"), Fraction(1, 3), uuid.UUID(int=7), re.compile(b"a+", re.I)),
    *(pathlib.Path("a/b"), pathlib.PureWindowsPath("C:/a"), ipaddress.ip_interface("192.0.2.1/24")),
    *(dt.date.max, dt.datetime.min, dt.timedelta(-1, 2, 3), dt.time(1, tzinfo=dt.UTC, fold=1)),
    dt.datetime(2026, 11, 1, 1, 30, tzinfo=ZoneInfo("America/New_York"), fold=1),
    dt.datetime(2026, 1, 1, tzinfo=dt.timezone(dt.timedelta(seconds=1, microseconds=5), "odd")),
    *(collections.OrderedDict(b=1, a=2), collections.Counter("aab"), collections.Counter([(1, 2)])),
    *(collections.deque([1], maxlen=3), collections.defaultdict(list, a=[1]), collections.defaultdict()),
    *(types.SimpleNamespace(a=[1]), Colour.RED, Level.LOW, {Mode.FAST: 1}, Access(3), Access(0)),
    *(http.HTTPStatus.OK, Point(1, [2]), {Point(1): Order([Level.LOW])}, {Sku("a"): 1}, Checked(2)),
    *(int, Order, (KeyError, OSError)),
]  # fmt: skip


@pytest.mark.parametrize("value", EXAMPLES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_exactly(value):
    assert outline(round_trip(value)) == outline(value)
    assert outline(round_trip([value, {"k": value}])) == outline([value, {"k": value}])


KEYS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(st.characters(exclude_categories=()), max_size=5),
    st.binary(max_size=5),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.datetimes(timezones=st.sampled_from([None, dt.UTC, ZoneInfo("Europe/Berlin")])),
    st.sampled_from([Level.LOW, Mode.FAST, Point(1), (1, (2,))]),
)
VALUES = st.recursive(
    KEYS | st.floats(),
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.lists(inner, max_size=4).map(tuple),
        st.lists(inner, max_size=4).map(collections.deque),
        st.dictionaries(KEYS, inner, max_size=4),
        st.dictionaries(KEYS, inner, max_size=4).map(collections.OrderedDict),
        st.sets(KEYS, max_size=4),
        st.builds(Order, inner),
        st.builds(Point, inner, inner),
        inner.map(lambda shared: [shared, Order(shared)]),
    ),
    max_leaves=12,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=250)
@given(VALUES)
def test_generated_values_come_back_exactly(value):
    loaded = round_trip(value)
    assert outline(loaded) == outline(value)
    assert digest(loaded) == digest(value)


def test_slots_and_frozen_classes():
    assert round_trip({Money(1): Sku("a")}) == {Money(1): Sku("a")}
    assert hash(round_trip(Sku("a"))) == hash(Sku("a"))


def test_our_own_classes():
    assert round_trip(Retry(attempts=2, on=(OSError, KeyError))) == Retry(attempts=2, on=(OSError, KeyError))
    failure = round_trip(Failure(("a", "b"), KeyError("k")))
    assert (failure.path, repr(failure.exception)) == (("a", "b"), "KeyError('k')")


def test_a_pydantic_model_keeps_its_extras_private_attributes_and_unset_fields():
    model = Model(when="2026-01-01T00:00:00+02:00", site="https://example.com/a", more=[1])
    model._note = "kept"
    loaded = round_trip(model)
    assert loaded == model
    assert repr(loaded) == repr(model)
    assert (loaded._note, loaded.model_fields_set) == ("kept", {"when", "site", "more"})
    assert round_trip(pydantic.RootModel([1])) == pydantic.RootModel([1])


def test_init_does_not_run_again_and_unset_fields_stay_unset():
    @dataclasses.dataclass
    class Doubled:
        n: int
        later: int = dataclasses.field(init=False)

        def __post_init__(self):
            self.n *= 2
            self.extra = "kept"

    assert vars(round_trip(Doubled(2))) == {"n": 4, "extra": "kept"}


def test_a_generic_dataclass():
    @dataclasses.dataclass
    class Box(typing.Generic[typing.AnyStr]):
        item: typing.AnyStr

    assert round_trip(Box[str]("a")) == Box("a")


def test_cycles_through_tuples_instances_and_keys():
    order = Order()
    pair = (order, [])
    order.lines = {"pair": pair, "point": Point(pair)}
    pair[1].append(pair)
    loaded = round_trip(pair)
    assert loaded[1][0] is loaded is loaded[0].lines["pair"] is loaded[0].lines["point"].x

    ann, bob = Person("ann"), Person("bob")
    ann.friends, bob.friends = {bob}, {ann: 1}
    loaded = round_trip(ann)
    assert Person("bob", {loaded: 1}) in loaded.friends
    assert next(iter(next(iter(loaded.friends)).friends)) is loaded


def test_a_cycle_that_cannot_be_rebuilt_is_refused():
    ann = Person("ann")
    ann.friends = frozenset({ann})
    with pytest.raises(UnsavableValue, match="cycle"):
        dumps(ann, "ann")


def test_a_long_ring_needs_no_recursion():
    ring = [Order() for _ in range(3000)]
    for index, order in enumerate(ring):
        order.lines = ring[index - 1]
    loaded = round_trip(ring)
    assert all(order.lines is loaded[index - 1] for index, order in enumerate(loaded))


def test_a_tuple_that_doubles_is_saved_once():
    value = (1,)
    for _ in range(150):
        value = (value, value)
    assert len(dumps(value, "it")) < 5000
    assert len(digest(value)) == 32


class Plain:
    pass


class Text(str):
    pass


class Bag(dict):
    pass


@dataclasses.dataclass
class ListOfThings(list):
    name: str = ""


class Zone(dt.tzinfo):
    pass


def with_attribute(container):
    container.note = 1
    return container


@pytest.mark.parametrize(
    ("value", "fix"),
    [
        (Plain(), r"register_type\(Plain\)"),
        (Text("a"), "to_data, from_data"),
        ({Text("a"): 1}, "to_data, from_data"),
        (Bag(), "to_data, from_data"),
        (ListOfThings(), "to_data, from_data"),
        (dt.datetime(2026, 1, 1, tzinfo=Zone()), "Zone"),
        (object(), "register_type"),
        (threading.Lock(), "keep it out"),
        (io.StringIO(), "keep it out"),
        (print, "code is never saved"),
        (Plain, "Save its name"),
        (iter([]), "list of its items"),
        (collections.defaultdict(lambda: 0), "Use a class"),
        (with_attribute(collections.OrderedDict()), "attributes of its own"),
    ],
)
def test_what_would_not_come_back_is_refused_with_its_place_and_a_fix(value, fix):
    with pytest.raises(UnsavableValue, match=fix) as refused:
        dumps({"orders": [1, Order(value)]}, "key 'cart'")
    assert str(refused.value).startswith("Cannot save key 'cart': the value at ['orders'][1].lines")


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def test_the_limit_of_nesting():
    assert round_trip(nested(200)) == nested(200)
    with pytest.raises(UnsavableValue, match="nested more than 200 deep") as refused:
        dumps(nested(100_000), "it")
    assert len(str(refused.value)) < 200
    assert loads(dumps(nested(5000), "it", Limits(max_depth=5000)))


@pytest.mark.parametrize("repeat", [lambda text: [text] * 10**5, lambda text: [[text] for _ in range(10**4)]])
def test_a_vast_value_is_refused_before_it_is_written(repeat):
    value = repeat("x" * 10**6)
    tracemalloc.start()
    try:
        with pytest.raises(UnsavableValue, match="limit of 5,000,000 bytes"):
            dumps(value, "it", Limits(max_bytes=5_000_000))
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_a_digest_ignores_order_and_sharing():
    shared = [1]
    one = {"a": shared, "b": shared, 3: {(1,): 1, None: {0, 8, Money(1)}}}
    other = {3: {None: {Money(1), 8, 0}, (1,): 1}, "b": [1], "a": [1]}
    assert digest(one) == digest(other)
    one["self"], other["self"] = one, other
    assert digest(one) == digest(other)
    other["a"].append(2)
    assert digest(one) != digest(other)


def test_a_digest_tells_values_apart():
    values = [
        *EXAMPLES,
        collections.OrderedDict(a=2, b=1),
        [1, 2],
        [2, 1],
        {"a": 1, "b": 2},
        {"a": 2, "b": 1},
    ]
    assert len({digest(value) for value in values}) == len(values)
