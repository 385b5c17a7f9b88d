"""Runs, and the `self` of a step."""

import copy
import gc
import threading
import weakref
from dataclasses import dataclass

import anyio
import attrs
import pytest

from flowengine import (
    FlowBusy,
    FlowError,
    FlowService,
    FlowStepBase,
    ParallelStep,
    Retry,
    Signal,
    current_visit,
)
from tests.core.support import (
    CANCEL,
    COMPLETE,
    FAIL,
    IDLE,
    PATIENCE,
    RUNNING,
    WAITING,
    Step,
    failing,
    flow_of,
    listen,
    mark,
    messages,
    trail,
    until,
)


def test_data_is_copied_and_the_flows_own_context_is_left_alone():
    flow, data = flow_of(mark("a")), {"n": 1}
    assert flow.execute(data).context == {"n": 1, "trail": ["a"]}
    assert (data, flow.context) == ({"n": 1}, {})


def test_the_own_run_uses_the_flows_context_and_can_run_again(run):
    flow = flow_of(mark("a"))
    assert flow.state is IDLE
    first, second = run(flow, data=None), run(flow, data=None)
    assert (flow.context["trail"], flow.state) == (["a", "a"], COMPLETE)
    assert first.id != second.id


def test_there_is_one_own_run_at_a_time(run):
    flow = flow_of(Signal("go", when=lambda context: "alone" not in context))
    started = flow.start()
    with pytest.raises(FlowBusy, match="pass data"):
        run(flow, data=None)
    assert run(flow, data={"alone": True}).state is COMPLETE
    with pytest.raises(TimeoutError):
        flow.wait_for_complete(timeout=0.01)
    flow.signal("go", 1)
    assert flow.wait_for_complete(PATIENCE) is started.wait()
    assert (started.state, started.wait().result) == (COMPLETE, 1)


def test_a_started_run_is_cancelled_alone():
    flow = flow_of(Signal("go"))
    one, two = flow.start({}), flow.start({})
    until(lambda: one.state is two.state is WAITING)
    one.cancel()
    two.signal("go")
    assert (one.wait(PATIENCE).state, two.wait(PATIENCE).state, flow.state) == (CANCEL, COMPLETE, COMPLETE)


def test_a_snapshot_shows_a_run_that_is_going():
    started = flow_of(mark("a"), Signal("go")).start({})
    until(lambda: started.state is WAITING)
    now = started.snapshot()
    started.signal("go")
    assert (now.state, now.result, trail(now), now.waiting_for) == (WAITING, "a", ["a"], ("go",))
    assert started.wait(PATIENCE) is started.snapshot()


def test_states_show_the_latest_run(run):
    look = Step("look", lambda step: (flow.state, look.state, step.context["needed"]))
    flow = flow_of(look, mark("b"))
    run(flow, data={"needed": 1})
    run(flow)
    assert (flow.state, look.state, flow.steps[1].state) == (FAIL, FAIL, IDLE)
    flow = flow_of(look)
    assert (run(flow, data={"needed": 1}).result, look.fail_exception) == ((RUNNING, RUNNING, 1), None)


def test_waiting_for_a_run_that_never_began_is_an_error():
    with pytest.raises(FlowError, match=r"start\(\)"):
        flow_of().wait_for_complete()


@pytest.mark.parametrize("options", [{}, {"timeout": PATIENCE}])
def test_a_step_that_waits_for_its_own_run_fails(run, options):
    flow = flow_of(Step("a", lambda _: flow.wait_for_complete(), **options))
    assert "for ever" in messages(run(flow, data=None))[0]


def test_the_handler_of_a_runs_end_may_wait_for_it(run):
    flow, seen = flow_of(mark("a")), []
    flow.flow_execute_complete += lambda _: seen.append(flow.wait_for_complete())
    assert [run(flow, data=None)] == seen


def test_waiting_on_the_loop_that_runs_the_flow_is_an_error(loop):
    flow = flow_of(Signal("go"))

    async def main():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(flow.execute_async)
            await anyio.wait_all_tasks_blocked()
            with pytest.raises(FlowError, match="for ever"):
                flow.wait_for_complete()
            flow.signal("go")

    loop(main)
    assert flow.wait_for_complete().state is COMPLETE


def test_runs_on_many_threads_do_not_see_each_other():
    everyone = threading.Barrier(20, timeout=PATIENCE)

    class Echo(FlowStepBase):
        def do_execute(self):
            everyone.wait()
            return self.context["n"], self.run_id

    flow = flow_of(Echo())
    runs = [flow.start({"n": n}) for n in range(20)]
    assert [run.wait(PATIENCE).result for run in runs] == [(n, run.id) for n, run in enumerate(runs)]


def test_self_reaches_its_own_run_from_a_task_that_runs_share(loop):
    callbacks, results = [], {}

    class Ask(FlowStepBase):
        async def do_execute(self):
            self.defer()
            callbacks.append(self.answer)

        def answer(self):
            self.complete(self.context["n"])

    flow = flow_of(Ask())

    async def execute(n):
        results[n] = (await flow.execute_async({"n": n})).result

    async def main():
        async with anyio.create_task_group() as tasks:
            for n in range(5):
                tasks.start_soon(execute, n)
            await anyio.wait_all_tasks_blocked()
            for callback in callbacks:
                callback()

    loop(main)
    assert results == {n: n for n in range(5)}


class Counting(FlowStepBase):
    def do_execute(self):
        self.count += 1
        return self.step_name


class OwnInit(Counting):
    def __init__(self, count):
        self.count = count


class Slotted(OwnInit):
    __slots__ = ("count",)


@attrs.define
class Defined(Counting):
    count: int = attrs.field(validator=attrs.validators.instance_of(int))


@dataclass
class Data(Counting):
    count: int


@dataclass(slots=True)
class SlottedData(Counting):
    count: int


@pytest.mark.parametrize("cls", [OwnInit, Slotted, Defined, Data, SlottedData])
def test_any_kind_of_subclass_works_and_keeps_its_attributes(run, cls):
    step = cls(10)
    assert (run(step).result, run(step).result, step.count) == (cls.__name__, cls.__name__, 12)
    twin = step.with_options(name="twin", retry=Retry())
    assert (run(twin).result, twin.count, step.count) == ("twin", 13, 12)
    clone = copy.copy(step)
    assert (clone.state, run(clone).state, clone.count, step.count) == (IDLE, COMPLETE, 13, 12)


def test_a_frozen_step_and_a_step_name_attribute(run):
    @attrs.frozen
    class Greet(FlowStepBase):
        step_name = "hello"
        whom: str

        def do_execute(self):
            return f"{self.step_name} {self.whom}"

    assert run(Greet("you"), Greet("me").with_options(name="hi")).result == "hi me"
    assert run(Greet("you")).result == "hello you"


def test_a_flow_subclass_needs_no_super_call(run):
    @attrs.define
    class Letters(FlowService):
        letters: str

        def create_steps(self):
            return map(mark, self.letters)

    flow = Letters("ab")
    assert (trail(run(flow, data=None)), flow.name, len(flow.steps)) == (["a", "b"], "Letters", 2)


def test_a_configured_copy_of_a_flow_is_its_own(run):
    flow = flow_of(mark("a"))
    heard = listen(flow.step_complete)
    twin = flow.with_options(name="twin")
    twin.add_step(failing("b"))
    only_twin = listen(twin.step_complete)
    assert (run(flow).state, run(twin).state, flow.state, twin.name) == (COMPLETE, FAIL, COMPLETE, "twin")
    assert (len(heard), len(only_twin)) == (3, 2)


def test_a_step_added_during_a_run_waits_for_the_next(run):
    flow = flow_of(Step("grow", lambda _: len(flow.steps) == 1 and flow.add_step(mark("new"))))
    assert (trail(run(flow)), trail(run(flow))) == ([], ["new"])


def test_the_context_is_only_there_while_running():
    with pytest.raises(FlowError, match="do_execute"):
        OwnInit(0).context  # noqa: B018
    flow_of(mark("a")).execute()
    with pytest.raises(FlowError, match="inside a step"):
        current_visit()


def test_a_step_may_run_another_flow(run):
    def outer(visit):
        inner = flow_of(ParallelStep("p", mark("a"), mark("b"))).execute({})
        return sorted(trail(inner)), current_visit() is visit

    assert run(Step("outer", outer)).result == (["a", "b"], True)


def test_a_flow_keeps_only_its_latest_run(run):
    class Big:
        pass

    flow, big = flow_of(mark("a"), ParallelStep("p", mark("b"), mark("c"))), Big()
    gone = weakref.ref(big)
    run(flow, data={"big": big})
    del big
    run(flow)
    gc.collect()
    assert gone() is None
