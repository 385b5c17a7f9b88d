"""What a workflow may pause on, and where it may stand: other steps, workflows, methods and flows."""

import dataclasses
import inspect
import threading
from datetime import timedelta

import anyio
import attrs
import pytest

from flowengine import (
    AnyOf,
    Call,
    DefinitionError,
    ExecuteState,
    FlowStepBase,
    ForEachStep,
    ParallelStep,
    Retry,
    SequenceStep,
    Signal,
    Sleep,
    StaticFlowService,
    StaticFlowStep,
    StepTimeout,
    current_visit,
    named,
    pause,
    workflow,
)
from tests.workflows.probes import Echo, note


def double(n):
    return 2 * n


async def triple(n):
    await anyio.sleep(0)
    return 3 * n


def flaky():
    if note("attempt", current_visit().attempt) < 3:
        raise ConnectionError
    return "through"


@attrs.define
class Scale(FlowStepBase):
    factor: int

    def do_execute(self):
        return self.factor * self.context["base"]


SHIP = StaticFlowService(Sleep("pack", 60), StaticFlowStep("send", lambda step: "sent"), name="ship")


@workflow
def slow_double(n):
    yield Sleep("nap", 60)
    return 2 * n


@workflow
def everything():
    current_visit().context.update(base=7, sizes=[1, 2])
    return [
        (yield Call("sync", double, 1)),
        (yield Call("async", triple, kwargs={"n": 1})),
        (yield Call("flaky", flaky, retry=Retry(attempts=3, delay=60))),
        (yield named("scale", Scale(2))),
        (yield ParallelStep("both", slow_double(4), Call("now", double, 5))),
        (yield SequenceStep("in turn", Sleep("first", 60), Call("second", double, 6))),
        (yield ForEachStep("each", "sizes", slow_double, limit=2)),
        (yield AnyOf("race", Signal("never"), Sleep("soon", 60))),
        (yield SHIP),
        (yield Call("skipped", double, 1, when=never)),
    ]


def never(context):
    return False


def test_any_step_can_be_yielded(run, trace):
    assert run(everything()).raise_for_state().result == [
        *(2, 3, "through", 14),
        *({"slow_double": 8, "now": 10}, {"first": None, "second": 12}),
        *([2, 4], ("soon", None), "sent", None),
    ]
    assert trace == ["attempt: 1", "attempt: 2", "attempt: 3"]


@workflow
async def gather(sizes, *, bonus=1):
    await anyio.sleep(0)
    doubled = [await pause(slow_double(size)) for size in sizes]
    named_ones = {size: await pause(Echo(f"echo-{size}", await triple(size))) for size in sizes if size > 1}
    return doubled, named_ones, bonus


def test_an_async_workflow_awaits_pauses_and_anything_else(run):
    assert run(gather([1, 2])).raise_for_state().result == ([2, 4], {2: 6}, 1)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_plain_code_between_pauses_does_not_block_the_event_loop(backend):
    @workflow
    def where():
        yield Call("a", double, 1)
        return threading.get_ident()

    assert anyio.run(where().execute_async, backend=backend).result != threading.get_ident()


@workflow
def factorial(n):
    yield Sleep("think", 60)
    return n * (yield from factorial(n - 1)) if n else 1


@workflow
def is_even(n):
    return n == 0 or (yield is_odd(n - 1))


@workflow
def is_odd(n):
    yield Sleep("think", 60)
    return n != 0 and (yield is_even(n - 1))


def test_a_workflow_may_call_itself(run):
    assert run(factorial(5)).raise_for_state().result == 120


def test_workflows_may_call_each_other(run):
    assert run(is_even(4)).raise_for_state().result is True


@workflow
def bottomless():
    yield bottomless()


def test_endless_recursion_fails_with_advice(run):
    assert "use a loop" in str(run(bottomless()).exceptions[0])


@workflow
def fill(basket):
    yield Sleep("walk", 60)
    basket.append("tea")
    yield Sleep("walk back", 60)
    return basket


@workflow
def shop():
    basket = []
    returned = yield fill(basket)
    yield Call("add", basket.append, "milk")
    yield Sleep("queue", 60)
    return basket, returned is basket


def test_a_caller_its_callee_and_its_steps_share_objects(run):
    assert run(shop()).raise_for_state().result == (["tea", "milk"], True)


@workflow
def spread(first, /, *rest, last=0, **named):
    yield Sleep("nap", 60)
    return first, rest, last, named


def test_every_kind_of_parameter_works(run):
    assert run(spread(1, 2, 3, extra=4)).raise_for_state().result == (1, (2, 3), 0, {"extra": 4})


def test_a_workflow_keeps_its_signature_and_checks_a_call_at_once():
    assert str(inspect.signature(spread)) == "(first, /, *rest, last=0, **named)"
    assert (spread.__name__, spread(1).name) == ("spread", "spread")
    with pytest.raises(TypeError, match=r"spread\(\) missing.*'first'"):
        spread()


def test_a_workflow_is_a_step_of_a_flow(run):
    flow = StaticFlowService(
        slow_double(2).with_options(into="n"),
        slow_double.as_flow().with_options(name="again", into="m"),
        StaticFlowStep("sum", lambda step: step.context["n"] + step.context["m"]),
        name="outer",
    )
    assert run(flow).raise_for_state().result == 12


def test_an_argument_that_the_context_lacks_is_named():
    (error,) = slow_double.as_flow().execute({}).exceptions
    assert isinstance(error, DefinitionError) and "needs 'n'" in str(error)


def test_one_call_serves_many_runs_at_once():
    @workflow
    def listen():
        return [(yield Signal("first")), (yield Signal("second"))]

    flow = listen()
    runs = [flow.start({}) for _ in range(3)]
    for topic in ("second", "first"):
        for n, one in enumerate(runs):
            one.signal(topic, n)
    assert [one.wait(30).result for one in runs] == [[0, 0], [1, 1], [2, 2]]


class Desk:
    """Not data, so each process has its own."""

    def __init__(self):
        self.lock = threading.Lock()
        self.__stamp = "ok"

    def sign(self, text):
        return f"{text} {self.__stamp}"

    @workflow
    def review(self, text):
        __draft = yield self.read(text)
        return (yield Call("sign", self.sign, __draft, retry=Retry()))

    @workflow
    def read(self, text):
        yield Sleep("read", 60)
        with self.lock:
            return text.upper()


class SeniorDesk(Desk):
    @workflow
    def review(self, text):
        yield Sleep("coffee", 60)
        return (yield super().review(text)) + "!"


@dataclasses.dataclass
class Order:
    total: int

    @workflow
    async def settle(self, fee):
        self.total += fee
        await pause(Sleep("bank", 60))
        return self

    @staticmethod
    @workflow
    def quote(total):
        return (yield Echo("think", total))

    @classmethod
    @workflow
    def create(cls, total):
        return cls((yield Echo("think", total)))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: Desk().review("a"), "A ok"),
        (lambda: SeniorDesk().review("a"), "A ok!"),
        (lambda: Order(5).settle(1), Order(6)),
        (lambda: Order.quote(3), 3),
        (lambda: Order.create(3), Order(3)),
    ],
    ids=["service", "super", "data", "static", "class"],
)
def test_a_method_can_be_a_workflow(make, expected, run):
    assert run(make()).raise_for_state().result == expected


@workflow
def patient():
    try:
        return (yield Signal("answer", timeout=timedelta(days=3)))
    except StepTimeout:
        return "no answer"


def test_a_timeout_is_raised_at_its_pause(run):
    assert run(patient()).raise_for_state().result == "no answer"


def test_events_name_the_steps_and_their_paths(clock):
    flow, seen = shop(), []
    flow.step_complete += lambda event: seen.append("/".join(event.path))
    assert flow.execute(clock=clock).state is ExecuteState.COMPLETE
    assert seen == ["fill/walk", "fill/walk back", "fill", "add", "queue"]


def key():
    return current_visit().idempotency_key


@workflow
def keys():
    found = set()
    for _ in range(3):
        found.add((yield Call("key", key)))
        yield Sleep("nap", 60)
    return len(found)


def test_each_pass_of_a_loop_has_its_own_idempotency_key(run):
    assert run(keys()).result == 3


def test_the_outline_shows_which_pause_may_follow_which():
    edges = {tuple(edge[:2]) for edge in keys().outline().edges}
    assert edges == {("key", "nap"), ("nap", "key")}
