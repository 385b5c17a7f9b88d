"""Cancelling: by the flow, by the event loop, and by Ctrl-C."""

import asyncio
import signal
import subprocess
import sys
import threading
from functools import partial
from itertools import count

import anyio
import pytest

from flowengine import AnyOf, ForEachStep, ParallelStep, Retry, SequenceStep, Signal, Sleep
from tests.core.support import (
    CANCEL,
    COMPLETE,
    IDLE,
    PATIENCE,
    Executor,
    Step,
    failing,
    flow_of,
    forever,
    listen,
    mark,
    note,
    raising,
    trail,
    undoable,
    until,
)


async def swallow_exceptions(_):
    while True:
        try:
            await anyio.sleep_forever()
        except Exception:
            continue


BLOCKED = {
    "async": lambda: Step("blocked", forever),
    "catching": lambda: Step("blocked", swallow_exceptions),
    "timed": lambda: Step("blocked", forever, timeout=1000),
    "polling": lambda: Step("blocked", lambda step: until(lambda: step.cancelled)),
    "deferred": lambda: Step("blocked", lambda step: step.defer()),
    "back-off": lambda: failing("blocked", retry=Retry(delay=1000, max_delay=None)),
    "endless retry": lambda: failing("blocked", retry=Retry(attempts=None, delay=0), inline=True),
    "sleep": lambda: Sleep("blocked", 1000),
    "signal": lambda: Signal("blocked"),
    "any": lambda: AnyOf("blocked", Signal("a"), Sleep("b", 1000)),
    "parallel": lambda: ParallelStep("blocked", Signal("a"), Step("b", forever), Sleep("c", 1000)),
}


def blocked_flow(kind):
    """A flow that will not end by itself, and an event set when it reaches the step that blocks."""
    flow = flow_of(undoable("before"), BLOCKED[kind](), mark("after"))
    reached = threading.Event()
    flow.step_started += lambda event: event.step_name == "blocked" and reached.set()
    return flow, reached


def assert_ended_in_order(flow, result):
    assert (result.state, flow.state, trail(result)) == (CANCEL, CANCEL, ["before", "-before"])
    assert [step.state for step in flow.steps] == [COMPLETE, CANCEL, IDLE]


@pytest.mark.parametrize("delay", [0, 0.01])
@pytest.mark.parametrize("kind", BLOCKED)
def test_cancel_from_another_thread(run, kind, delay):
    flow, reached = blocked_flow(kind)
    threading.Thread(
        target=lambda: (reached.wait(PATIENCE), threading.Event().wait(delay), flow.cancel())
    ).start()
    result = run(flow, data=None)
    assert (result.state, trail(result)) == (CANCEL, ["before", "-before"])
    assert flow.steps[1].state.is_final


@pytest.mark.parametrize("kind", BLOCKED)
def test_cancelling_the_enclosing_scope_ends_the_run_and_propagates(loop, kind):
    flow, reached = blocked_flow(kind)
    endings, returned = listen(flow.flow_execute_complete), []

    async def execute():
        returned.append(await flow.execute_async({}))

    async def main():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(execute)
            while not reached.is_set():
                await anyio.sleep(0.001)
            await anyio.sleep(0.01)
            tasks.cancel_scope.cancel()

    loop(main)
    assert (returned, len(endings)) == ([], 1)
    assert_ended_in_order(flow, endings[0])


@pytest.mark.parametrize("kind", BLOCKED)
def test_cancelling_the_asyncio_task_ends_the_run_and_propagates(kind):
    flow, reached = blocked_flow(kind)
    endings = listen(flow.flow_execute_complete)

    async def main():
        task = asyncio.create_task(flow.execute_async({}))
        while not reached.is_set():
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.01)
        while task.cancel():  # again and again, so also while it undoes
            await asyncio.sleep(0)
        return task.cancelled()

    assert Executor("asyncio").on_loop(main)
    assert_ended_in_order(flow, endings[0])


def busy_flow():
    async def pause(visit):
        await anyio.sleep(0)

    async def undo(visit):
        await anyio.sleep(0)
        note(visit, visit.path)

    def step(name, **options):
        return Step(name, pause, undo=undo, **options)

    return flow_of(
        step("a"),
        ParallelStep("p", step("b"), SequenceStep("s", step("c"), step("d", timeout=PATIENCE)), step("e")),
        AnyOf("any", Sleep("now", 0), Signal("never")),
        ForEachStep("each", lambda _: ["f", "g", "h"], step, limit=2, timeout=PATIENCE),
        step("i"),
    )


@pytest.mark.parametrize(("backend", "how"), [("asyncio", "task"), ("asyncio", "scope"), ("trio", "scope")])
def test_an_outside_cancel_at_every_turn_of_the_loop(backend, how):
    async def cancel_after(turns):
        flow = busy_flow()
        ended, results = listen(flow.step_complete), listen(flow.flow_execute_complete)
        returned = []

        async def execute():
            returned.append(await flow.execute_async({}))

        async with anyio.create_task_group() as tasks:
            task = asyncio.create_task(execute()) if how == "task" else tasks.start_soon(execute)
            for _ in range(turns):
                await anyio.sleep(0)
            if flow.steps[-1].state is COMPLETE:
                return False
            (task if how == "task" else tasks.cancel_scope).cancel()
        if how == "task":
            await asyncio.wait([task])
        assert returned == [], turns
        for result in results:
            assert result.state is CANCEL or (how, result.state) == ("scope", COMPLETE), turns
            done = [
                event.path for event in ended if event.state is COMPLETE and event.step_name in "abcdefghi"
            ]
            assert sorted(trail(result)) == sorted(done), turns
        assert results or flow.state is IDLE
        return True

    turns = next(turns for turns in count() if not Executor(backend).on_loop(partial(cancel_after, turns)))
    assert turns > 8


def test_a_cancel_waits_for_a_sync_step_and_then_undoes_it(run):
    def body(visit):
        flow.cancel()
        threading.Event().wait(0.02)
        note(visit, "a")

    flow = flow_of(undoable("a", body), mark("b"))
    result = run(flow, data=None)
    assert (result.state, trail(result)) == (CANCEL, ["a", "-a"])


def test_a_step_that_sees_the_cancel_and_returns_is_cancelled(run):
    flow = flow_of(undoable("a", lambda step: (flow.cancel(), step.cancelled)))
    assert (trail(run(flow, data=None)), flow.steps[0].state) == ([], CANCEL)


def test_a_cancel_between_runs_does_nothing(run):
    flow = flow_of(mark("a"))
    for _ in range(2):
        flow.cancel()
        assert run(flow, data=None).state is COMPLETE


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize(
    "enclose", [lambda step: step, lambda step: ParallelStep("p", step, Signal("other"))]
)
def test_an_interruption_ends_the_run_and_propagates(run, kind, enclose):
    step = Step("a", raising(kind()), retry=Retry(on=BaseException), optional=True)
    flow = flow_of(undoable("before"), enclose(step), mark("after"))
    with pytest.raises(kind):
        run(flow, data=None)
    assert (flow.state, flow.context["trail"]) == (CANCEL, ["before", "-before"])


def start_python(steps):
    script = f"""
import signal, threading, time, anyio
from flowengine import Call, ParallelStep, Signal, StaticFlowService, StaticFlowStep
signal.signal(signal.SIGINT, signal.default_int_handler)
def say(word): return lambda *_: print(word, flush=True)
def stuck(step):
    say("ready")()
    while not step.cancelled: time.sleep(0.01)
    say("cancelled")()
    threading.Event().wait()
flow = StaticFlowService(StaticFlowStep("a", lambda _: None, undo=say("undone")), {steps})
flow.flow_execute_complete += lambda result: print(result.state.name)
try:
    flow.execute()
except KeyboardInterrupt:
    print("interrupted")
"""
    return subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    "steps",
    [
        "Call('b', lambda: (say('ready')(), time.sleep(100)))",
        "Call('b', lambda: (say('ready')(), anyio.sleep(100))[1])",
        "ParallelStep('p', Signal('s'), Call('b', say('ready')))",
    ],
)
def test_ctrl_c_undoes_and_propagates(steps):
    with start_python(steps) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        assert process.stdout.read().split() == ["undone", "CANCEL", "interrupted"]


def test_a_second_ctrl_c_leaves_a_stuck_step_behind():
    with start_python("ParallelStep('p', Signal('s'), StaticFlowStep('b', stuck))") as process:
        for line in "ready\n", "cancelled\n":
            assert process.stdout.readline() == line
            process.send_signal(signal.SIGINT)
        assert process.stdout.read().split() == ["interrupted"]
