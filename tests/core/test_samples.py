import os
import runpy
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.core.support import CANCEL, COMPLETE, FAIL, JUMP, messages

SAMPLES = Path(__file__).parents[2] / "samples"


def sample(name, *arguments, cwd=None):
    command = [sys.executable, SAMPLES / f"{name}.py", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)


def test_two_steps():
    assert sample("two_steps").stdout == "execute: 30\nstart: 30\nexecute_async: 30\n"


def test_downloads():
    assert sample("downloads").stdout.splitlines() == [
        "1/3 red.svg COMPLETE",
        "2/3 green.svg COMPLETE",
        "3/3 blue.svg COMPLETE",
        "Downloaded 3 pictures, 114 bytes",
    ]


def test_a_download_that_fails_is_reported_from_its_callback(run):
    downloads = runpy.run_path(SAMPLES / "downloads.py")
    with downloads["serving"]({"index.txt": b"gone.svg here.svg", "here.svg": b"x"}) as port:
        assert messages(run(downloads["gallery"], data={"port": port})) == ["gone.svg: 404 Not Found"]


def test_backup_of_the_default_folder(tmp_path):
    first, second = sample("backup", cwd=tmp_path), sample("backup", cwd=tmp_path)
    assert (first.returncode, first.stdout[:9], second.stdout[:15]) == (0, "Backed up", "Nothing changed")
    assert "step_complete" in first.stderr
    [archive] = (tmp_path / "backups").iterdir()
    with tarfile.open(archive) as files:
        assert "simple_server.py" in files.getnames()


@pytest.mark.parametrize("arguments", [["missing"], [".", "--to", "."]])
def test_backup_refuses_wrong_folders(tmp_path, arguments):
    done = sample("backup", *arguments, cwd=tmp_path)
    assert (done.returncode, "folder" in done.stderr.splitlines()[-1], os.listdir(tmp_path)) == (2, True, [])


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "notes"
    (folder / "empty").mkdir(parents=True)
    for name in "a.txt", "b.txt", "c.txt":
        (folder / name).write_text(name)
    return folder


@pytest.fixture
def backup(folder):
    flow = runpy.run_path(SAMPLES / "backup.py")["backup"]
    flow.context.update(folder=folder, to=folder / "backups")
    return flow


def before(flow, step_name, act):
    flow.step_started += lambda event: event.step_name == step_name and act()


def test_backup_holds_everything_and_is_repeated_only_after_a_change(run, backup, folder):
    data = backup.context.copy()
    (folder / "loop").symlink_to(".")
    os.link(folder / "a.txt", folder / "twin \x1b é")
    first = run(backup, data=data).raise_for_state()
    with tarfile.open(first.context["archive"]) as archive:
        assert archive.getnames() == ["a.txt", "b.txt", "c.txt", "empty", "loop", "twin \x1b é"]
        assert archive.extractfile("twin \x1b é").read() == b"a.txt"
    assert run(backup, data=data).result.startswith("Nothing changed")
    assert [step.state for step in backup.steps[2:]] == [JUMP, JUMP, JUMP, JUMP, COMPLETE]
    (folder / "b.txt").write_text("edited")
    assert run(backup, data=data).result.startswith("Backed up")
    assert len(os.listdir(folder / "backups")) == 2


def test_backup_reports_every_unreadable_file_and_saves_the_rest(run, backup, folder):
    os.mkfifo(folder / "pipe")
    before(backup, "hash", lambda: [(folder / name).unlink() for name in ("a.txt", "c.txt")])
    summary, *problems = run(backup, data=None).result.splitlines()
    assert summary.startswith("Backed up 2 entries")
    assert [name in line for name, line in zip(["a.txt", "c.txt", "pipe"], problems, strict=True)] == [
        True
    ] * 3


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read anything")
def test_backup_reports_what_it_may_not_read(folder, tmp_path):
    for name in "a.txt", "empty":
        (folder / name).chmod(0)
    done = sample("backup", folder, cwd=tmp_path)
    assert (done.returncode, done.stdout.count("Permission denied")) == (1, 2)


@pytest.mark.parametrize(
    ("step_name", "mishap", "state"),
    [
        ("write", lambda _, folder: (folder / "c.txt").unlink(), FAIL),
        ("write", lambda _, folder: (folder / "c.txt").write_text("edited"), FAIL),
        ("verify", lambda flow, _: flow.cancel(), CANCEL),
    ],
)
def test_backup_leaves_no_partial_archive(run, backup, folder, step_name, mishap, state):
    before(backup, step_name, lambda: mishap(backup, folder))
    assert (run(backup, data=None).state, os.listdir(folder / "backups")) == (state, [])
