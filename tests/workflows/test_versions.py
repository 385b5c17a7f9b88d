"""A run saved under one Python resumes under another.

FLOWENGINE_TEST_PYTHONS lists other interpreters, like PATH; each needs the package's requirements.
"""

import json
import os
import subprocess
import sys
from hashlib import sha256
from itertools import cycle, islice
from pathlib import Path

import pytest

from flowengine import workflow
from tests.workflows.programs import Writer
from tests.workflows.support import load_module

HERE = Path(__file__).parent
PYTHONS = [sys.executable, *filter(None, os.environ.get("FLOWENGINE_TEST_PYTHONS", "").split(os.pathsep))]


@pytest.mark.parametrize("first", range(len(PYTHONS)))
def test_a_run_moves_to_the_next_python_at_every_pause(first, sqlite_url):
    def launch(python, hash_seed):
        env = os.environ | {"PYTHONPATH": str(HERE.parents[1]), "PYTHONHASHSEED": str(hash_seed)}
        command = [python, HERE / "traveller.py", sqlite_url]
        return subprocess.check_output(command, env=env, text=True).strip()

    *pauses, result = map(launch, islice(cycle(PYTHONS), first, None), range(7))
    assert pauses == ["ride", "ride", "town", "town", "item", "home"]
    seen = [[1, "1.5", "!"], [2, "4", "!"], 5, 5]
    assert json.loads(result) == [seen, [" 'a'!"], True, True, "/no/such/ticket"]


def test_the_names_that_runs_are_saved_under_never_change(tmp_path):
    """Not with the version of Python, nor with ours: a parked run that lacks a name is held."""
    names = []
    for seed in range(40):
        module = load_module(tmp_path / "program.py", Writer(seed, seed % 2).module(), header="")
        module.child = workflow(module.child)
        names += [(site.name, site.within, site.live) for site in workflow(module.main).program.sites]
    assert sha256(repr(names).encode()).hexdigest()[:16] == "db4c9f6b9ced7c6e"
