"""How a workflow fails, is retried, cancelled and undone, and what its tracebacks show."""

import traceback
from datetime import timedelta

import pytest

from flowengine import (
    Call,
    Commit,
    DefinitionError,
    ExecuteState,
    JumpError,
    ParallelStep,
    Retry,
    Signal,
    Sleep,
    StaticFlowService,
    StaticFlowStep,
    StepTimeout,
    current_visit,
    named,
    workflow,
)
from flowengine.durable.codec import traceback_text
from tests.workflows.probes import Echo, note, trace


def explode():
    raise KeyError("boom")


def release(visit):
    note("release", visit.result)


def fail_once(label):
    is_first = not any(line.startswith(label) for line in trace)
    note(label, "fails" if is_first else "works")
    if is_first:
        raise ConnectionError


@workflow
def divide(by):
    yield Sleep("nap", 60)
    return 1 / by


@workflow
def careless():
    yield Sleep("nap", 60)
    try:
        yield Call("explode", explode)
    finally:
        yield Sleep("tidy", 60)


def test_a_traceback_shows_the_line_that_raised(run):
    (error,) = run(divide(0)).exceptions
    assert f'File "{__file__}", line {divide.__wrapped__.__code__.co_firstlineno + 3}, in divide' in (
        text := traceback_text(error)
    )
    assert "return 1 / by" in text


def test_a_failed_step_shows_its_pause_and_its_own_line(run):
    (error,) = run(careless()).exceptions
    text = traceback_text(error)
    assert text.index('yield Call("explode", explode)') < text.index('raise KeyError("boom")')
    assert text.count("in careless") == 1


def test_nothing_of_ours_stands_between_nested_workflows_in_a_traceback(clock):
    @workflow
    def outer():
        yield careless()

    (error,) = outer().execute(clock=clock).exceptions
    names = [entry.name for entry in traceback.extract_tb(error.__traceback__)]
    assert names[-3:] == ["outer", "careless", "explode"]


def test_a_traceback_marks_the_expression(clock):
    (error,) = divide(0).execute(clock=clock).exceptions
    last = traceback.extract_tb(error.__traceback__)[-1]
    assert (last.colno, last.end_colno) == (len("    return "), len("    return 1 / by"))


def test_an_uncaught_failure_belongs_to_the_step_that_raised_it(run):
    @workflow
    def job():
        yield Call("explode", explode)

    assert [failure.path for failure in run(job()).failures] == [("explode",)]


@pytest.mark.parametrize("thing", [42, None, [1]])
def test_yielding_a_non_step_raises_at_that_line(thing, run):
    @workflow
    def job(thing):
        yield named("odd", thing)

    (error,) = run(job(thing)).exceptions
    assert isinstance(error, TypeError) and isinstance(error, DefinitionError)
    assert "pause 'odd'" in str(error) and "is not a step" in str(error)
    assert 'yield named("odd", thing)' in traceback_text(error)


def test_stop_iteration_becomes_a_runtime_error_as_in_a_generator(run):
    @workflow
    def job():
        yield Sleep("nap", 60)
        next(iter(()))

    assert type(run(job()).exceptions[0]) is RuntimeError


@workflow
def book(commit):
    for seat in (1, 2):
        yield Call("hold", abs, seat, undo=release)
        if seat == commit:
            yield Commit("paid")
        yield Sleep("nap", 60)
    raise ValueError


@pytest.mark.parametrize(("commit", "undone"), [(None, [2, 1]), (1, [2])])
def test_a_failure_undoes_the_steps_since_the_last_commit(commit, undone, run, trace):
    assert run(book(commit)).state is ExecuteState.FAIL
    assert trace == [f"release: {seat}" for seat in undone]


@workflow
def guarded():
    yield Call("hold", abs, 1, undo=release)
    try:
        yield Signal("never")
    except Exception:
        note("swallowed", True)
    finally:
        note("finally", (yield Call("tidy", abs, 2)))
    note("after", True)


def test_cancelling_in_memory_runs_finally_then_undoes(trace):
    flow = guarded()
    flow.step_started += lambda event: event.step_name == "never" and flow.cancel()
    assert flow.execute().state is ExecuteState.CANCEL
    assert trace == ["finally: 2", "release: 1"]


def test_cancelling_a_parked_run_durably_runs_finally_then_undoes(engine, trace):
    engine.execute(guarded(), id="run")
    engine.cancel("run")
    engine.work(until_idle=True)
    assert engine.get("run").state is ExecuteState.CANCEL
    assert trace == ["finally: 2", "release: 1"]


def cancel_run():
    current_visit().cancel()


def test_a_cancel_cannot_be_swallowed_and_its_clean_up_may_wait(run, trace):
    @workflow
    def stubborn():
        try:
            yield Call("cancel", cancel_run)
        except BaseException:
            note("cleaning", (yield Echo("slowly", 1)))
        yield Call("more", note, "more", 1)

    assert run(stubborn()).state is ExecuteState.CANCEL
    assert trace == ["cleaning: 1"]


def test_a_timeout_of_the_whole_workflow_runs_its_finally(run, trace):
    result = run(guarded().with_options(timeout=timedelta(days=3)))
    assert [type(error) for error in result.exceptions] == [StepTimeout]
    assert trace == ["finally: 2", "release: 1"]


@workflow(timeout=timedelta(days=3))
def slow_to_leave():
    try:
        yield Signal("never")
    finally:
        note("finally", (yield Echo("tidy", 1)))


def test_a_timeout_is_still_a_timeout_after_a_clean_up_that_waits(run, trace):
    @workflow
    def caller():
        try:
            yield slow_to_leave()
        except StepTimeout:
            return "too slow"

    assert run(caller()).raise_for_state().result == "too slow"
    assert trace == ["finally: 1"]


def test_a_failing_sibling_stops_a_workflow_without_cancelling_the_run(run, trace):
    @workflow
    def job():
        try:
            yield ParallelStep("both", slow_to_leave(), divide(0), fail_fast=True)
        except ZeroDivisionError:
            return "handled"

    assert run(job()).raise_for_state().result == "handled"
    assert trace == ["finally: 1"]


@workflow(retry=Retry(attempts=2, delay=60))
def resilient():
    yield Call("first", note, "first", 1)
    try:
        yield Call("second", fail_once, "second")
    finally:
        yield Call("tidy", note, "tidy", 1)
    return "done"


def test_a_retry_goes_on_from_the_step_that_failed(run, trace):
    assert run(resilient()).raise_for_state().result == "done"
    assert trace == ["first: 1", "second: 'fails'", "tidy: 1", "second: 'works'", "tidy: 1"]


def test_a_retry_after_the_code_raised_does_not_repeat_the_step_before(run, trace):
    @workflow(retry=Retry(attempts=2, delay=60))
    def job():
        count = 1
        count += yield Call("first", note, "first", 1)
        fail_once("code")
        return count

    assert run(job()).raise_for_state().result == 2
    assert trace == ["first: 1", "code: 'fails'", "code: 'works'"]


def test_retrying_a_failed_run_durably_redoes_what_was_undone(engine, trace):
    @workflow
    def job():
        seat = yield Call("hold", note, "hold", 1, undo=release)
        yield Call("pay", fail_once, "pay")
        return seat

    assert engine.execute(job(), id="run").state is ExecuteState.FAIL
    engine.retry("run")
    engine.work(until_idle=True)
    assert engine.get("run").raise_for_state().result == 1
    assert trace == ["hold: 1", "pay: 'fails'", "release: 1", "hold: 1", "pay: 'works'"]


def leave(how):
    visit = current_visit()
    {"finish": lambda: visit.finish("early"), "jump": lambda: visit.jump("last"), "skip": visit.skip_next}[
        how
    ]()


@workflow
def leaving(how):
    try:
        yield Call("leave", leave, how)
        note("after", 1)
    finally:
        note("finally", (yield Echo("tidy", 1)))


def test_a_step_may_finish_the_workflow(run, trace):
    assert run(leaving("finish")).raise_for_state().result == "early"
    assert trace == ["finally: 1"]


def test_a_step_may_jump_out_to_the_enclosing_flow(run, trace):
    steps = [StaticFlowStep(name, lambda step: note(step.step_name, 1)) for name in ("next", "last")]
    assert run(StaticFlowService(leaving("jump"), *steps, name="outer")).state is ExecuteState.COMPLETE
    assert trace == ["finally: 1", "last: 1"]


def test_skip_next_has_no_meaning_in_a_workflow(run):
    assert [type(error) for error in run(leaving("skip")).exceptions] == [JumpError]
