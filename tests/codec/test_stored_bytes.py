"""Whatever the bytes, only `CannotResume` comes out, and nothing that they name is imported or called."""

import contextlib
import json
import pathlib
import random
import sys
import zlib

import cbor2
import pytest

from flowengine.core.errors import CannotResume
from flowengine.durable.codec import Unloaded, digest, dumps, loads
from flowengine.durable.heap import Heap
from tests.codec.support import Saved, outline
from tests.codec.test_values import EXAMPLES, Order

calls = []


class NotSavable:
    def __new__(cls, *args):
        calls.append(args)


def note(*args):
    calls.append(args)


def sealed(data):
    return data + zlib.crc32(data).to_bytes(4, "little")


def mutated(rng, data):
    data = bytearray(data[:-4])
    for _ in range(rng.choice([1, 1, 3])):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([1, 1, 1, 0, 3])] = rng.choice(
            [rng.randbytes(1), b"\0", b"\1", b"\x80", b""]
        )
    return sealed(bytes(data))


def tangle():
    order = Order()
    order.lines = [(order, {frozenset({(1, (2,))}): order}), ExceptionGroup("g", [OSError(2, "no", "file")])]
    return order


@pytest.mark.filterwarnings("ignore")
def test_mutated_values_with_a_good_checksum():
    rng = random.Random(1)
    refused = 0
    for data in [dumps(value, "it") for value in [*EXAMPLES, *[tangle()] * 40]] * 60:
        try:
            loads(mutated(rng, data), lenient=rng.random() < 0.3)
        except CannotResume:
            refused += 1
    assert refused > 1000


def test_mutated_and_missing_rows():
    rng = random.Random(2)
    saved, order = Saved(), tangle()
    saved.save({"a": order, "b": [order, "x" * 600], "c": 1, "d": [[]]})
    saved.save({"e": [order]})
    saved.save({"f": [order]})
    for _ in range(2000):
        key = rng.choice(sorted(saved.rows))
        with contextlib.suppress(CannotResume):
            Heap.load(saved.rows | {key: mutated(rng, saved.rows[key])})
    (middle,) = (key for key in saved.rows if key.endswith(".1"))
    for rows in ({key: row for key, row in saved.rows.items() if key != middle}, {"?": b""}):
        with pytest.raises(CannotResume, match="damaged"):
            Heap.load(rows)


def test_any_flipped_bit_or_cut_is_noticed():
    data = dumps({"total": 40}, "it")
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(CannotResume, match="damaged"):
                loads(damaged)


def test_a_newer_format_is_refused():
    with pytest.raises(CannotResume, match="upgrade"):
        loads(sealed(cbor2.dumps([2, None])))


@pytest.mark.parametrize("kind", ["object", "custom", "enum", "namedtuple", "url", "class", "exception"])
@pytest.mark.parametrize("target", ["note", "NotSavable", "NotSavable#1", "unimported", "lazy"])
def test_what_a_row_names_is_never_imported_or_called(kind, target, define, tmp_path, monkeypatch):
    (tmp_path / "unimported.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    define("", "lazy").__getattr__ = note
    name = f"{target}:Thing" if target in ("unimported", "lazy") else f"{__name__}:{target}"
    parts = {":bases": name, ":stack": "", ":message": "", ":cause": None, ":context": None}
    term = ["class", [name]] if kind == "class" else [kind, parts if kind == "exception" else [1], name]
    data = sealed(cbor2.dumps([1, term]))
    if kind == "exception":
        assert type(loads(data)).__bases__ == (Exception,)
    else:
        with pytest.raises(CannotResume):
            loads(data)
        assert isinstance(loads(data, lenient=True), Unloaded)
    assert calls == []
    assert "unimported" not in sys.modules


def test_the_tags_of_other_cbor_writers_are_refused():
    with pytest.raises(CannotResume):
        loads(sealed(cbor2.dumps([1, cbor2.CBORTag(36, "a MIME message")])))


FORMAT_1 = pathlib.Path(__file__).with_name("format_1.json")
"""What format 1 wrote for the examples and one heap. Users have such data, so never write it again."""


def test_format_1_still_loads_and_digests_the_same():
    stored = json.loads(FORMAT_1.read_text())
    for value, (data, fingerprint) in zip(EXAMPLES, stored["examples"], strict=False):
        assert outline(loads(bytes.fromhex(data))) == outline(value)
        assert digest(value).hex() == fingerprint
    values = Heap.load({key: bytes.fromhex(row) for key, row in stored["rows"].items()})[1]
    assert list(values) == ["n", "items", "error", "result"]
    assert values["items"] == [Order("done"), "x" * 600]
    assert values["result"][0] is values["items"][0]
    assert repr(values["error"].exceptions) == "(FileNotFoundError(2, 'no'),)"
