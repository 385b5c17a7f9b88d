"""Durable runs on SQLite. Every side has WAL and synchronous=FULL."""

import asyncio
import gc
import os
import sqlite3
import threading
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter

from benchmarks import _burr
from benchmarks.flows import NAMES, STEPS, add, add_at_once, chain
from benchmarks.harness import Side, bound, case, compare, fsync_note
from benchmarks.workflows import fresh_dbos, fresh_engine, scratch
from flowengine import Call, Engine, ExecuteState, ForEachStep, Signal, StaticFlowService, StaticFlowStep

PRAGMAS = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL"
RUNS = 500
PARKED = 100_000


def burr_store(path):
    from burr.core.persistence import SQLitePersister

    persister = SQLitePersister(str(path))
    persister.connection.executescript(PRAGMAS)
    return persister


@contextmanager
def fresh_burr():
    with scratch() as path, closing((persister := burr_store(path)).connection):
        persister.initialize()
        yield persister


def burr_runs(names, runs=1):
    begin = _burr.builder_for(_burr.add, names)
    return lambda persister: sum(
        begin(persister).build().run(halt_after=names[-1:])[2]["n"] for _ in range(runs)
    )


def burr_runs_async(names, runs=1):
    """Times itself, since its connection must be opened on the loop."""
    import aiosqlite
    from burr.integrations.persisters.b_aiosqlite import AsyncSQLitePersister

    begin = _burr.builder_for(_burr.add_async, names)

    async def one(persister):
        return (await (await begin(persister).abuild()).arun(halt_after=names[-1:]))[2]["n"]

    async def run(path):
        async with aiosqlite.connect(path) as connection:
            await connection.executescript(PRAGMAS)
            persister = AsyncSQLitePersister(connection)
            await persister.initialize()
            began = perf_counter()
            counts = await asyncio.gather(*(one(persister) for _ in range(runs)))
            return perf_counter() - began, sum(counts)

    return partial(Side, run, setup=scratch, self_timed=True)


def executing(flow, data, runs=1):
    return lambda engine: sum(engine.execute(flow, data).context["n"] for _ in range(runs))


def executing_async(flow, runs=1):
    async def run(engine):
        results = await asyncio.gather(*(engine.execute_async(flow, {"n": 0}) for _ in range(runs)))
        return sum(result.context["n"] for result in results)

    return run


@contextmanager
def fresh_row():
    with scratch() as path, closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(f"{PRAGMAS}; PRAGMA wal_autocheckpoint=128; CREATE TABLE t AS SELECT 0 AS n")
        yield database


def bare_commits(database):
    return sum(database.execute("UPDATE t SET n = n + 1").rowcount for _ in range(STEPS))


@case
def chain_of_steps():
    measure = partial(compare, expect=STEPS, per=STEPS, unit="step", note=fsync_note())
    yield from measure(
        "100 durable steps, SQLite",
        Side(executing(chain(add), {"n": 0}), setup=fresh_engine, repeat=10),
        Side(burr_runs(NAMES), "Burr", target=1.5, setup=fresh_burr, repeat=10),
        Side(lambda count: count(STEPS), "DBOS", target=10, setup=fresh_dbos, repeat=2),
        Side(bare_commits, "a bare commit", setup=fresh_row, repeat=10),
    )
    yield from measure(
        "100 durable async steps, SQLite",
        Side(executing_async(chain(add_at_once)), setup=fresh_engine, repeat=10),
        burr_runs_async(NAMES)("Burr, aiosqlite", target=1.5),
    )


@case
def concurrent_runs():
    yield from compare(
        "500 concurrent durable runs of 3 steps, SQLite",
        Side(executing_async(chain(add_at_once, 3), RUNS), setup=fresh_engine),
        Side(burr_runs(NAMES[:3], RUNS), "Burr, one by one", target=2, setup=fresh_burr),
        burr_runs_async(NAMES[:3], RUNS)("Burr, aiosqlite", target=2),
        expect=3 * RUNS,
        per=RUNS,
        unit="run",
        note=fsync_note(),
    )


@case
def resuming():
    """Each side has taken that many steps of one flow, and has one left. Timed from opening to its end."""
    names = [str(at) for at in range(5000)]
    steps = [StaticFlowStep(name, add) for name in names]

    @contextmanager
    def ours(taken):
        flow = StaticFlowService(*steps[:taken], Signal("go"), StaticFlowStep("last", add), name="long")

        def resume(path):
            began = perf_counter()
            with Engine(path, flows=[flow]) as engine:
                count = engine.execute(flow, {"n": 0}, id="run").context["n"]
                return perf_counter() - began, count - taken

        with scratch() as path:
            with Engine(path) as engine:
                engine.execute(flow, {"n": 0}, id="run")
                engine.signal("run", "go")
            yield partial(Side, resume, setup=partial(scratch, path), self_timed=True)

    def resume_burr(path):
        began = perf_counter()
        with closing((persister := burr_store(path)).connection):
            count = begin(persister, "run", resume=True).build().run(halt_after=["last"])[2]["n"]
            return perf_counter() - began, count - len(names)

    begin = _burr.builder_for(_burr.add, [*names, "last"])
    with ours(5000) as old, ours(100) as young, scratch() as theirs:
        with closing((persister := burr_store(theirs)).connection):
            persister.initialize()
            begin(persister, "run").build().run(halt_after=names[-1:])
        yield from compare(
            "open the store and resume after 5,000 steps",
            old(),
            young("after 100", within=1.1),
            Side(resume_burr, "Burr", target=2, setup=partial(scratch, theirs), self_timed=True),
            expect=1,
            rounds=25,
            note=fsync_note(),
        )


def megabytes_in_use():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


@case
def parked_runs():
    flow = StaticFlowService(Signal("go", timeout=10**7), StaticFlowStep("last", add), name="parked")

    def park(engine, count):
        for _ in range(count // RUNS):
            engine.start_many(flow, [{"n": 0}] * RUNS)
            engine.work(until_idle=True, concurrency=RUNS)

    def finishing(engine):
        def finish(ids):
            for id in ids:
                engine.signal(id, "go")
                engine.work(until_idle=True)
            return sum(engine.get(id).context["n"] for id in ids)

        @contextmanager
        def parked():
            yield [engine.execute(flow, {"n": 0}).id for _ in range(50)]

        return partial(Side, finish, setup=parked)

    with fresh_engine() as full, fresh_engine() as empty:
        park(full, 2 * RUNS)
        memory, threads = megabytes_in_use(), threading.active_count()
        park(full, PARKED - 2 * RUNS)
        assert full.counts() == {ExecuteState.WAITING: PARKED}
        yield bound("memory added by 100,000 parked runs", megabytes_in_use() - memory, 10, "MB")
        yield bound("threads added by 100,000 parked runs", threading.active_count() - threads, 0)
        yield from compare(
            "signal to finish beside 100,000 parked runs",
            finishing(full)(),
            finishing(empty)("empty store", within=1.5),
            expect=50,
            per=50,
            unit="run",
            note=fsync_note(),
        )


@case
def untouched_context():
    """Timed from the first step to the last, since storing the data once is not a step's cost."""
    clock = partial(Call, fn=perf_counter)
    flow = StaticFlowService(clock("began", into="began"), *chain(add, 1000).steps, clock("ended"))

    def stepping(**data):
        def run(engine):
            result = engine.execute(flow, {"n": 0, **data})
            return result.result - result.context["began"], result.context["n"]

        return partial(Side, run, setup=fresh_engine, self_timed=True)

    rows = [{"id": at, "name": f"{at:080}"} for at in range(10_000)]
    yield from compare(
        "durable step beside 1 MB of untouched context",
        stepping(rows=rows)(),
        stepping()("none", within=1.2),
        expect=1000,
        per=1000,
        unit="step",
        note=fsync_note(),
    )


@case
def for_each():
    def mark(item):
        item["done"] = True
        return 1

    for limit in (1, 8):
        flow = StaticFlowService(ForEachStep("each", "items", partial(Call, "mark", mark), limit=limit))

        def side(size, *name, flow=flow, **target):
            def run(engine):
                return sum(engine.execute(flow, {"items": [{"id": at} for at in range(size)]}).result)

            return Side(run, *name, setup=fresh_engine, expect=size, **target)

        yield from compare(
            f"durable ForEachStep over 10,000 dicts, limit={limit}",
            side(10_000),
            side(1000, "1,000", within=12),
            expect=None,
            rounds=3,
            note=fsync_note(),
        )
