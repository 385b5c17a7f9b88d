"""Loads workflows from text, as a deploy would, and runs them with a restart at every wait."""

import importlib.util
import sys
import textwrap

from flowengine import ExecuteState

HEADER = "from flowengine import *\n"


def load_module(path, text, header=HEADER):
    """Writes a file and imports it, in place of any earlier module of that name."""
    path.write_text(header + textwrap.dedent(text), encoding="utf-8")
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(path.stem, path))
    sys.modules[path.stem] = module
    # Not through the loader, whose cache cannot tell two edits within one second apart.
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def run_to_end(engine, clock, flow, id="run", **advance):
    """Lets time pass until the run ends. Each wait sets the run aside, so it is loaded again from the store."""
    result = engine.execute(flow, id=id)
    while result.state is ExecuteState.WAITING:
        clock.advance(**advance or {"days": 1})
        result = engine.execute(flow, id=id)
    return result
