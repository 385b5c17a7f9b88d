"""What a durable run saves of a workflow, and what happens when it cannot."""

import dataclasses
import io
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import anyio
import pytest

from flowengine import (
    Call,
    DefinitionError,
    Engine,
    ExecuteState,
    FlowStepBase,
    Retry,
    SequenceStep,
    Signal,
    Sleep,
    UnsavableValue,
    Wait,
    WaitFor,
    current_visit,
    named,
    pause,
    workflow,
)
from flowengine.testing import execute_with_crashes
from flowengine.workflows import Paused
from tests.workflows.probes import Echo, note


@workflow
def approve(doc):
    note("begun", doc)
    for attempt in range(1, 4):
        yield Call("ask", note, "ask", attempt)
        if (yield Signal("review", topic=note("topic", f"review-{attempt}"))):
            return f"{doc} passed in round {attempt}"


def test_a_run_resumes_at_its_line_in_another_engine_with_no_replay(store_url, trace):
    with Engine(store_url) as engine:
        assert engine.execute(approve("plan"), id="run").waiting_for == ("review",)
    for attempt, verdict in ((1, False), (2, True)):
        with Engine(store_url, flows=[approve]) as engine:
            engine.signal("run", f"review-{attempt}", verdict)
            engine.work(until_idle=True)
            result = engine.get("run")
    assert result.result == "plan passed in round 2"
    assert trace == ["begun: 'plan'", "ask: 1", "topic: 'review-1'", "ask: 2", "topic: 'review-2'"]


def test_runs_started_by_call_or_by_name_each_have_their_own_arguments(engine):
    engine.execute(approve("first"), id="1")
    engine.execute(approve("second"), id="2")
    engine.start("approve", {"doc": "third"}, id="3")
    for id in "123":
        engine.signal(id, "review-1", True)
    engine.work(until_idle=True)
    assert [engine.get(id).result.split()[0] for id in "123"] == ["first", "second", "third"]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_both_kinds_run_under_execute_async(backend, engine):
    @workflow
    async def outer(doc):
        await anyio.sleep(0)
        return await pause(approve(doc))

    async def main():
        await engine.execute_async(outer("plan"), id="run")
        await engine.signal_async("run", "review-1", True)
        return await engine.execute_async(outer("plan"), id="run")

    assert anyio.run(main, backend=backend).result == "plan passed in round 1"


@dataclasses.dataclass
class CustomerUpdated(Wait):
    customer: int

    def wait_for(self, context, now):
        return WaitFor(topic=f"customer-{self.customer}")

    def received(self, payload):
        return self.customer, payload


def test_a_broadcast_wakes_every_run_now_at_a_wait_of_the_users_own(store_url):
    @workflow
    def watch(customer):
        return (yield named("updated", CustomerUpdated(customer)))

    with Engine(store_url) as engine:
        for id, customer in {"a": 123, "b": 123, "other": 7}.items():
            engine.execute(watch(customer), id=id)
        engine.broadcast("customer-123", "moved")
        engine.execute(watch(123), id="late")
        engine.work(until_idle=True)
        assert [engine.get(id).result for id in ("a", "b")] == [(123, "moved")] * 2
        assert {engine.get(id).state for id in ("other", "late")} == {ExecuteState.WAITING}


UNSAVABLE = [
    ("lock = threading.Lock()\nyield Echo('wait')\nlock.acquire()", "'lock'"),
    ("rows = {'k': [threading.Lock()]}\nyield Echo('wait')\nreturn rows", "'rows'"),
    ("scale = lambda n: n\nyield Echo('wait')\nreturn scale(1)", "'scale'.*lambda"),
    ("lazy = (n for n in 'ab')\nyield Echo('wait')\nreturn list(lazy)", "'lazy'"),
    ("for n in iter('ab'):\n    yield Echo('wait')", r"for n.*list\(\.\.\.\)"),
    ("return [threading.Lock(), (yield Echo('wait'))]", "threading.Lock.*a line of its own"),
    ("yield Echo('wait', threading.Lock())", "step"),
    ("def tally(): pass\ntally.count = 1\nyield Echo('wait')\nreturn tally.count", "'tally'"),
]


@pytest.mark.parametrize(("body", "words"), UNSAVABLE)
def test_an_unsavable_local_fails_the_run_naming_it_and_the_pause(body, words, deploy, durably, clock):
    app = deploy("import threading\n@workflow\ndef job():\n    " + body.replace("\n", "\n    "))
    assert app.job().execute(clock=clock).state is ExecuteState.COMPLETE
    with pytest.raises(UnsavableValue, match=rf"pause 'wait' \(.*app.py:\d+\).*{words}"):
        durably(app.job()).raise_for_state()


def test_a_parameter_that_became_unsavable_does_no_harm_unless_it_is_used(durably):
    @workflow
    def job(source):
        source = io.StringIO(source)
        text = source.read()
        yield Sleep("nap", 60)
        return text

    assert durably(job("text")).raise_for_state().result == "text"


def grow(items):
    items.append(len(items))


def test_what_a_step_does_to_its_arguments_is_saved(durably):
    @workflow
    def job():
        holder = {"items": []}
        items = holder["items"]
        for _ in range(2):
            yield Sleep("nap", 60)
            yield Call("grow", grow, items)
        yield Sleep("last", 60)
        return holder

    assert durably(job()).result == {"items": [0, 1]}


LOCK = threading.Lock()


def test_a_module_level_resource_may_be_held_and_passed(durably):
    @workflow
    def job():
        lock = LOCK
        yield Echo("nap")
        return (yield Call("locked", bool, lock)) and lock is LOCK

    assert durably(job()).raise_for_state().result is True


class Journal:
    def __init__(self):
        self.lines = []

    @workflow
    def write(self):
        from tests.workflows.probes import trace

        self.lines.append((yield Echo("own", "first")))
        trace.append((yield Echo("imported", "second")))


def test_what_belongs_to_a_service_or_an_import_is_not_copied(durably, trace):
    journal = Journal()
    durably(journal.write()).raise_for_state()
    assert (journal.lines, trace) == (["first"], ["second"])


def test_one_service_never_takes_over_the_runs_of_another(engine, clock):
    first, second = Journal(), Journal()
    engine.execute(first.write())
    with pytest.raises(DefinitionError, match=r"another object.*dataclass"):
        engine.execute(second.write())
    engine.execute(second.write().with_options(name="second"))
    clock.advance(days=1)
    engine.work(until_idle=True)
    assert first.lines == second.lines == ["first"]


def test_a_paused_run_can_be_read_without_its_code(engine, sqlite_url):
    engine.execute(approve("plan"), id="run")
    with Engine(sqlite_url) as reader:
        workflow_place, wait = reader.inspect("run").places
    line = approve.__wrapped__.__code__.co_firstlineno + 5
    assert Paused.of(workflow_place) == Paused("review", __file__, line, {"doc": "plan", "attempt": 1})
    assert Paused.of(wait) is None


def test_a_crash_at_any_checkpoint_leaves_the_result_the_same():
    @workflow
    def job(rows):
        sizes = []
        for row in rows:
            yield Call("grow", grow, row)
            sizes.append((yield Call("size", len, row)))
            row.append("seen")
        return rows, sizes, (yield count_to(3))

    result = execute_with_crashes(job([[], [0]]), signals={"go": None})
    assert result.raise_for_state().result == ([[0, "seen"], [0, 1, "seen"]], [1, 2], 1)


class Counted(FlowStepBase):
    tries = 0

    def do_execute(self):
        self.tries += 1
        if self.attempt == 1:
            raise ConnectionError


def test_what_a_step_does_to_its_own_attributes_is_saved():
    @workflow
    def job():
        alone, inside = (Counted(retry=Retry(delay=60)) for _ in range(2))
        yield named("alone", alone)
        yield SequenceStep("inside", inside)
        return note("tries", (alone.tries, inside.tries))

    assert execute_with_crashes(job(), repeat_steps=False).raise_for_state().result == (2, 2)


def test_a_local_may_hold_the_visit_or_the_context(run):
    @workflow
    def job():
        visit = current_visit()
        context = visit.context
        context.set_parameter("first", (yield Echo("a", 1)))
        yield Echo("b")
        context["second"] = visit.step_name

    assert dict(run(job()).raise_for_state().context) == {"first": 1, "second": "job"}


@workflow
def count_to(limit):
    total = 0
    for n in range(limit):
        total += yield Call("add", abs, n % 2)
    yield Signal("go")
    return total


def test_the_saved_state_does_not_grow_with_the_pauses_passed(tmp_path):
    def saved_bytes(pauses):
        path = tmp_path / f"{pauses}.db"
        with Engine(path) as engine:
            engine.execute(count_to(pauses), id="run")
        with closing(sqlite3.connect(path)) as database:
            return database.execute("SELECT sum(length(value)) FROM flowengine_rows").fetchone()[0]

    assert saved_bytes(300) <= saved_bytes(10) + 16  # a larger number takes a byte more


CRASHING = """
import os, sys
from flowengine import Call, Engine, workflow

def work(n):
    print(n, flush=True)
    return crash_if(f"step {n}") or n

def crash_if(place):
    if place == sys.argv[2]:
        os._exit(9)

@workflow
def job():
    done = []
    for n in range(4):
        done.append((yield Call("work", work, n)))
        crash_if(f"after {n}")
    return done

with Engine(sys.argv[1], lease=1) as engine:
    print(engine.execute(job(), id="run").result)
"""


def test_after_a_crash_only_the_step_in_flight_runs_again(store_url, tmp_path):
    def launch(crash_at):
        return subprocess.run([sys.executable, path, store_url, crash_at], capture_output=True, text=True)

    (path := tmp_path / "app.py").write_text(CRASHING)
    assert launch("step 1").stdout.splitlines() == ["0", "1"]
    assert launch("after 2").stdout.splitlines() == ["1", "2"]
    assert launch("never").stdout.splitlines() == ["3", "[0, 1, 2, 3]"]


@pytest.mark.parametrize(
    ("code", "is_quiet"),
    [
        ("n = len(str(n)) + 1", True),
        ("yield Sleep('nap', n)\n    print(n)", True),
        ("print(n)", False),
        ("if n:\n        n.send()", False),
        ("n['key'] = 1", False),
        ("yield Call('next', abs, note('n', n))", False),
    ],
)
def test_a_step_is_committed_before_any_code_that_could_be_seen(code, is_quiet, deploy):
    app = deploy(f"@workflow\ndef job():\n    n = yield Call('first', abs, 1)\n    {code}")
    assert app.job.program.sites[0].is_quiet is is_quiet
