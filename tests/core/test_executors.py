"""Where code runs."""

import asyncio
import subprocess
import sys
import threading
from contextvars import ContextVar

import anyio
import pytest

from flowengine import ForEachStep, ParallelStep, Retry, current_visit
from tests.core.support import COMPLETE, PATIENCE, Step, failing, flow_of, mark, messages, note, trail

REQUEST = ContextVar("request", default=None)


def thread(_):
    return threading.current_thread()


def test_execute_keeps_sync_steps_on_the_callers_thread():
    flow = flow_of(Step("a", lambda _: anyio.sleep(0)), Step("b", thread))
    assert flow.execute().result is threading.current_thread()


def test_a_sync_flow_loads_no_event_loop():
    script = """
import sys
from flowengine import Call, SequenceStep, Sleep, StaticFlowService
StaticFlowService(SequenceStep("s", Call("a", int, timeout=9), Sleep("b", 0.001))).execute().raise_for_state()
sys.exit(" ".join({"asyncio", "anyio", "structlog"} & set(sys.modules)) or None)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_execute_has_one_loop_for_the_run_and_it_turns_during_sync_steps():
    turned = threading.Event()

    async def first(_):
        asyncio.get_running_loop().call_later(0.001, turned.set)
        return asyncio.get_running_loop()

    async def last(visit):
        return asyncio.get_running_loop() is visit.context["loop"]

    steps = Step("a", first, into="loop"), Step("b", lambda _: turned.wait(PATIENCE), into="turned")
    result = flow_of(*steps, ParallelStep("p", Step("c", last), Step("d", last))).execute()
    assert (result.result, result.context["turned"]) == ({"c": True, "d": True}, True)
    assert result.context["loop"].is_closed()


def test_execute_cancels_the_tasks_that_steps_leave():
    async def leave(_):
        return [asyncio.create_task(asyncio.sleep(1000))]

    assert flow_of(Step("a", leave)).execute().result[0].cancelled()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("enclose", [lambda step: step, lambda step: ParallelStep("p", step, mark("other"))])
def test_execute_inside_a_loop_runs_sync_steps_and_refuses_async_ones(loop, enclose):
    async def main():
        return [flow_of(enclose(step)).execute() for step in (mark("a"), Step("a", lambda _: anyio.sleep(0)))]

    plain, awaiting = loop(main)
    assert plain.state is COMPLETE
    assert "execute_async" in messages(awaiting)[0]


def test_execute_async_moves_sync_steps_off_the_loop_unless_inline(loop):
    flow = flow_of(Step("a", thread, into="a"), Step("b", thread, inline=True))
    result = loop(flow.execute_async)
    assert result.context["a"] is not result.result is threading.current_thread()


def test_a_sync_step_can_reach_the_loop(loop):
    flow = flow_of(Step("a", lambda _: anyio.from_thread.run_sync(thread, None)))
    assert loop(flow.execute_async).result is threading.current_thread()


async def at_once(_):
    pass


@pytest.mark.parametrize(
    ("steps", "runs"),
    [
        (lambda: [Step(str(n), at_once) for n in range(20_000)], 1),
        (lambda: [ForEachStep("e", lambda _: range(5000), lambda _: Step("a", at_once), inline=True)], 1),
        (lambda: [failing("a", inline=True, retry=Retry(attempts=50, delay=0), optional=True)], 1),
        (lambda: [Step("a", at_once)], 2000),
    ],
    ids=["steps", "items", "retries", "runs"],
)
def test_work_that_never_suspends_does_not_starve_the_loop(loop, steps, runs):
    flow, turns = flow_of(*steps()), []

    async def other():
        while True:
            turns.append(True)
            await anyio.sleep(0)

    async def main():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(other)
            for _ in range(runs):
                await flow.execute_async({})
            tasks.cancel_scope.cancel()
            return len(turns)

    assert loop(main) > 3


def test_context_variables_reach_steps_undos_and_handlers(run):
    seen = []

    def look(_):
        seen.append(REQUEST.get())

    async def look_async(_):
        look(_)

    steps = (
        Step("a", look, undo=look),
        Step("b", look_async, undo=look_async),
        Step("c", look, timeout=PATIENCE),
    )
    flow = flow_of(*steps, ParallelStep("p", *steps), failing("end"))
    flow.step_complete += look
    flow.flow_execute_complete += look_async
    token = REQUEST.set("r1")
    try:
        run(flow)
        flow.start({}).wait(PATIENCE)
    finally:
        REQUEST.reset(token)
    assert seen == ["r1"] * 38


def test_siblings_do_not_see_each_others_context_variables(run):
    async def body(visit):
        before = REQUEST.get()
        REQUEST.set(visit.step_name)
        return before

    assert set(run(ParallelStep("p", *(Step(name, body) for name in "abcdef"), limit=2)).result.values()) == {
        None
    }


def test_a_step_may_use_task_groups_and_timeouts_of_its_own(run):
    async def body(_):
        with anyio.move_on_after(0.001):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(anyio.sleep_forever)

    assert trail(run(Step("a", body), ParallelStep("p", Step("a", body), Step("b", body)), mark("c"))) == [
        "c"
    ]


def test_steps_with_a_timeout_share_a_thread_until_one_is_abandoned(gate):
    a, b, c = (Step(name, thread, timeout=PATIENCE, into=name) for name in "abc")
    stuck = Step("stuck", lambda _: gate.wait(), timeout=0.01, optional=True)
    context = flow_of(a, b, stuck, c).execute().context
    assert context["a"] is context["b"] is not context["c"]


@pytest.mark.parametrize("depth", [0, 1, 30])
def test_async_and_sync_steps_alternate_each_in_its_place(run, depth):
    async def on_loop(visit):
        await anyio.sleep(0)
        note(visit, current_visit().step_name)

    async def runs_a_flow(visit):
        note(visit, (await flow_of(Step("inner", on_loop)).execute_async({})).context["trail"][0])

    def off_loop(visit):
        asyncio.run(asyncio.sleep(0))  # which a running loop would refuse
        note(visit, visit.step_name)

    flow = flow_of(Step("a", on_loop), Step("b", runs_a_flow), Step("c", off_loop), Step("d", on_loop))
    for _ in range(depth):
        flow = flow_of(flow)
    assert trail(run(flow).raise_for_state()) == ["a", "inner", "c", "d"]
