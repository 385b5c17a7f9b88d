"""A worker process for benchmarks/fleet.py: `python -m benchmarks._fleet_worker URL CONCURRENCY`."""

import asyncio
import sys
import time

from flowengine import Engine, Signal, StaticFlowService, StaticFlowStep


def note_the_time(step):
    return time.monotonic()  # one clock for all processes


async def wait_for_io(step):
    await asyncio.sleep(0.025)
    step.context["n"] += 1


WOKEN = StaticFlowService(Signal("go"), StaticFlowStep("note", note_the_time), name="woken")
IO_BOUND = StaticFlowService(*(StaticFlowStep(name, wait_for_io) for name in "abc"), name="io_bound")

if __name__ == "__main__":
    with Engine(sys.argv[1], [WOKEN, IO_BOUND]) as engine:
        print("ready", flush=True)
        asyncio.run(engine.work_async(concurrency=int(sys.argv[2])))
