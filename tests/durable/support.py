"""Short ways to write flows, and to put a store or a step in trouble."""

from contextlib import contextmanager

import pytest

from flowengine import StaticFlowService, StaticFlowStep
from flowengine.durable.stores import open_store


class Cut(BaseException):
    """Stops a run in the middle of a step, with nothing of that step saved."""


def flow_of(*steps, name="flow"):
    return StaticFlowService(*steps, name=name)


def step(name, fn=lambda visit: None, **options):
    return StaticFlowStep(name, fn, **options)


def fail(visit):
    raise ValueError("no")


class Log(list):
    """The names of the steps and undos that ran."""

    def step(self, name, then=lambda visit: None, **options):
        return step(name, lambda visit: self.append(name) or then(visit), **options)

    def undoable(self, name, then=lambda visit: None, **options):
        return self.step(name, then, undo=lambda visit: self.append(f"undo {name}"), **options)


def raising(*errors):
    """Step code that raises each of these in turn, and from then on succeeds. None succeeds too."""
    left = list(errors)

    def code(visit):
        if left and (error := left.pop(0)):
            raise error

    return code


def cut_off(engine, flow, data=None, id="run"):
    with pytest.raises(Cut):
        engine.execute(flow, data, id=id)


def settled(engine, id="run"):
    engine.work(until_idle=True)
    return engine.get(id)


def intercepted(url, **wrappers):
    """A store whose named methods are `wrapper(original, *arguments)`."""
    store = open_store(url)
    for name, wrapper in wrappers.items():
        original = getattr(store, name)
        setattr(store, name, lambda *args, wrapper=wrapper, original=original: wrapper(original, *args))
    return store


@contextmanager
def finally_set(event):
    """Lets blocked steps go, however the test ends."""
    try:
        yield
    finally:
        event.set()
