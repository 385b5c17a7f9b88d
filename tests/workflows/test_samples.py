"""The samples of workflows, launched as a user would."""

import subprocess
import sys
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.fixture
def launch(tmp_path):
    def launch(sample, *arguments):
        command = [sys.executable, SAMPLES / sample, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return launch


def test_each_launch_prints_the_next_value(launch):
    assert [launch("one_two_three.py") for _ in range(3)] == [["One"], ["Two"], ["Three"]]
    assert launch("one_two_three.py")[0].startswith("That was all")


def test_a_document_goes_round_until_it_is_accepted(launch):
    assert launch("document_approval.py", "submit", "plan")[-1] == "WAITING for review"
    assert launch("document_approval.py", "reject", "plan", "--comment", "Too long") == [
        "To author: Draft 1 was rejected. Too long",
        "To reviewer: Please read draft 2 of 'plan'",
        "WAITING for review",
    ]
    assert launch("document_approval.py", "accept", "plan")[-2:] == ["Published 'plan'", "COMPLETE"]


def test_the_nightly_job_runs_once_a_night(launch, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    assert launch("nightly_job.py", ".", "--rehearse", "2") == [
        "Night 1: 5 bytes (+5)",
        "Night 2: 5 bytes (+0)",
    ]
