"""Values on their way through a run: good, unsavable, too large, awkward and damaged."""

import math
import threading
from collections import deque
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from flowengine import (
    CannotResume,
    DefinitionError,
    Delivery,
    ExecuteState,
    ForEachStep,
    ParallelStep,
    Retry,
    Signal,
    UnsavableValue,
    workflow,
)
from flowengine.durable import Limits, traceback_text
from tests.durable.support import flow_of, intercepted, raising, settled, step
from tests.stores.support import sql

COMPLETE, FAIL, HELD = ExecuteState.COMPLETE, ExecuteState.FAIL, ExecuteState.HELD
AWKWARD = "a\0b\ud800\N{SNOWMAN}'%/"


@dataclass
class Line:
    price: Decimal
    tags: frozenset


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def test_data_writes_payloads_and_results_keep_their_types(reopen):
    when = datetime(2030, 3, 1, tzinfo=ZoneInfo("Europe/Oslo"))
    value = ((1, 2), Line(Decimal("1.10"), frozenset({1})), when, deque([b"x"], 3), AWKWARD, math.nan, -0.0)
    flow = flow_of(step("a", lambda visit: value, into="written"), Signal("go", into="sent"))
    reopen().execute(flow, {"given": value, (1, AWKWARD): value, AWKWARD: value}, id="run")
    reopen().signal("run", "go", value)
    run = settled(reopen(flow))
    assert set(run.context) == {"given", "written", "sent", (1, AWKWARD), AWKWARD}
    assert [repr(found) for found in (*run.context.values(), run.result)] == [repr(value)] * 6


def test_keys_that_share_an_object_still_do_after_a_resume(reopen):
    flow = flow_of(
        step("share", lambda visit: visit.context.update(best=visit.context["all"][0])),
        Signal("go"),
        step("change", lambda visit: visit.context["best"].append("won")),
    )
    reopen().execute(flow, {"all": [[], []]}, id="run")
    reopen().signal("run", "go")
    context = settled(reopen(flow)).context
    assert context["all"] == [["won"], []] and context["all"][0] is context["best"]


def test_a_checkpoint_does_not_write_what_the_step_left_alone(reopen, store_url):
    sizes = []

    def commit(original, changes, *rest):
        sizes.extend(
            len(one.head) + sum(len(row or b"") for row in (one.rows or {}).values()) for one in changes
        )
        return original(changes, *rest)

    each = ForEachStep("each", "items", lambda n: step("one", lambda visit: visit.context.update(n=n)))
    engine = reopen(store=intercepted(store_url, commit=commit, history=None))
    engine.execute(
        flow_of(each, Signal("go"), step("z")), {"big": "x" * 500_000, "items": range(100)}, id="run"
    )
    engine.signal("run", "go")
    assert settled(engine).state is COMPLETE
    assert sizes[0] > 500_000 and max(sizes[1:]) < 10_000


WRITES = {
    "new key": (lambda visit, bad: visit.context.update(bad=bad), "context key 'bad'"),
    "old key": (lambda visit, bad: visit.context.update(kept=bad), "context key 'kept'"),
    "in place": (lambda visit, bad: visit.context["kept"].append(bad), "context key 'kept'"),
    "result": (lambda visit, bad: bad, "result of step 'write'"),
    "checkpoint": (
        lambda visit, bad: visit.saved.update(x=bad) or visit.checkpoint(),
        "notes of step 'write'",
    ),
}


@pytest.mark.parametrize(("write", "named"), WRITES.values(), ids=WRITES)
def test_a_value_that_cannot_be_saved_fails_its_step_at_once(reopen, log, write, named):
    for id, bad in {"lock": threading.Lock(), "deep": nested(5000), "large": b"x" * 200_000}.items():
        log.clear()
        writer = log.step("write", lambda visit, bad=bad: write(visit, bad), retry=Retry(delay=0))
        engine = reopen(value_limits=Limits(max_bytes=100_000))
        for run in (engine.execute(flow_of(log.undoable("a"), writer), {"kept": [1]}, id=id), engine.get(id)):
            [failure] = run.failures
            assert (run.state, failure.path, type(failure.exception)) == (FAIL, ("write",), UnsavableValue)
            assert named in str(failure.exception)
            assert (dict(run.context), log) == ({"kept": [1]}, ["a", "write", "undo a"])


def test_an_unsavable_write_fails_no_sibling(engine):
    both = threading.Barrier(2, timeout=60)

    def writer(key, value):
        return step(key, lambda visit: (visit.context.update({key: value}), both.wait()))

    run = engine.execute(flow_of(ParallelStep("p", writer("bad", object()), writer("good", 1))))
    assert ([one.path for one in run.failures], dict(run.context)) == ([("p", "bad")], {"good": 1})


def test_the_default_limits(engine):
    def state_after_writing(value):
        return engine.execute(flow_of(step("a", lambda visit: visit.context.update(x=value)))).state

    assert [state_after_writing(nested(depth)) for depth in (200, 201)] == [COMPLETE, FAIL]
    assert state_after_writing(bytes(64 * 2**20 + 1)) is FAIL


def test_the_size_limit_is_for_the_whole_run(reopen):
    steps = [step(name, lambda v: v.context.update({v.step_name: bytes(40_000)})) for name in "abc"]
    run = reopen(value_limits=Limits(max_bytes=100_000)).execute(flow_of(*steps))
    assert (set(run.context), "key 'c'" in str(run.exceptions[0])) == ({"a", "b"}, True)


@workflow
def measure(text):
    yield Signal("go")
    return len(text)


def test_a_retry_that_is_past_the_workers_limit_holds_the_run_and_not_the_worker(reopen):
    worker = reopen(measure, value_limits=Limits(max_bytes=100_000))
    worker.execute(measure("short"), id="run")
    reopen().retry("run", "go", values={"text": "x" * 200_000})
    assert "past its limit" in settled(worker).reason
    worker.retry("run")
    worker.signal("run", "go")
    assert settled(worker).result == 5


def test_unsavable_data_and_payloads_are_refused_and_store_nothing(engine):
    flow = flow_of(Signal("go"))
    with pytest.raises(UnsavableValue, match="key 'lock'"):
        engine.start(flow, {"lock": threading.Lock()}, id="run")
    engine.execute(flow, id="run")
    with pytest.raises(UnsavableValue, match="payload for 'go'"):
        engine.signal("run", "go", object(), key="once")
    assert engine.signal("run", "go", key="once") is Delivery.ACCEPTED


@pytest.mark.parametrize(
    "argument", [AWKWARD, threading.Lock(), "x" * 2_000_000], ids=["text", "lock", "large"]
)
def test_no_exception_hides_its_failure(reopen, log, argument):
    engine = reopen(value_limits=Limits(max_bytes=100_000))
    engine.execute(flow_of(log.undoable("a"), step("b", raising(KeyError(argument)))), id="run")
    run = reopen().get("run")
    assert (run.state, type(run.exceptions[0]), log) == (FAIL, KeyError, ["a", "undo a"])
    assert "in code" in traceback_text(run.exceptions[0])
    assert reopen().history("run")[1].error.startswith("KeyError")
    assert argument is not AWKWARD or run.exceptions[0].args == (AWKWARD,)


def test_awkward_step_names_and_signal_keys_round_trip(reopen):
    flow = flow_of(ParallelStep("p", Signal(AWKWARD, "go")))
    reopen().execute(flow, id="run")
    assert reopen().get("run").waiting_for == (AWKWARD,)
    keys = [AWKWARD, "", "x" * 10_000]
    assert [reopen().signal("run", "go", key=key).name for key in keys * 2] == 3 * ["ACCEPTED"] + 3 * [
        "DUPLICATE"
    ]
    assert settled(reopen(flow)).result == {AWKWARD: None}


def test_awkward_ids_and_topics_round_trip_or_are_refused(engine):
    flow = flow_of(Signal("go"))
    for id in ("'; --", " ", "\N{SNOWMAN}\n", "x" * 500):
        assert engine.get(engine.execute(flow, id=id).id).id == id
    for text in ("", "a\0b", "\ud800", "x" * 501, math.nan):
        with pytest.raises(DefinitionError, match="id"):
            engine.start(flow, id=text)
        with pytest.raises(DefinitionError, match="topic"):
            engine.signal(" ", text)


DAMAGE = {
    "head": "UPDATE flowengine.runs SET head = substr(head, 2) WHERE {}",
    "row": "UPDATE flowengine.rows SET value = substr(value, 2) WHERE run = ({})",
    "lost row": "DELETE FROM flowengine.rows WHERE run = ({})",
    "signal": "UPDATE flowengine.letters SET payload = substr(payload, 2) WHERE run = ({})",
}


def damage(url, part):
    which = "id = 'run'" if part == "head" else "SELECT number FROM flowengine.runs WHERE id = 'run'"
    sql(url, DAMAGE[part].format(which))


@pytest.mark.parametrize("part", DAMAGE)
def test_a_corrupt_row_holds_that_run_alone(engine, store_url, part):
    for id in ("before", "run", "after"):
        engine.execute(flow_of(step("a"), Signal("go")), {"big": "x" * 5000}, id=id)
        engine.signal(id, "go", "yes")
    damage(store_url, part)
    assert [problem.id for problem in engine.check()] == ["run"]
    assert "damaged" in settled(engine).reason
    assert [run.state for run in engine.list()] == [COMPLETE, HELD, COMPLETE]
    assert engine.inspect("run").info.state is HELD
    engine.cancel("run")
    assert settled(engine).state is ExecuteState.CANCEL


def test_a_corrupt_time_does_not_stop_the_listing(engine, store_url):
    engine.execute(flow_of(Signal("go")), id="run")
    sql(store_url, "UPDATE flowengine.runs SET due_at = -1e300, created_at = 1e300")
    assert [(run.due_at.year, run.created_at.year) for run in engine.list()] == [(1, 9999)]


def test_corrupt_history_does_not_stop_a_run(engine, store_url):
    engine.execute(flow_of(step("a"), Signal("go")), id="run")
    sql(store_url, "UPDATE flowengine.history SET page = substr(page, 2)")
    engine.signal("run", "go")
    assert settled(engine).state is COMPLETE
    with pytest.raises(CannotResume, match="damaged"):
        engine.history("run")
