"""Times every kind of step and option on every executor, and ranks them by distance from a plain step.

`python -m benchmarks.survey --on sync sqlite --sizes 10 1000 100000`. The whole grid takes hours.
"""

import argparse
import asyncio
import gc
import logging
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import product
from time import perf_counter

from flowengine import (
    AnyOf,
    Call,
    Commit,
    Engine,
    ExecuteState,
    FlowStepBase,
    ForEachStep,
    ParallelStep,
    Retry,
    SequenceStep,
    Signal,
    Sleep,
    TreeFlow,
    Until,
    workflow,
)
from flowengine import StaticFlowService as Flow
from flowengine import StaticFlowStep as Step

EXECUTORS = ("sync", "asyncio", "trio", "sqlite", "postgres")


@dataclass
class Tally:
    n: int = 0


def bump(value):
    if isinstance(value, Tally):
        value.n += 1
        return value
    return value + 1


def add(step):
    step.context["v"] = bump(step.context["v"])


async def add_async(step):
    add(step)


class Add(FlowStepBase):
    def do_execute(self):
        add(self)


def refuse(step):
    raise ValueError("refused")


def second_try(step):
    return refuse(step) if step.attempt == 1 else add(step)


def checkpointing(step):
    add(step)
    step.checkpoint()


@workflow
def looping(items):
    for item in items:
        yield Call("bump", bump, item)


@workflow
def one_pause(item):
    return (yield Call("bump", bump, item))


@workflow
def fanning_out(items):
    yield ForEachStep("each", "items", partial(Call, "bump", bump), limit=8)


def each_of(make):
    return lambda size: [make(str(at)) for at in range(size)]


def adding(body=add, **options):
    return each_of(lambda name: Step(name, body, **options))


def over_items(make, **options):
    return lambda size: [ForEachStep("each", "items", make, **options)]


def tree(size):
    more = {"ShouldSelect": f"Py|Session.get_output('count').output < {size}", "Child": "Root"}
    root = {"Type": "Action", "Actions": {"count": {"Action": "Count"}}, "ChildSelector": [more]}

    def count(action):
        add(action)
        return 1 + (action.previous_response.output if action.previous_response else 0)

    return [TreeFlow.load({"Tree": {"Root": root}}, actions={"Count": count}, max_visits=size + 1)]


KINDS = {
    "plain": adding(),
    "async": adding(add_async),
    "subclass": each_of(Add),
    "Call": each_of(lambda name: Call(name, bump, 1)),
    "inline": adding(inline=True),
    "timeout": adding(timeout=60),
    "async timeout": adding(add_async, timeout=60),
    "when": adding(when=bool),
    "into": each_of(lambda name: Step(name, add, into=name)),
    "retry": adding(second_try, retry=Retry(delay=0)),
    "optional": adding(refuse, optional=True),
    "on_error": adding(refuse, on_error=Step("instead", add)),
    "undo": adding(undo=add),
    "undo_on_failure": adding(undo=add, undo_on_failure=True),
    "undone": lambda size: [*adding(undo=add)(size), Step("stop", lambda step: step.cancel())],
    "Commit": each_of(Commit),
    "defer": adding(lambda step: step.defer().complete()),
    "checkpoint": adding(checkpointing),
    "jump": each_of(lambda name: Step(name, lambda step: step.jump(str(int(name) + 1)))),
    "Sleep": each_of(lambda name: Sleep(name, 0)),
    "Until": each_of(lambda name: Until(name, datetime(2000, 1, 1, tzinfo=UTC))),
    "AnyOf": each_of(lambda name: AnyOf(name, Signal("never"), Sleep("now", 0))),
    "nested flow": each_of(lambda name: Flow(Step("add", add), name=name)),
    "SequenceStep": lambda size: [SequenceStep("all", *adding()(size))],
    "ParallelStep": lambda size: [ParallelStep("all", *adding(add_async)(size))],
    "ParallelStep, threads": lambda size: [ParallelStep("all", *adding()(size), limit=8)],
    "ForEachStep": over_items(partial(Call, "bump", bump)),
    "ForEachStep, 8": over_items(partial(Call, "bump", bump), limit=8),
    "ForEachStep, undo": over_items(lambda item: Call("bump", bump, item, undo=bool)),
    "ForEachStep, workflows": over_items(one_pause, limit=8),
    "workflow": lambda size: [looping.as_flow()],
    "workflow, ForEachStep": lambda size: [fanning_out.as_flow()],
    "tree": tree,
}


@contextmanager
def executor(name):
    """Gives a function that runs a flow on some data."""
    with ExitStack() as stack:
        if name == "sync":
            yield lambda flow, data: flow.execute(data)
        elif name == "asyncio":
            loop = stack.enter_context(asyncio.Runner())
            yield lambda flow, data: loop.run(flow.execute_async(data))
        elif name == "trio":
            import trio

            yield lambda flow, data: trio.run(flow.execute_async, data)
        else:
            from tests.servers import Postgres

            folder = stack.enter_context(tempfile.TemporaryDirectory())
            store = stack.enter_context(Postgres()).url if name == "postgres" else f"{folder}/runs.db"
            yield stack.enter_context(Engine(store)).execute


def seconds_per_step(run, kind, size, watched, value):
    flow = Flow(*KINDS[kind](size), Step(str(size), bool), name=f"{kind} {size}")
    if watched:
        flow.step_started += bool
        flow.step_complete += bool
    needs_items = "ForEach" in kind or "workflow" in kind
    best = float("inf")
    for _ in range(max(1, min(20, 3000 // size))):
        data = {"v": value(), "items": [value() for _ in range(size * needs_items)]}
        gc.collect(1)
        began = perf_counter()
        result = run(flow, data)
        best = min(best, perf_counter() - began)
        assert result.state is (ExecuteState.CANCEL if kind == "undone" else ExecuteState.COMPLETE), result
    return best / size


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("--on", nargs="+", choices=EXECUTORS, default=EXECUTORS)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[10, 1000])
    parser.add_argument("--handlers", nargs="+", choices=["no", "yes"], default=["no", "yes"])
    parser.add_argument("--values", nargs="+", choices=["int", "dataclass"], default=["int", "dataclass"])
    asked = parser.parse_args()
    logging.disable()
    for name in asked.on:
        with executor(name) as run:
            floor = seconds_per_step(run, "plain", 1000, False, int)
            rows = []
            for kind, handlers, values in product(asked.kinds, asked.handlers, asked.values):
                how = (handlers == "yes", int if values == "int" else Tally)
                times = [seconds_per_step(run, kind, size, *how) for size in asked.sizes]
                rows.append((times[-1] / floor, f"{kind}, {values}{', handlers' * how[0]}", times))
        print(f"\n{name}: µs a step at sizes {asked.sizes}; a plain step takes {floor * 1e6:.1f}")
        for distance, title, times in sorted(rows, reverse=True):
            print(f"{distance:7.1f}x  {title:44}", *(f"{time * 1e6:9.1f}" for time in times), flush=True)


if __name__ == "__main__":
    main()
