"""Finding a stuck run, seeing why, and moving it on."""

import re
import shlex
import signal
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from flowengine import Engine, ExecuteState, Signal, StaticFlowService

BIG = ("--input", '{"total": 400}')


def wait_for(path):
    while not path.exists():
        time.sleep(0.02)


def test_a_waiting_run_is_found_signalled_and_finished(cli, store_url):
    cli.env["FLOWENGINE_STORE"] = str(store_url)
    assert cli.json("run", "app:order", "--id", "o-1", *BIG)["state"] == "WAITING"
    assert re.search(r"o-1 +order +WAITING .* for approval", cli("list").stdout)
    assert "flowengine signal o-1 approval" in cli("show", "o-1").stdout
    assert cli.json("signal", "o-1", "approval", '{"ok": true}')["delivery"] == "ACCEPTED"
    assert "COMPLETE order o-1" in cli.work().stderr
    run = cli.json("show", "o-1")
    assert (run["id"], run["flow"], run["state"], run["result"]) == ("o-1", "order", "COMPLETE", "shipped")
    receipt = {"$type": "app.Receipt", "amount": "400"}
    assert run["context"] == {"total": 400, "receipt": receipt, "verdict": {"ok": True}}
    assert [(entry["step"], entry["state"]) for entry in run["history"]] == [
        ("charge", "COMPLETE"),
        ("approval", "COMPLETE"),
        ("ship", "COMPLETE"),
    ]
    assert "TOO_LATE" in cli("signal", "o-1", "approval", code=1).stdout
    assert cli.json("prune", "--older-than", "1d") == {"deleted": 0}
    assert cli("prune", "--older-than", "0").stdout == "Deleted 1 run.\n"


def test_a_failed_run_shows_its_traceback_and_is_retried(stored):
    (stored.folder / "declined").touch()
    stored("run", "app:order", "--id", "o-1", code=1)
    shown = stored("show", "o-1").stdout
    assert "Failed in charge" in shown and "in charge\n" in shown and "the card was declined" in shown
    assert "runner.py" not in shown and "flowengine retry o-1\n" in shown
    why = "charge: ValueError: the card was declined"
    assert why in stored("list", "--state", "Failed,cancelled").stdout
    assert why in stored("run", "app:order", "--id", "o-1", code=1).stdout
    assert "the run is FAIL" in stored("signal", "o-1", "approval").stderr
    (stored.folder / "declined").unlink()
    assert "did you mean 'charge'?" in stored.refuses("retry", "o-1", "--from-step", "chrage", code=1)
    assert stored.json("retry", "o-1") == {"id": "o-1", "state": "IDLE"}
    stored.work()
    assert "is COMPLETE" in stored.refuses("retry", "o-1", code=1)


def test_a_run_is_moved_to_a_step_that_only_newer_code_has(stored):
    stored("run", "app:order", "--id", "o-1", *BIG)
    assert "--new-step" in stored.refuses("retry", "o-1", "--from-step", "post", code=1)
    stored("retry", "o-1", "--from-step", "post", "--new-step")
    stored("worker", "app:edited_engine()", "--until-idle")
    assert stored.json("show", "o-1")["result"] == "posted"


@pytest.mark.parametrize("id", ["it's 1", "-1"])
def test_the_command_that_is_advised_can_be_pasted(cli, id):
    store = ("--store", "my runs.db")
    advised = cli("run", "app:order", f"--id={id}", *BIG, *store).stdout.splitlines()[-1]
    assert advised == cli("show", *store, "--", id).stdout.splitlines()[-1]
    assert "ACCEPTED" in cli(*shlex.split(advised.replace("[JSON]", "true"))[1:]).stdout


def test_advice_repeats_no_url_since_it_may_hold_a_password(cli):
    said = cli("run", "app:order", "--id", "o-1", *BIG, "--store", "sqlite:///runs.db").stdout
    assert "signal o-1 approval --store URL" in said


def test_a_run_in_memory_says_why_no_signal_will_come(cli):
    assert "run it with --store" in cli("run", "app:order", *BIG, code=1).stderr
    lines = cli.start("run", "app:patient").stderr
    assert any(b"run it with --store" in line for line in lines)


def test_a_cancelled_run_is_undone_by_a_worker(stored):
    stored("run", "app:order", "--id", "o-1", *BIG)
    assert stored.json("cancel", "o-1")["requested"]
    stored.work()
    run = stored.json("show", "o-1")
    assert (run["state"], run["context"]["refunded"]) == ("CANCEL", True)
    assert "already ended" in stored("cancel", "o-1", code=1).stdout


def test_a_workflow_shows_its_line_and_locals(stored):
    stored("run", "app:review", "--id", "r", "--input", '{"doc": "memo"}')
    [paused] = [place for place in stored.json("show", "r")["places"] if "line" in place]
    source = (stored.folder / "app.py").read_text().split("\n")
    assert 'Signal("verdict")' in source[paused["line"] - 1]
    assert paused["locals"] == {"doc": "memo", "rounds": 1}
    assert f"app.py, line {paused['line']})" in stored("show", "r").stdout
    assert "waiting on 'verdict'" in stored("signal", "r", "verdikt").stderr
    stored("signal", "r", "verdict", "-1.5", "--key", "k")
    assert "DUPLICATE" in stored("signal", "r", "verdict", "2", "--key", "k").stdout
    stored.work()
    assert stored.json("show", "r")["result"] == ["memo", 1, -1.5]


def test_check_finds_what_a_deploy_would_hold(stored):
    assert "no runs at all" in stored("check", "app:make_engine()").stderr
    stored("run", "app:order", "--id", "o-1", *BIG)
    assert stored.json("check", "app:make_engine()") == []
    [stuck] = stored.json("check", "app:edited_engine()", code=1)
    assert stuck["id"] == "o-1" and "approval" in stuck["reason"]
    assert "  o-1\n" in stored("check", "app:edited_engine()", code=1).stdout


@pytest.fixture
def many(stored):
    with Engine(stored.env["FLOWENGINE_STORE"]) as engine:
        for n in range(5):
            engine.execute(StaticFlowService(*[Signal("go")][: n % 2], name=f"f{n % 2}"), id=f"run-{n}")
    return stored


def test_list_filters_and_pages(many):
    def ids(*options):
        return [run["id"][-1] for run in many.json("list", *options)]

    assert ids("--state", "waiting,held") == ids("--flow", "f1") == ["3", "1"]
    assert ids("--id-prefix", "run-4") == ["4"]
    assert ids("--before", re.search(r"--before (\d+)", many("list", "--limit", "2").stderr)[1]) == [*"210"]
    assert ids("--oldest", "--limit", "2") == ["0", "1"]
    assert "add --before run-3 " in many("list", "--id-prefix", "run", "--limit", "2").stderr
    assert ids("--id-prefix", "run", "--before", "run-3") == [*"210"]
    assert ids("--id-prefix", "run", "--after", "run-2") == [*"34"]


def test_a_store_given_before_the_command_beats_the_environment(many):
    store, many.env["FLOWENGINE_STORE"] = many.env["FLOWENGINE_STORE"], "elsewhere.db"
    assert len(many.json("--store", store, "list")) == 5


def test_json_may_be_asked_for_before_the_command(many):
    assert many("--json", "list").stdout == many("list", "--json").stdout


def test_a_reader_that_leaves_early_causes_no_error(many):
    process = many.start("list")
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (141, b"")


def test_a_worker_stops_in_order_on_sigterm(stored):
    with Engine(stored.env["FLOWENGINE_STORE"]) as engine:
        engine.start(StaticFlowService(name="slow"), id="s")
        worker = stored.start("worker", "app:make_engine()")
        wait_for(stored.folder / "started")
        worker.terminate()
        (stored.folder / "go").touch()
        assert worker.wait() == 0
        assert engine.info("s").state is not ExecuteState.RUNNING


def test_ctrl_c_says_how_to_go_on(stored):
    process = stored.start("run", "app:slow", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(stored.folder / "started")
    process.send_signal(signal.SIGINT)
    said = process.communicate()[1].decode()
    assert process.returncode == 130 and "Traceback" not in said
    (stored.folder / "go").touch()
    assert stored.json("run", "app:slow", "--id", re.search(r"--id (\w+)", said)[1])["state"] == "COMPLETE"


def test_ui_serves_the_store(many):
    pytest.importorskip("uvicorn")
    address = re.search(r"http://\S+", many.start("ui", "--port", "0").stdout.readline().decode())[0]
    with build_opener(ProxyHandler({})).open(address) as page:
        assert b"run-4" in page.read()


def test_the_manuals_session_works(cli):
    page = (Path(__file__).parents[2] / "docs" / "cli.md").read_text(encoding="utf-8")
    (cli.folder / "shop.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    cli.env["FLOWENGINE_STORE"] = "orders.db"
    for command, promised in re.findall(r"^\$ flowengine (.*)\n((?:[^$`].*\n)*)", page, re.MULTILINE):
        said = cli(*shlex.split(command), fresh=True).stdout
        assert re.sub(r"\S+Z", "", promised) in re.sub(r"\S+Z", "", said)
    assert cli.json("show", "order-17")["state"] == "COMPLETE"
