"""Random programs do the same as workflows as they do in plain Python.

FLOWENGINE_PROGRAMS=20000 runs the long version.
"""

import logging
import os

import pytest

import flowengine
from flowengine import workflow
from flowengine.testing import FakeClock
from tests.workflows import probes
from tests.workflows.programs import Writer
from tests.workflows.support import load_module

PROGRAMS = int(os.environ.get("FLOWENGINE_PROGRAMS", "300"))
BATCH = 100


class Handed:
    """Stands for `pause` in a native coroutine."""

    def __init__(self, step):
        self.step = step

    def __await__(self):
        return (yield self.step)


def drive(native):
    """What the engine is meant to equal: send each result in, and throw each exception."""
    resume, value = native.send, None
    while True:
        try:
            step = resume(value)
        except StopIteration as stop:
            return stop.value
        try:
            resume, value = native.send, step.received(None) if isinstance(step, probes.Ask) else drive(step)
        except Exception as error:
            resume, value = native.throw, error


def observe(module, run, *arguments):
    probes.trace.clear()
    module.G = 0
    try:
        ending = repr(run(module.main(), *arguments))
    except Exception as error:
        ending = probes.context_of(error)
    return [*probes.trace, ending, module.G]


def in_memory(flow):
    return flow.execute(clock=FakeClock()).raise_for_state().result


@pytest.mark.parametrize("first", range(0, PROGRAMS, BATCH))
def test_a_workflow_leaves_the_same_trace_as_a_native_generator(first, tmp_path, caplog):
    caplog.set_level(logging.CRITICAL)
    for seed in range(first, min(first + BATCH, PROGRAMS)):
        text = Writer(seed, use_await=seed % 4 == 3).module()
        module = load_module(tmp_path / "program.py", text, header="")
        module.pause = Handed
        expected = observe(module, drive)
        module.pause = flowengine.pause
        module.child = workflow(module.child)
        module.main = workflow(module.main)
        assert observe(module, in_memory) == expected, f"seed {seed} in memory:\n{text}"
