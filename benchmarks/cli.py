"""The command line: how soon it starts, and whether a large store slows it. Also what watching a run costs."""

import json
import subprocess
import sys
from collections.abc import Callable

from benchmarks._filled import filled_store
from benchmarks.harness import Side, case, compare
from flowengine import Engine, StaticFlowService, StaticFlowStep, trace_runs


def _output(*arguments: str) -> str:
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


@case
def help_start():
    yield from compare(
        "flowengine --help",
        Side(lambda: _output("-m", "flowengine", "--help").startswith("Usage")),
        Side(lambda: _output("-c", "import dbos") == "", "import dbos", target=2),
        expect=True,
    )


def _by_size(title: str, run_on: Callable[[int], Callable[[], object]], expect: object, repeat: int = 1):
    large, small = run_on(1_000_000), run_on(1_000)
    sides = Side(large, repeat=repeat), Side(small, "1,000 runs", within=2, repeat=repeat)
    return compare(f"{title}, 1,000,000 runs", *sides, expect=expect)


@case
def large_store():
    def command(*arguments: str, count: Callable[[str], int]):
        def run_on(runs: int):
            store = str(filled_store(runs))
            return lambda: count(_output("-m", "flowengine", *arguments, "--store", store))

        return run_on

    def rows(table: str) -> int:
        return table.count("\n") - 1

    yield from _by_size("flowengine list", command("list", count=rows), 50)
    filters = ("--state", "fail", "--flow", "orders", "--oldest")
    yield from _by_size("flowengine list, filtered", command("list", *filters, count=rows), 50)
    shown = command("show", "run-0", "--json", count=lambda text: len(json.loads(text)["history"]))
    yield from _by_size("flowengine show", shown, 3)

    # Starting Python is most of the above, and could hide a slow query.
    with Engine(filled_store(1_000)) as small, Engine(filled_store(1_000_000)) as large:
        engines = {1_000: small, 1_000_000: large}
        yield from _by_size(
            "Engine.list", lambda runs: lambda: len(engines[runs].list(limit=50)), 50, repeat=20
        )


@case
def traced_step():
    from opentelemetry.sdk.trace import TracerProvider

    steps, provider = 100, TracerProvider()
    flow = StaticFlowService(*(StaticFlowStep(f"s{n}", lambda step: steps) for n in range(steps)))
    trace_runs(flow, provider)
    tracer = provider.get_tracer("by hand")

    def by_hand():
        for n in range(steps):
            fields = {"run_id": "r", "step": f"s{n}", "path": f"s{n}", "attempt": 1}
            with tracer.start_as_current_span(f"s{n}", attributes=fields) as span:
                span.set_attribute("state", "COMPLETE")
        return steps

    ours = Side(lambda: flow.execute({}).result, repeat=5)
    floor = Side(by_hand, "the SDK's span alone", within=2, repeat=5)
    yield from compare("a traced step", ours, floor, expect=steps, per=steps, unit="step")
