"""Runs the command as a user does: a new process, in the application's folder."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.forked import CAN_FORK, run_forked

TREE = {
    "Tree": {
        "Root": {
            "Type": "Action",
            "Actions": {"look": {"Action": "CheckDisk", "Input": {"Host": "Py|TreeInput.host"}}},
            "ChildSelector": [{"Label": "always", "Child": "Done"}],
        },
        "Done": {"Type": "Leaf"},
    }
}
ACTIONS = """
from os import system

def check_disk(action):
    return f"checked {action.input['Host']}"

def main():
    pass
"""


class Cli:
    def __init__(self, folder):
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("FLOWENGINE_", "FORCE_", "NO_"))}
        self.env |= {"PYTHONUTF8": "1", "TERM": "xterm"}
        self.started = []
        shutil.copy(Path(__file__).with_name("app.py"), folder)
        (folder / "tree.json").write_text(json.dumps(TREE))
        (folder / "fixes.py").write_text(ACTIONS)

    def start(self, *arguments, **options):
        # With -P, the command itself must look for `app` in the current folder, as the script has to.
        command = [sys.executable, "-P", "-m", "flowengine", *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.started.append(subprocess.Popen(command, cwd=self.folder, env=self.env, **pipes | options))
        return self.started[-1]

    def __call__(self, *arguments, code=0, stdin=b"", fresh=False):
        """`fresh` starts a new interpreter, for a test of how the command starts or what it imports."""
        if fresh or not CAN_FORK:
            process = self.start(*arguments)
            written, ended = process.communicate(stdin, timeout=150), process.returncode
        else:
            ended, *written = run_forked(arguments, self.folder, self.env, stdin)
        out, err = (stream.decode() for stream in written)
        assert ended == code, out + err
        return subprocess.CompletedProcess(arguments, code, out, err)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def refuses(self, *arguments, code=2, **options):
        """Gives the one line that says why."""
        done = self(*arguments, code=code, **options)
        assert done.stdout in ("", "the app is starting\n")
        [line] = done.stderr.replace("the app is starting\n", "").splitlines()
        assert line.startswith("error: ")
        return line

    def work(self):
        return self("worker", "app:make_engine()", "--until-idle")


@pytest.fixture
def cli(tmp_path):
    cli = Cli(tmp_path)
    yield cli
    for process in cli.started:
        with process:
            process.kill()


@pytest.fixture
def stored(cli):
    """The command, with its store named in the environment."""
    cli.env["FLOWENGINE_STORE"] = str(cli.folder / "runs.db")
    return cli
