"""Flows in memory."""

from benchmarks.harness import Side, case, compare
from flowengine import StaticFlowService, StaticFlowStep

STEPS = 100


def add(step):
    step.context["n"] += 1


@case
def sync_chain():
    flow = StaticFlowService(*(StaticFlowStep(f"s{i}", add) for i in range(STEPS)))
    ours = Side(lambda: flow.execute({"n": 0}).context["n"], repeat=20)
    yield from compare("100 sync steps", ours, expect=STEPS, per=STEPS, unit="step")
