"""One owner at a time, and a store that comes and goes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from flowengine import Delivery, ExecuteState, ParallelStep, Signal, StoreUnavailable, register_type
from tests.durable.support import (
    fail,
    finally_set,
    flow_of,
    intercepted,
    raising,
    settled,
    step,
)
from tests.fleet.jobs import wait_until
from tests.stores.support import sql

COMPLETE, FAIL, IDLE = ExecuteState.COMPLETE, ExecuteState.FAIL, ExecuteState.IDLE


def test_many_callers_of_one_run_share_one_execution(reopen, log):
    flow = flow_of(*(log.step(name, lambda visit: visit.step_name) for name in "abc"))
    engines = [reopen(), reopen()] * 3
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda engine: engine.execute(flow, id="run").result, engines))
    assert (results, log) == (["c"] * 6, ["a", "b", "c"])


def test_the_heartbeat_keeps_a_long_steps_run(reopen, clock, log):
    def outlast_the_lease(visit):
        for _ in range(3):
            clock.advance(seconds=20)
            wait_until(lambda: (rival.info("run").leased_until - clock.now()).total_seconds() == 30)
            rival.work(until_idle=True)

    flow = flow_of(log.step("long", outlast_the_lease))
    rival = reopen(flow)
    assert (reopen().execute(flow, id="run").state, log) == (COMPLETE, ["long"])


def test_an_owner_whose_lease_ran_out_can_write_nothing(reopen, store_url, clock, log):
    def stall(visit):
        if len(log) == 1:
            clock.advance(seconds=31)
            rival.work(until_idle=True)
            return "stale"
        return "fresh"

    flow = flow_of(log.step("a", stall, into="by"), log.step("b"))
    rival, owner = reopen(flow), reopen(store=intercepted(store_url, renew=lambda *_: None))
    ends = []
    flow.flow_execute_complete += ends.append
    assert owner.execute(flow, id="run").context["by"] == "fresh"
    assert (log, len(ends), len(owner.history("run"))) == (["a", "a", "b"], 1, 2)


def test_interruptions_release_the_run_undo_nothing_and_are_no_crashes(engine, log):
    flow = flow_of(log.undoable("a"), step("b", raising(*[KeyboardInterrupt] * 7)))
    for _ in range(7):
        with pytest.raises(KeyboardInterrupt):
            engine.work(until_idle=True) if log else engine.execute(flow, id="run")
        assert engine.get("run").state is IDLE
    assert (settled(engine).state, log) == (COMPLETE, ["a"])


@pytest.mark.parametrize("is_new", [True, False])
def test_ctrl_c_while_a_run_is_being_loaded_releases_it(engine, is_new):
    class Slow:
        loads = raising(KeyboardInterrupt)

    register_type(Slow, lambda slow: 0, lambda _: Slow.loads(None) or Slow(), name=f"slow {id(Slow)}")
    flow, data = flow_of(step("a")), {"slow": [Slow()]}
    if not is_new:
        engine.start(flow, data, id="run")
    with pytest.raises(KeyboardInterrupt):
        engine.execute(flow, data, id="run")
    wait_until(lambda: engine.info("run").state is IDLE)
    assert engine.execute(flow, data, id="run").state is COMPLETE


def test_a_run_that_kills_workers_does_not_get_its_neighbour_held(reopen, store_url, clock, log):
    def until_the_other_is_put_back(visit):
        if len(log) == 1:
            wait_until(lambda: engine.counts() == {ExecuteState.RUNNING: 1, IDLE: 1})

    engine = reopen(flow_of(log.step("a", until_the_other_is_put_back)))
    engine.start_many("flow", [{}, {}])
    sql(store_url, "UPDATE flowengine.runs SET crashes = 3")
    engine.work(until_idle=True)
    assert engine.counts() == {COMPLETE: 1, IDLE: 1}
    clock.advance(seconds=2)
    engine.work(until_idle=True)
    assert engine.counts() == {COMPLETE: 2}


def test_stop_work_finishes_the_step_in_flight_and_starts_no_other(reopen, log):
    engine = reopen(flow_of(log.step("a", lambda visit: engine.stop_work()), log.step("b")))
    engine.start("flow", id="run")
    engine.start("flow", id="next")
    engine.work(concurrency=1)
    assert ([run.state for run in engine.list()], log) == ([IDLE, IDLE], ["a"])
    assert [one.step_name for one in engine.history("run")] == ["a"]


def test_a_worker_that_is_stopped_as_it_claims_starts_no_step(reopen, store_url, log):
    def claim(original, *arguments):
        engine.stop_work()
        return original(*arguments)

    engine = reopen(flow_of(log.step("a")), store=intercepted(store_url, claim=claim))
    engine.start_many("flow", [{}] * 50)
    engine.work()
    assert (engine.counts(), log) == ({IDLE: 50}, [])


def test_a_step_that_outlasts_the_grace_period_is_left_and_run_again(reopen, log):
    go = threading.Event()
    flow = flow_of(log.step("a", lambda visit: len(log) > 1 or engine.stop_work() or go.wait(60)))
    engine = reopen(flow)
    engine.start(flow, id="run")
    with finally_set(go):
        engine.work(grace=0)
        assert (engine.get("run").state, engine.history("run")) == (IDLE, [])
        assert (settled(engine).state, log) == (COMPLETE, ["a", "a"])


@pytest.mark.parametrize("driver", ["execute", "work"])
@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_store_that_fails_every_other_call_fails_no_step(reopen, store_url, log, driver, lost):
    def flaky():
        calls = count()

        def call(original, *arguments):
            if next(calls) % 2:
                return original(*arguments)
            if lost == "reply":
                original(*arguments)
            raise StoreUnavailable("cut")

        return call

    methods = ["commit", "load", "summary", "put_outline", "next_due", "now", "peek"]
    if lost == "request":  # a store repeats these rightly only if it saw the reply go missing itself
        methods += ["claim", "signal"]
    engine = reopen(store=intercepted(store_url, **{name: flaky() for name in methods}), clock=None)
    both = ParallelStep("p", log.step("b", lambda visit: visit.checkpoint()), Signal("go"))
    flow = flow_of(log.undoable("a"), both, Signal("again", "go"), log.step("c", fail))
    drive = (lambda: engine.execute(flow, id="run")) if driver == "execute" else lambda: settled(engine)
    engine.start(flow, id="run")
    for waiting_for in ("go", "again"):
        assert drive().waiting_for == (waiting_for,)
        assert engine.signal("run", "go") is Delivery.ACCEPTED
    assert (drive().state, log) == (FAIL, ["a", "b", "c", "undo a"])
    assert {one.attempt for one in engine.history("run")} == {1}


def test_a_worker_sits_out_an_outage_with_its_finished_step(reopen, store_url, log):
    down, refused = threading.Event(), []

    def unless_down(original, *arguments):
        if down.is_set():
            refused.append(original.__name__)
            raise StoreUnavailable("down")
        return original(*arguments)

    store = intercepted(
        store_url, **dict.fromkeys(["commit", "claim", "renew", "peek", "next_due"], unless_down)
    )
    engine = reopen(flow_of(log.step("a", lambda visit: down.set()), log.step("b")), store=store)
    engine.start("flow", id="run")
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(settled, engine)
        wait_until(lambda: refused.count("commit") >= 4)
        so_far = list(log)
        down.clear()
        assert (so_far, working.result().state, log) == (["a"], COMPLETE, ["a", "b"])


def test_execute_gives_up_on_a_long_outage_and_the_run_goes_on_later(reopen, store_url, clock, log):
    def commit(original, *arguments):
        if "b" in log:
            raise StoreUnavailable("down")
        return original(*arguments)

    flow = flow_of(log.undoable("a"), log.step("b"), log.step("c"))
    with pytest.raises(StoreUnavailable):
        reopen(store=intercepted(store_url, commit=commit), lease=1).execute(flow, id="run")
    clock.advance(seconds=2)
    assert (settled(reopen(flow)).state, log) == (COMPLETE, ["a", "b", "b", "c"])
