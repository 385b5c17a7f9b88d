"""Starting, reading, listing and pruning runs, and closing an engine."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest

from flowengine import (
    DefinitionError,
    ExecuteState,
    ForEachStep,
    Retry,
    RunConflict,
    RunNotFound,
    SequenceStep,
    Signal,
    StoreError,
)
from tests.durable.support import fail, finally_set, flow_of, raising, settled, step
from tests.fleet.jobs import wait_until

IDLE, COMPLETE, FAIL, WAITING = (ExecuteState[name] for name in ("IDLE", "COMPLETE", "FAIL", "WAITING"))


def test_a_started_run_waits_for_a_worker_that_knows_its_flow(reopen, log):
    flow = flow_of(log.step("double", lambda visit: visit.context["n"] * 2, into="twice"))
    started = reopen().start(flow, {"n": 4}, id="run")
    assert (started.id, started.state, dict(started.context)) == ("run", IDLE, {"n": 4})
    assert settled(reopen(flow_of(step("other"), name="other"))).state is IDLE
    done = settled(reopen(flow))
    assert (done.state, done.result, dict(done.context), log) == (
        COMPLETE,
        8,
        {"n": 4, "twice": 8},
        ["double"],
    )


def test_a_run_starts_no_sooner_than_asked(engine, clock):
    engine.start(flow_of(step("a")), id="run", at=clock.now() + timedelta(days=1))
    assert settled(engine).state is IDLE
    assert engine.info("run").due_at == clock.now() + timedelta(days=1)
    clock.advance(days=1)
    assert settled(engine).state is COMPLETE


def test_the_same_id_flow_and_data_give_the_existing_run(engine, log):
    flow = flow_of(log.step("a", lambda visit: visit.context.update(n=2)))
    engine.execute(flow, {"n": 1, "m": {"x", "y"}}, id="run")
    for call in (engine.start, engine.execute):
        again = call("flow", {"m": {"y", "x"}, "n": 1}, id="run")
        assert (again.state, again.context["n"]) == (COMPLETE, 2)
    assert log == ["a"]


def test_anything_else_under_a_taken_id_conflicts(engine):
    flow = flow_of(step("a"))
    engine.start(flow, {"n": 1}, id="run")
    for call in (engine.start, engine.execute):
        for data in (None, {"n": 2}, {"n": True}, {"n": 1.0}):
            with pytest.raises(RunConflict, match="other starting data"):
                call(flow, data, id="run")
        with pytest.raises(RunConflict, match="a run of 'flow'"):
            call(flow_of(step("a"), name="other"), {"n": 1}, id="run")
    assert engine.get("run").state is IDLE


def test_no_data_is_the_same_as_empty_data(engine):
    engine.start(flow_of(step("a")), id="run")
    assert engine.execute("flow", {}, id="run").state is COMPLETE


def test_a_run_works_on_its_own_copy_of_the_data(engine):
    data = {"items": [1]}
    result = engine.execute(flow_of(step("add", lambda visit: visit.context["items"].append(2))), data)
    assert (data, result.context["items"]) == ({"items": [1]}, [1, 2])


def test_a_name_stands_for_one_shape_of_flow(engine):
    engine.execute(flow_of(step("a")))
    assert engine.execute(flow_of(step("a", lambda visit: "rebuilt"))).result == "rebuilt"
    with pytest.raises(DefinitionError, match="two different flows are named 'flow'"):
        engine.execute(flow_of(step("b")))


def test_bad_arguments_are_refused_and_store_nothing(engine, reopen):
    flow = flow_of(step("a"))
    for call, message in [
        (lambda: engine.start("nothing"), "no flow named 'nothing'"),
        (lambda: engine.start(step("a")), "not a flow"),
        (lambda: engine.start(flow, [1]), "data"),
        (lambda: engine.start(flow, id=17), "id"),
        (lambda: engine.start(flow, at=datetime(2030, 1, 1)), "at"),
        (lambda: engine.work(concurrency=0), "concurrency"),
        (lambda: engine.work(flows=["nothing"]), "no flow named"),
        (lambda: engine.list(state="asleep"), "not a state"),
        (lambda: reopen(lease=0), "lease"),
        (lambda: reopen(lease=timedelta.max), "lease"),
        (lambda: engine.prune(-1), "older_than"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            call()
    assert engine.list() == []


def test_an_unknown_id_is_not_found_and_starts_nothing(reopen):
    engine = reopen(flow_of(Signal("approval")))
    calls = engine.get, engine.wait, engine.info, engine.inspect, engine.history, engine.cancel, engine.retry
    for call in (*calls, lambda id: engine.signal(id, "approval")):
        for id in ("missing", "", "a\0b", "\ud800", None):
            with pytest.raises(RunNotFound):
                call(id)
    assert engine.list() == []


def test_wait_drives_nothing_and_returns_at_the_end(reopen):
    engine = reopen()
    engine.start(flow_of(step("a", lambda visit: 7)), id="run")
    with pytest.raises(TimeoutError, match="still IDLE"):
        engine.wait("run", 0.01)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(reopen().wait, "run", 60)
        engine.work(until_idle=True)
        assert waiting.result().result == 7


def test_list_filters_and_pages(engine):
    waits, ends = flow_of(Signal("s"), name="waits"), flow_of(step("a"), name="ends")
    for n in range(3):
        engine.execute(waits, id=f"w%{n}")
        engine.execute(ends, id=f"we{n}")

    def ids(**filters):
        return [run.id for run in engine.list(**filters)]

    assert ids(state="waiting") == ids(flow=waits) == ids(id_prefix="w%") == ["w%2", "w%1", "w%0"]
    assert ids(state=[COMPLETE, FAIL], flow="waits") == []
    first = engine.list(limit=4)
    assert [run.id for run in first] + ids(before=first[-1]) == ids() == ids(after=0)[::-1]
    assert engine.counts() == {WAITING: 3, COMPLETE: 3}
    assert engine.counts("ends") == engine.counts(ends) == {COMPLETE: 3}
    assert engine.stored_flows() == ["ends", "waits"]


def test_history_has_each_attempts_times_state_and_traceback(reopen, clock):
    def slow_then_fine(visit):
        clock.advance(seconds=2)
        if visit.attempt == 1:
            raise ValueError("declined")

    began, retry = clock.now(), Retry(attempts=2, delay=0)
    reopen().execute(flow_of(SequenceStep("pay", step("charge", slow_then_fine, retry=retry))), id="run")
    failed, done, block = reopen().history("run")
    assert (failed.path, failed.attempt, failed.state) == (("pay", "charge"), 1, FAIL)
    assert (failed.started_at, failed.duration, failed.error) == (began, 2, "ValueError: declined")
    assert "in slow_then_fine" in failed.traceback
    assert (done.attempt, done.state, done.started_at, done.error) == (2, COMPLETE, failed.ended_at, None)
    assert (block.kind, block.duration) == ("sequence", 4)


def test_a_long_history_is_whole_and_in_order(engine):
    engine.execute(
        flow_of(ForEachStep("each", "items", lambda n: step("one"))), {"items": range(150)}, id="run"
    )
    history = engine.history("run")
    assert [attempt.index for attempt in history] == [*range(150), None]
    assert engine.history("run", last=70) == history[-70:]


def test_prune_deletes_what_ended_and_trims_the_history_of_the_rest(engine, clock):
    keys = []
    ends = flow_of(step("a", lambda visit: keys.append(visit.idempotency_key)), name="ends")
    engine.execute(ends, id="old")
    engine.execute(flow_of(step("a", fail), name="fails"), id="failed")
    engine.execute(flow_of(step("a", lambda visit: 1, into="a"), Signal("go")), id="run")
    clock.advance(days=10)
    engine.execute(ends, id="new")
    assert engine.prune(timedelta(days=5)) == 2
    assert ([run.id for run in engine.list()], engine.history("run")) == (["new", "run"], [])
    engine.signal("run", "go")
    assert (settled(engine).state, engine.get("run").context["a"]) == (COMPLETE, 1)
    engine.execute(ends, id="old")
    assert len(set(keys)) == 3


def test_work_can_serve_some_flows_only(reopen):
    engine = reopen(flow_of(step("a"), name="one"), flow_of(step("a"), name="two"))
    engine.start_many("one", [{}, {}])
    engine.start("two")
    engine.work(until_idle=True, flows=["one"])
    assert (engine.counts("one"), engine.counts("two")) == ({COMPLETE: 2}, {IDLE: 1})


def test_a_step_may_use_the_engine(engine):
    child = flow_of(Signal("go"), name="child")

    def spawn(visit):
        engine.execute(child, id=visit.idempotency_key)
        engine.signal(visit.idempotency_key, "go", 5)
        return engine.execute(child, id=visit.idempotency_key).result

    engine.start(flow_of(step("spawn", spawn)), id="run")
    assert settled(engine).result == 5


def test_the_engine_tells_of_every_flows_steps_and_of_an_end_already_stored(reopen):
    engine, seen = reopen(), []
    flow = flow_of(step("a", raising(ValueError()), retry=Retry(delay=0)), Signal("go"))
    engine.step_started += lambda event: seen.append(("start", event.step_name, event.attempt))
    engine.step_complete += lambda event: seen.append((event.state.name, event.step_name, event.attempt))
    engine.step_complete += lambda event: 1 / 0
    engine.flow_execute_complete += lambda result: seen.append(reopen().get(result.id).state)
    flow.flow_execute_complete += lambda result: seen.append("the flow's own")
    engine.execute(flow, id="run")
    assert seen == [("start", "a", 1), ("start", "a", 2), ("COMPLETE", "a", 2), ("start", "go", 1)]
    engine.signal("run", "go")
    engine.work(until_idle=True)
    engine.execute(flow, id="run")
    assert seen[4] == ("COMPLETE", "go", 1)
    assert sorted(seen[5:], key=str) == [COMPLETE, "the flow's own"]


def test_a_failure_is_returned_stored_and_logged_once(reopen, capfd, caplog):
    result = reopen().execute(flow_of(step("a", fail)), id="run")
    for found in (result, reopen().get("run")):
        assert (found.state, found.failures[0].path, repr(found.exceptions)) == (
            FAIL,
            ("a",),
            "(ValueError('no'),)",
        )
    assert ("".join(capfd.readouterr()) + caplog.text).count("ended as FAIL") == 1


def test_close_leaves_no_thread_of_the_engine(reopen):
    before = set(threading.enumerate())
    engine = reopen(flow_of(step("a"), Signal("go")))
    engine.execute("flow")
    engine.start_many("flow", [{}] * 20)
    engine.work(until_idle=True)
    engine.close()
    engine.close()
    wait_until(lambda: set(threading.enumerate()) <= before)
    for call in (
        lambda: engine.start("flow"),
        lambda: engine.get("run"),
        engine.work,
        engine.list,
        engine.check,
    ):
        with pytest.raises(StoreError, match="closed"):
            call()


@pytest.mark.parametrize("how", ["work", "execute"])
def test_close_releases_a_run_in_flight(reopen, log, how):
    go = threading.Event()
    flow = flow_of(log.undoable("a"), log.step("b", lambda visit: go.wait(60)), log.step("c"))
    engine = reopen(flow)
    engine.start(flow, id="run")
    with ThreadPoolExecutor(1) as pool, finally_set(go):
        driving = pool.submit(engine.work) if how == "work" else pool.submit(engine.execute, flow, id="run")
        wait_until(lambda: "b" in log)
        engine.close()
        assert reopen().get("run").state is IDLE
    assert driving.exception() is None if how == "work" else isinstance(driving.exception(), StoreError)
    assert (settled(reopen(flow)).state, log) == (COMPLETE, ["a", "b", "b", "c"])
