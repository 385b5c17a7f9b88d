"""Random programs do the same as workflows as they do in plain Python, in memory and reloaded at every pause.

FLOWENGINE_PROGRAMS=20000 runs the long version.
"""

import logging
import os

import pytest

import flowengine
from flowengine import workflow
from flowengine.testing import execute_with_crashes
from tests.workflows import probes
from tests.workflows.programs import Writer
from tests.workflows.support import Handed, drive, load_module, run_to_end

PROGRAMS = int(os.environ.get("FLOWENGINE_PROGRAMS", "200"))
BATCH = 50


def observe(module, run, *arguments):
    probes.trace.clear()
    module.G = 0
    try:
        ending = repr(run(module.main(), *arguments))
    except Exception as error:
        ending = probes.context_of(error)
    return [*probes.trace, ending, module.G]


@pytest.mark.parametrize("first", range(0, PROGRAMS, BATCH))
def test_a_workflow_leaves_the_same_trace_as_a_native_generator(first, engine, clock, tmp_path, caplog):
    def in_memory(flow):
        return flow.execute(clock=clock).raise_for_state().result

    def reloaded(flow, id):
        return run_to_end(engine, clock, flow, id).raise_for_state().result

    def crashing(flow):
        return execute_with_crashes(flow, repeat_steps=False).raise_for_state().result

    caplog.set_level(logging.CRITICAL)
    for seed in range(first, min(first + BATCH, PROGRAMS)):
        text = Writer(seed, use_await=seed % 4 == 3).module()
        module = load_module(tmp_path / "program.py", text, header="")
        module.pause = Handed
        expected = observe(module, drive)
        module.pause = flowengine.pause
        module.child = workflow(module.child)
        module.main = workflow(name=f"main-{seed}")(module.main)
        assert observe(module, in_memory) == expected, f"seed {seed} in memory:\n{text}"
        assert observe(module, reloaded, str(seed)) == expected, f"seed {seed} reloaded:\n{text}"
        if seed % 10 == 0:  # Also reloaded between a step's end and the code after it.
            assert observe(module, crashing) == expected, f"seed {seed} crashing:\n{text}"
