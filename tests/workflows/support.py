"""Loads workflows from text, as a deploy would, and runs a function in each of the ways that must agree."""

import importlib.util
import sys
import textwrap

from flowengine import ExecuteState, Wait, workflow

HEADER = "from flowengine import *\nfrom tests.workflows.probes import Echo, note\n"


def load_module(path, text, header=HEADER):
    """Writes a file and imports it, in place of any earlier module of that name."""
    path.write_text(header + textwrap.dedent(text), encoding="utf-8")
    return import_file(path)


def import_file(path):
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(path.stem, path))
    sys.modules[path.stem] = module
    # Not through the loader, whose cache cannot tell two edits within one second apart.
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def run_to_end(engine, clock, flow, id="run"):
    """Lets time pass until the run ends. Each wait sets the run aside, so it is loaded again from the store."""
    result = engine.execute(flow, id=id)
    while result.state is ExecuteState.WAITING:
        clock.advance(days=1)
        engine.work(until_idle=True)
        result = engine.get(id)
    return result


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
            resume, value = native.send, step.received(None) if isinstance(step, Wait) else drive(step)
        except Exception as error:
            resume, value = native.throw, error


def gives(expected):
    """Makes a test of a generator function: natively and as a workflow, it has this result and one trace."""

    def make_test(function):
        def test(run, trace):
            assert drive(function()) == expected
            native = trace.copy()
            trace.clear()
            assert run(workflow(function)()).raise_for_state().result == expected
            assert trace == native

        return test

    return make_test
