"""Each mistake gets one clear line, a documented exit code, and no traceback."""

import pytest

from flowengine import Engine


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["lst"], "No such command"),
        (["show"], "Missing argument"),
        (["list"], "FLOWENGINE_STORE"),
        (["list", "--store", ""], "is empty"),
        (["prune", "--older-than", "30", "--store", "new.db"], "with its unit"),
        (["--store", "new.db", "check", "app:make_engine()"], "check takes no --store"),
        (["--json", "worker", "app:make_engine()"], "worker takes no --json"),
        (["list", "--before", "run-3"], "a run's number"),
        (["list", "--before", "3", "--oldest"], "neither --oldest"),
        (["run", "nowhere:flow"], "no module 'nowhere'"),
        (["run", "app"], "try app:order"),
        (["run", "app:oder"], "has no 'oder'; try app:order"),
        (["run", "app:"], "module:name"),
        (["run", "app:NASTY"], "of type str"),
        (["run", "app:order", "--id", "x"], "needs --store"),
        (["run", "app:order", "--input", "{total: 1}"], "not valid JSON"),
        (["run", "app:order", "--input", "[1]"], "must be a JSON object"),
        (["run", "app:order", "--input", "[" * 100_000], "nested too"),
        (["run", "app:order", "--input", "@absent.json"], "cannot read"),
        (["run", "app:order", "--actions", "fixes"], "for a tree's file"),
        (["run", "app:review", "--store", "new.db"], "needs 'doc'"),
        (["run", "app:order", "--store", "new.db", "--id", ""], "--id is empty"),
        (["run", "tree.json"], "--actions"),
        (["run", "absent.json"], "cannot read the file"),
        (["graph", "app:order", "--format", "png"], "'png' is not one of"),
        (["graph", "app:order", "-o", "absent/order.svg"], "No such file"),
        (["validate", "absent.json"], "does not exist"),
        (["worker", "app:order"], "not an Engine"),
        (["worker", "app:make_engine"], "app:make_engine()"),
        (["signal", "id", "topic", "yes", "--store", "new.db"], "double quotes"),
        (["signal", "id", "--kye", "--store", "new.db"], "No such option"),
        (["prune", "--older-than", "1M", "--store", "new.db"], "a duration"),
    ],
    ids=lambda value: " ".join(value)[:50] if isinstance(value, list) else "",
)
def test_bad_arguments(cli, arguments, said):
    assert said in cli.refuses(*arguments)
    assert not list(cli.folder.glob("*.db"))


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("\nimport absent", "No module named 'absent' (broken.py, line 2)"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("raise OSError('two\\nlines \\x1b[2J')", r"two lines \x1b[2J"),
    ],
)
def test_a_module_that_fails_to_import(cli, source, said):
    (cli.folder / "broken.py").write_text(source)
    assert said in cli.refuses("check", "broken:engine")


def test_the_traceback_can_be_asked_for(cli):
    (cli.folder / "broken.py").write_text("1 / 0")
    cli.env["FLOWENGINE_TRACEBACK"] = "1"
    assert "    1 / 0\n" in cli("run", "broken:flow", code=2).stderr


def test_a_worker_needs_flows(cli):
    assert "no flows" in cli.refuses("worker", "app:empty_engine()")
    assert "no flow 'odrer'" in cli.refuses("worker", "app:make_engine()", "--flow", "odrer")


ON_A_RUN = [["show", "x"], ["signal", "x", "go"], ["cancel", "x"], ["retry", "x"]]


@pytest.mark.parametrize("command", [*ON_A_RUN, ["list"], ["prune", "--older-than", "1d"], ["ui"]], ids=str)
def test_no_store_is_created(cli, command):
    assert "no store" in cli.refuses(*command, "--store", "typo.db", code=4)
    assert not list(cli.folder.glob("typo*"))


@pytest.mark.parametrize("content", [b"", b"not a database, " * 100], ids=["empty", "text"])
def test_another_kind_of_file_is_left_alone(cli, content):
    (cli.folder / "notes.db").write_bytes(content)
    assert "notes.db" in cli.refuses("list", "--store", "notes.db", code=4)
    assert (cli.folder / "notes.db").read_bytes() == content


@pytest.mark.parametrize("command", ON_A_RUN, ids=str)
def test_an_unknown_id(stored, command):
    Engine(stored.env["FLOWENGINE_STORE"]).close()
    assert "no run with the id 'x'" in stored.refuses(*command, code=3)


def test_an_unknown_state_or_an_id_in_use(stored):
    stored("run", "app:wide", "--id", "x")
    assert "one of IDLE" in stored.refuses("list", "--state", "stuck")
    assert "already exists" in stored.refuses("run", "app:order", "--id", "x", code=1)


def test_a_missing_extra_is_named(stored):
    (stored.folder / "pygraphviz.py").write_text("raise ModuleNotFoundError(name='pygraphviz')")
    stored.env["PYTHONPATH"] = str(stored.folder)
    Engine(stored.env["FLOWENGINE_STORE"]).close()
    assert '".[svg]"' in stored.refuses("graph", "app:order", "-o", "order.svg", fresh=True)
    assert not (stored.folder / "order.svg").exists()
    assert '".[ui]"' in stored.refuses("ui", "--port", "0", fresh=True)
    assert stored("graph", "app:order", "--format", "dot", fresh=True).stdout.startswith("digraph")
