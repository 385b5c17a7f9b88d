"""A failure that passes through a `finally` which pauses, and the retry after it."""

import threading

import pytest

from flowengine import Call, Retry, Signal, Sleep, UnsavableValue, current_visit, workflow
from flowengine.testing import execute_with_crashes


def test_a_retry_after_its_own_code_raised_goes_on_from_the_last_result(run, trace):
    problems = [KeyError(), KeyError()]

    def fetch():
        trace.append("fetch")
        return 7

    @workflow(retry=Retry(delay=0))
    def job():
        try:
            fetched = yield Call("fetch", fetch)
            if problems:
                raise problems.pop()
        finally:
            yield Sleep("nap", 60)
            yield Call("tidy", trace.append, "tidy")
        return fetched

    assert run(job()).raise_for_state().result == 7
    assert trace == ["fetch", "tidy", "tidy", "tidy"]


def test_a_retry_after_trouble_before_any_pause_starts_again_with_new_keys(run):
    problems, keys = [KeyError()], []

    def tidy():
        keys.append(current_visit().idempotency_key)

    @workflow(retry=Retry(delay=0))
    def job(answer):
        try:
            if problems:
                raise problems.pop()
        finally:
            yield Call("tidy", tidy)
        return answer

    assert run(job(42)).raise_for_state().result == 42
    assert len(keys) == len(set(keys)) == 2


def test_an_unsavable_local_runs_the_finally_blocks_and_loses_no_signal(engine, clock, trace):
    locks = 1

    @workflow
    def job():
        yield Call("book", trace.append, "book", undo=unbook)
        try:
            try:
                order = yield Signal("order")
                extra = [threading.Lock()] * locks
                yield Call("ship", trace.append, "ship")
                return order, extra
            except Exception:
                trace.append("hidden")
            finally:
                trace.append("plain")
        finally:
            yield Sleep("nap", 60)
            yield Call("tidy", trace.append, "tidy")

    def unbook(visit):
        trace.append("unbook")

    def a_day_later():
        engine.work(until_idle=True)
        clock.advance(days=1)
        engine.work(until_idle=True)
        return engine.get("run")

    engine.execute(job(), id="run")
    engine.signal("run", "order", "tea")
    with pytest.raises(UnsavableValue, match=r"pause 'ship'.*'extra'"):
        a_day_later().raise_for_state()
    assert trace == ["book", "plain", "tidy", "unbook"]

    trace.clear()
    locks = 0
    engine.retry("run")
    assert a_day_later().raise_for_state().result == ("tea", [])
    assert trace == ["book", "ship", "plain", "tidy"]


def test_a_clean_up_pause_that_needs_the_unsavable_local_is_left_too(trace):
    @workflow
    def job():
        try:
            lock = threading.Lock()
            try:
                yield Call("work", trace.append, "work")
            finally:
                yield Call("inner", trace.append, "inner")
                lock.locked()
        finally:
            yield Call("outer", trace.append, "outer")

    (error,) = execute_with_crashes(job(), repeat_steps=False).exceptions
    assert "pause 'work'" in str(error)
    assert trace == ["outer"]


def test_a_retry_goes_back_to_the_step_that_failed_in_a_handler(run):
    problems = [OSError()]

    def fall_back():
        if problems:
            raise problems.pop()
        return "cached"

    @workflow(retry=Retry(delay=0))
    def job():
        try:
            return (yield Call("parse", int, "x"))
        except ValueError:
            return (yield Call("fall back", fall_back))
        finally:
            yield Sleep("nap", 60)

    assert run(job()).raise_for_state().result == "cached"
