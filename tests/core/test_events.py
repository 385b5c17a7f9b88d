"""Events, and what is logged."""

import subprocess
import sys

import anyio
import pytest
import structlog.testing

from flowengine import DefinitionError, ForEachStep, ParallelStep, Retry, SequenceStep, log_events
from tests.core.support import (
    COMPLETE,
    FAIL,
    RUNNING,
    Step,
    ends,
    failing,
    flaky,
    flow_of,
    listen,
    mark,
    raising,
    trail,
    undoable,
)


def test_a_start_for_each_attempt_and_one_completion(run, clock):
    step = flaky("a", 1, retry=Retry(delay=5, jitter=0))
    flow, heard = flow_of(SequenceStep("s", step)), []
    for name in "step_started", "step_retrying", "step_complete":
        getattr(flow, name).subscribe(lambda e, name=name: heard.append((name, e.path, e.state, e.attempt)))
    own, endings = listen(step.execute_complete), listen(flow.flow_execute_complete)
    result = run(flow, clock=clock)
    assert heard == [
        ("step_started", ("s",), RUNNING, 1),
        ("step_started", ("s", "a"), RUNNING, 1),
        ("step_retrying", ("s", "a"), FAIL, 1),
        ("step_started", ("s", "a"), RUNNING, 2),
        ("step_complete", ("s", "a"), COMPLETE, 2),
        ("step_complete", ("s",), COMPLETE, 1),
    ]
    assert [(e.run_id, e.exception, e.duration) for e in own] == [(result.id, None, 5)]
    assert endings == [result]


def test_a_steps_own_event_has_its_duration_when_nobody_else_listens(run, clock):
    step = Step("a", lambda _: clock.advance(seconds=3))
    events = listen(step.execute_complete)
    run(step, clock=clock)
    assert [event.duration for event in events] == [3]


def test_handlers_are_called_in_order_and_can_leave(run):
    flow, heard = flow_of(mark("a")), []

    @flow.step_complete.subscribe
    async def first(_):
        await anyio.sleep(0.001)
        heard.append("first")

    flow.step_complete += lambda _: heard.append("second")
    run(flow)
    flow.step_complete -= first
    run(flow)
    assert heard == ["first", "second", "second"]


def test_a_handler_added_during_a_run_hears_the_rest(run):
    heard = []
    flow = flow_of(flow_of(Step("a", lambda _: flow.step_complete.subscribe(heard.append)), mark("b")))
    run(flow)
    assert ends(heard) == [("a", COMPLETE), ("b", COMPLETE), ("test", COMPLETE)]


@pytest.mark.parametrize("event", ["step_started", "step_complete", "flow_execute_complete"])
def test_a_handler_that_raises_is_logged_and_changes_nothing(run, caplog, event):
    async def broken(_):
        raise KeyError("async")

    flow = flow_of(mark("a"))
    for handler in raising(KeyError("sync")), broken:
        getattr(flow, event).subscribe(handler)
    heard = listen(getattr(flow, event))
    assert (trail(run(flow).raise_for_state()), len(heard)) == (["a"], 1)
    assert [record.exc_info[1].args for record in caplog.records] == [("sync",), ("async",)]


def test_slips_in_subscribing_are_refused():
    flow = flow_of()
    with pytest.raises(DefinitionError, match=r"\+="):
        flow.step_complete = print
    with pytest.raises(DefinitionError, match="function"):
        flow.step_complete += None


def test_results_and_events_are_frozen():
    flow = flow_of(mark("a"))
    events = listen(flow.step_complete)
    for frozen in flow.execute(), *events:
        with pytest.raises(AttributeError):
            frozen.state = FAIL


def test_a_failure_is_logged_once_and_a_handled_one_not_at_all(run, caplog):
    run(failing("a", optional=True), flaky("b", 1, retry=Retry(delay=0)))
    assert caplog.records == []
    run(flow_of(ParallelStep("p", failing("a", retry=Retry(delay=0)), failing("b")), name="inner"), mark("c"))
    assert len(caplog.records) == 1
    assert "'inner/p/a', 'inner/p/b'" in caplog.text


@pytest.mark.parametrize(
    ("setup", "stream"), [("", "stderr"), ("import structlog; structlog.configure()", "stdout")]
)
def test_a_failure_is_printed_unless_the_application_says_where(setup, stream):
    script = f"{setup}\nimport flowengine as f\nf.StaticFlowService(f.Call('parse', int, 'x')).execute()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert getattr(done, stream) == done.stdout + done.stderr
    assert getattr(done, stream).count("invalid literal") == 1


def test_log_events(run):
    flow = flow_of(ForEachStep("each", lambda _: ["a"], undoable), failing("b", retry=Retry(2, delay=0)))
    log_events(flow)
    with structlog.testing.capture_logs() as lines:
        result = run(flow)
    structlog.reset_defaults()
    lines = [line for line in lines if line["log_level"] != "error"]
    assert [(line["event"], line.get("path"), line["log_level"]) for line in lines] == [
        ("step_started", "each", "info"),
        ("step_started", "each/a", "info"),
        ("step_complete", "each/a", "info"),
        ("step_complete", "each", "info"),
        ("step_started", "b", "info"),
        ("step_retrying", "b", "warning"),
        ("step_started", "b", "info"),
        ("step_complete", "b", "warning"),
        ("step_undone", "each/a", "info"),
        ("flow_complete", None, "warning"),
    ]
    assert {line["run_id"] for line in lines} == {result.id}
    assert (lines[1]["index"], lines[1]["total"], lines[7]["error"]) == (0, 1, "ValueError('b')")


@pytest.mark.parametrize("handler", [mark("h"), flow_of(mark("inner"), name="h")])
def test_a_flow_hears_of_its_own_on_error_step(run, handler):
    flow = flow_of(failing("a"), on_error=handler)
    events = listen(flow.step_complete)
    assert run(flow).state is COMPLETE
    assert [end for end in ends(events) if end[0] != "inner"] == [("a", FAIL), ("h", COMPLETE)]
