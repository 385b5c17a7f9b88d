import asyncio
import dataclasses
import json
import subprocess
import sys
import threading
import traceback
import urllib.error

import attrs
import pydantic
import pydantic_core
import pytest

from flowengine.core.errors import StepTimeout
from flowengine.durable.codec import Limits, dumps, loads, traceback_text
from tests.codec.support import round_trip


class Declined(Exception):
    def __init__(self, card, *, code):
        super().__init__(f"declined with {code}")
        self.card = card

    def __str__(self):
        return f"{self.args[0]} for {self.card!r}"


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


@attrs.define
class Slotted(Exception):
    code: int | None


class Both(KeyError, OSError):
    pass


def caught(action, *args):
    try:
        action(*args)
    except BaseException as error:
        return error
    raise AssertionError("nothing was raised")


def throw(error, cause=None):
    raise error from cause


@pytest.mark.parametrize(
    "error",
    [
        caught(open, "no/such/file"),
        OSError(18, "crossed", "from", None, "to"),
        OSError("no number"),
        caught(b"\xff".decode),
        caught(compile, "1 +", "file.py", "exec"),
        caught(json.loads, "{"),
        caught(getattr, threading.Lock(), "missing"),
        caught(__import__, "no_such_module"),
        caught(throw, Declined("visa", code=51), caught({}.pop, (1, "\ud800\0"))),
        subprocess.CalledProcessError(2, ["ls"], b"out"),
        StopIteration([1]),
        SystemExit(3),
        asyncio.CancelledError(),
        StepTimeout("late"),
        Frozen(1),
        Slotted(None),
        Both("key"),
        caught(throw, ExceptionGroup("two", [caught(int, "x"), ExceptionGroup("one", [KeyError(1)])])),
        BaseExceptionGroup("stop", [KeyboardInterrupt()]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_keeps_its_type_args_attributes_and_text(error):
    loaded = round_trip(round_trip(error))
    assert (type(loaded), repr(loaded), str(loaded)) == (type(error), repr(error), str(error))
    for name in {"errno", "filename", "filename2", "code", "value", "lineno", "name", *vars(error)}:
        assert getattr(loaded, name, "unset") == getattr(error, name, "unset")
    assert repr(loaded.__cause__) == repr(error.__cause__)
    assert traceback_text(loaded) == traceback_text(error) == "".join(traceback.format_exception(error))


def test_notes_and_an_implicit_context_are_kept():
    def fail_twice():
        try:
            int("x")
        except ValueError:
            error = KeyError("k")
            error.add_note("a note")
            raise error  # noqa: B904

    error = caught(fail_twice)
    assert traceback_text(round_trip(error)) == "".join(traceback.format_exception(error))
    assert "During handling" in traceback_text(round_trip(error))


def test_a_restored_exception_that_is_raised_again_shows_both_lives():
    def first_life():
        raise KeyError("k")

    loaded = round_trip(caught(first_life))
    text = traceback_text(caught(throw, ValueError("then"), caught(throw, loaded)))
    assert text.index("in throw") < text.index("in first_life") < text.index("ValueError: then")


def test_unsavable_parts_become_text_and_the_rest_is_kept():
    lock, shared = threading.Lock(), [1]
    error = Declined([lock], code=51)
    error.args += (lock,)
    error.kept = shared
    loaded, kept = round_trip([error, shared])
    assert (type(loaded), loaded.args) == (Declined, ("declined with 51", repr(lock)))
    assert loaded.card == repr([lock])
    assert loaded.kept is kept
    assert traceback_text(loaded) == traceback_text(error)


def test_an_exception_whose_every_method_fails_is_saved():
    class Broken(Exception):
        def __str__(self):
            raise RuntimeError

        __repr__ = __str__

    class Worse:
        __repr__ = Broken.__str__

    assert type(round_trip(Broken(Worse()))) is Broken


def test_an_http_error_keeps_its_code():
    loaded = round_trip(urllib.error.HTTPError("https://example.com", 503, "Busy", {}, None))
    assert (type(loaded), loaded.code, str(loaded)) == (urllib.error.HTTPError, 503, "HTTP Error 503: Busy")


def test_a_huge_or_deep_exception_is_cut_down():
    deep = []
    for _ in range(500):
        deep = [deep]
    loaded = loads(dumps(ValueError("start" + "x" * 10**6, deep), "it", Limits(max_bytes=20_000)))
    assert loaded.args[0].startswith("startxx")
    assert isinstance(loaded.args[1], str)


def test_long_chains_and_loops_of_causes():
    first = error = KeyError(0)
    for number in range(1, 1500):
        error = caught(throw, KeyError(number), error)
    first.__cause__ = error
    assert traceback_text(round_trip(error)) == traceback_text(error)


@pytest.mark.parametrize("member", [KeyError(), ExceptionGroup("inner", [KeyError()])])
def test_a_member_raised_while_its_group_is_handled(member):
    group = ExceptionGroup("group", [member])
    group.exceptions[0].__context__ = group
    loaded = round_trip(group)
    assert loaded.exceptions[0].__context__ is loaded


@pytest.mark.parametrize("lenient", [False, True])
def test_a_class_that_is_not_imported_gets_a_stand_in_until_it_is(define, lenient):
    source = "class Gone(ConnectionError):\n    def __str__(self): return 'custom text'"
    error = caught(throw, define(source).Gone(111, "refused"))
    data = dumps(error, "it")
    del sys.modules["shop"]
    loaded = loads(data, lenient=lenient)
    assert isinstance(loaded, ConnectionError)
    assert (type(loaded).__name__, loaded.errno, str(loaded)) == ("Gone", 111, "custom text")
    assert traceback_text(loaded) == traceback_text(error)
    saved_again = dumps(loaded, "it")
    back = define(source).Gone
    assert type(loads(saved_again)) is back


def test_a_validation_error_keeps_its_type_and_errors():
    error = caught(pydantic.TypeAdapter(list[pydantic.PositiveInt]).validate_python, ["x", -1])
    loaded = round_trip(round_trip(error))
    assert type(loaded) is pydantic.ValidationError
    assert loaded.errors(include_url=False) == error.errors(include_url=False)
    assert traceback_text(loaded) == traceback_text(error)


def test_an_extensions_exception_keeps_its_name_ancestors_and_text():
    error = pydantic_core.PydanticCustomError("odd", "is odd")
    loaded = round_trip(error)
    assert isinstance(loaded, ValueError)
    assert (type(loaded).__name__, str(loaded)) == ("PydanticCustomError", "is odd")
