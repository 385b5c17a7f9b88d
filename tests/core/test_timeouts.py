import asyncio
import subprocess
import sys
import threading
import time

import anyio
import pytest

from flowengine import FlowError, ParallelStep, Retry, SequenceStep, Sleep, StepTimeout
from tests.core.support import (
    CANCEL,
    COMPLETE,
    PATIENCE,
    Step,
    failing,
    flow_of,
    forever,
    kinds,
    mark,
    messages,
    note,
    trail,
    until,
)

BRIEF = 0.02


def test_a_step_in_time_completes(run):
    assert trail(run(mark("a", timeout=PATIENCE)).raise_for_state()) == ["a"]


def test_an_async_step_is_stopped(run):
    result = run(Step("slow", forever, timeout=BRIEF), mark("never"))
    assert (kinds(result), messages(result)) == ([StepTimeout], ["step 'slow' timed out after 0.02 s"])


def test_swallowing_the_cancellation_does_not_hide_the_timeout(run):
    async def stubborn(_):
        try:
            await anyio.sleep_forever()
        except anyio.get_cancelled_exc_class():
            return "done"

    assert kinds(run(Step("slow", stubborn, timeout=BRIEF))) == [StepTimeout]


@pytest.mark.parametrize("options", [{}, {"inline": True}])
def test_a_sync_step_is_abandoned_and_its_later_writes_are_refused(run, gate, options):
    seen = []

    def stuck(visit):
        visit.context["early"] = True
        gate.wait(PATIENCE)
        visit.complete("ignored")
        try:
            visit.context["late"] = True
        except FlowError as error:
            seen.extend([visit.cancelled, str(error)])

    handler = Step("handler", lambda step: step.error)
    for timeout in (0.3, 3):  # on a busy machine, the first may run out before the thread has started
        result = run(Step("slow", stuck, timeout=timeout, on_error=handler, **options))
        if "early" in result.context:
            break
    assert type(result.result) is StepTimeout
    gate.set()
    until(lambda: seen)
    assert (result.context, seen[0]) == ({"early": True}, True)
    assert "'slow' cannot set 'late'" in seen[1]


def test_each_attempt_has_the_whole_timeout(run):
    async def body(visit):
        note(visit, visit.idempotency_key)
        if visit.attempt < 3:
            await anyio.sleep_forever()

    result = run(Step("a", body, timeout=0.1, retry=Retry(attempts=9, delay=0)))
    assert (result.state, len(set(trail(result)))) == (COMPLETE, 1)


def test_a_deferred_step_times_out_and_may_still_report(run):
    visits = []

    async def body(visit):
        visits.append(visit.defer())

    assert kinds(run(Step("a", body, timeout=0.1))) == [StepTimeout]
    visits[0].complete()
    assert visits[0].cancelled


@pytest.mark.parametrize("block", [SequenceStep, ParallelStep, lambda _, *steps, **kw: flow_of(*steps, **kw)])
@pytest.mark.parametrize("kind", ["sync", "async", "deferred", "sleep"])
def test_a_block_times_out_whatever_it_waits_for(run, gate, block, kind):
    slow = {
        "sync": Step("slow", lambda _: gate.wait(PATIENCE)),
        "async": Step("slow", forever),
        "deferred": Step("slow", lambda step: step.defer()),
        "sleep": Sleep("slow", PATIENCE),
    }[kind]
    result = run(block("test", mark("quick"), slow, timeout=BRIEF), mark("never"))
    assert (kinds(result), result.failures[0].path) == ([StepTimeout], ("test",))
    assert "never" not in trail(result)


def test_a_block_that_times_out_keeps_its_other_failures(run, clock):
    slow = Sleep("slow", 100)
    result = run(SequenceStep("s", failing("a"), slow, keep_going=True, timeout=60), clock=clock)
    assert (kinds(result), slow.state) == ([ValueError, StepTimeout], CANCEL)


def test_a_retried_block_has_a_new_deadline_and_keeps_its_progress(run, clock):
    steps = mark("a"), Sleep("one", 40), mark("b"), Sleep("two", 40), mark("c")
    result = run(SequenceStep("s", *steps, timeout=60, retry=Retry(delay=0)), clock=clock)
    assert (result.state, trail(result)) == (COMPLETE, ["a", "b", "c"])


def test_execute_does_not_wait_for_the_thread_of_a_timed_out_async_step(gate):
    returned = threading.Event()

    async def body(_):
        await asyncio.to_thread(lambda: (gate.wait(PATIENCE), returned.set()))

    assert kinds(flow_of(Step("a", body, timeout=BRIEF)).execute()) == [StepTimeout]
    assert not returned.is_set()


def python(script):
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=PATIENCE * 2
    )


def test_an_abandoned_step_does_not_keep_the_process_alive(run):
    call = "flow.execute()" if run.name == "sync" else f"anyio.run(flow.execute_async, backend={run.name!r})"
    done = python(f"""
import threading, anyio
from flowengine import ParallelStep, StaticFlowService, StaticFlowStep
stuck = StaticFlowStep("stuck", lambda _: threading.Event().wait(), timeout=0.05, optional=True)
flow = StaticFlowService(stuck, ParallelStep("p", stuck, stuck.with_options(name="too")))
print({call}.state.name)
""")
    assert (done.returncode, done.stdout, done.stderr) == (0, "COMPLETE\n", "")


@pytest.mark.parametrize("step", ["quick.with_options(timeout=1)", "SequenceStep('s', quick, timeout=1)"])
def test_loading_the_event_loop_counts_against_no_timeout(step):
    done = python(f"""
import sys, time
from flowengine import SequenceStep, StaticFlowService, StaticFlowStep

class SlowDisk:
    def find_spec(self, name, *_):
        time.sleep(1.1 if name == "anyio" else 0)

async def body(_): pass
sys.meta_path.insert(0, SlowDisk())
quick = StaticFlowStep("quick", body)
print(StaticFlowService({step}).execute().state.name)
""")
    assert done.stdout == "COMPLETE\n"


def test_blocking_the_loop_does_not_hide_the_timeout(run):
    async def blocks(_):
        time.sleep(2 * BRIEF)

    assert kinds(run(Step("a", blocks, timeout=BRIEF))) == [StepTimeout]
