"""Four workers finish every run through kills, freezes, database crashes, cut commits and a wrong clock.

`FLOWENGINE_CHAOS_RUNS=2000 pytest -s tests/fleet/test_chaos.py` is the full run, and prints its counts.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import pytest

from flowengine import Delivery, Engine, ExecuteState, StoreUnavailable
from tests.databases import throwaway_postgres
from tests.fleet.chaos_worker import LEASE, STEPS, order_flow
from tests.fleet.jobs import wait_until
from tests.proxy import CuttingProxy
from tests.stores.support import sql

RUNS = int(os.environ.get("FLOWENGINE_CHAOS_RUNS", "160"))
RUNS_PER_FAULT = 20
SECONDS_AHEAD = [120, 0, 0, 0]


class Fleet:
    """The workers, and the faults that can befall them."""

    def __init__(self, server, proxy, folder):
        self.server, self.proxy = server, proxy
        self.log, self.errors = folder / "executions", folder / "stderr"
        self.log.touch()
        self.faults = Counter()
        self.thaws = {}
        self.fast_clocks = set()
        self.workers = [self.launch(place) for place in range(len(SECONDS_AHEAD))]

    def launch(self, place):
        arguments = [self.proxy.url, self.log, str(SECONDS_AHEAD[place])]
        with self.errors.open("a") as errors:
            worker = subprocess.Popen(
                [sys.executable, "-m", "tests.fleet.chaos_worker", *arguments],
                cwd=Path(__file__).parents[2],
                stderr=errors,
            )
        if SECONDS_AHEAD[place]:
            self.fast_clocks.add(worker.pid)
        return worker

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for thaw in self.thaws.values():
            thaw.cancel()
        for worker in self.workers:
            worker.kill()
            worker.wait()

    def executions(self, since=0):
        with self.log.open() as log:
            log.seek(since)
            return [json.loads(line) for line in log if line.endswith("\n")]

    def busy_worker(self, since):
        """The place of a worker that has just begun a step."""
        frozen = {pid for pid, thaw in self.thaws.items() if thaw.is_alive()}
        places = {worker.pid: place for place, worker in enumerate(self.workers) if worker.pid not in frozen}
        return [places[each["pid"]] for each in self.executions(since) if each["pid"] in places][-1:]

    def kill(self, place):
        self.workers[place].kill()
        self.workers[place].wait()
        self.workers[place] = self.launch(place)

    def freeze(self, place):
        worker = self.workers[place]
        worker.send_signal(signal.SIGSTOP)
        self.thaws[worker.pid] = threading.Timer(LEASE * 1.5, worker.send_signal, [signal.SIGCONT])
        self.thaws[worker.pid].start()

    def crash_database(self, _):
        self.server.stop()
        if self.faults["crash_database"] % 2:  # Every second outage outlasts the leases.
            time.sleep(LEASE * 1.25)
        self.server.start()

    def cut_commits(self, _):
        self.proxy.cut(2, "before")
        self.proxy.cut(6, "after")


def until_it_works(call, *arguments, **keywords):
    while True:
        try:
            return call(*arguments, **keywords)
        except StoreUnavailable:
            time.sleep(0.05)


def place_orders(engine, ids):
    """Sends each signal twice. The first races its run to the wait; the second finds some runs parked."""
    for id in ids:
        until_it_works(engine.start, "order", {"marks": []}, id=id)
    for part in (1, 2):
        for id in ids:
            outcomes = [
                until_it_works(engine.signal, id, "part", (id, part), key=f"k{part}") for _ in range(2)
            ]
            assert outcomes == [Delivery.ACCEPTED, Delivery.DUPLICATE]
            time.sleep(0.02)


@pytest.mark.timeout(180 + RUNS)
def test_every_run_finishes_once_through_every_fault(tmp_path):
    ids = [f"order-{n}" for n in range(RUNS)]
    with (
        throwaway_postgres() as server,
        CuttingProxy(server.url) as proxy,
        Engine(proxy.url, [order_flow()]) as engine,
        Fleet(server, proxy, tmp_path) as fleet,
        ThreadPoolExecutor(1) as customer,
    ):
        faults = cycle([fleet.cut_commits, fleet.freeze, fleet.kill, fleet.crash_database])
        for first, fault in zip(range(0, RUNS, RUNS_PER_FAULT), faults, strict=False):
            since = fleet.log.stat().st_size
            ordering = customer.submit(place_orders, engine, ids[first : first + RUNS_PER_FAULT])
            fault(*wait_until(lambda since=since: fleet.busy_worker(since)))
            fleet.faults[fault.__name__] += 1
            ordering.result()

        unfinished = "SELECT FROM flowengine.runs WHERE state IN ('IDLE', 'RUNNING', 'WAITING') LIMIT 1"
        wait_until(lambda: not sql(server.url, unfinished))
        assert [worker.poll() for worker in fleet.workers] == [None] * 4, fleet.errors.read_text()[-4000:]
        executions = fleet.executions()
        check(engine, ids, executions)
        letters = sql(server.url, "SELECT consumed, count(*) FROM flowengine.letters GROUP BY consumed")
        assert letters == [(True, 2 * RUNS)]
        assert set(proxy.made) == {"before", "after"}
        counts = {
            "runs": RUNS,
            **fleet.faults,
            "connections cut": Counter(proxy.made),
            "executions": len(executions),
            "executions cut off and made again": len(executions) - RUNS * (len(STEPS) + 1),
            "executions under the fast clock": sum(each["pid"] in fleet.fast_clocks for each in executions),
        }
        print(json.dumps(counts, indent=2))


def check(engine, ids, executions):
    by_run = defaultdict(list)
    for execution in executions:
        by_run[execution["run"]].append(execution)
    for id in ids:
        run = engine.get(id)
        assert run.state is ExecuteState.COMPLETE, (id, run.reason, run.exceptions)
        assert (run.context["first"], run.context["second"]) == ((id, 1), (id, 2))
        marks = run.context["marks"]
        assert [step for step, _ in marks] == STEPS
        for execution in by_run[id]:
            # A step that began had the one before it on record, so that one's mark must be there for good.
            assert execution["saw"] == marks[: STEPS.index(execution["step"])]
        attempts = {(each["step"], each["attempt"]) for each in by_run[id]}
        assert attempts == {("charge", 2), *((step, 1) for step in STEPS)}
        assert len({(each["step"], each["key"]) for each in by_run[id]}) == len(STEPS)
