"""`retry`, `when`, `into`, `on_error`, `optional` and `executor`."""

import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import timedelta
from multiprocessing import get_context

import pytest

from flowengine import Call, ForEachStep, ParallelStep, Retry, SequenceStep, current_visit
from tests.core.support import (
    CANCEL,
    COMPLETE,
    FAIL,
    JUMP,
    PATIENCE,
    Step,
    ends,
    failing,
    flaky,
    flow_of,
    kinds,
    listen,
    mark,
    messages,
    note,
    raising,
    trail,
    until,
)

AT_ONCE = Retry(attempts=3, delay=0)


@pytest.mark.parametrize(("failures", "state", "calls"), [(0, COMPLETE, 1), (2, COMPLETE, 3), (9, FAIL, 3)])
def test_attempts_counts_the_first(run, failures, state, calls):
    result = run(flaky("a", failures, retry=AT_ONCE))
    assert (result.state, result.context["a"], len(result.exceptions)) == (state, calls, state is FAIL)


def test_back_off_grows_to_its_limit(run, clock):
    began, times = clock.now(), []

    def body(_):
        times.append((clock.now() - began).total_seconds())
        raise ValueError

    retry = Retry(attempts=5, delay=timedelta(minutes=1), factor=2, max_delay=300, jitter=0)
    run(Step("a", body, retry=retry), clock=clock)
    assert times == [0, 60, 180, 420, 720]


def test_jitter_only_shortens_and_a_huge_attempt_does_not_overflow():
    waits = {Retry(attempts=None, jitter=0.5).wait_after(10**9, ValueError()) for _ in range(50)}
    assert len(waits) > 1
    assert all(30 <= wait <= 60 for wait in waits)


@pytest.mark.parametrize(
    ("on", "calls"),
    [(ValueError, 3), (KeyError, 1), ((KeyError, ValueError), 3), (lambda error: str(error) == "b", 1)],
)
def test_on_picks_the_exceptions_to_retry(run, on, calls):
    assert run(flaky("a", 9, retry=Retry(delay=0, on=on))).context["a"] == calls


def test_a_broken_predicate_is_reported_beside_the_failure(run):
    assert kinds(run(failing("a", retry=Retry(on=raising(KeyError()))))) == [ValueError, KeyError]


def test_attempts_share_saved_and_the_key_but_other_visits_do_not(run):
    keys = []

    def body(visit):
        keys.append(visit.idempotency_key)
        visit.saved.setdefault("attempts", []).append(visit.attempt)
        assert visit.attempt == 2
        return visit.saved["attempts"]

    step = Step("a", body, retry=AT_ONCE)
    flow = flow_of(step, ForEachStep("each", lambda _: list("xy"), lambda _: step))
    assert [run(flow).result for _ in range(2)] == [[[1, 2], [1, 2]]] * 2
    assert keys[::2] == keys[1::2]
    assert len(set(keys)) == 6


def test_a_failed_attempt_cannot_report_for_the_next(run):
    visits = []

    def body(visit):
        visits.append(visit)
        assert len(visits) == 2
        with pytest.raises(Exception, match="already ended"):
            visits[0].complete("stale")
        return "fresh"

    assert run(Step("a", body, retry=AT_ONCE)).result == "fresh"


@pytest.mark.parametrize(
    "block",
    [
        lambda *steps: SequenceStep("block", *steps, retry=AT_ONCE),
        lambda *steps: SequenceStep("block", *steps, keep_going=True, retry=AT_ONCE),
        lambda *steps: ParallelStep("block", *steps, retry=AT_ONCE),
        lambda *steps: ForEachStep("block", lambda _: steps, lambda step: step, retry=AT_ONCE),
        lambda *steps: flow_of(*steps, retry=AT_ONCE),
    ],
)
def test_retrying_a_block_reruns_only_what_did_not_complete(run, block):
    result = run(block(flaky("a", 0), flaky("b", 2), flaky("c", 0)))
    assert (result.state, result.context) == (COMPLETE, {"a": 1, "b": 3, "c": 1})


def test_when_skips_a_step(run):
    async def yes(context):
        return context["go"]

    flow = flow_of(mark("a", when=lambda context: not context["go"], into="a"), mark("b", when=yes))
    events = listen(flow.step_complete)
    assert run(flow, data={"go": True}).context == {"go": True, "trail": ["b"]}
    assert [(event.state, event.attempt) for event in events] == [(JUMP, 0), (COMPLETE, 1)]


def test_a_when_that_raises_fails_its_step(run):
    result = run(mark("a", when=lambda context: context["missing"]))
    assert (kinds(result), result.failures[0].path) == ([KeyError], ("a",))


def test_optional_goes_on_and_shows_only_in_the_events(run):
    flow = flow_of(failing("a", optional=True, into="a"), mark("b"))
    events = listen(flow.step_complete)
    result = run(flow)
    assert (result.state, result.exceptions, result.context) == (COMPLETE, (), {"trail": ["b"]})
    assert (events[0].state, str(events[0].exception)) == (FAIL, "a")


def test_on_error_stands_in_after_the_retries(run):
    handler = Step("handler", lambda step: f"saw {step.error}")
    flow = flow_of(flaky("a", 9, retry=AT_ONCE, on_error=handler, into="out"), mark("b"))
    events = listen(flow.step_complete)
    result = run(flow)
    assert (result.state, result.exceptions) == (COMPLETE, ())
    assert result.context == {"a": 3, "out": "saw a", "trail": ["b"]}
    assert ends(events) == [("a", FAIL), ("handler", COMPLETE), ("b", COMPLETE)]


def test_the_sub_steps_of_on_error_see_the_error(run):
    look = Step("look", lambda step: step.error)
    error = OSError()
    assert run(failing("a", error, on_error=SequenceStep("handler", look))).result == {"look": error}
    assert run(failing("a", error, on_error=mark("handler")), look).result is None


@pytest.mark.parametrize(
    ("handle", "state", "ran", "errors"),
    [
        (lambda step: step.jump("c"), COMPLETE, ["c"], []),
        (lambda step: step.skip_next(), COMPLETE, ["c"], []),
        (lambda step: step.finish(), COMPLETE, [], []),
        (lambda step: step.cancel(), CANCEL, [], ["a"]),
        (lambda step: step.fail(step.error), FAIL, [], ["a"]),
        (raising(OSError("worse")), FAIL, [], ["a", "worse"]),
    ],
)
def test_on_error_may_report_anything(run, handle, state, ran, errors):
    result = run(failing("a", on_error=Step("handler", handle)), mark("b"), mark("c"))
    assert (result.state, trail(result), messages(result)) == (state, ran, errors)


def test_an_optional_on_error_that_fails_lets_the_flow_go_on(run):
    result = run(SequenceStep("s", failing("a", on_error=failing("handler", optional=True)), mark("b")))
    assert (result.state, trail(result)) == (COMPLETE, ["b"])
    assert [str(error) for error in result.result["a"].exception.exceptions] == ["a", "handler"]


def test_an_on_error_that_is_skipped_handles_nothing(run):
    assert messages(run(failing("a", on_error=mark("handler", when=lambda _: False)))) == ["a"]


def test_a_flow_takes_options_too(run):
    flow = flow_of(failing("a"), on_error=Step("handler", lambda step: str(step.error)))
    result = run(flow)
    assert (result.state, result.result, flow.state) == (COMPLETE, "a", COMPLETE)


def test_call_passes_arguments_and_finds_its_visit(run):
    def plain(a, *, b):
        return current_visit().step_name, a, b

    async def awaited(a, *, b):
        return plain(a, b=b)

    calls = [Call(fn.__name__, fn, 1, kwargs={"b": 2}) for fn in (plain, awaited)]
    assert run(ParallelStep("p", *calls)).result == {"plain": ("plain", 1, 2), "awaited": ("awaited", 1, 2)}


def test_call_on_a_thread_pool(run):
    def where():
        return threading.current_thread().name[:4], current_visit().step_name

    with ThreadPoolExecutor(1, "pool") as pool:
        assert run(Call("a", where, executor=pool)).result == ("pool", "a")
        assert kinds(run(Call("a", int, "x", executor=pool))) == [ValueError]
    assert kinds(run(Call("a", where, executor=pool))) == [RuntimeError]


def test_call_on_a_process_pool(run):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert run(Call("a", os.getpid, executor=pool)).raise_for_state().result != os.getpid()


def test_a_cancel_waits_for_what_an_executor_has_begun_and_withdraws_the_rest(run):
    class Pool(ThreadPoolExecutor):
        def submit(self, *args):
            futures.append(super().submit(*args))
            return futures[-1]

    def work():
        until(lambda: len(futures) == 2)
        flow.cancel()
        until(lambda: any(future.cancelled() for future in futures))
        threading.Event().wait(0.02)
        note(current_visit(), "done")

    futures = []
    with Pool(1) as pool:
        call = Call("call", work, executor=pool, undo=lambda visit: note(visit, "undone"), timeout=PATIENCE)
        flow = flow_of(ForEachStep("each", lambda _: list("ab"), lambda _: call, limit=2))
        result = run(flow, data=None)
        assert (result.state, trail(result)) == (CANCEL, ["done", "undone"])
