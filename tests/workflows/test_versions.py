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
from tests.workflows.support import drive, load_module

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


NEWER_SYNTAX = {
    "type parameters": ((3, 12), "def job[T](x: T = 5):\n    return (yield Echo('a', x))", 5),
    "type statement": (
        (3, 12),
        "def job():\n    type Row = int\n    x: Row = yield Echo('a', 5)\n    return x",
        5,
    ),
    "nested quotes": (
        (3, 12),
        "def job():\n    return f'{'a':>2}{(yield Echo('a', 5))=}'",
        " a(yield Echo('a', 5))=5",
    ),
    "template string": (
        (3, 14),
        "def job():\n    t = t'{abs(-1)!r:>{2}} {(yield Echo('a', 5))}'\n"
        "    return [(i.value, i.expression, i.format_spec) for i in t.interpolations]",
        [(1, "abs(-1)", ">2"), (5, "(yield Echo('a', 5))", "")],
    ),
    "lazy annotations": (
        (3, 14),
        "def job():\n    def f(x: Later): return x\n    return f((yield Echo('a', 5)))",
        5,
    ),
    "bare tuple of exceptions": (
        (3, 14),
        "def job():\n    try:\n        {}[1]\n    except OSError, KeyError:\n        return (yield Echo('a', 5))",
        5,
    ),
}
CASES_HERE = {name: case[1:] for name, case in NEWER_SYNTAX.items() if sys.version_info >= case[0]}


@pytest.mark.parametrize(("text", "expected"), CASES_HERE.values(), ids=CASES_HERE)
def test_the_syntax_of_newer_pythons_can_pause(text, expected, deploy, durably):
    job = deploy(text).job
    assert drive(job()) == expected
    assert durably(workflow(job)()).raise_for_state().result == expected
