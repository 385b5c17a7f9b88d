"""The `_async` forms, on asyncio and on trio."""

from functools import partial

import anyio
import pytest

from flowengine import Delivery, ExecuteState, ParallelStep, RunConflict, RunNotFound, Signal
from tests.durable.support import flow_of, intercepted, step

COMPLETE, IDLE = ExecuteState.COMPLETE, ExecuteState.IDLE

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


async def test_a_run_from_start_to_end(engine):
    async def fetch(visit):
        await anyio.sleep(0)
        visit.context["page"] = 1
        await visit.checkpoint_async()
        return (await engine.get_async("run")).context["page"]

    flow = flow_of(
        ParallelStep("p", step("fetch", fetch, into="seen"), step("sync")), Signal("a"), Signal("b")
    )
    async with engine:
        assert (await engine.start_async(flow, id="run")).state is IDLE
        assert (await engine.execute_async(flow, id="run")).waiting_for == ("a",)
        assert await engine.broadcast_async("a") == 1
        assert await engine.signal_async("run", "b", "yes", key="k") is Delivery.ACCEPTED
        assert await engine.signal_async("run", "b", "yes", key="k") is Delivery.DUPLICATE
        await engine.work_async(until_idle=True)
        run = await engine.wait_async("run")
    assert (run.state, run.result, run.context["seen"]) == (COMPLETE, "yes", 1)


async def test_errors_are_raised_bare(engine):
    await engine.start_async(flow_of(step("a")), id="run")
    with pytest.raises(RunConflict):
        await engine.execute_async("flow", {"other": 1}, id="run")
    with pytest.raises(TimeoutError):
        await engine.wait_async("run", 0.01)
    for call in (
        engine.get_async,
        engine.wait_async,
        engine.cancel_async,
        partial(engine.signal_async, topic="t"),
    ):
        with pytest.raises(RunNotFound):
            await call("missing")


async def test_a_worker_in_the_background_cancels_a_running_step(engine, log):
    inside = anyio.Event()

    async def hang(visit):
        inside.set()
        await anyio.sleep_forever()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(engine.work_async)
        await engine.start_async(flow_of(log.undoable("a"), step("hang", hang)), id="run")
        await inside.wait()
        assert await engine.cancel_async("run")
        assert ((await engine.wait_async("run")).state, log) == (ExecuteState.CANCEL, ["a", "undo a"])
        engine.stop_work()


@pytest.mark.parametrize("driver", ["execute", "work"])
async def test_cancelling_the_task_releases_the_run_and_undoes_nothing(engine, log, driver):
    async def hang(visit):
        if scopes:
            scopes.pop().cancel()
            await anyio.sleep_forever()

    flow, scopes = flow_of(log.undoable("a"), step("hang", hang)), []
    await engine.start_async(flow, id="run")
    for _ in range(7):
        with anyio.CancelScope() as scope:
            scopes.append(scope)
            await (engine.work_async() if driver == "work" else engine.execute_async(flow, id="run"))
        assert (scope.cancelled_caught, engine.get("run").state) == (True, IDLE)
    assert ((await engine.execute_async(flow, id="run")).state, log) == (COMPLETE, ["a"])


async def test_concurrent_runs_share_commits(reopen, store_url):
    batches, all_inside, inside = [], anyio.Event(), []

    async def meet(visit):
        inside.append(visit.run_id)
        if len(inside) == 50:
            all_inside.set()
        await all_inside.wait()

    def commit(original, changes, *rest):
        batches.append(len(changes))
        return original(changes, *rest)

    engine = reopen(flow_of(step("meet", meet)), store=intercepted(store_url, commit=commit))
    async with anyio.create_task_group() as tasks:
        for _ in range(50):
            tasks.start_soon(engine.execute_async, "flow")
    assert engine.counts() == {COMPLETE: 50}
    assert len(batches) < sum(batches)
