"""Spans for runs and steps, and the fields of log lines."""

import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager

import pytest
import structlog
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from flowengine import (
    Call,
    DefinitionError,
    Engine,
    ExecuteState,
    ForEachStep,
    ParallelStep,
    Retry,
    Signal,
    StaticFlowService,
    StaticFlowStep,
    log_events,
    show_progress,
    trace_runs,
    workflow,
)


class Tracing:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("app").start_as_current_span

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    def family(self):
        """Each span's name with its parent's."""
        names = {span.context.span_id: span.name for span in self.spans}
        return sorted((span.name, names[span.parent.span_id] if span.parent else "") for span in self.spans)


@pytest.fixture
def tracing():
    return Tracing()


@pytest.fixture(params=["sync", "async", "stored", "worker"])
def run(request, tmp_path):
    def run(flow):
        if request.param == "sync":
            return flow.execute({})
        if request.param == "async":
            return asyncio.run(flow.execute_async({}))
        with Engine(tmp_path / "runs.db") as engine:
            if request.param == "stored":
                return engine.execute(flow)
            id = engine.start(flow).id
            engine.work(until_idle=True)
            return engine.get(id)

    return run


def mixed_flow(do):
    async def later(step):
        await asyncio.sleep(0)
        do(step)

    return StaticFlowService(
        StaticFlowStep("plain", do),
        ParallelStep("both", StaticFlowStep("async", later), StaticFlowStep("timed", do, timeout=60)),
        ForEachStep("each", lambda _: list("ab"), lambda item: StaticFlowStep(item, later), limit=2),
        name="mixed",
    )


def test_spans_nest_as_steps_do_and_hold_the_steps_own(run, tracing):
    def do(step):
        with tracing.span(f"in {step.step_name}"):
            pass

    flow = mixed_flow(do)
    trace_runs(flow, tracing.provider)
    with tracing.span("request"):
        result = run(flow)
    leaves = {"plain": "mixed", "async": "both", "timed": "both", "a": "each", "b": "each"}
    blocks = {"request": "", "mixed": "request", "both": "mixed", "each": "mixed"}
    assert tracing.family() == sorted((leaves | blocks | {f"in {name}": name for name in leaves}).items())
    assert {span.name: dict(span.attributes) for span in tracing.spans}["b"] == {
        "flowengine.run_id": result.id,
        "flowengine.step": "b",
        "flowengine.path": "each/b",
        "flowengine.attempt": 1,
        "flowengine.index": 1,
        "flowengine.state": "COMPLETE",
    }
    assert not trace.get_current_span().get_span_context().is_valid


def test_each_attempt_and_undo_has_a_span_with_its_error(run, tracing):
    flow = StaticFlowService(
        StaticFlowStep("book", lambda step: None, undo=id),
        Call("pay", int, "x", retry=Retry(2, delay=0)),
        name="trip",
    )
    trace_runs(flow, tracing.provider)
    run(flow)
    assert [(span.name, span.status.is_ok, len(span.events)) for span in tracing.spans] == [
        ("book", True, 0),
        ("pay", False, 1),
        ("pay", False, 1),
        ("undo book", True, 0),
        ("trip", False, 0),
    ]
    assert len({span.context.trace_id for span in tracing.spans}) == 1


@workflow
def approval():
    yield Call("ask", abs, 1)
    yield Signal("answer")
    return (yield Call("act", baggage.get_baggage, "tenant"))


WORKER = """
import json, sys
from flowengine import Engine, Signal, StaticFlowService, Call, trace_runs
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

trace.set_tracer_provider(TracerProvider())
note = Call("note", lambda: print(trace.get_current_span().get_span_context().trace_id))
with Engine(sys.argv[1], flows=[StaticFlowService(Signal("go"), note, name="paused")]) as engine:
    trace_runs(engine)
    with trace.get_tracer("app").start_as_current_span("the worker's life"):
        engine.work(until_idle=True)
"""


@pytest.mark.parametrize("traced_start", [True, False])
def test_another_process_goes_on_in_the_same_trace(tracing, store_url, traced_start):
    flow = StaticFlowService(Signal("go"), name="paused")
    with Engine(store_url) as starter, Engine(store_url, flows=[flow]) as first:
        trace_runs(first, tracing.provider)
        with tracing.span("request"):
            (first if traced_start else starter).start(flow, id="r")
        first.work(until_idle=True)
        first.signal("r", "go")
        assert dict(first.get("r").context) == {}
    worker = subprocess.run([sys.executable, "-c", WORKER, store_url], capture_output=True, check=True)
    request, wait, parked = tracing.spans
    assert json.loads(worker.stdout) == parked.context.trace_id
    assert (request.context.trace_id == parked.context.trace_id) is traced_start
    assert wait.attributes["flowengine.state"] == parked.attributes["flowengine.state"] == "WAITING"


def test_baggage_outlives_a_pause_and_no_span_is_doubled(tracing, tmp_path):
    flow = approval.as_flow().with_options()
    with Engine(tmp_path / "runs.db") as engine:
        trace_runs(engine, tracing.provider)
        trace_runs(flow, tracing.provider)
        token = context.attach(baggage.set_baggage("tenant", "acme"))
        engine.execute(flow, id="r")
        context.detach(token)
        assert engine.start(flow, id="r").state is ExecuteState.WAITING  # other headers are no conflict
        engine.signal("r", "answer")
        engine.work(until_idle=True)
        assert engine.get("r").result == "acme"
    names = ["act", "answer", "answer", "approval", "ask"]
    assert tracing.family() == sorted([("approval", ""), *((name, "approval") for name in names)])


def test_a_run_that_was_not_sampled_stays_so(tracing, tmp_path):
    with Engine(tmp_path / "runs.db") as first, Engine(tmp_path / "runs.db", flows=[approval]) as second:
        trace_runs(first, TracerProvider(ALWAYS_OFF, shutdown_on_exit=False))
        trace_runs(second, tracing.provider)
        first.execute(approval(), id="r")
        first.signal("r", "answer")
        second.work(until_idle=True)
        assert (second.get("r").state, tracing.spans) == (ExecuteState.COMPLETE, ())


def test_lines_logged_in_a_step_carry_its_run_and_name(run):
    captured = structlog.testing.LogCapture()
    log = structlog.wrap_logger(None, processors=[structlog.contextvars.merge_contextvars, captured])
    flow = mixed_flow(lambda step: log.info("working", own=step.step_name))
    log_events(flow, log)
    result = run(flow)
    lines = [line for line in captured.entries if line["event"] == "working"]
    assert len(lines) == 5
    assert all((line["run_id"], line["step"]) == (result.id, line["own"]) for line in lines)
    assert structlog.contextvars.get_contextvars() == {}


@pytest.mark.parametrize("attach", [log_events, show_progress, trace_runs])
def test_only_a_flow_or_an_engine_can_be_observed(attach):
    @workflow
    def asks():
        yield Signal("answer")

    with pytest.raises(
        DefinitionError, match=f"{attach.__name__} needs a flow or an Engine.*call a @workflow"
    ):
        attach(asks)


def test_a_faulty_wrapper_changes_nothing(run, caplog):
    @contextmanager
    def raises_on_exit(entry):
        yield
        raise KeyError("late")

    flow = StaticFlowService(Call("add", sum, [1, 2]))
    for event in flow.step_entered, flow.run_entered:
        for handler in raises_on_exit, lambda entry: 1 / 0, lambda entry: "not a context manager":
            event.subscribe(handler)
    assert run(flow).result == 3
    assert len(caplog.records) == 6


def test_without_the_extra_the_error_names_it():
    script = "import sys, flowengine; sys.modules['opentelemetry'] = None; flowengine.trace_runs(None)"
    assert (
        "'otel' extra"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
