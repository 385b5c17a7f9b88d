"""What the programs under test call, and the trace that they leave."""

import contextlib
import dataclasses
import sys
import zlib
from datetime import timedelta

from flowengine import Wait, WaitFor

trace = []


class Echo(Wait):
    """Waits a minute, so that a durable run is set aside and loaded again. Then gives or raises what it got."""

    def __init__(self, name, given=None):
        super().__init__(name)
        self.given = given

    def wait_for(self, context, now):
        return WaitFor(until=now + timedelta(minutes=1))

    def received(self, payload):
        if isinstance(self.given, Exception):
            raise self.given
        return self.given


class Ask(Echo):
    """What it gives depends on the trace."""

    def received(self, payload):
        note(self.step_name, self.given)
        luck = zlib.crc32(f"{len(trace)} {trace[-1]}".encode())
        if isinstance(self.given, list) and len(self.given) < 5:
            self.given.append(luck % 3)
        if luck % 11 == 0:
            raise [ValueError, KeyError, OSError][luck % 3](self.step_name)
        return luck % 4


@dataclasses.dataclass
class Box:
    value: int

    def plus(self, other):
        self.value += other
        return self.value


@dataclasses.dataclass
class Truth:
    value: int

    def __bool__(self):
        return bool(note("truth", self.value) % 2)


def note(label, value):
    trace.append(f"{label}: {value!r}")
    return value


def show(*args, **kwargs):
    return len(repr(note("show", (args, kwargs)))) % 4


def context_of(error=None):
    """An exception, by default the one being handled, and those that it interrupted."""
    error, chain = error or sys.exception(), []
    while error is not None:
        chain.append(describe(error))
        error = error.__context__
    return chain


def describe(error):
    if isinstance(error, NameError) and sys.version_info < (3, 12):
        return "unset " + str(error).split("'")[1]  # A comprehension that pauses is inlined, as from 3.12.
    return f"{type(error).__name__}{error.args}"


def quiet():
    return contextlib.suppress(ValueError, NameError)
