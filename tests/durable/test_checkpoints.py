"""What is on disk at each moment: mid-step checkpoints, and siblings that share keys."""

import asyncio
import threading

import pytest

from flowengine import ExecuteState, ForEachStep, ParallelStep, Retry, SequenceStep, Signal, StepTimeout
from flowengine.testing import execute_with_crashes
from tests.durable.support import Cut, cut_off, finally_set, flow_of, raising, settled, step
from tests.fleet.jobs import wait_until

COMPLETE = ExecuteState.COMPLETE
PLACES = {
    "flow": lambda inner: inner,
    "sequence in a parallel block": lambda inner: ParallelStep("p", SequenceStep("s", inner), step("other")),
    "flow in an item": lambda inner: ForEachStep("each", lambda context: [0], lambda _: flow_of(inner)),
    "on_error": lambda inner: step("broken", lambda visit: 1 / 0, on_error=inner),
    "under a timeout": lambda inner: inner.with_options(timeout=600),
    "undo": lambda inner: SequenceStep(
        "s", step("a", undo=inner.code), step("b", lambda visit: visit.cancel())
    ),
}


def add(visit, amount=1):
    visit.context.modify("total", lambda total: total + amount)


def test_a_step_is_on_disk_before_the_next_starts_and_its_own_writes_are_not(reopen):
    def look(visit):
        visit.context["b"] = 2
        return dict(reopen().get("run").context)

    assert reopen().execute(
        flow_of(step("a", lambda visit: 1, into="a"), step("b", look)), id="run"
    ).result == {"a": 1}


def test_a_step_that_is_cut_off_runs_again_from_the_last_saved_context(reopen, log):
    keys, cut = [], raising(Cut)
    flow = flow_of(log.undoable("a"), step("b", lambda v: (keys.append(v.idempotency_key), add(v), cut(v))))
    cut_off(reopen(), flow, {"total": 0})
    assert reopen().get("run").state is ExecuteState.IDLE
    assert (settled(reopen(flow)).context["total"], log, keys) == (1, ["a"], [keys[0]] * 2)


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_a_checkpoint_commits_notes_and_writes_together(reopen, place):
    pages, cut = [], raising(None, None, Cut)

    def copy(visit):
        for page in range(visit.saved.get("next", 0), 4):
            pages.append(page)
            visit.context["copied"].append(page)
            visit.saved["next"] = page + 1
            cut(visit)
            visit.checkpoint()

    inner = step("copy", copy)
    inner.code = copy
    flow = flow_of(place(inner))
    cut_off(reopen(), flow, {"copied": []})
    assert reopen().get("run").context["copied"] == [0, 1]
    assert (settled(reopen(flow)).context["copied"], pages) == ([0, 1, 2, 3], [0, 1, 2, 2, 3])


def test_an_object_read_before_a_checkpoint_is_still_watched_after_it(engine):
    def fill(visit):
        found = visit.context["found"]
        visit.checkpoint()
        found.append(1)

    engine.execute(flow_of(step("fill", fill)), {"found": []}, id="run")
    assert engine.get("run").context["found"] == [1]


def test_notes_outlive_a_parked_back_off(reopen, clock):
    def count(visit):
        visit.saved["tries"] = visit.saved.get("tries", 0) + 1
        return 1 / (visit.attempt - 1) and visit.saved["tries"]

    flow = flow_of(step("a", count, retry=Retry(delay=30)))
    reopen().execute(flow, id="run")
    clock.advance(minutes=5)
    assert settled(reopen(flow)).result == 2


def test_a_finished_step_does_not_save_a_siblings_half_done_write(engine):
    wrote, finished, cut = threading.Event(), threading.Event(), raising(Cut)

    def slow(visit):
        add(visit, 10)
        wrote.set()
        assert finished.wait(60)
        wait_until(lambda: any(one.step_name == "apart" for one in engine.history("run")))
        cut(visit)

    def quick(visit):
        assert wrote.wait(60)
        add(visit)
        finished.set()

    apart = step("apart", lambda visit: finished.wait(60), into="apart")
    cut_off(engine, flow_of(ParallelStep("p", step("slow", slow), step("quick", quick), apart)), {"total": 0})
    assert dict(engine.get("run").context) == {"total": 0, "apart": True}
    assert settled(engine).context["total"] == 11


def test_a_crash_repeats_at_most_limit_items(engine):
    ran, cut = [], raising(*[None] * 20, Cut)
    each = ForEachStep(
        "each", "items", lambda n: step("one", lambda v: (ran.append(n), add(v), cut(v))), limit=3
    )
    cut_off(engine, flow_of(each), {"items": range(40), "total": 0})
    assert settled(engine).context["total"] == 40
    assert 40 < len(ran) <= 43


def test_siblings_that_checkpoint_one_key_count_exactly_through_crashes(store_url):
    def count(visit):
        for done in range(visit.saved.get("done", 0), 3):
            add(visit)
            visit.saved["done"] = done + 1
            visit.checkpoint()

    flow = flow_of(ParallelStep("p", *(step(name, count) for name in "abc"), Signal("go")))
    run = execute_with_crashes(flow, {"total": 0}, signals={"go": None}, store=store_url)
    assert (run.state, run.context["total"]) == (COMPLETE, 9)


def test_a_checkpoint_on_the_loop_is_put_off_rather_than_wait_for_a_sibling(engine):
    seen = []

    async def main():
        wrote, checkpointed = asyncio.Event(), asyncio.Event()

        async def holder(visit):
            add(visit)
            wrote.set()
            await checkpointed.wait()

        async def saver(visit):
            await wrote.wait()
            add(visit)
            visit.checkpoint()
            seen.append(engine.get("run").context["total"])
            checkpointed.set()

        flow = flow_of(ParallelStep("p", step("holder", holder), step("saver", saver)))
        await engine.execute_async(flow, {"total": 0}, id="run")

    asyncio.run(main())
    assert (seen, engine.get("run").context["total"]) == ([0], 2)


def test_an_attempt_that_timed_out_saves_nothing_more(reopen):
    engine, go, late = reopen(clock=None), threading.Event(), []

    def stuck(visit):
        go.wait(60)
        visit.checkpoint()
        try:
            visit.context["late"] = True
        finally:
            late.append(visit.cancelled)

    with finally_set(go):
        run = engine.execute(flow_of(step("stuck", stuck, timeout=0.5)), id="run")
    wait_until(lambda: late)
    assert (type(run.exceptions[0]), late, dict(engine.get("run").context)) == (StepTimeout, [True], {})


def test_the_crash_helper_exposes_an_effect_that_ignores_its_key(store_url):
    charges = []
    flow = flow_of(
        step("charge", lambda visit: charges.append(visit.idempotency_key)), Signal("ok", timeout=60)
    )
    assert execute_with_crashes(flow, store=store_url).state is ExecuteState.FAIL
    assert len(charges) > 1 and len(set(charges)) == 1
    charges.clear()
    assert execute_with_crashes(flow, signals={"ok": 1}, repeat_steps=False).result == len(charges) == 1
