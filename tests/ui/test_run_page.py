"""Seeing why a run stands where it does."""

import inspect
import sqlite3
import threading
from contextlib import closing
from datetime import timedelta
from random import Random

import pytest

from flowengine import (
    AnyOf,
    Call,
    DefinitionError,
    Engine,
    ForEachStep,
    ParallelStep,
    Retry,
    Signal,
    Sleep,
    StaticFlowService,
    StaticFlowStep,
    workflow,
)
from flowengine.ui import run_page as run_page_module
from tests.core.model import Generator
from tests.core.random_flows import build
from tests.ui import scenes
from tests.ui.scenes import HOSTILE, batch, done, fulfil, order, repair, review
from tests.ui.support import Page, run_page


def refuse(step):
    raise ValueError("not today")


def test_a_waiting_run_shows_its_path_its_wait_and_its_context(engine, client, store_url):
    engine.execute(fulfil(), order(), id="a")
    page = run_page(client, "a")
    assert "Waiting for a signal At approval, on the topic approval. The wait ends" in page.text
    assert "fe-complete" in page.marks["charge"] and "fe-skipped" in page.marks["gift wrap"]
    assert "fe-waiting" in page.marks["approval"] and "fe-complete" not in page.marks["ship"]
    assert "gift wrap Skipped" in page.text and "notify / mail Complete" in page.text
    assert '"name": "Acme Ltd"' in page.text and 'receipt "rcpt-8841"' in page.text


def test_a_failed_run_shows_each_attempt_its_undo_and_the_users_own_frames(engine, client):
    engine.execute(fulfil(outage=[True]), order(), id="a")
    page = run_page(client, "a")
    assert "Failed at charge" in page.text and "charge attempt 2 Failed" in page.text
    assert "reserve undo Complete" in page.text and "fe-failed" in page.marks["charge"]
    traces = [one["text"] for one in page.all("pre")]
    assert len(traces) == 3
    assert all("raise ConnectionError(" in trace and "runner.py" not in trace for trace in traces)


def test_a_workflow_shows_its_line_its_locals_and_a_signal_that_missed(engine, client):
    engine.execute(review("plan"), id="a")
    engine.signal("a", "verdict-1", {"ok": False, "comment": "too long"})
    engine.work(until_idle=True)
    engine.signal("a", "verdict-1", "again")
    lines = inspect.getsource(scenes).splitlines()
    line = next(number for number, text in enumerate(lines, 1) if 'yield Signal("verdict"' in text)
    text = run_page(client, "a").text
    assert f"Paused at verdict, {scenes.__file__}:{line}." in text
    assert 'comments ["too long"]' in text and "<step>" not in text
    assert "on the topic verdict-2" in text and "No step has taken the signal sent to verdict-1" in text


@workflow
def divide(by):
    yield Call("prepare", print)
    return 1 / by


def test_a_workflow_shows_its_result_or_its_own_error(engine, client):
    engine.execute(divide(4), id="good")
    engine.execute(divide(0), id="bad")
    assert "Result result 0.25" in run_page(client, "good").text
    assert "ZeroDivisionError" in run_page(client, "bad").text


def test_a_tree_shows_its_node_and_responses(engine, client):
    engine.start(repair(), {"hung": True, "cured": False}, id="a")
    assert "Due now" in run_page(client, "a").text
    engine.work(until_idle=True)
    page = run_page(client, "a")
    assert "at node Ask" in page.text and '{"status": "Success", "output": "hung disk"}' in page.text
    assert "fe-waiting" in page.marks["Ask"] and "fe-complete" in page.marks["Reboot"]
    engine.signal("a", "answer", "yes")
    engine.work(until_idle=True)
    assert "at node Healthy, RanToCompletion" in run_page(client, "a").text


@pytest.mark.parametrize(
    ("step", "says"),
    [
        (Sleep("nap", 60), "Waiting for a time At nap. The wait ends"),
        (AnyOf("race", Signal("yes"), Signal("no")), "on the topics yes, no. There is no deadline."),
        (StaticFlowStep("call", refuse, retry=Retry(delay=30)), "call failed on attempt 1. Its next attempt"),
        (
            ParallelStep("all", StaticFlowStep("call", refuse), retry=Retry(delay=30)),
            "all failed on attempt 1",
        ),
        (ParallelStep("all", *(StaticFlowStep(f"s{n}", refuse) for n in range(7))), "2 more errors"),
        (ForEachStep("all", lambda _: range(300), lambda n: Signal(f"s{n}"), limit=None), "and 295 more"),
    ],
    ids=["sleep", "any", "back-off", "block's back-off", "many errors", "many waits"],
)
def test_each_kind_of_stop_is_explained(engine, client, step, says):
    engine.execute(StaticFlowService(step, name="flow"), {}, id="a")
    assert says in run_page(client, "a").text


def test_random_flows_show_their_state_and_errors(engine, client):
    for seed in range(40):
        flow = build(Generator(Random(seed)).flow()).with_options(name=f"flow-{seed}")
        result = engine.execute(flow, {}, id=str(seed))
        text = run_page(client, str(seed)).text
        assert f"{seed} · {result.state.name.title()}" in text
        assert all(str(error) in text for error in result.exceptions[:5]), seed


def test_a_scheduled_run_becomes_due_and_then_overdue(engine, client, clock):
    engine.start(fulfil(), order(), id="a", at=clock.now() + timedelta(hours=1))
    assert "Scheduled It starts" in run_page(client, "a").text
    clock.advance(hours=1)
    assert "Due now" in run_page(client, "a").text
    clock.advance(minutes=1)
    assert "No worker has taken it" in run_page(client, "a").text


def test_a_running_run_is_told_from_one_whose_worker_is_gone(store, client, clock):
    entered, leave = threading.Event(), threading.Event()
    slow = StaticFlowStep("slow", lambda _: entered.set() or leave.wait(60))
    flow = StaticFlowService(done("first"), slow, name="flow")
    with Engine(store, clock=clock, lease=3600) as owner:
        thread = threading.Thread(target=owner.execute, args=(flow, {}), kwargs={"id": "a"})
        thread.start()
        assert entered.wait(60)
        running = run_page(client, "a").text
        clock.advance(hours=2)
        lost, listed = run_page(client, "a").text, Page(client.get("/")).text
        leave.set()
        thread.join()
    assert "The last attempt to end was first" in running and "worker is gone" not in running
    assert "Its worker is gone" in lost and "Worker lost" in listed


def test_a_large_block_is_folded_but_its_failures_can_be_found(engine, client):
    engine.execute(batch(bad={17, 900}), {"count": 1_000}, id="a")
    page = run_page(client, "a")
    assert page.size < 30_000
    assert "998 complete, 2 failed" in page.text and "image 900 is corrupt" in page.text

    latest = Page(client.get(page.link("All attempts")))
    assert "item 999" in latest.text and "item 900" not in latest.text and latest.link("Later") is None
    earlier = Page(client.get(latest.link("Earlier")))
    assert "item 900" in earlier.text and "item 901" not in earlier.text
    failed = Page(client.get("/attempts", params={"id": "a", "only": "failed", "step": "resize"}))
    assert failed.text.count("resize item") == 2 and "image 17 is corrupt" in failed.text


@workflow
def rounds(count):
    for number in range(count):
        yield Signal("next", topic=f"next-{number}")


def test_only_the_end_of_a_long_history_is_read(engine, client, store_url, monkeypatch):
    engine.execute(rounds(50), id="a")
    for number in range(45):  # each parks, which leaves the shortest pages of history
        engine.signal("a", f"next-{number}")
        engine.work(until_idle=True)
    history = engine.history("a")
    assert [engine.history("a", last=n) for n in (1, 20, 99)] == [history[-1:], history[-20:], history]
    with pytest.raises(DefinitionError, match="last must be 1 or more"):
        engine.history("a", last=0)

    assert "5 earlier rows left out" in run_page(client, "a").text
    monkeypatch.setattr(run_page_module, "HISTORY", 10)
    assert "only the latest 10 attempts" in run_page(client, "a").text


def test_a_huge_context_is_folded_but_every_part_can_be_reached(engine, client):
    loop = []
    loop.append(loop)
    rows = [{"n": n, (1, 2): "found" * 30} for n in range(5_000)]
    data = {"text": "x" * 1_000_000 + "the end", "rows": rows, "loop": loop, "raw": b"\xff" * 50_000}
    engine.start(fulfil(), data | {f"key-{n}": n for n in range(1_000)}, id="a")
    page = run_page(client, "a")
    assert page.size < 30_000

    def opened(page, name, **query):
        [link] = page.all("a", **{"aria-label": f"Open {name}"})
        return Page(client.get(link["href"] + "".join(f"&{key}={value}" for key, value in query.items())))

    context = Page(client.get(page.link("979 more")))
    assert "1 to 100 of 1,004" in context.text and "101 to 200" in Page(client.get(context.link("Next"))).text
    assert "key-999 999" in Page(client.get("/value", params={"id": "a", "q": "y-999"})).text
    assert opened(page, "text", skip=1_000_000).all("pre")[0]["text"] == "the end"
    assert opened(page, "raw").all("pre")[0]["text"] == "f" * 20_000
    assert "contains itself" in opened(opened(page, "loop"), "0").text
    last_row = opened(opened(page, "rows", skip=4_900), "4999")
    assert opened(last_row, "[1, 2]").all("pre")[0]["text"] == "found" * 30


def test_a_huge_error_and_a_huge_flow_are_folded(engine, client):
    def shout(step):
        raise ValueError("!" * 1_000_000)

    steps = [done(f"step {n}") for n in range(1_000)]
    engine.execute(StaticFlowService(*steps, StaticFlowStep("shout", shout), name="long"), {}, id="a")
    page = run_page(client, "a")
    assert page.size < 250_000 and "fe-failed" in page.marks["shout"]


def test_users_text_stays_text_on_every_page(engine, client):
    engine.execute(scenes.hostile(), {HOSTILE: [HOSTILE] * 30, "odd": "\ud800\u202e"}, id=HOSTILE)
    engine.signal(HOSTILE, f"other {HOSTILE}", HOSTILE)
    queries = [
        {"id": HOSTILE, "q": HOSTILE, "step": HOSTILE, "done": HOSTILE},
        {"id": HOSTILE, "flow": HOSTILE},
    ]
    for address in ("/", "/run", "/attempts", "/value"):
        for query in queries:
            response = client.get(address, params=query)
            page = Page(response)
            assert "<img src=x onerror=" in page.text
            assert not [one for one in page.elements if "onerror" in one] and len(page.all("script")) == 1
            assert not {"\x1b", "\u202e"} & set(response.text)


@pytest.mark.parametrize("id", ["..", "a/b", "a b+c&d=e#f?", "%2F", " padded ", "注文-1", HOSTILE])
def test_any_id_can_be_opened_from_the_list(engine, client, id):
    engine.start(fulfil(), {"mark": "this one"}, id=id)
    [link] = [one["href"] for one in Page(client.get("/")).all("a") if "/run?" in one["href"]]
    assert "this one" in Page(client.get(link)).text


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        ("UPDATE flowengine_history SET page = x'00'", "The history cannot be read"),
        ("UPDATE flowengine_rows SET value = x'00'", "damaged"),
        ("UPDATE flowengine_runs SET head = x'00'", "damaged"),
        ("DELETE FROM flowengine_outlines", "does not have this flow's shape"),
    ],
)
def test_what_is_left_of_a_damaged_run_is_shown(engine, client, store, damage, says):
    engine.execute(fulfil(), order(), id="a")
    with closing(sqlite3.connect(store)) as database, database:
        database.execute(damage)
    text = run_page(client, "a").text
    assert says in text and "At approval" in text
