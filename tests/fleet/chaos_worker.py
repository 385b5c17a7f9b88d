"""One worker of the chaos test: `python -m tests.fleet.chaos_worker URL LOG SECONDS_AHEAD`."""

import json
import os
import secrets
import sys
import time

LEASE = 2.0
STEPS = ["reserve", "charge", "pack", "ship"]


def order_flow(log=None):
    from flowengine import Retry, Signal, Sleep, StaticFlowService, StaticFlowStep

    def work(step):
        """Logs this execution with the marks of the steps before it, and adds a mark of its own."""
        marks = step.context["marks"]
        entry = {"run": step.run_id, "step": step.step_name, "attempt": step.attempt, "pid": os.getpid()}
        os.write(log, json.dumps({**entry, "key": step.idempotency_key, "saw": marks}).encode() + b"\n")
        time.sleep(0.05)
        if step.step_name == "charge" and step.attempt == 1:
            raise ConnectionError("declined once")
        marks.append([step.step_name, secrets.token_hex(4)])

    # No step has an attempt to spare, and the deadlines are nearer than the fast clock's error.
    return StaticFlowService(
        StaticFlowStep("reserve", work),
        Signal("first", topic="part", into="first", timeout=110),
        StaticFlowStep("charge", work, retry=Retry(attempts=2, delay=0.05)),
        Sleep("rest", 0.2),
        StaticFlowStep("pack", work),
        Signal("second", topic="part", into="second", timeout=110),
        StaticFlowStep("ship", work),
        name="order",
    )


def main(url, log_path, seconds_ahead):
    true_time = time.time
    time.time = lambda: true_time() + float(seconds_ahead)  # before flowengine can take its own reference
    from flowengine import Engine, StoreUnavailable

    flow = order_flow(os.open(log_path, os.O_WRONLY | os.O_APPEND))
    while True:
        try:
            engine = Engine(url, [flow], lease=LEASE)
            break
        except StoreUnavailable:
            time.sleep(0.05)
    with engine:
        engine.work(concurrency=8)


if __name__ == "__main__":
    main(*sys.argv[1:])
