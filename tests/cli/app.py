"""The application that the tests operate. It is copied into each test's folder."""

import os
import time
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from flowengine import (
    Call,
    Engine,
    FlowService,
    ForEachStep,
    ParallelStep,
    Signal,
    StaticFlowService,
    StaticFlowStep,
    workflow,
)

print("the app is starting")

NASTY = "[red]<b>\"q\" 'x' $(id) :smile:\n\x1b[2J\x1b]0;title\x07\x9b\u202e"


@dataclass
class Receipt:
    amount: Decimal


def charge(step):
    print("charging")
    if Path("declined").exists():
        raise ValueError("the card was declined")
    step.context["receipt"] = Receipt(Decimal(step.context.get("total", 0)))


def nasty_failure(step):
    raise ValueError(NASTY)


def fill(step):
    step.context.update({f"key{n}": n for n in range(2_000)}, text="x" * 1_000_000, rows=list(range(100_000)))


def dawdle(step):
    Path("started").touch()
    while not Path("go").exists() and not step.cancelled:
        time.sleep(0.01)


order = StaticFlowService(
    StaticFlowStep("charge", charge, undo=lambda step: step.context.set_parameter("refunded", True)),
    Signal("approval", into="verdict", when=lambda context: context.get("total", 0) > 100),
    StaticFlowStep("ship", lambda step: "shipped"),
    name="order",
)
edited = StaticFlowService(StaticFlowStep("post", lambda step: "posted"), name="order")
patient = StaticFlowService(Signal("approval", timeout=100), name="patient")
nasty = StaticFlowService(
    StaticFlowStep(NASTY, lambda step: step.context.set_parameter(NASTY, NASTY)),
    Signal("wait" + NASTY, topic=NASTY),
    StaticFlowStep("fail" + NASTY, nasty_failure),
    name=NASTY,
)
huge = StaticFlowService(
    StaticFlowStep("fill", fill),
    ForEachStep("batch", lambda _: range(10_000), lambda n: Call("item", abs, n, inline=True), limit=100),
    name="huge",
)
wide = StaticFlowService(ParallelStep("all", *(Call(f"s{n}", abs, n) for n in range(3))), name="wide")
slow = StaticFlowService(
    ForEachStep("batch", lambda _: range(3), lambda n: StaticFlowStep("item", dawdle if n == 2 else id)),
    name="slow",
)


class Greeting(FlowService):
    def create_steps(self):
        yield StaticFlowStep("greet", lambda step: "hello")


def make_flow():
    return wide


@workflow
def review(doc):
    rounds = 1
    verdict = yield Signal("verdict")
    return doc, rounds, verdict


def make_engine(flows=(order, nasty, review, slow)):
    return Engine(os.environ.get("FLOWENGINE_STORE", "runs.db"), flows=flows)


def edited_engine():
    return make_engine([edited])


def empty_engine():
    return make_engine([])
