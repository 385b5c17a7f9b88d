"""Pausable functions: decorating, pausing and resuming, beside DBOS. Both use SQLite with WAL and FULL."""

import multiprocessing
import os
import runpy
import shutil
import sqlite3
import tempfile
import threading
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter

from benchmarks.harness import Side, bound, case, compare, fsync_note
from flowengine import Call, Engine, Signal, workflow

STEPS = 1000


def add_one(n):
    return n + 1


@workflow
def count(steps):
    n = 0
    for _ in range(steps):
        n = yield Call("add", add_one, n)
    return n


@workflow
def count_then_wait(steps):
    n = 0
    for _ in range(steps):
        n = yield Call("add", add_one, n)
    yield Signal("go")
    return (yield Call("last", add_one, n))


@workflow
def go_through(rows):
    total = 0
    for row in rows:
        total += yield Call("add", add_one, row["n"])
    return total


@contextmanager
def scratch(copy_of=None):
    with tempfile.TemporaryDirectory() as folder:
        if copy_of is not None:
            shutil.copytree(copy_of.parent, folder, dirs_exist_ok=True)
            os.sync()  # or the first commit would pay for the copy
        yield Path(folder) / "runs.db"


@contextmanager
def fresh_engine():
    with scratch() as path, Engine(path) as engine:
        yield engine


@contextmanager
def dbos_on(path, ending=lambda began, result: None):
    """Launches DBOS, which recovers any unfinished run, and gives its `count`. That calls `ending` last."""
    from dbos import DBOS

    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode=WAL")
    settings = {"system_database_url": f"sqlite:///{path}", "log_level": "ERROR", "application_version": "1"}
    DBOS(config={"name": "bench", **settings})
    step = DBOS.step(name="add")(add_one)

    @DBOS.workflow(name="count")
    def count(steps):
        began, n = perf_counter(), 0
        for _ in range(steps):
            n = step(n)
        ending(began, n)
        return n

    DBOS.launch()
    try:
        yield count
    finally:
        DBOS.destroy(destroy_registry=True, workflow_completion_timeout_sec=10)


@contextmanager
def fresh_dbos():
    with scratch() as path, dbos_on(path) as count:
        yield count


@case
def durable_call():
    yield from compare(
        "durable `yield Call(...)`, SQLite",
        Side(lambda engine: engine.execute(count(STEPS)).result, setup=fresh_engine),
        Side(lambda count: count(STEPS), "DBOS", target=5, setup=fresh_dbos),
        expect=STEPS,
        per=STEPS,
        unit="step",
        rounds=5,
        note=fsync_note(),
    )


@case
def in_memory():
    flow = count(1000)
    yield from compare(
        "`yield Call(...)` in memory", Side(lambda: flow.execute().result), expect=1000, per=1000, unit="step"
    )


@case
def long_loop():
    def side(size, **keywords):
        def run(engine):
            return engine.execute(go_through([{"n": 0} for _ in range(size)])).result

        return Side(run, setup=fresh_engine, per=size, expect=size, **keywords)

    yield from compare(
        "durable loop over 5,000 dicts",
        side(5000),
        side(500, name="over 500", within=1.2),
        expect=None,
        unit="item",
        rounds=3,
        note=fsync_note(),
    )


@contextmanager
def parked_after(steps):
    with scratch() as path:
        with Engine(path) as engine:
            engine.execute(count_then_wait(steps), id="run")
        yield path


def resuming(parked, steps, **keywords):
    """From opening the store to the run's end. Closing, which writes the log back, is left out."""

    def run(path):
        began = perf_counter()
        with Engine(path, flows=[count_then_wait]) as engine:
            engine.signal("run", "go")
            result = engine.execute(count_then_wait(steps), id="run").result
            return perf_counter() - began, result - 1

    return Side(run, setup=partial(scratch, parked), expect=steps, self_timed=True, **keywords)


def crash_dbos(path, steps):
    with dbos_on(path, lambda *_: os._exit(0)) as count:
        count(steps)


def replay_dbos(path):
    """Only the replay is timed: not the launch, and not recording the result."""
    done, seen = threading.Event(), []

    def ending(began, result):
        seen.append((perf_counter() - began, result))
        done.set()

    with dbos_on(path, ending):
        done.wait(120)
    return seen[0]


@case
def resume_beside_dbos():
    with parked_after(5000) as ours, scratch() as theirs:
        crashing = multiprocessing.get_context("spawn").Process(target=crash_dbos, args=(theirs, 5000))
        crashing.start()
        crashing.join()
        yield from compare(
            "resume a workflow after 5,000 steps",
            resuming(ours, 5000),
            Side(replay_dbos, "DBOS", target=100, setup=partial(scratch, theirs), self_timed=True),
            expect=5000,
            rounds=3,
            note=fsync_note(),
        )


def state_bytes(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT sum(length(value)) FROM flowengine_rows").fetchone()[0]


@case
def resume_when_old():
    with parked_after(100_000) as old, parked_after(10) as young:
        yield from compare(
            "resume after 100,000 pauses",
            resuming(old, 100_000),
            resuming(young, 10, name="after 10", within=1.2),
            expect=None,
            rounds=9,
            note=fsync_note(),
        )
        # Larger numbers take a few bytes more.
        before = state_bytes(young)
        yield bound("state after 100,000 pauses", state_bytes(old), before + 32, "B", f"{before} B after 10")


BLOCK = """
    for item in order["part {0}"]:
        try:
            price = yield Call("price {0}", max, item, total, timeout=30)
            if price > limit and not (yield Signal("allow {0}", topic=f"allow-{{item}}")):
                continue
            total += price * item.get("count", 1)
        except KeyError as error:
            problems.append((item, str(error)))
        finally:
            print("done with", item)"""


@case
def decorate():
    head = "from flowengine import Call, Signal\ndef job(order, limit=100):\n    total, problems = 0, []"
    text = head + "".join(map(BLOCK.format, range(5))) + "\n    return total, problems\n"
    times = []
    with scratch() as path:
        for attempt in range(7):  # A new text each time, so that no cache helps.
            (file := path.with_name(f"app{attempt}.py")).write_text(text.replace("100", str(attempt)))
            function = runpy.run_path(str(file))["job"]
            began = perf_counter()
            made = workflow(function)
            times.append(perf_counter() - began)
            assert len(made({}).outline().children) == 10
    yield bound("decorate 53 lines with 10 pauses", min(times) * 1000, 20, "ms")
