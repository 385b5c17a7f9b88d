"""The peers on PostgreSQL, each making many concurrent runs of three steps that add one to a counter."""

import asyncio
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks import _burr

NAMES = ["one", "two", "three"]
CONNECTIONS = 8


@contextmanager
def burr_on_threads(url, runs, threads):
    """Each thread has a connection of its own."""
    import psycopg2
    from burr.integrations.persisters.b_psycopg2 import PostgreSQLPersister

    def connect():
        local.persister = PostgreSQLPersister(psycopg2.connect(url), "burr_sync")
        with one_at_a_time:
            local.persister.initialize()

    def run(_):
        return builder(local.persister).build().run(halt_after=NAMES[-1:])[2]["n"]

    builder, local, one_at_a_time = _burr.builder_for(_burr.add, NAMES), threading.local(), threading.Lock()
    with ThreadPoolExecutor(threads, initializer=connect) as pool:
        yield lambda: sum(pool.map(run, range(runs)))


@contextmanager
def burr_on_asyncio(url, runs):
    import asyncpg
    from burr.integrations.persisters.b_asyncpg import AsyncPostgreSQLPersister

    async def connect():
        pool = await asyncpg.create_pool(url, min_size=CONNECTIONS, max_size=CONNECTIONS)
        persister = AsyncPostgreSQLPersister(pool=pool, table_name="burr_async")
        await persister.initialize()
        return persister

    async def run():
        app = await builder(persister).abuild()
        return (await app.arun(halt_after=NAMES[-1:]))[2]["n"]

    async def run_all():
        return sum(await asyncio.gather(*(run() for _ in range(runs))))

    builder = _burr.builder_for(_burr.add_async, NAMES)
    with asyncio.Runner() as loop:
        persister = loop.run(connect())
        yield lambda: loop.run(run_all())
        loop.run(persister.pool.close())


@contextmanager
def dbos_on_threads(url, runs):
    from dbos import DBOS

    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})

    @DBOS.step()
    def add(n):
        return n + 1

    @DBOS.workflow(name=f"count-{uuid.uuid4()}")
    def count():
        return add(add(add(0)))

    DBOS.launch()
    try:
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            yield lambda: sum(pool.map(lambda _: count(), range(runs)))
    finally:
        DBOS.destroy(destroy_registry=True)
