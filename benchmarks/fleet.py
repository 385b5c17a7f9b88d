"""Many runs and many workers, on a throwaway PostgreSQL server with its default settings and so with fsync."""

import asyncio
import random
import resource
import secrets
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from benchmarks import _postgres_peers as peers
from benchmarks._fleet_worker import IO_BOUND, WOKEN
from benchmarks.flows import add_at_once
from benchmarks.harness import Row, Side, bound, case, compare, duration, fsync_note
from flowengine import Engine, ExecuteState, StaticFlowService, StaticFlowStep
from flowengine.durable.store import Claim
from flowengine.durable.stores import open_store
from tests.servers import PgBouncer, Postgres

RUNS = 500
FINISHED, PARKED = 1_000_000, 100_000


THREE_ASYNC = StaticFlowService(*(StaticFlowStep(name, add_at_once) for name in "abc"), name="three_async")


def fresh_runs(count):
    return {secrets.token_hex(16): {"n": 0} for _ in range(count)}


def completed(engine):
    return engine.counts().get(ExecuteState.COMPLETE, 0)


def drain(engine, flow, count, concurrency):
    """Starts runs in bulk, works them off here, and gives the number completed."""
    before = completed(engine)
    engine.start_many(flow, fresh_runs(count))
    asyncio.run(engine.work_async(until_idle=True, concurrency=concurrency))
    return completed(engine) - before


@contextmanager
def workers(count, url, concurrency):
    command = [sys.executable, "-m", "benchmarks._fleet_worker", url, str(concurrency)]
    with ExitStack() as stack:
        processes = []
        for _ in range(count):
            processes.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            stack.callback(processes[-1].kill)
        assert all(process.stdout.readline() for process in processes)
        yield


@case
def concurrent_runs():
    async def execute_all():
        runs = await asyncio.gather(*(engine.execute_async(THREE_ASYNC, {"n": 0}) for _ in range(RUNS)))
        return sum(run.context["n"] for run in runs)

    with Postgres() as server, Engine(server.url) as engine, ExitStack() as stack:
        enter, url = stack.enter_context, server.url
        rivals = [
            Side(enter(peers.burr_on_threads(url, RUNS, 1)), "Burr, 1 thread", target=2),
            Side(enter(peers.burr_on_threads(url, RUNS, 8)), "Burr, 8 threads", target=2),
            Side(enter(peers.burr_on_asyncio(url, RUNS)), "Burr, asyncpg", target=2),
            Side(enter(peers.dbos_on_threads(url, RUNS)), "DBOS", target=10),
        ]
        measure = partial(compare, expect=3 * RUNS, per=RUNS, unit="run", rounds=5, note=fsync_note())
        yield from measure("500 concurrent runs, PostgreSQL", Side(execute_all), *rivals)
        queued = Side(partial(drain, engine, THREE_ASYNC, RUNS, RUNS), expect=RUNS)
        yield from measure("500 runs started in bulk and claimed, PostgreSQL", queued)


def signal_delays(url, count):
    delays = []
    with Engine(url) as engine, workers(1, url, 8):
        for id in [engine.execute(WOKEN).id for _ in range(count)]:
            time.sleep(random.uniform(0.02, 0.12))  # so that the worker is idle, at any point of its polling
            sent = time.monotonic()
            engine.signal(id, "go")
            while (run := engine.get(id)).state is not ExecuteState.COMPLETE:
                time.sleep(0.02)
            delays.append(run.result - sent)
    return delays


@case
def signal_to_step():
    with Postgres() as server, PgBouncer(server.url) as bouncer, tempfile.TemporaryDirectory() as folder:
        stores = (
            ("PostgreSQL", server.url, 20),
            ("PgBouncer", bouncer.url, 250),
            ("SQLite", f"{folder}/runs.db", 250),
        )
        for name, url, most in stores:
            delays = signal_delays(url, 60)
            note = f"median of 60, worst {duration(max(delays))}; {fsync_note()}"
            yield bound(
                f"signal to step in another process, {name}",
                statistics.median(delays) * 1e3,
                most,
                "ms",
                note,
            )


def fill(engine, connection, table):
    """Copies the row of a finished run and of a parked one. Making each through the engine would take minutes."""
    engine.execute(WOKEN, id="parked")
    engine.execute(THREE_ASYNC, {"n": 0}, id="finished")
    same = (
        "state, priority, version, crashes, mail, cancel_requested, created_at, updated_at, nonce, released_by, "
        "digest, outline, waiting_for, head"
    )
    # The parked ones have distant deadlines, and the flow that is claimed, so that they are in its queue.
    for id, count, due_at in ("finished", FINISHED, "NULL"), ("parked", PARKED, "4e9 + n"):
        connection.execute(
            f"WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {count}) "
            f"INSERT INTO {table} (id, flow, due_at, {same}) "
            f"SELECT n || id, '{THREE_ASYNC.name}', {due_at}, {same} FROM copies, {table} WHERE id = '{id}'"
        )
    connection.commit()
    assert completed(engine) == FINISHED + 1


def claiming(name, empty_url, full_url, connection, table):
    def claim_each(url):
        with closing(open_store(url)) as store, Engine(url) as engine:
            engine.start_many(THREE_ASYNC, fresh_runs(200))
            claims = [Claim(secrets.token_hex(8), 3600, {THREE_ASYNC.name: None}) for _ in range(200)]
            began = time.perf_counter()
            taken = sum(len(store.claim(claim, None)) for claim in claims)
            return time.perf_counter() - began, taken

    def beside(title, work, count, unit, **options):
        return compare(
            f"{title} beside 1,000,000 finished and 100,000 parked runs, {name}",
            Side(partial(work, full_url), **options),
            Side(partial(work, empty_url), "empty store", within=1.5, **options),
            expect=count,
            per=count,
            unit=unit,
            note=fsync_note(),
        )

    with Engine(empty_url) as empty, Engine(full_url) as full:
        engines = {empty_url: empty, full_url: full}
        fill(full, connection, table)
        yield from beside("claim one run", claim_each, 200, "claim", self_timed=True)
        yield from beside(
            "start, claim and finish", lambda url: drain(engines[url], THREE_ASYNC, RUNS, 32), RUNS, "run"
        )


@case
def claiming_in_a_full_store():
    import psycopg

    with Postgres() as server, psycopg.connect(server.url) as connection:
        yield from claiming(
            "PostgreSQL", f"{server.url}?schema=empty", server.url, connection, "flowengine.runs"
        )
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(sqlite3.connect(Path(folder, "full.db"))) as connection,
    ):
        yield from claiming(
            "SQLite", f"{folder}/empty.db", f"{folder}/full.db", connection, "flowengine_runs"
        )


@case
def four_workers():
    def finish(_):
        before = completed(engine)
        engine.start_many(IO_BOUND, fresh_runs(640))
        while (done := completed(engine) - before) < 640:
            time.sleep(0.01)
        return done

    with Postgres() as server, Engine(server.url) as engine:
        yield from compare(
            "4 workers, 16 runs at once each, 3 steps of 25 ms of I/O",
            Side(finish, setup=partial(workers, 4, server.url, 16)),
            Side(finish, "1 worker", target=3, setup=partial(workers, 1, server.url, 16)),
            expect=640,
            per=640,
            unit="run",
            rounds=3,
            note=fsync_note(),
        )


@case
def sizing():
    """What a run costs the worker and the server, at a worker's default concurrency."""
    import psycopg

    def servers_time():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])  # counted only once it has stopped

    count = 20 * RUNS
    sizes = (
        "SELECT pg_current_wal_lsn() - '0/0', sum(pg_total_relation_size(relid)) "
        "FROM pg_stat_user_tables WHERE schemaname = 'flowengine'"
    )
    with Postgres() as server:
        server_before = servers_time()
        with Engine(server.url) as engine, psycopg.connect(server.url, autocommit=True) as connection:
            before = connection.execute(sizes).fetchone()
            began, own_before = time.perf_counter(), time.process_time()
            assert sum(drain(engine, THREE_ASYNC, RUNS, 64) for _ in range(count // RUNS)) == count
            seconds, own = time.perf_counter() - began, time.process_time() - own_before
            log, tables = (
                new - old for new, old in zip(connection.execute(sizes).fetchone(), before, strict=True)
            )
    for what, figure in (
        ("rate of one worker", f"{count / seconds:,.0f} runs/s"),
        ("worker CPU", f"{duration(own / count)}/run"),
        ("server CPU", f"{duration((servers_time() - server_before) / count)}/run"),
        ("write-ahead log", f"{log / count:,.0f} B/run"),
        ("tables and indexes", f"{tables / count:,.0f} B/run"),
    ):
        yield Row(f"10,000 runs of 3 steps, PostgreSQL: {what}", figure, note=fsync_note())
