"""`start` and `signal` inside the caller's own transaction."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from flowengine import (
    Delivery,
    Engine,
    ExecuteState,
    RunConflict,
    RunNotFound,
    Signal,
    StaticFlowService,
    StoreError,
)
from tests.databases import need_psycopg
from tests.stores.support import sql

flow = StaticFlowService(Signal("approval"), name="order")


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def engine(url):
    with Engine(url, [flow]) as engine:
        sql(url, "CREATE TABLE orders (id text)")
        yield engine


def connect(url, autocommit=False):
    """With rows of the application's own kind, which must not trouble ours."""
    if url.startswith("postgres"):
        psycopg = need_psycopg()
        return closing(psycopg.connect(url, autocommit=autocommit, row_factory=psycopg.rows.dict_row))
    connection = sqlite3.connect(url, isolation_level=None if autocommit else "DEFERRED")
    connection.row_factory = lambda _, row: {"row": row}
    return closing(connection)


@pytest.fixture
def connection(url, engine):
    with connect(url) as connection:
        yield connection


def finish(engine, id):
    engine.work(until_idle=True)
    return engine.get(id)


def test_an_order_and_its_run_commit_together(engine, connection, url):
    connection.execute("INSERT INTO orders VALUES ('a')")
    assert engine.start(flow, {"total": 40}, id="a", connection=connection).state is ExecuteState.IDLE
    assert engine.signal("a", "approval", "yes", connection=connection) is Delivery.ACCEPTED
    assert (engine.list(), sql(url, "SELECT id FROM orders")) == ([], [])
    connection.commit()
    assert (finish(engine, "a").result, sql(url, "SELECT id FROM orders")) == ("yes", [("a",)])


def test_they_roll_back_together_and_leave_the_id_free(engine, connection, url):
    engine.start(flow, {"total": 40}, id="a", connection=connection)
    connection.execute("INSERT INTO orders VALUES ('a')")
    connection.rollback()
    with pytest.raises(RunNotFound):
        engine.get("a")
    assert sql(url, "SELECT id FROM orders") == []
    engine.start(flow, {"total": 41}, id="a")
    assert finish(engine, "a").waiting_for == ("approval",)
    assert len(sql(url, "SELECT digest FROM flowengine.outlines")) == 1


def test_a_signal_that_rolled_back_was_never_sent(engine, connection):
    engine.execute(flow, id="a")
    engine.signal("a", "approval", "no", key="k", connection=connection)
    connection.rollback()
    assert finish(engine, "a").state is ExecuteState.WAITING
    assert engine.signal("a", "approval", "yes", key="k", connection=connection) is Delivery.ACCEPTED
    connection.commit()
    assert finish(engine, "a").result == "yes"


def test_a_repeated_start_is_judged_within_the_transaction(engine, connection):
    for _ in range(2):
        assert engine.start(flow, {"total": 40}, id="a", connection=connection).context["total"] == 40
    with pytest.raises(RunConflict):
        engine.start(flow, {"total": 41}, id="a", connection=connection)
    with pytest.raises(RunNotFound):
        engine.signal("b", "approval", connection=connection)
    connection.commit()
    assert [run.id for run in engine.list()] == ["a"]


def test_a_bulk_start_joins_the_transaction_too(engine, connection):
    runs = {str(n): {"n": n} for n in range(1500)}
    engine.start_many(flow, runs, connection=connection)
    connection.rollback()
    assert engine.counts() == {}
    engine.start_many(flow, runs, connection=connection)
    connection.commit()
    assert engine.counts() == {ExecuteState.IDLE: 1500}


def test_a_connection_in_autocommit_commits_at_once(engine, url):
    with connect(url, autocommit=True) as connection:
        engine.start(flow, id="a", connection=connection)
        assert engine.get("a").state is ExecuteState.IDLE


def test_a_connection_to_another_store_is_refused(store_url, tmp_path):
    postgres = store_url.startswith("postgres")
    elsewhere = store_url.rpartition("/")[0] + "/postgres" if postgres else str(tmp_path / "other.db")
    with Engine(store_url) as engine, connect(elsewhere) as connection:
        with pytest.raises(StoreError, match="that connection= has open"):
            engine.start(flow, connection=connection)
        connection.execute("SELECT 1")
        with pytest.raises(StoreError, match=r"Connection as connection=, not \w*Cursor"):
            engine.start(flow, connection=connection.cursor())
        assert engine.list() == []


def test_async_calls_join_an_async_connection_s_transaction(postgres_url):
    async def order(id, end):
        async with await need_psycopg().AsyncConnection.connect(postgres_url) as connection:
            for _ in range(2):
                await engine.start_async(flow, id=id, connection=connection)
            await engine.signal_async(id, "approval", "yes", connection=connection)
            with pytest.raises(RunNotFound):
                await engine.get_async(id)
            await getattr(connection, end)()

    with Engine(postgres_url) as engine:
        asyncio.run(order("dropped", "rollback"))
        asyncio.run(order("kept", "commit"))
        assert (finish(engine, "kept").result, len(engine.list())) == ("yes", 1)


@pytest.mark.parametrize("statements", range(1, 5))
def test_a_cancelled_async_start_does_not_outlive_the_rollback(statements, postgres_url):
    async def order():
        async with await Connection.connect(postgres_url, autocommit=True) as connection:
            with pytest.raises(asyncio.CancelledError):
                async with connection.transaction():
                    connection.task, connection.left = asyncio.current_task(), statements
                    await engine.start_async(flow, id="a", connection=connection)
            assert await asyncio.to_thread(ended.wait, 60)

    class Connection(need_psycopg().AsyncConnection):
        """Cancels its task at the end of a chosen statement."""

        left = 0

        async def wait(self, *arguments, **options):
            result = await super().wait(*arguments, **options)
            self.left -= 1
            if self.left == 0:
                self.task.cancel()
            return result

    class Watched(Engine):
        def start(self, *arguments, **options):
            try:
                return super().start(*arguments, **options)
            finally:
                ended.set()

    ended = threading.Event()
    with Watched(postgres_url) as engine:
        asyncio.run(order())
        assert engine.list() == []


def test_an_async_call_refuses_a_blocking_connection(engine, connection):
    with pytest.raises(StoreError, match="async"):
        asyncio.run(engine.start_async(flow, connection=connection))
