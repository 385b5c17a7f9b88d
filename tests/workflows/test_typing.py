"""Signatures and result types survive `@workflow`."""

import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def test_typical_use_passes_strict_mypy():
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", HERE / "typical_use.py"]
    done = subprocess.run(command, cwd=HERE.parent.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
