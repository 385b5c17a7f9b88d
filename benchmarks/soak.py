"""One worker serves 200,000 runs, of which some wait for a signal, retry or fail. Nothing of it may grow."""

import logging
import os
import tempfile
import threading
import time
from functools import partial

from benchmarks.durable import megabytes_in_use
from benchmarks.flows import add, add_at_once
from benchmarks.harness import bound, case
from flowengine import Engine, ExecuteState, ParallelStep, Retry, Signal, StaticFlowService, StaticFlowStep
from tests.servers import Postgres

RUNS, WARM_UP, BATCH = 200_000, 20_000, 1000


def flaky(step):
    if step.context["kind"] == 1 or (step.context["kind"] == 2 and step.attempt == 1):
        raise ConnectionError("no answer")


FLOW = StaticFlowService(
    StaticFlowStep("add", add, undo=add),
    Signal("go", when=lambda context: context["kind"] == 0),
    ParallelStep(
        "both", StaticFlowStep("flaky", flaky, retry=Retry(2, delay=0)), StaticFlowStep("add", add_at_once)
    ),
    name="soak",
)


def serve(engine, runs):
    for _ in range(runs // BATCH):
        started = engine.start_many(FLOW, [{"n": 0, "kind": at % 50} for at in range(BATCH)])
        for run in started[::50]:
            engine.signal(run.id, "go")
        while engine.counts().keys() - {ExecuteState.COMPLETE, ExecuteState.FAIL}:
            time.sleep(0.05)


def footprint():
    return megabytes_in_use(), threading.active_count(), len(os.listdir("/proc/self/fd"))


def soak(name, store):
    with Engine(store, [FLOW]) as engine:
        worker = threading.Thread(target=partial(engine.work, concurrency=16))
        worker.start()
        serve(engine, WARM_UP)
        before = footprint()
        serve(engine, RUNS - WARM_UP)
        after = footprint()
        engine.stop_work()
        worker.join()
        assert engine.counts() == {ExecuteState.COMPLETE: RUNS * 49 // 50, ExecuteState.FAIL: RUNS // 50}
    # A pool may first reach its full size late, so a few more threads or connections are no leak.
    limits = ("memory", 5, "MB"), ("threads", 4, ""), ("open files and connections", 4, "")
    for (what, most, unit), was, now in zip(limits, before, after, strict=True):
        title = f"{what} added from run 20,000 to 200,000, {name}"
        yield bound(title, now - was, most, unit, f"{was:.0f} before")


@case
def long_lived_worker():
    logging.disable()
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield from soak("SQLite", f"{folder}/runs.db")
        with Postgres() as server:
            yield from soak("PostgreSQL", server.url)
    finally:
        logging.disable(logging.NOTSET)
