"""Flows in memory. Every step adds one to a counter, so the figures are the engines' own cost."""

import asyncio
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from itertools import pairwise

import anyio.to_thread

from benchmarks.harness import Side, case, compare
from flowengine import FlowStepBase, ForEachStep, ParallelStep, StaticFlowService, StaticFlowStep

STEPS = 100
NAMES = [f"s{number}" for number in range(STEPS)]
WIDTH = 1000


def add(step):
    step.context["n"] += 1


async def add_at_once(step):
    step.context["n"] += 1


async def add_async(step):
    await asyncio.sleep(0)
    step.context["n"] += 1


class Add(FlowStepBase):
    def do_execute(self):
        self.context["n"] += 1


def chain(body, length=STEPS):
    names = NAMES if length == STEPS else map(str, range(length))
    return StaticFlowService(*[StaticFlowStep(name, body) for name in names])


def count(flow):
    return flow.execute({"n": 0}).context["n"]


async def count_async(flow):
    return (await flow.execute_async({"n": 0})).context["n"]


def run_step(context):
    """pypyr's step: it names a module, and calls this function of it."""
    context["n"] += 1


def pypyr_chain(length):
    """Its step runner on a pipeline that is already parsed, which is its quickest way in."""
    from pypyr.context import Context
    from pypyr.stepsrunner import StepsRunner

    pipeline = {"steps": [__name__] * length}

    def run():
        context = Context(n=0)
        StepsRunner(pipeline, context).run_step_groups(["steps"], None, None)
        return context["n"]

    return run


def transitions_chain():
    from transitions import Machine

    class Model:
        n = 0

        def add(self):
            self.n += 1

    model = Model()
    machine = Machine(model, states=["start", *NAMES], initial="start", auto_transitions=False)
    machine.add_ordered_transitions(trigger="advance", after="add", loop=False)
    for _ in NAMES:
        model.advance()
    return model.n


def burr_app(graph):
    from burr.core import ApplicationBuilder

    first = graph.actions[0].name
    return ApplicationBuilder().with_graph(graph).with_state(n=0).with_entrypoint(first).build()


@case
def sync_chain():
    peer = Side(pypyr_chain(STEPS), "pypyr", target=3, repeat=3)
    for kind, flow in ("StaticFlowStep", chain(add)), ("subclass", StaticFlowService(*map(Add, NAMES))):
        ours = Side(partial(count, flow), repeat=10)
        title = f"100 sync steps, {kind}"
        yield from compare(title, ours, peer, expect=STEPS, per=STEPS, unit="step", rounds=60)


@case
def built_for_each_run():
    ours = Side(lambda: count(chain(add)), repeat=10)
    peer = Side(transitions_chain, "transitions", target=10)
    title = "100 sync steps, built for each run"
    yield from compare(title, ours, peer, expect=STEPS, per=STEPS, unit="step", rounds=60)


@case
def one_step():
    ours = Side(partial(count, chain(add, 1)), repeat=100)
    peer = Side(pypyr_chain(1), "pypyr", repeat=100)
    yield from compare("a flow of one sync step", ours, peer, expect=1, unit="run", rounds=30)


@case
def async_chain():
    from burr.core import action
    from burr.core.graph import GraphBuilder

    @action(reads=["n"], writes=["n"])
    async def burr_add(state):
        await asyncio.sleep(0)
        return state.update(n=state["n"] + 1)

    @action(reads=["n"], writes=["n"])
    async def burr_add_at_once(state):
        return state.update(n=state["n"] + 1)

    async def burr(app):
        return (await app.arun(halt_after=NAMES[-1:]))[2]["n"]

    for title, body, theirs in (
        ("100 async steps", add_at_once, burr_add_at_once),
        ("100 async steps that each yield", add_async, burr_add),
    ):
        actions = GraphBuilder().with_actions(**dict.fromkeys(NAMES, theirs))
        graph = actions.with_transitions(*pairwise(NAMES)).build()
        ours = Side(partial(count_async, chain(body)), repeat=5)
        peer = Side(burr, "Burr", target=10, setup=lambda graph=graph: nullcontext(burr_app(graph)))
        yield from compare(title, ours, peer, expect=STEPS, per=STEPS, unit="step", rounds=40)


@case
def fan_out():
    from burr.core import action
    from burr.core.graph import GraphBuilder
    from burr.core.parallelism import MapStates

    async def one(step):
        await asyncio.sleep(0)
        return 1

    @action(reads=[], writes=["n"])
    async def burr_one(state):
        await asyncio.sleep(0)
        return state.update(n=1)

    class Fan(MapStates):
        reads = writes = ("n",)

        def is_async(self):
            return True

        def action(self, state, inputs):
            return burr_one

        async def states(self, state, context, inputs):
            for _ in range(WIDTH):
                yield state

        async def reduce(self, state, states):
            return state.update(n=sum([each["n"] async for each in states]))

    flow = StaticFlowService(ParallelStep("fan", *(StaticFlowStep(str(at), one) for at in range(WIDTH))))
    graph = GraphBuilder().with_actions(fan=Fan()).build()

    async def ours():
        return sum((await flow.execute_async({})).result.values())

    async def burr(app):
        return (await app.arun(halt_after=["fan"]))[2]["n"]

    peer = Side(burr, "Burr", target=4, setup=lambda: nullcontext(burr_app(graph)))
    yield from compare(
        "1,000 parallel async sub-steps", Side(ours), peer, expect=WIDTH, per=WIDTH, unit="step"
    )


@case
def sync_steps_on_a_loop():
    async def floor():
        context = {"n": 0}
        for _ in NAMES:
            await anyio.to_thread.run_sync(run_step, context)
        return context["n"]

    ours, peer = Side(partial(count_async, chain(add))), Side(floor, "anyio.to_thread", within=1.2)
    title = "100 sync steps under execute_async"
    yield from compare(title, ours, peer, expect=STEPS, per=STEPS, unit="step", rounds=40)


@case
def growth():
    def each(length):
        return StaticFlowService(ForEachStep("each", lambda _: range(length), lambda _: Add()))

    for unit, build in ("step", partial(chain, add)), ("item", each):
        ours = Side(lambda build=build: count(build(100_000)), per=100_000)
        small = Side(lambda build=build: count(build(10_000)), "10,000", within=2, per=10_000, expect=10_000)
        yield from compare(
            f"100,000 {unit}s, built and run", ours, small, expect=100_000, unit=unit, rounds=3
        )


@case
def import_time():
    def importing(module):
        code = f"from time import perf_counter as now; began = now(); import {module}; print(now() - began)"
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        return float(done.stdout), done.returncode

    ours = Side(partial(importing, "flowengine"), self_timed=True)
    peer = Side(partial(importing, "burr.core"), "Burr", target=1, self_timed=True)
    yield from compare("import", ours, peer, expect=0)
