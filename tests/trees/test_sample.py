"""The server-repair sample, launched as a user would."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from flowengine.trees import schema, validate

SAMPLE = Path(__file__).parents[2] / "samples" / "server_repair"


@pytest.fixture
def launch(tmp_path):
    def launch(*arguments):
        command = [sys.executable, SAMPLE / "repair.py", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return launch


def test_its_tree_is_valid():
    assert validate(SAMPLE) == []
    jsonschema.validate(json.loads((SAMPLE / "repair.json").read_text()), schema())


def test_a_reboot_is_enough(launch):
    assert launch("repair", "web-1") == ["web-1: reboot", "COMPLETE at Repaired"]


@pytest.mark.parametrize(
    ("answer", "printed"),
    [("approve", ["db-1: replace the disk", "COMPLETE at Repaired"]), ("refuse", ["COMPLETE at Escalated"])],
)
def test_an_operator_is_asked(launch, answer, printed):
    assert launch("repair", "db-1") == ["db-1: reboot", "Replace the disk of db-1?", "WAITING at Ask"]
    assert launch(answer, "db-1") == printed
