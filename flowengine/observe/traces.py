"""Runs and steps as OpenTelemetry spans."""

from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from flowengine.core.entering import RunEntry, StepEntry
from flowengine.core.errors import FlowError
from flowengine.core.events import FlowEvents
from flowengine.core.result import Failure
from flowengine.core.state import FAIL, HELD, RUNNING, WAITING, ExecuteState
from flowengine.observe.arguments import check_source
from flowengine.observe.text import error_line, one_line

try:
    from opentelemetry import context, propagate, trace
except ImportError:
    HAS_OPENTELEMETRY = False
else:
    HAS_OPENTELEMETRY = True

_LONGEST_STATUS = 500


def trace_runs(source: FlowEvents, tracer_provider: "trace.TracerProvider | None" = None) -> None:
    """Gives each run of a flow or an `Engine` a span, and each attempt at a step a span inside that.

    A durable run stays in one trace across pauses and workers. Call this in every process that starts or
    drives runs. The provider defaults to the global one; the application configures its exporter.
    """
    if not HAS_OPENTELEMETRY:
        raise FlowError("trace_runs needs OpenTelemetry: install the 'otel' extra, or 'opentelemetry-api'")
    check_source(source, "trace_runs")
    tracer = trace.get_tracer("flowengine", tracer_provider=tracer_provider)
    source.run_storing.subscribe(propagate.inject)
    source.run_entered.subscribe(_Spans(tracer_provider, tracer))
    source.step_entered.subscribe(_Spans(tracer_provider, tracer))


@attrs.frozen
class _Spans:
    """Equal for one provider, so that tracing both a flow and its engine doubles no span."""

    provider: object
    tracer: "trace.Tracer" = attrs.field(eq=False)

    def __call__(self, entry: RunEntry | StepEntry) -> object:
        return self._run(entry) if isinstance(entry, RunEntry) else self._step(entry)

    @contextmanager
    def _run(self, entry: RunEntry) -> Iterator[None]:
        # A worker's own span, if it has one, is no parent of the runs that it happens to take.
        outer = (
            propagate.extract(entry.headers, context.Context()) if entry.durable else context.get_current()
        )
        attributes = {"flowengine.run_id": entry.id, "flowengine.flow": one_line(entry.flow)}
        span = self.tracer.start_span(one_line(entry.flow), outer, attributes=attributes)
        with _Inside(span, outer):
            if entry.durable and not trace.get_current_span(outer).get_span_context().is_valid:
                propagate.inject(entry.headers)  # the trace starts here, so later spans hang from this one
            yield
            _note_end(span, entry.state, entry.failures)

    @contextmanager
    def _step(self, entry: StepEntry) -> Iterator[None]:
        visit, name = entry.visit, one_line(entry.visit.step_name)
        attributes: dict[str, str | int] = {
            "flowengine.run_id": visit.run_id,
            "flowengine.step": name,
            "flowengine.path": one_line("/".join(visit.path)),
            "flowengine.attempt": visit.attempt,
        }
        if entry.index is not None:
            attributes["flowengine.index"] = entry.index
        span = self.tracer.start_span(f"undo {name}" if entry.undoing else name, attributes=attributes)
        with _Inside(span, None):
            yield
            _note_end(span, WAITING if visit.state is RUNNING else visit.state, visit.failures)
            for failure in visit.failures:
                if failure.path == visit.path:  # a block does not repeat its sub-steps' tracebacks
                    span.record_exception(failure.exception)


class _Inside:
    """Makes a span current, and ends it. `use_span` would do, but takes no other context and is slower."""

    def __init__(self, span: "trace.Span", outer: "context.Context | None") -> None:
        self._span, self._context = span, trace.set_span_in_context(span, outer)

    def __enter__(self) -> None:
        self._token = context.attach(self._context)

    def __exit__(self, *_: object) -> None:
        self._span.end()
        context.detach(self._token)


def _note_end(span: "trace.Span", state: ExecuteState, failures: tuple[Failure, ...]) -> None:
    span.set_attribute("flowengine.state", state.name)
    if state is FAIL and failures:
        error = failures[0].exception
        span.set_attribute("error.type", type(error).__qualname__)
        span.set_status(trace.StatusCode.ERROR, one_line(error_line(error), _LONGEST_STATUS))
    elif state is HELD:
        span.set_status(trace.StatusCode.ERROR, "the run is held")
