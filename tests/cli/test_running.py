"""Running, validating and drawing flows and trees."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest

CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


def test_the_script_runs_a_flow_in_memory_with_plain_output(cli):
    script = Path(sysconfig.get_path("scripts"), "flowengine")
    done = subprocess.run(
        [script, "run", "app:order"], cwd=cli.folder, env=cli.env, capture_output=True, text=True
    )
    assert done.returncode == 0 and not CONTROLS.search(done.stdout + done.stderr)
    assert [line.split()[:2] for line in done.stderr.splitlines()] == [
        ["done", "charge"],
        ["skipped", "approval"],
        ["done", "ship"],
    ]
    assert re.search(r'state +COMPLETE\nresult +"shipped"', done.stdout)
    assert not list(cli.folder.glob("*.db"))


@pytest.mark.parametrize("target", ["app:Greeting", "app:make_flow()", "app.py:wide"])
def test_a_flow_may_be_a_class_or_made_by_a_call_or_in_a_file(cli, target):
    assert cli.json("run", target)["state"] == "COMPLETE"


def test_input_comes_from_a_file_or_stdin_as_editors_save_it(cli):
    data = b'\xef\xbb\xbf{\r\n"total": 7\r\n}\r\n'
    (cli.folder / "input.json").write_bytes(data)
    assert cli.json("run", "app:order", "--input", "@input.json")["context"]["total"] == 7
    assert cli.json("run", "app:order", "--input", "-", stdin=data)["context"]["total"] == 7


@pytest.mark.parametrize("actions", ["fixes", "fixes.py", "listed", "listed:ACTIONS"])
def test_a_tree_runs_with_a_module_of_actions(cli, actions):
    (cli.folder / "listed.py").write_text("import fixes\nACTIONS = {'CheckDisk': fixes.check_disk}")
    run = cli.json("run", "tree.json", "--actions", actions, "--input", '{"host": "a1"}')
    assert (run["flow"], run["result"]["output"]) == ("tree", "checked a1")


def test_what_a_module_imports_is_no_action(cli):
    tree = cli.folder / "tree.json"
    tree.write_text(tree.read_text().replace("CheckDisk", "system"))
    assert "'system' is not registered" in cli("validate", "tree.json", "--actions", "fixes").stdout
    cli("validate", "tree.json", "--actions", "fixes", "--strict", code=1)


def test_validate_names_the_place_of_each_problem(cli):
    (cli.folder / "bad.json").write_text((cli.folder / "tree.json").read_text().replace('"Done"}', '"Dnoe"}'))
    said = cli("validate", "tree.json", "bad.json", code=1).stdout
    assert "tree.json: valid\n" in said and re.search(r"bad.json:1:\d+: error: .*'Dnoe'", said)
    good, bad = cli.json("validate", "tree.json", "bad.json", code=1)
    assert good == {"tree": "tree.json", "valid": True, "problems": []}
    assert "$.Tree.Root.ChildSelector[0].Child" in [problem["path"] for problem in bad["problems"]]
    assert "'Dnoe'" in cli.refuses("graph", "bad.json")


def test_graph_writes_each_format_and_nothing_else(cli):
    assert cli("graph", "app:order").stdout.startswith("flowchart TD\n")
    assert cli("graph", "app:review", "--format", "dot").stdout.startswith("digraph")
    assert [step["name"] for step in cli.json("graph", "app:order")["children"]] == [
        "charge",
        "approval",
        "ship",
    ]
    assert cli("graph", "tree.json", "-o", "tree.SVG").stderr == ""
    texts = ElementTree.parse(cli.folder / "tree.SVG").iterfind(".//{*}text")
    assert {text.text for text in texts} >= {"Root", "CheckDisk", "always", "Done"}


def test_users_text_stays_text(stored):
    id = "a'b [bold]\x1b[2J\n$(id)"
    outputs = [
        stored("run", "app:nasty", "--id", id),
        stored("list"),
        stored("show", id),
        stored("signal", id, stored.json("show", id)["topics"][0], '"\\u001b[2J \\ud800"'),
        stored("show", id, "--full"),
        stored("check", "app:edited_engine()", code=1),
        stored.work(),
        stored("show", id),
        stored("show", id, "--json"),
        stored("retry", id),
        stored("cancel", id + "?", code=3),
    ]
    assert [done.args for done in outputs if CONTROLS.search(done.stdout + done.stderr)] == []
    assert len(outputs[1].stdout.splitlines()) == 2
    assert "[red]<b>" in outputs[2].stdout and r":smile:\n\x1b[2J" in outputs[2].stdout
    assert json.loads(outputs[8].stdout)["id"] == id


def test_a_narrow_encoding_is_no_error(stored):
    stored.env["PYTHONIOENCODING"] = "ascii"
    assert r"\u65e5" in stored("run", "app:wide", "--id", "日", fresh=True).stdout


def test_a_huge_run_is_folded_but_json_is_whole(stored):
    ran, shown = stored("run", "app:huge", "--id", "h"), stored("show", "h")
    assert len(ran.stdout + ran.stderr) < 10_000 and len(shown.stdout) < 10_000
    assert "10,000/10,000" in ran.stderr
    assert "batch: 10,000 items" in shown.stdout and "1,962 more rows" in shown.stdout
    whole = stored.json("show", "h")
    assert (len(whole["context"]["text"]), len(whole["history"])) == (1_000_000, 10_002)


def test_a_terminal_gets_a_live_bar_and_its_cursor_back(cli):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    process = cli.start("run", "app:slow", stderr=theirs)
    os.close(theirs)
    seen = b""
    while b"2/3" not in seen:
        seen += os.read(ours, 4096)
    assert "━".encode() in seen
    (cli.folder / "go").touch()
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            seen += chunk
    os.close(ours)
    assert process.wait() == 0 and b"3/3" in seen
    assert seen.rindex(b"\x1b[?25h") > seen.rindex(b"\x1b[?25l")
    assert b"\x1b" not in process.stdout.read()


def test_help_loads_nothing_heavy():
    script = "import sys, flowengine.cli as cli; cli.main(['--help']); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "validate" in done.stdout
    assert {"rich", "sqlite3", "asyncio", "structlog", "flowengine.trees"}.isdisjoint(done.stderr.split())
