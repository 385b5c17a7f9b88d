"""How a step ends, and where the flow goes next."""

import asyncio
import threading

import pytest

from flowengine import FlowError, ForEachStep, JumpError, ParallelStep, Retry, SequenceStep
from tests.core.support import (
    CANCEL,
    COMPLETE,
    FAIL,
    IDLE,
    JUMP,
    RUNNING,
    Step,
    ends,
    failing,
    flow_of,
    kinds,
    listen,
    mark,
    messages,
    raising,
    trail,
    until,
)


def jumper(name, target, **options):
    return Step(name, lambda step: step.jump(target), **options)


def test_an_empty_flow_completes(run):
    result = run()
    assert (result.state, result.result, result.exceptions) == (COMPLETE, None, ())


def test_a_returned_awaitable_is_awaited(run):
    async def work():
        return 7

    assert run(Step("a", lambda _: work())).result == 7


def test_the_first_report_stands(run):
    def body(visit):
        visit.complete("first")
        visit.fail(ValueError())
        visit.cancel()
        return "returned"

    result = run(Step("a", body))
    assert (result.state, result.result) == (COMPLETE, "first")


@pytest.mark.parametrize("report", ["complete", "finish", "jump", "skip_next", "defer"])
def test_raising_fails_the_step_even_after_a_report(run, report):
    def body(visit):
        getattr(visit, report)()
        raise ValueError("late")

    result = run(Step("a", body), mark("b"))
    assert (result.state, messages(result), trail(result)) == (FAIL, ["late"], [])


def test_fail_reports_the_exception(run):
    error = KeyError("k")
    assert run(Step("a", lambda step: step.fail(error)), mark("b")).exceptions == (error,)


@pytest.mark.parametrize("wrong", ["text", None, ValueError])
def test_fail_without_an_exception_still_fails(run, wrong):
    assert "fail() takes an exception" in messages(run(Step("a", lambda step: step.fail(wrong))))[0]


@pytest.mark.parametrize("options", [{}, {"timeout": 30}, {"inline": True}])
@pytest.mark.parametrize("kind", [StopIteration, StopAsyncIteration, asyncio.CancelledError, TimeoutError])
def test_exceptions_that_python_treats_specially_are_plain_failures(run, kind, options):
    error = kind()
    result = run(failing("a", error, **options))
    assert (result.state, result.exceptions) == (FAIL, (error,))


def test_cancel_ends_the_whole_run(run):
    inner = SequenceStep("inner", Step("stop", lambda step: step.cancel()), mark("b"), optional=True)
    result = run(inner, mark("c"))
    assert (result.state, result.exceptions, trail(result)) == (CANCEL, (), [])


def test_finish_ends_the_nearest_flow(run):
    never = mark("never")
    inner = flow_of(SequenceStep("part", Step("enough", lambda step: step.finish(5))), never, into="inner")
    result = run(inner, mark("after"))
    assert (result.state, result.context["inner"], trail(result)) == (COMPLETE, 5, ["after"])
    assert never.state is IDLE


def test_the_result_is_that_of_the_last_step_that_completed(run):
    assert run(mark("a"), failing("b")).result == "a"
    assert run(mark("a"), jumper("b", None), failing("c", optional=True)).result == "a"


def test_a_deferred_step_runs_until_its_report(run):
    step = Step("a", lambda visit: threading.Thread(target=report, args=[visit.defer()]).start())
    seen = []

    def report(visit):
        seen.append(step.state)
        visit.jump("c")

    assert trail(run(step, mark("b"), mark("c"))) == ["c"]
    assert seen == [RUNNING]


@pytest.mark.parametrize("order", [("defer", "complete"), ("complete", "defer")])
def test_a_report_made_before_a_deferring_step_returns_is_kept(run, order):
    assert run(Step("a", lambda step: [getattr(step, name)() for name in order])).state is COMPLETE


def test_a_report_after_the_end_mentions_defer(run):
    visit = run(Step("a", lambda visit: visit)).result
    with pytest.raises(FlowError, match=r"'a'.*defer\(\)"):
        visit.complete()


def test_a_report_after_a_cancel_is_ignored(run):
    visits = []
    flow = flow_of(Step("a", lambda visit: visits.append(visit.defer())))
    threading.Thread(target=lambda: (until(lambda: visits), flow.cancel())).start()
    assert run(flow, data=None).state is CANCEL
    visits[0].complete()
    assert (visits[0].cancelled, flow.steps[0].state) == (True, CANCEL)


def test_the_jumping_step_and_those_passed_over_fire_their_events(run):
    flow = flow_of(jumper("a", "c"), mark("b"), mark("c"))
    events = listen(flow.step_complete)
    run(flow)
    assert ends(events) == [("a", JUMP), ("b", JUMP), ("c", COMPLETE)]
    assert [event.attempt for event in events] == [1, 0, 1]


def test_a_jump_with_no_name_skips_only_the_step(run):
    result = run(jumper("a", None, into="a"), mark("b"))
    assert result.context == {"trail": ["b"]}


@pytest.mark.parametrize(("report", "state"), [("complete", COMPLETE), ("jump", JUMP), (None, COMPLETE)])
def test_next_flow_names_the_step_to_go_to(run, report, state):
    def body(visit):
        visit.next_flow = "c"
        if report:
            getattr(visit, report)()

    step = Step("a", body)
    assert (trail(run(step, mark("b"), mark("c"))), step.state) == (["c"], state)


def test_skip_next_stays_within_its_list(run):
    assert trail(run(SequenceStep("s", Step("a", lambda step: step.skip_next())), mark("b"))) == ["b"]


@pytest.mark.parametrize(
    "enclose",
    [
        lambda step: SequenceStep("block", step, mark("sibling")),
        lambda step: flow_of(step, mark("sibling"), name="block"),
        lambda step: ParallelStep("block", step, Step("sibling", lambda _: None)),
        lambda step: ForEachStep("block", lambda _: [step, mark("sibling")], lambda item: item),
    ],
)
def test_a_jump_may_leave_its_block(run, enclose):
    block = enclose(jumper("leave", "there"))
    assert (trail(run(block, mark("between"), mark("there"))), block.state) == (["there"], JUMP)


def test_a_jump_takes_the_nearest_step_of_that_name(run):
    inner = SequenceStep("inner", jumper("go", "x"), mark("skipped"), mark("x"))
    assert trail(run(inner, mark("between"), mark("x"))) == ["x", "between", "x"]


@pytest.mark.parametrize("target", ["nowhere", "first", "go", "hidden", "", 3, ["last"]])
def test_a_wrong_target_fails_and_names_the_valid_ones(run, target):
    result = run(mark("first"), jumper("go", target), SequenceStep("block", mark("hidden")), mark("last"))
    assert (kinds(result), trail(result)) == ([JumpError], ["first"])
    assert messages(result)[0].endswith("the steps ahead are 'block', 'last'")


def test_no_option_hides_a_wrong_jump(run):
    hiding = {"retry": Retry(delay=0), "optional": True, "on_error": mark("handler")}
    both = ParallelStep("both", jumper("go", "nowhere", **hiding), failing("other"))
    flow = flow_of(SequenceStep("outer", both, mark("next"), keep_going=True, **hiding))
    started = listen(flow.step_started)
    result = run(flow)
    assert (kinds(result), trail(result)) == ([JumpError, ValueError], [])
    assert {event.attempt for event in started} == {1}


def test_raise_for_state(run):
    assert run(mark("a")).raise_for_state().result == "a"
    with pytest.raises(KeyError):
        run(Step("a", raising(KeyError()))).raise_for_state()
    with pytest.raises(ExceptionGroup) as group:
        run(ParallelStep("p", failing("a"), failing("b"))).raise_for_state()
    assert [str(error) for error in group.value.exceptions] == ["a", "b"]
    with pytest.raises(FlowError, match="CANCEL"):
        run(Step("a", lambda step: step.cancel())).raise_for_state()


@pytest.mark.parametrize("options", [{}, {"into": "n"}, {"timeout": 30}])
def test_a_coroutine_that_an_async_step_returns_is_awaited_too(run, options):
    class Pool:
        def __await__(self):
            yield from ()
            return self

    async def connect():
        return await Pool()

    async def forgets_to_await(_):
        return connect()

    assert isinstance(run(Step("a", forgets_to_await, **options)).result, Pool)


def test_skip_next_keeps_the_returned_result(run):
    assert run(Step("a", lambda step: step.skip_next() or 5, into="n"), mark("b")).context == {"n": 5}
