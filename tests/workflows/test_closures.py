"""Workflows defined inside a function, as in a test or a `main()`, beside its variables and helpers."""

from dataclasses import dataclass

import pytest

from flowengine import Call, DefinitionError, Signal, Sleep, pause, workflow


def test_a_workflow_uses_the_variables_helpers_and_imports_around_it(run):
    import math

    calls = []

    def triple(n):
        calls.append(n)
        return 3 * n

    @workflow
    def job(n):
        seen = calls
        n = yield Call("triple", triple, n)
        yield Sleep("nap", 60)
        yield Call("append", calls.append, n)
        seen.append("end")
        return math.isqrt(n)

    assert run(job(3)).raise_for_state().result == 3
    assert calls == [3, 9, "end"]


def test_local_workflows_nest_and_recurse_in_any_order_of_definition(run):
    @workflow
    async def job():
        return await pause(factorial(4))

    @workflow
    def factorial(n):
        yield Sleep("nap", 60)
        return n * (yield factorial(n - 1)) if n else 1

    assert run(job()).raise_for_state().result == 24


def test_a_local_class_has_workflows_and_saved_instances(run):
    rate = 2

    @dataclass
    class Order:
        total: int

        @workflow
        def doubled(self):
            twin = Order(self.total * rate)
            yield Sleep("nap", 60)
            return twin

    assert run(Order(4).doubled()).raise_for_state().result == Order(8)


def test_a_nonlocal_is_not_saved_or_put_back(run):
    count = 0

    def bump():
        nonlocal count
        count += 10

    @workflow
    def job():
        nonlocal count
        count += 1
        yield Call("bump", bump)
        yield Sleep("nap", 60)
        count += 1

    run(job()).raise_for_state()
    assert count == 12


def test_an_assert_that_pytest_has_rewritten_still_works(run):
    @workflow
    def job(expected):
        assert expected
        found = yield Call("abs", abs, -1)
        assert found == expected

    assert isinstance(run(job(2)).exceptions[0], AssertionError)


def test_a_factory_may_share_functions_that_need_none_of_its_variables(run):
    def make(unused):
        def double(n):
            return 2 * n

        @workflow
        def job():
            return (yield Call("double", double, 2))

        return job

    assert run(make(0)()).raise_for_state().result == 4


def test_a_second_definition_never_takes_over_runs_with_other_variables(engine):
    def start(limit):
        @workflow
        def job():
            yield Signal("go")
            return limit

        return engine.start(job())

    start(1)
    start(1)
    with pytest.raises(DefinitionError, match="another 'limit'"):
        start(2)


def test_data_that_a_run_puts_in_a_shared_variable_stays_its_own(engine, clock):
    latest = remembered = None

    def remember(order):
        nonlocal remembered
        remembered = order

    @workflow
    def job(number):
        nonlocal latest
        first = latest = [number]
        second = [number]
        remember(second)
        yield Sleep("nap", 60)
        yield Sleep("another", 60)
        return first, second, bool(latest and remembered)

    ids = [engine.execute(job(number)).id for number in range(2)]
    for _ in range(2):
        clock.advance(days=1)
        engine.work(until_idle=True)
    assert [engine.get(id).result for id in ids] == [([0], [0], True), ([1], [1], True)]
