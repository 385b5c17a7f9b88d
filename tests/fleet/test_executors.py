"""`Call(executor=...)` on a process pool and on a Dask cluster."""

import asyncio
import os
import threading
from concurrent.futures import BrokenExecutor, Executor

import pytest

from flowengine import Call, ExecuteState, ForEachStep, Retry, StaticFlowService, StepTimeout
from tests.databases import unavailable
from tests.fleet.jobs import block, die_once, meet, note, process_pool, square, wait_until


@pytest.fixture(scope="module")
def processes():
    with process_pool() as pool:
        yield pool


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    try:
        from distributed import Client, LocalCluster
    except ImportError:
        unavailable("Dask is not installed")
    with (
        LocalCluster(
            host="127.0.0.1",
            n_workers=2,
            threads_per_worker=1,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client.get_executor()


@pytest.fixture(params=["processes", "dask"])
def executor(request):
    return request.getfixturevalue(request.param)


class Watched(Executor):
    """Shows the futures that steps were given."""

    def __init__(self, executor):
        self.executor, self.futures = executor, []

    def submit(self, *call, **keywords):
        self.futures.append(self.executor.submit(*call, **keywords))
        return self.futures[-1]


@pytest.fixture
def busy(executor, tmp_path):
    """An executor with so much before it that a new call can only queue."""
    gates = [tmp_path / f"gate-{n}" for n in range(8)]
    blockers = [executor.submit(block, gate) for gate in gates]
    yield Watched(executor)
    for gate in gates:
        gate.touch()
    for blocker in blockers:
        blocker.result()


def test_a_for_each_spreads_over_the_processes(executor, tmp_path):
    each = ForEachStep(
        "squares", "numbers", lambda n: Call("square", meet, tmp_path, n, executor=executor), limit=8
    )
    result = StaticFlowService(each).execute({"numbers": range(20)})
    assert result.result == [n * n for n in range(20)]
    assert len(pids := os.listdir(tmp_path)) == 2 and str(os.getpid()) not in pids


def test_it_works_on_an_event_loop(executor):
    flow = StaticFlowService(Call("square", square, kwargs={"n": 7}, executor=executor))
    assert asyncio.run(flow.execute_async()).result == 49


def test_a_remote_error_comes_back_and_each_retry_or_rerun_calls_again(executor, tmp_path):
    retry = Retry(attempts=2, delay=0, on=ConnectionError)
    flow = StaticFlowService(Call("note", note, tmp_path / "calls", executor=executor, retry=retry))
    assert [flow.execute({}).result for _ in range(3)] == [2, 3, 4]


def test_equal_calls_at_once_all_run(executor, tmp_path):
    calls = tmp_path / "calls"
    calls.write_text("x")
    each = ForEachStep("notes", "items", lambda _: Call("note", note, calls, executor=executor), limit=6)
    assert StaticFlowService(each).execute({"items": range(6)}).state is ExecuteState.COMPLETE
    assert calls.read_text() == "x" * 7


def test_a_timeout_cancels_the_future(busy):
    result = StaticFlowService(Call("square", square, 3, executor=busy, timeout=0.2)).execute()
    assert [type(error) for error in result.exceptions] == [StepTimeout]
    assert wait_until(lambda: busy.futures and busy.futures[0].cancelled())


def test_a_cancel_cancels_the_future(busy):
    run = StaticFlowService(Call("square", square, 3, executor=busy)).start()
    [future] = wait_until(lambda: busy.futures)
    run.cancel()
    assert run.wait(60).state is ExecuteState.CANCEL
    assert wait_until(future.cancelled)


def test_a_cancel_waits_for_a_pool_s_running_call_and_undoes_it(processes, tmp_path):
    undone, gate = [], tmp_path / "gate"
    run = StaticFlowService(Call("block", block, gate, executor=processes, undo=undone.append)).start()
    wait_until(gate.with_suffix(".entered").exists)
    run.cancel()
    gate.touch()
    assert (run.wait(60).state, len(undone)) == (ExecuteState.CANCEL, 1)


def test_dask_lets_a_running_call_be_cancelled_so_only_undo_on_failure_undoes_it(dask, tmp_path):
    undone, gate = [], tmp_path / "gate"
    step = Call("block", block, gate, executor=dask, undo=undone.append, undo_on_failure=True)
    run = StaticFlowService(step).start()
    wait_until(gate.with_suffix(".entered").exists)
    run.cancel()
    result = run.wait(60)
    gate.touch()
    assert (result.state, len(undone)) == (ExecuteState.CANCEL, 1)


def test_an_argument_that_cannot_be_sent_fails_the_step(executor):
    result = StaticFlowService(Call("square", square, threading.Lock(), executor=executor)).execute()
    assert [type(error) for error in result.exceptions] == [TypeError]


def test_a_pool_s_process_that_dies_fails_the_step(tmp_path):
    with process_pool() as pool:
        [error] = (
            StaticFlowService(Call("die", die_once, tmp_path / "died", executor=pool)).execute().exceptions
        )
    assert isinstance(error, BrokenExecutor)


def test_dask_runs_a_call_elsewhere_if_its_process_dies(dask, tmp_path):
    flow = StaticFlowService(Call("die", die_once, tmp_path / "died", executor=dask))
    assert flow.execute().result == "survived"
