"""Which worker runs what, and when: bulk starts, priorities, limits and flows served."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowengine import (
    Call,
    Engine,
    ExecuteState,
    ForEachStep,
    RunConflict,
    Signal,
    StaticFlowService,
    StaticFlowStep,
    UnsavableValue,
)
from tests.fleet.jobs import process_pool, square, wait_until
from tests.fleet.support import Gate, workers

COMPLETE, IDLE, RUNNING, WAITING = (ExecuteState[name] for name in ("COMPLETE", "IDLE", "RUNNING", "WAITING"))


def noting(name, ran, *before):
    return StaticFlowService(*before, StaticFlowStep("note", lambda step: ran.append(step.run_id)), name=name)


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "pgbouncer"])
def test_workers_share_a_bulk_start_and_run_each_once(kind, request):
    url, ran = request.getfixturevalue(f"{kind}_url"), []
    flow, ids = noting("job", ran, Signal("go")), [f"{n:03}" for n in range(200)]
    with workers(3, url, [flow]), Engine(url) as client:
        client.start_many(flow, {id: {} for id in ids})
        for id in ids:
            client.signal(id, "go")
        wait_until(lambda: client.counts() == {COMPLETE: 200})
    assert sorted(ran) == ids


def test_a_bulk_start_can_be_repeated_but_not_contradicted(store_url):
    flow = noting("job", [])
    with Engine(store_url) as engine:
        engine.start_many(flow, {"a": {"n": 1}})
        engine.start_many(flow, {"a": {"n": 1}, "b": {"n": 2}})
        with pytest.raises(RunConflict, match="'b'"):
            engine.start_many(flow, {"b": {"n": 3}})
        with pytest.raises(UnsavableValue):
            engine.start_many(flow, {"c": {"n": 4}, "d": {"n": threading.Lock()}})
        assert {run.id: engine.get(run.id).context["n"] for run in engine.list()} == {"a": 1, "b": 2}


def test_the_highest_priority_goes_first_and_then_the_oldest(store_url):
    ran = []
    one, other = noting("one", ran), noting("other", ran)
    with Engine(store_url) as engine:
        engine.start(one, id="low", priority=-1)
        engine.start_many(other, {"first": {}, "second": {}})
        engine.start(one, id="third")
        engine.start_many(one, {"high": {}}, priority=5)
        engine.start(other, id="top", priority=2**40)
        engine.work(until_idle=True, concurrency=1)
    assert ran == ["top", "high", "first", "second", "third", "low"]


def test_a_run_keeps_its_priority_through_a_wait(store_url):
    ran = []
    flow = noting("job", ran, Signal("go"))
    with Engine(store_url) as engine:
        engine.start(flow, id="usual")
        engine.start(flow, id="urgent", priority=1)
        engine.work(until_idle=True)
        engine.signal("usual", "go")
        engine.signal("urgent", "go")
        engine.work(until_idle=True, concurrency=1)
    assert ran == ["urgent", "usual"]


def test_a_limit_holds_across_workers_and_holds_up_no_other_flow(store_url):
    gate = Gate()
    limited, free = StaticFlowService(StaticFlowStep("gate", gate.step), name="limited"), noting("free", [])
    with workers(3, store_url, [limited, free], limits={"limited": 2}), Engine(store_url) as client:
        client.start_many(limited, {f"limited-{n}": {} for n in range(30)})
        client.start_many(free, {f"free-{n}": {} for n in range(30)})
        blocked = {RUNNING: 2, IDLE: 28, COMPLETE: 30}
        wait_until(lambda: client.counts() == blocked and len(gate.inside) == 2)
        gate.opened.set()
        wait_until(lambda: client.counts("limited") == {COMPLETE: 30})
    assert gate.most == 2


def test_execute_waits_its_turn_under_a_limit(store_url):
    gate = Gate()
    flow = StaticFlowService(StaticFlowStep("gate", gate.step), name="limited")
    with Engine(store_url, [flow], limits={"limited": 1}) as engine, ThreadPoolExecutor(3) as threads:
        runs = [threads.submit(engine.execute, flow) for _ in range(3)]
        wait_until(lambda: sum(engine.counts().values()) == 3 and gate.inside)
        counts = engine.counts()
        gate.opened.set()
        assert [run.result().state for run in runs] == [COMPLETE] * 3
    assert (counts, gate.most) == ({RUNNING: 1, IDLE: 2}, 1)


def test_a_parked_run_takes_no_place_under_a_limit(store_url):
    flow = noting("job", [], Signal("go"))
    with Engine(store_url, [flow], limits={"job": 1}) as engine:
        engine.start_many(flow, {id: {} for id in "abc"})
        engine.work(until_idle=True)
        assert engine.counts() == {WAITING: 3}


def test_a_worker_serves_only_the_flows_that_it_knows_or_is_told_to(store_url):
    ran = []
    flows = [noting(name, ran) for name in ("mail", "video", "report")]
    with Engine(store_url, flows) as everything, Engine(store_url, flows[:1]) as mailer:
        for flow in flows:
            everything.start(flow, id=flow.name)
        mailer.work(until_idle=True)
        assert ran == ["mail"]
        everything.work(until_idle=True, flows=["report"])
        assert (ran, everything.get("video").state) == (["mail", "report"], IDLE)


def test_a_durable_for_each_runs_on_other_processes(store_url):
    with process_pool() as pool, Engine(store_url) as engine:
        each = ForEachStep("squares", "numbers", lambda n: Call("square", square, n, executor=pool), limit=4)
        run = engine.execute(StaticFlowService(each, name="squares"), {"numbers": range(20)})
        assert engine.get(run.id).result == [n * n for n in range(20)]
