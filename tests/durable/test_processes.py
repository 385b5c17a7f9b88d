"""Workers as real processes: stopped, frozen and killed.

FLOWENGINE_KILLS=200 pytest -s tests/durable/test_processes.py -k random_kills --timeout 0  is the long run.
"""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict

import pytest

from flowengine import Engine, ExecuteState
from tests.durable import process
from tests.durable.process import FLOWS, ITEMS, notes_in
from tests.fleet.jobs import wait_until
from tests.stores.support import sql

COMPLETE, CANCEL, IDLE, HELD = (ExecuteState[name] for name in ("COMPLETE", "CANCEL", "IDLE", "HELD"))
KILLS = int(os.environ.get("FLOWENGINE_KILLS", "8"))
pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture
def engine(store_url):
    with Engine(store_url, FLOWS) as engine:
        yield engine


@pytest.fixture
def launch(store_url):
    children = []

    def launch(*command, lease=600):
        child = subprocess.Popen(
            [sys.executable, process.__file__, store_url, str(lease), *command],
            stdout=subprocess.PIPE,
            text=True,
            # A test runner started in the background would pass on that it ignores SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )
        children.append(child)
        assert child.stdout.readline() == "ready\n"
        return child

    yield launch
    for child in children:
        child.kill()
        child.wait()
        child.stdout.close()


@pytest.fixture
def ran(tmp_path):
    return lambda id="run": [name for run, name, *_ in notes_in(tmp_path) if run == id]


@pytest.fixture
def at_the_gate(engine, launch, ran, tmp_path):
    def at_the_gate(*command, **options):
        engine.start("gated", {"folder": str(tmp_path)}, id="run")
        child = launch(*command, **options)
        wait_until(lambda: "gate" in ran())
        return child

    return at_the_gate


def end_leases(url):
    """Saves waiting for a dead worker's leases to run out."""
    sql(url, "UPDATE flowengine.runs SET due_at = 1 WHERE token IS NOT NULL")


@pytest.mark.parametrize(
    ("command", "number", "status"),
    [
        ("work", signal.SIGTERM, 0),
        ("work", signal.SIGINT, 0),
        ("work_async", signal.SIGTERM, -signal.SIGTERM),
    ],
)
def test_a_signalled_worker_finishes_its_step_and_releases(
    engine, at_the_gate, ran, tmp_path, command, number, status
):
    worker = at_the_gate(command)
    engine.start("restless", {"folder": str(tmp_path)}, id="witness")
    wait_until(lambda: ran("witness"))
    worker.send_signal(number)
    wait_until(lambda: engine.info("witness").state is IDLE)  # so the worker has begun to stop
    (tmp_path / "open").touch()
    assert worker.wait(60) == status
    assert (engine.get("run").state, engine.get("run").context["by"]) == (IDLE, worker.pid)
    engine.work(until_idle=True, flows=["gated"])
    assert ran() == ["first", "gate", "last"]


def test_a_second_signal_does_not_wait_for_the_step(engine, at_the_gate, ran):
    worker = at_the_gate("work")
    worker.send_signal(signal.SIGTERM)
    worker.send_signal(signal.SIGINT)
    assert worker.wait(60) == 0
    assert (engine.get("run").state, "by" in engine.get("run").context, ran()) == (
        IDLE,
        False,
        ["first", "gate"],
    )


def test_ctrl_c_in_execute_releases_the_run(engine, at_the_gate, ran):
    child = at_the_gate("execute", "run")
    child.send_signal(signal.SIGINT)
    assert child.wait(60) == -signal.SIGINT
    assert (engine.get("run").state, ran()) == (IDLE, ["first", "gate"])


def test_a_worker_notices_starts_signals_and_cancels_of_another_process(engine, at_the_gate, ran):
    at_the_gate("work")
    engine.start("waiter", id="waiter")
    wait_until(lambda: engine.get("waiter").waiting_for)
    engine.signal("waiter", "go", 7)
    assert engine.wait("waiter", 60).result == 7
    engine.cancel("run")
    assert (engine.wait("run", 60).state, ran()) == (CANCEL, ["first", "gate", "undo-first"])


def test_execute_takes_over_from_an_owner_that_dies(engine, at_the_gate, ran, tmp_path):
    owner = at_the_gate("execute", "run", lease=0.5)
    owner.kill()
    owner.wait()
    (tmp_path / "open").touch()
    assert engine.execute("gated", {"folder": str(tmp_path)}, id="run").context["by"] == os.getpid()
    assert ran() == ["first", "gate", "gate", "last"]
    assert len({key for _, name, key, *_ in notes_in(tmp_path) if name == "gate"}) == 1


def test_a_frozen_owner_that_wakes_after_a_takeover_changes_nothing(
    engine, at_the_gate, ran, store_url, tmp_path
):
    owner = at_the_gate("execute", "run")  # its lease is long, so it is not frozen while renewing
    owner.send_signal(signal.SIGSTOP)
    os.waitpid(owner.pid, os.WUNTRACED)
    (tmp_path / "open").touch()
    end_leases(store_url)
    engine.work(until_idle=True)
    history = engine.history("run")
    owner.send_signal(signal.SIGCONT)
    assert (owner.stdout.read(), owner.wait(60)) == (f"{os.getpid()}\n", 0)
    assert (engine.history("run"), ran()) == (history, ["first", "gate", "gate", "last"])


@pytest.mark.parametrize(("flow", "status"), [("killer", -signal.SIGKILL), ("quitter", 3)])
def test_a_run_that_keeps_killing_its_worker_is_held(engine, launch, ran, store_url, tmp_path, flow, status):
    engine.start(flow, {"folder": str(tmp_path)}, id="run")
    for deaths in range(1, 6):
        assert (launch("drain").wait(60), len(ran())) == (status, deaths)
        end_leases(store_url)
    for _ in range(2):
        assert launch("drain").wait(60) == 0
        assert (engine.get("run").state, len(ran())) == (HELD, 5)
    assert "died 5 times" in engine.get("run").reason
    engine.retry("run")
    assert launch("drain").wait(60) == status


def test_random_kills_lose_nothing_and_repeat_nothing_recorded(engine, launch, store_url, tmp_path):
    chance, verdicts, recorded_at = random.Random(3), {}, {}

    def executions():
        return Counter((run, name) for run, name, *_ in notes_in(tmp_path))

    def work_until_killed():
        size = notes.stat().st_size
        worker = launch("work")
        while notes.stat().st_size == size:
            assert worker.poll() is None
            time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.03))
        worker.kill()
        worker.wait()
        end_leases(store_url)

    notes = tmp_path / "notes"
    notes.touch()
    for _ in range(KILLS):
        unfinished = engine.list(state=["IDLE", "RUNNING", "WAITING", "HELD"])
        for run in unfinished:
            if run.state is HELD:  # it was unlucky five times running
                engine.retry(run.id)
        for _ in range(max(1, 6 - len(unfinished))):
            id = engine.start("order", {"folder": str(tmp_path)}).id
            verdicts[id] = chance.choice(["yes", "no"])
            engine.signal(id, "t", "first")
            engine.signal(id, "t", verdicts[id])
            unfinished.append(engine.info(id))
        work_until_killed()
        so_far = executions()
        for run in unfinished:
            for one in engine.history(run.id):
                if one.state is COMPLETE:
                    which = run.id, ("undo-" if one.kind == "undo" else "") + one.step_name
                    recorded_at.setdefault(which, so_far[which])
    engine.work(until_idle=True)
    for run in engine.list(state=HELD):
        engine.retry(run.id)
    wait_until(lambda: engine.work(until_idle=True) or engine.counts().keys() <= {COMPLETE, CANCEL})

    for id, verdict in verdicts.items():
        run = engine.get(id)
        expected = {"total": 2 + ITEMS, "pages": [0, 1, 2], "one": "first", "two": verdict}
        expected |= {"folder": str(tmp_path)} | ({"released": 1} if verdict == "no" else {})
        assert (run.state, dict(run.context)) == (COMPLETE if verdict == "yes" else CANCEL, expected)
        assert [one.attempt for one in engine.history(id) if one.step_name == "charge"] == [1, 2, 3]
    in_the_end, keys = executions(), defaultdict(set)
    assert recorded_at == {which: in_the_end[which] for which in recorded_at}
    for run, name, key, *_ in notes_in(tmp_path):
        keys[run, name].add(key)
    assert {len(found) for found in keys.values()} == {1}
    repeats = in_the_end.total() - len(in_the_end) - 2 * len(verdicts)
    print(f"{KILLS} kills, {len(verdicts)} runs, {in_the_end.total()} executions, {repeats} of them repeats")
