"""Signals, timers, back-offs and deadlines, across restarts."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from flowengine import (
    AnyOf,
    Cron,
    Delivery,
    ExecuteState,
    ForEachStep,
    ParallelStep,
    Retry,
    SequenceStep,
    Signal,
    Sleep,
    StepTimeout,
    Until,
)
from tests.durable.support import Cut, cut_off, fail, flow_of, intercepted, raising, settled, step
from tests.fleet.jobs import wait_until

COMPLETE, FAIL, WAITING = ExecuteState.COMPLETE, ExecuteState.FAIL, ExecuteState.WAITING
DAY = timedelta(days=1)


def test_signals_sent_early_are_kept_in_order(reopen):
    flow = flow_of(*(Signal(name, "vote", into=name) for name in "abc"))
    reopen().start(flow, id="run")
    assert [reopen().signal("run", "vote", n) for n in (1, 2)] == [Delivery.ACCEPTED] * 2
    run = settled(reopen(flow))
    assert (run.state, run.waiting_for, dict(run.context)) == (WAITING, ("c",), {"a": 1, "b": 2})


def test_an_approval_sent_twice_ships_once(engine, log):
    engine.execute(flow_of(Signal("approval"), log.step("ship"), Signal("again", "approval")), id="run")
    assert engine.signal("run", "approval", key="click") is Delivery.ACCEPTED
    assert engine.signal("run", "approval", key="click") is Delivery.DUPLICATE
    assert settled(engine).waiting_for == ("again",)
    assert engine.signal("run", "approval", key="click") is Delivery.DUPLICATE
    engine.signal("run", "approval")
    engine.signal("run", "approval")
    assert settled(engine).state is COMPLETE
    assert engine.signal("run", "approval") is Delivery.TOO_LATE
    assert (settled(engine).state, log) == (COMPLETE, ["ship"])


def test_a_signal_is_consumed_with_the_record_of_its_wait(engine):
    flow = flow_of(Signal("a", "t", into="a"), step("cut", raising(Cut)), Signal("b", "t", into="b"))
    engine.start(flow, id="run")
    engine.signal("run", "t", 1)
    engine.signal("run", "t", 2)
    cut_off(engine, flow)
    assert [signal.payload for signal in engine.inspect("run").signals] == [2]
    assert dict(settled(engine).context) == {"a": 1, "b": 2}


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("mail", ["signal", "other signal", "cancel"])
def test_mail_that_races_with_parking_is_not_missed(reopen, store_url, moment, mail):
    other, sent = reopen(), []

    def send_once(when, changes):
        release = getattr(changes[0], "release", None)
        if when == moment and release and release.state is WAITING and not sent:
            topic = "go" if mail == "signal" else "elsewhere"
            sent.append(other.cancel("run") if mail == "cancel" else other.signal("run", topic))

    def commit(original, changes, *rest):
        send_once("before", changes)
        receipts = original(changes, *rest)
        send_once("after", changes)
        return receipts

    engine = reopen(store=intercepted(store_url, commit=commit))
    engine.execute(flow_of(step("a"), Signal("go")), id="run")
    expected = {"signal": "COMPLETE", "other signal": "WAITING", "cancel": "CANCEL"}[mail]
    assert (len(sent), settled(engine).state.name) == (1, expected)


@pytest.mark.parametrize(("sent_after", "state"), [(2, COMPLETE), (4, FAIL)])
def test_a_deadline_is_judged_by_when_the_signal_was_sent(reopen, clock, sent_after, state):
    flow = flow_of(Signal("approval", timeout=3 * DAY))
    reopen().execute(flow, id="run")
    clock.advance(days=sent_after)
    reopen().signal("run", "approval")
    clock.advance(days=30)
    run = settled(reopen(flow))
    assert (run.state, [type(error) for error in run.exceptions]) == (state, [StepTimeout] * (state is FAIL))


def test_a_signal_outlives_a_wait_that_timed_out(engine, clock):
    engine.execute(flow_of(Signal("first", "t", timeout=DAY, optional=True), Signal("second", "t")), id="run")
    clock.advance(days=2)
    engine.signal("run", "t", "late")
    assert settled(engine).result == "late"
    assert [attempt.state for attempt in engine.history("run")] == [FAIL, COMPLETE]


def test_the_earliest_of_several_wins_and_a_loser_consumes_nothing(engine, clock):
    race = AnyOf("race", Signal("yes"), Signal("no"), Sleep("late", 3 * DAY), into="winner")
    engine.execute(flow_of(race, Signal("yes")), id="run")
    for topic in ("no", "yes"):
        clock.advance(days=1)
        engine.signal("run", topic, topic.upper())
    clock.advance(days=9)
    run = settled(engine)
    assert (run.context["winner"], run.result) == (("no", "NO"), "YES")


@pytest.mark.parametrize("kind", ["sleep", "until", "cron", "back-off", "block's timeout"])
def test_a_time_is_fixed_when_it_is_reached(reopen, clock, kind):
    due = clock.now() + DAY
    waits = {
        "sleep": Sleep("w", DAY),
        "until": Until("w", lambda context: clock.now() + DAY),
        "cron": Cron("w", "0 0 * * *", "UTC"),
        "back-off": step("w", raising(ValueError()), retry=Retry(delay=DAY, max_delay=DAY, jitter=0)),
        "block's timeout": SequenceStep("block", Signal("w"), timeout=DAY, optional=True),
    }
    flow = flow_of(ParallelStep("both", waits[kind], Signal("nudge")))
    assert set(reopen().execute(flow, id="run").waiting_for) == {"w", "nudge"}
    clock.advance(hours=23)
    engine = reopen(flow)
    engine.signal("run", "nudge")
    assert (settled(engine).waiting_for, engine.info("run").due_at) == (("w",), due)
    clock.advance(hours=1)
    assert settled(reopen(flow)).state is COMPLETE


def test_a_crash_grants_no_fresh_retries(reopen):
    attempts, code = [], raising(ValueError(), Cut, ValueError(), Cut, ValueError(), None)

    def charge(visit):
        attempts.append((visit.attempt, visit.idempotency_key))
        code(visit)

    flow = flow_of(step("charge", charge, retry=Retry(attempts=3, delay=0)))
    cut_off(reopen(), flow)
    cut_off(reopen(), flow)
    assert reopen().execute(flow, id="run").state is FAIL
    assert attempts == [(number, attempts[0][1]) for number in (1, 2, 2, 3, 3)]


def test_on_the_real_clock_only_a_long_back_off_parks(reopen):
    engine = reopen(clock=None)
    brief = flow_of(step("a", raising(ValueError()), retry=Retry(delay=0.01)), name="brief")
    assert engine.execute(brief).state is COMPLETE
    assert engine.execute(flow_of(step("a", fail, retry=Retry(delay=600, max_delay=600)))).state is WAITING


def test_a_worker_wakes_a_sleeper_on_the_real_clock(reopen):
    engine = reopen(clock=None)
    engine.start(flow_of(Sleep("nap", 0.05), step("a", lambda visit: "awake")), id="run")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(engine.work)
        try:
            assert engine.wait("run", 60).result == "awake"
        finally:
            engine.close()


def test_waits_work_at_any_depth(reopen, log):
    def review(name):
        ask = SequenceStep("ask", log.step(f"mail {name}"), Signal("answer", name))
        return flow_of(ParallelStep("both", ask, step("file")), name="review")

    flow = flow_of(ForEachStep("each", "names", review, limit=2))
    reopen().execute(flow, {"names": ["a", "b", "c"]}, id="run")
    assert (sorted(log), reopen().inspect("run").topics) in [
        (["mail a", "mail b"], topics) for topics in (("a", "b"), ("b", "a"))
    ]
    for name in "cba":
        assert reopen().get("run").state is WAITING
        engine = reopen(flow)
        engine.signal("run", name, name.upper())
        run = settled(engine)
    assert [item["ask"]["answer"] for item in run.result] == ["A", "B", "C"]
    assert sorted(log) == ["mail a", "mail b", "mail c"]


def test_a_wait_beside_a_busy_step_hears_another_engine(reopen):
    heard = threading.Event()
    listen = SequenceStep("listen", Signal("go"), step("tell", lambda visit: heard.set()))
    flow = flow_of(ParallelStep("both", listen, step("busy", lambda visit: heard.wait(60))))
    other = reopen()
    other.start(flow, id="run")
    with ThreadPoolExecutor(1) as pool:
        driving = pool.submit(reopen().execute, flow, id="run")
        wait_until(lambda: other.inspect("run").topics)
        other.signal("run", "go")
        assert driving.result().result["busy"] is True


def test_broadcast_reaches_only_runs_that_are_waiting_on_the_topic(engine):
    engine.execute(flow_of(Signal("open")), id="run")
    engine.execute(flow_of(Signal("other"), Signal("open"), name="later"), id="later")
    assert engine.broadcast("open", 1) == 1
    assert (settled(engine).result, engine.inspect("later").signals) == (1, ())


def test_a_parked_run_holds_no_thread_and_no_memory(engine):
    contents = []

    def remember(visit):
        visit.context["tags"] = {"a"}
        contents.append(weakref.ref(visit.context["tags"]))

    flow = flow_of(step("a", remember), ParallelStep("both", Signal("x"), Sleep("y", DAY)))
    before = threading.active_count()
    engine.start_many(flow, [{}] * 60)
    engine.work(until_idle=True, concurrency=4)
    assert engine.counts() == {WAITING: 60}
    wait_until(lambda: threading.active_count() <= before + 2)  # the committer and the heartbeat may linger
    gc.collect()
    assert [found() for found in contents] == [None] * 60
