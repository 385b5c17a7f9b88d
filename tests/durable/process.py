"""Flows that note what they do in files, and a program that drives them: `process.py STORE COMMAND [ID]`."""

import os
import signal
import sys
import time
from pathlib import Path

from flowengine import (
    Engine,
    ForEachStep,
    ParallelStep,
    Retry,
    Signal,
    StaticFlowService,
    StaticFlowStep,
)

ITEMS = 6


def note(visit, what=""):
    line = f"{visit.run_id} {what}{visit.step_name} {visit.idempotency_key} {visit.attempt} {os.getpid()}\n"
    with open(Path(visit.context["folder"], "notes"), "a", encoding="utf-8") as notes:
        notes.write(line)


def notes_in(folder):
    """(run, step, key, attempt, pid) for each execution."""
    path = Path(folder, "notes")
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def noting(name, then=lambda visit: None, **options):
    return StaticFlowStep(name, lambda visit: note(visit) or then(visit), **options)


def gate(visit):
    while not Path(visit.context["folder"], "open").exists() and not visit.cancelled:
        time.sleep(0.005)
    return os.getpid()


def add(visit):
    visit.context.modify("total", lambda total: total + 1, default=0)
    time.sleep(0.001)


def flaky(visit):
    if visit.attempt < 3:
        raise ConnectionError


def pages(visit):
    for page in range(visit.saved.get("next", 0), 3):
        visit.context.setdefault("pages", []).append(page)
        visit.saved["next"] = page + 1
        visit.checkpoint()


def release(visit):
    note(visit, "undo-")
    visit.context.modify("released", lambda times: times + 1, default=0)


FLOWS = [
    StaticFlowService(
        noting("first", undo=release), noting("gate", gate, into="by"), noting("last"), name="gated"
    ),
    StaticFlowService(noting("die", lambda visit: os.kill(os.getpid(), signal.SIGKILL)), name="killer"),
    StaticFlowService(noting("exit", lambda visit: sys.exit(3)), name="quitter"),
    StaticFlowService(Signal("go"), name="waiter"),
    StaticFlowService(noting("try", lambda visit: 1 / 0, retry=Retry(10**6, 0.2, factor=1)), name="restless"),
    StaticFlowService(
        noting("reserve", add, undo=release),
        noting("charge", flaky, retry=Retry(attempts=3, delay=0)),
        ParallelStep("notify", noting("mail", add), noting("copy", pages), Signal("one", "t", into="one")),
        ForEachStep("pack", lambda context: range(ITEMS), lambda n: noting(f"item{n}", add), limit=3),
        Signal("two", "t", into="two"),
        noting("ship", lambda visit: visit.cancel() if visit.context["two"] == "no" else None),
        name="order",
    ),
]


def main(store, lease, command, id=None):
    with Engine(store, FLOWS, lease=float(lease)) as engine:
        print("ready", flush=True)
        if command == "execute":
            run = engine.get(id)
            print(engine.execute(run.flow, {"folder": run.context["folder"]}, id=id).context["by"])
        elif command == "work_async":
            import asyncio

            asyncio.run(engine.work_async(grace=600))
        else:
            engine.work(until_idle=command == "drain", concurrency=4, grace=600)


if __name__ == "__main__":
    main(*sys.argv[1:])
