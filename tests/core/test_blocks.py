"""Sequences, parallel blocks, steps for each item and nested flows."""

import threading
import weakref

import anyio
import pytest

from flowengine import (
    DefinitionError,
    Failure,
    FlowStepBase,
    ForEachStep,
    ParallelStep,
    Retry,
    SequenceStep,
)
from tests.core.support import (
    CANCEL,
    COMPLETE,
    FAIL,
    IDLE,
    PATIENCE,
    Step,
    failing,
    flow_of,
    forever,
    kinds,
    listen,
    mark,
    messages,
    trail,
    undoable,
)


def each(name, *steps, **options):
    return ForEachStep(name, lambda _: steps, lambda step: step, **options)


@pytest.mark.parametrize(("block", "empty"), [(SequenceStep, {}), (ParallelStep, {}), (each, [])])
def test_an_empty_block_completes(run, block, empty):
    assert run(block("block")).raise_for_state().result == empty


@pytest.mark.parametrize("block", [SequenceStep, ParallelStep])
def test_results_omit_skipped_steps_and_hold_optional_failures(run, block):
    error = OSError()
    steps = mark("a"), mark("b", when=lambda _: False), failing("c", error, optional=True)
    assert run(block("block", *steps)).result == {"a": "a", "c": Failure(("block", "c"), error)}


def test_a_sequence_stops_at_a_failure_unless_it_keeps_going(run):
    steps = failing("a"), mark("b"), failing("c")
    stopped, went_on = run(SequenceStep("s", *steps)), run(SequenceStep("s", *steps, keep_going=True))
    assert (messages(stopped), trail(stopped)) == (["a"], [])
    assert (messages(went_on), trail(went_on)) == (["a", "c"], ["b"])


@pytest.mark.parametrize("block", [ParallelStep, each])
def test_every_exception_is_collected_in_step_order(run, block):
    second = failing("second")
    second_ended = threading.Event()
    second.execute_complete += lambda _: second_ended.set()

    def first(_):
        assert second_ended.wait(PATIENCE)
        raise ValueError("first")

    result = run(block("block", Step("first", first), ParallelStep("inner", second), mark("ok"), limit=3))
    assert (messages(result), trail(result)) == (["first", "second"], ["ok"])


def test_sync_steps_are_not_bound_by_a_shared_pool(run):
    everyone = threading.Barrier(60, timeout=PATIENCE)
    assert (
        run(ParallelStep("p", *(Step(str(n), lambda _: everyone.wait()) for n in range(60)))).state
        is COMPLETE
    )


@pytest.mark.parametrize("block", [ParallelStep, each])
def test_limit_is_reached_and_never_passed(run, block):
    three = threading.Barrier(3, timeout=PATIENCE)

    def body(visit):
        busy = visit.context.modify("busy", lambda n: n + 1, default=0)
        three.wait()
        visit.context.modify("busy", lambda n: n - 1)
        assert busy <= 3

    assert run(block("block", *(Step(str(n), body) for n in range(12)), limit=3)).exceptions == ()


@pytest.mark.parametrize("block", [ParallelStep, each])
def test_fail_fast_cancels_the_rest(run, block):
    slow, queued = Step("slow", forever), mark("queued")
    result = run(block("block", slow, failing("bad"), queued, limit=2, fail_fast=True))
    assert (result.state, messages(result), slow.state, queued.state) == (FAIL, ["bad"], CANCEL, IDLE)


def test_fail_fast_ignores_a_handled_failure(run):
    block = ParallelStep("p", failing("a", optional=True), mark("b"), limit=1, fail_fast=True)
    assert trail(run(block).raise_for_state()) == ["b"]


def test_items_give_results_in_their_order(run):
    async def slower_first(visit, n):
        await anyio.sleep((3 - n) / 500)
        return 6 // n

    def make(n):
        return Step("divide", lambda visit: slower_first(visit, n), optional=True, when=lambda _: n != 2)

    flow = flow_of(ForEachStep("each", "numbers", make, limit=None))
    events = listen(flow.step_complete)
    failure, *rest = run(flow, data={"numbers": range(4)}).result
    assert (failure.path, failure.index, type(failure.exception)) == (
        ("each", "divide"),
        0,
        ZeroDivisionError,
    )
    assert rest == [6, None, 2]
    assert {(event.index, event.total) for event in events[:-1]} == {(0, 4), (1, 4), (2, 4), (3, 4)}


def test_items_are_listed_once(run):
    def make(item):
        return Step("grow", lambda step: step.context["items"].append(item))

    assert run(ForEachStep("each", "items", make), data={"items": [1, 2]}).context["items"] == [1, 2, 1, 2]


def test_items_may_come_from_a_generator_or_an_async_function(run):
    async def listing(_):
        return (letter for letter in "ab")

    assert run(ForEachStep("each", listing, mark)).result == ["a", "b"]


@pytest.mark.parametrize("data", [{}, {"items": "text"}, {"items": 5}, {"items": None}])
def test_wrong_items_fail_the_step_by_name(run, data):
    result = run(ForEachStep("each", "items", mark), data=data)
    assert kinds(result) == [DefinitionError]
    assert "'each'" in messages(result)[0]


def test_an_item_whose_step_cannot_be_made_fails_alone(run):
    result = run(ForEachStep("each", lambda _: list("abc"), lambda item: {"a": None, "c": mark("c")}[item]))
    assert (kinds(result), trail(result)) == ([DefinitionError, KeyError], ["c"])
    assert [failure.index for failure in result.failures] == [0, 1]


@pytest.mark.parametrize("limit", [1, 4])
def test_only_limit_steps_are_alive(run, limit):
    alive = weakref.WeakSet()

    class Item(FlowStepBase):
        def __init__(self, _):
            alive.add(self)

        async def do_execute(self):
            await anyio.sleep(0)
            return len(alive)

    assert max(run(ForEachStep("each", lambda _: range(200), Item, limit=limit)).result) <= limit


def test_a_long_flow_and_many_items_run(run):
    steps = [Step(str(n), lambda _: 1, inline=True) for n in range(10_000)]
    assert sum(run(*steps, each("each", *steps)).result) == 10_000


def test_a_nested_flow_shares_the_context_and_tells_both_audiences(run):
    inner = flow_of(mark("a"), name="inner")
    outer = flow_of(inner, mark("b"))
    heard_inside, heard_outside = listen(inner.step_complete), listen(outer.step_complete)
    endings = listen(inner.flow_execute_complete)
    assert (trail(run(outer)), inner.context, inner.state) == (["a", "b"], {}, COMPLETE)
    assert [event.path for event in heard_inside] == [("inner", "a")]
    assert [event.path for event in heard_outside] == [("inner", "a"), ("inner",), ("b",)]
    assert [(ending.state, ending.result) for ending in endings] == [(COMPLETE, "a")]


WRAPPERS = {
    "flow": flow_of,
    "sequence": lambda step: SequenceStep("s", step),
    "parallel": lambda step: ParallelStep("p", step, Step("other", lambda _: None, inline=True)),
    "timed items": lambda step: each("each", step, timeout=PATIENCE * 2),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_every_kind_of_block_nests_to_the_limit(run, wrap):
    async def pause(_):
        await anyio.sleep(0)

    step = SequenceStep("core", undoable("a"), Step("pause", pause), failing("b"))
    for _ in range(148):
        step = wrap(step)
    result = run(step, mark("never"))
    assert (messages(result), trail(result), len(result.failures[0].path)) == (["b"], ["a", "-a"], 150)
    assert "nested over 150 deep" in messages(run(wrap(step), mark("never")))[0]


def test_a_flow_that_makes_itself_fails_at_once_whatever_its_options(run):
    flow = flow_of(
        ForEachStep("again", lambda _: list("ab"), lambda _: flow, retry=Retry(delay=0), optional=True)
    )
    assert "contains itself" in messages(run(flow))[0]


def test_a_parallel_block_that_makes_itself_fails_before_it_fills_the_memory(run, monkeypatch):
    monkeypatch.setattr("flowengine.core.fan_out.MAX_INNER_BLOCKS", 100)  # the real limit takes seconds

    async def two(_):
        return "a", "b"

    def again(_):
        return ForEachStep("again", two, again, limit=2, optional=True)

    assert "contains itself" in messages(run(again(None)))[0]


def test_items_may_come_from_an_async_generator(run):
    async def pages(_):
        for name in "ab":
            await anyio.sleep(0)
            yield name

    assert run(ForEachStep("each", pages, mark)).result == ["a", "b"]
