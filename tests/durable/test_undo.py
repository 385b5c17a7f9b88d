"""Undoing, cancelling and retrying stored runs."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from flowengine import (
    Commit,
    Delivery,
    ExecuteState,
    ForEachStep,
    ParallelStep,
    Retry,
    RunConflict,
    SequenceStep,
    Signal,
    Sleep,
)
from flowengine.testing import execute_with_crashes
from tests.durable.support import Cut, cut_off, fail, flow_of, intercepted, raising, settled, step
from tests.fleet.jobs import wait_until

COMPLETE, FAIL, CANCEL, WAITING = (ExecuteState[name] for name in ("COMPLETE", "FAIL", "CANCEL", "WAITING"))
HOURLY = Retry(delay=3600, max_delay=3600, jitter=0)


def test_steps_of_an_earlier_life_are_undone_newest_first_with_their_results(reopen):
    undone = []

    def book(name):
        return step("book", lambda visit: (name,), undo=lambda visit: undone.append(visit.result))

    flow = flow_of(book("car"), ForEachStep("rooms", "rooms", book), Signal("go"), step("pay", fail))
    reopen().execute(flow, {"rooms": [1, 2]}, id="run")
    reopen().signal("run", "go")
    assert (settled(reopen(flow)).state, undone) == (FAIL, [(2,), (1,), ("car",)])
    assert [one.path for one in reopen().history("run") if one.kind == "undo"][-1] == ("book",)


def test_an_undo_that_is_cut_off_runs_again_with_its_key_and_no_other_does(reopen, log):
    keys, cut = [], raising(Cut)
    second = step(
        "b", lambda v: keys.append(v.idempotency_key), undo=lambda v: keys.append(v.idempotency_key) or cut(v)
    )
    flow = flow_of(log.undoable("a"), second, log.undoable("c"), log.step("d", fail))
    cut_off(reopen(), flow)
    run = settled(reopen(flow))
    assert (run.state, len(run.exceptions), log) == (FAIL, 1, ["a", "c", "d", "undo c", "undo a"])
    assert keys[0] != keys[1] == keys[2]


def test_undoing_survives_a_crash_around_every_checkpoint(store_url):
    def counted(name):
        return step(name, undo=lambda visit: visit.context["undone"].append(name))

    flow = flow_of(
        counted("a"), SequenceStep("s", counted("b"), Sleep("nap", 9), counted("c")), step("d", fail)
    )
    run = execute_with_crashes(flow, {"undone": []}, store=store_url)
    assert (run.state, run.context["undone"]) == (FAIL, ["c", "b", "a"])


def test_an_undos_back_off_parks_and_its_failure_is_added(reopen, clock, log):
    flow = flow_of(log.undoable("a"), step("b", undo=fail, retry=HOURLY), step("c", fail))
    run = reopen().execute(flow, id="run")
    for _ in range(2):
        assert (run.state, log) == (WAITING, ["a"])
        clock.advance(hours=1)
        run = settled(reopen(flow))
    assert (run.state, [one.path for one in run.failures], log) == (FAIL, [("c",), ("b",)], ["a", "undo a"])


def test_a_commit_is_remembered(reopen, log):
    flow = flow_of(log.undoable("a"), Commit("sure"), log.undoable("b"), Signal("go"))
    reopen().execute(flow, id="run")
    reopen().cancel("run")
    assert (settled(reopen(flow)).state, log) == (CANCEL, ["a", "b", "undo b"])


def test_a_step_cut_off_and_then_cancelled_is_undone_if_it_asks_to_be(engine, log):
    cut_off(engine, flow_of(log.undoable("a", raising(Cut), undo_on_failure=True)))
    engine.cancel("run")
    assert (settled(engine).state, log) == (CANCEL, ["a", "undo a"])


def test_a_cancel_only_asks_and_a_worker_undoes(reopen, log):
    flow = flow_of(log.undoable("a"), ParallelStep("p", Signal("go"), step("b", fail, retry=HOURLY)))
    reopen().execute(flow, id="run")
    client = reopen()
    assert client.cancel("run") and client.cancel("run")
    client.signal("run", "go")
    assert (client.inspect("run").cancel_requested, log) == (True, ["a"])
    assert (settled(reopen(flow)).state, log) == (CANCEL, ["a", "undo a"])
    assert (client.cancel("run"), client.signal("run", "go")) == (False, Delivery.TOO_LATE)


def test_a_run_cancelled_before_its_start_runs_nothing(engine, clock, log):
    engine.start(flow_of(log.step("a")), id="run", at=clock.now() + timedelta(days=9))
    engine.cancel("run")
    assert (settled(engine).state, log) == (CANCEL, [])


def test_a_running_step_sees_a_cancel_from_another_engine(reopen, log):
    flow = flow_of(log.undoable("a"), log.step("b", lambda v: wait_until(lambda: v.cancelled)), log.step("c"))
    with ThreadPoolExecutor(1) as pool:
        driving = pool.submit(reopen().execute, flow, id="run")
        wait_until(lambda: "b" in log)
        reopen().cancel("run")
        assert (driving.result().state, log) == (CANCEL, ["a", "b", "undo a"])


@pytest.mark.parametrize("driver", ["execute", "work"])
def test_a_cancel_before_any_write_ends_the_run_with_all_undone(reopen, store_url, driver):
    other, countdown, accepted = reopen(), {}, {}

    def commit(original, changes, *rest):
        for id in [id for id in countdown if id not in accepted]:
            countdown[id] -= 1
            if countdown[id] < 0:
                accepted[id] = other.cancel(id)
        return original(changes, *rest)

    def booking(name):
        return step(
            name, lambda v: v.context.update({name: 1}), undo=lambda v: v.context.pop(name), inline=True
        )

    both = ParallelStep("p", booking("b"), SequenceStep("s", booking("c"), Signal("go"), booking("d")))
    engine = reopen(flow_of(booking("a"), both, booking("e")), store=intercepted(store_url, commit=commit))
    for writes in range(50):
        id = f"run-{writes}"
        engine.start("flow", id=id)
        engine.signal(id, "go")
        countdown[id] = writes
        run = engine.execute("flow", id=id) if driver == "execute" else settled(engine, id)
        if id not in accepted:
            break
        assert (accepted[id], run.state, dict(run.context), run.exceptions) == (True, CANCEL, {}, ())
    assert writes >= 3 and run.state is COMPLETE


def test_a_cancel_does_not_cut_undoing_short(engine, log):
    second = step("b", undo=lambda visit: engine.cancel("run") and threading.Event().wait(0.05))
    run = engine.execute(flow_of(log.undoable("a"), second, step("c", raising(ValueError()))), id="run")
    assert (run.state, log) == (FAIL, ["a", "undo a"])
    engine.retry("run")
    assert settled(engine).state is COMPLETE


def test_retry_redoes_what_was_undone_with_new_keys(reopen, log):
    keys = []
    flow = flow_of(
        log.step("plain"),
        log.undoable("book", lambda visit: keys.append(visit.idempotency_key) or len(keys), into="booking"),
        Signal("go"),
        log.step("pay", raising(ValueError(), ValueError()), retry=Retry(attempts=2, delay=0)),
    )
    reopen().execute(flow, id="run")
    reopen().signal("run", "go")
    assert settled(reopen(flow)).state is FAIL
    log.clear()
    reopen().retry("run")
    assert (reopen().get("run").state, log) == (ExecuteState.IDLE, [])
    run = settled(reopen(flow))
    assert (run.state, run.exceptions, run.context["booking"], log) == (COMPLETE, (), 2, ["book", "pay"])
    assert keys[0] != keys[1]


def test_a_redo_survives_a_crash_and_can_be_undone_again(engine, log):
    flow = flow_of(log.undoable("a"), log.undoable("b", raising(None, Cut)), log.step("c", fail))
    engine.execute(flow, id="run")
    log.clear()
    engine.retry("run")
    cut_off(engine, flow)
    assert (settled(engine).state, log) == (FAIL, ["a", "b", "b", "c", "undo b", "undo a"])


def test_retry_runs_only_the_items_that_failed(engine, log):
    flaky = raising(ValueError())
    each = ForEachStep("each", "items", lambda n: log.step(n, lambda v: (n == "b" and flaky(v)) or n))
    assert engine.execute(flow_of(each), {"items": ["a", "b", "c"]}, id="run").state is FAIL
    engine.retry("run")
    assert (settled(engine).result, log) == (["a", "b", "c"], ["a", "b", "c", "b"])


def test_a_signal_to_a_failed_run_is_kept_for_its_retry(engine, clock):
    engine.execute(flow_of(Signal("go", timeout=60)), id="run")
    clock.advance(hours=1)
    assert settled(engine).state is FAIL
    assert engine.signal("run", "go", "late") is Delivery.ACCEPTED
    assert settled(engine).state is FAIL
    engine.retry("run")
    assert settled(engine).result == "late"


def test_retry_from_a_step_goes_back_or_skips_ahead(engine, log):
    engine.execute(flow_of(log.step("a"), log.step("b"), log.step("c", fail), log.step("d")), id="run")
    engine.retry("run", "b")
    assert settled(engine).state is FAIL
    engine.retry("run", "d")
    assert (settled(engine).state, "".join(log)) == (COMPLETE, "abcbcd")


def test_a_retry_that_makes_no_sense_changes_nothing(engine):
    engine.execute(flow_of(Signal("go")), id="run")
    with pytest.raises(RunConflict, match="is WAITING"):
        engine.retry("run")
    with pytest.raises(RunConflict, match="no step 'typo'"):
        engine.retry("run", "typo")
    assert engine.get("run").state is WAITING
    engine.cancel("run")
    engine.work(until_idle=True)
    with pytest.raises(RunConflict, match="is CANCEL"):
        engine.retry("run", "go")
