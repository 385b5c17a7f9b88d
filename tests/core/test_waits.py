from datetime import UTC, datetime, timedelta
from time import monotonic

import anyio
import pytest

from flowengine import (
    AnyOf,
    Cron,
    DefinitionError,
    FlowError,
    ForEachStep,
    ParallelStep,
    Retry,
    Signal,
    Sleep,
    StepTimeout,
    Until,
    Wait,
    WaitFor,
)
from flowengine.testing import FakeClock
from tests.core.support import (
    COMPLETE,
    JUMP,
    PATIENCE,
    WAITING,
    Step,
    flow_of,
    kinds,
    mark,
    messages,
    trail,
    until,
)


def at(text):
    return datetime.fromisoformat(text)


def test_a_sleep_takes_real_time(run):
    began = monotonic()
    assert run(Sleep("nap", 0.03)).state is COMPLETE
    assert monotonic() - began >= 0.029


def test_waits_move_a_fake_clock(run, clock):
    began = clock.now()
    waits = (
        Sleep("days", timedelta(days=30)),
        Sleep("computed", lambda context: context["seconds"]),
        Until("past", began),
    )
    assert run(*waits, data={"seconds": 1.5}, clock=clock).state is COMPLETE
    assert clock.now() - began == timedelta(days=30, seconds=1.5)
    run(Until("then", lambda _: at("2040-01-01T00:00+02:00")), clock=clock)
    assert clock.now() == at("2039-12-31T22:00Z")


def test_sleeps_side_by_side_overlap(run, clock):
    began = clock.now()
    run(ForEachStep("each", lambda _: [30, 10, 20], lambda s: Sleep("nap", s), limit=None), clock=clock)
    assert clock.now() - began == timedelta(seconds=30)


@pytest.mark.parametrize(
    ("expr", "start", "ticks"),
    [
        ("0 9 * * MON", "2030-01-07T08:00Z", ["2030-01-14T08:00Z", "2030-01-21T08:00Z"]),
        ("30 2 * * *", "2030-10-26T12:00Z", ["2030-10-27T00:30Z", "2030-10-28T01:30Z"]),
        ("30 2 * * *", "2030-10-27T01:10Z", ["2030-10-28T01:30Z"]),
        ("30 2 * * *", "2030-03-30T12:00Z", ["2030-03-31T01:00Z", "2030-04-01T00:30Z"]),
    ],
    ids=["on a tick", "a repeated time", "inside the repeated hour", "a skipped time"],
)
def test_cron_waits_for_the_next_tick(run, expr, start, ticks):
    clock = FakeClock(at(start))
    for tick in ticks:
        run(Cron("tick", expr, "Europe/Paris"), clock=clock)
        assert clock.now() == at(tick)


@pytest.mark.parametrize(
    "wait", [Sleep("w", lambda _: -1), Until("w", lambda _: datetime(2030, 1, 1)), Signal("w", lambda _: "")]
)
def test_a_wrong_computed_value_fails_the_wait(run, wait):
    result = run(wait)
    assert kinds(result) == [DefinitionError]
    assert "'w'" in messages(result)[0]


def test_signals_are_kept_in_order_and_taken_once(run):
    flow = flow_of(Signal("first", "topic", into="a"), Signal("topic", into="b"))
    for payload in 1, 2, 3:
        flow.signal("topic", payload)
    assert run(flow, data=None).context == {"a": 1, "b": 2}


def test_a_signal_reaches_a_wait_beside_the_sender(run):
    wait = Signal("go")

    def send(_):
        until(lambda: wait.state is WAITING)
        flow.signal("go", 7)

    flow = flow_of(ParallelStep("p", wait, Step("send", send)))
    assert run(flow, data=None).result == {"go": 7, "send": None}


def test_each_started_run_has_its_own_signals():
    flow = flow_of(Signal("go", lambda context: context["topic"]))
    one, two = flow.start({"topic": "t"}), flow.start({"topic": "t"})
    until(lambda: one.state is two.state is WAITING)
    with pytest.raises(FlowError, match=r"start\(data\)"):
        flow.signal("t")
    two.signal("t", 2)
    assert (two.wait(PATIENCE).result, one.state) == (2, WAITING)
    one.signal("t", 1)
    assert one.wait(PATIENCE).result == 1


def test_a_signal_times_out_and_a_retry_waits_afresh(run, clock):
    began = clock.now()
    result = run(Signal("go", timeout=timedelta(days=7), retry=Retry(attempts=2, delay=0)), clock=clock)
    assert (kinds(result), clock.now() - began) == ([StepTimeout], timedelta(days=14))


def test_a_signal_times_out_on_the_real_clock(run):
    assert kinds(run(Signal("go", timeout=0.01))) == [StepTimeout]


@pytest.mark.parametrize("step", [Signal("go"), ParallelStep("p", Signal("go"), mark("a"))])
def test_a_signal_that_nothing_can_send_fails(step):
    assert "start(data)" in messages(flow_of(step).execute({}))[0]


def test_any_of_takes_the_earliest_signal_and_losers_consume_nothing(run):
    race = AnyOf("race", Signal("a"), AnyOf("inner", Signal("b"), Sleep("late", PATIENCE)), into="won")
    flow = flow_of(race, Signal("a"))
    flow.signal("b", "early")
    flow.signal("a", "kept")
    result = run(flow, data=None)
    assert (result.context["won"], result.result) == (("inner", ("b", "early")), "kept")
    assert [step.state for step in race.steps] == [JUMP, COMPLETE]


def test_any_of_takes_the_earliest_deadline(run, clock):
    race = AnyOf(
        "race", Signal("a"), Sleep("long", 9), Sleep("short", 5), Sleep("off", 1, when=lambda _: False)
    )
    assert run(race, clock=clock).result == ("short", None)
    result = run(AnyOf("race", Signal("a", timeout=1), Sleep("long", 9)), mark("never"), clock=clock)
    assert (kinds(result), result.failures[0].path, trail(result)) == ([StepTimeout], ("race", "a"), [])


def test_a_wait_of_ones_own(run, clock):
    class Vote(Wait):
        def wait_for(self, context, now):
            return WaitFor("vote", now + timedelta(days=1))

        def received(self, payload):
            return payload or "abstained"

    flow = flow_of(Vote("first", into="first"), Vote("second"))
    flow.signal("vote", "yes")
    result = run(flow, data=None, clock=clock)
    assert (result.context["first"], result.result) == ("yes", "abstained")


def test_a_fake_clock_needs_a_zone_and_never_goes_back():
    with pytest.raises(DefinitionError, match="naive"):
        FakeClock(datetime(2030, 1, 1))
    with pytest.raises(ValueError, match="cannot go back"):
        FakeClock(datetime(2030, 1, 1, tzinfo=UTC)).advance(seconds=-1)


@pytest.mark.parametrize(
    "never",
    [Sleep("never", timedelta.max), Until("never", datetime.max.replace(tzinfo=UTC)), Sleep("never", 1e300)],
)
def test_the_largest_times_mean_never(run, clock, never):
    assert run(AnyOf("race", never, Sleep("soon", 5)), clock=clock).result == ("soon", None)
    assert run(never, clock=clock).state is COMPLETE


def test_a_signal_wakes_one_of_many_waits():
    class Counting:
        reads = 0

        def now(self):
            self.reads += 1
            return datetime.now(UTC)

    clock, width = Counting(), 100
    started = flow_of(ForEachStep("each", "items", lambda _: Signal("go"), limit=None)).start(
        {"items": range(width)}, clock=clock
    )
    for number in range(width):
        until(lambda: started.state is WAITING)
        started.signal("go", number)
    assert sorted(started.wait(PATIENCE).result) == list(range(width))
    assert clock.reads < 20 * width


def test_waits_that_share_a_topic_each_get_a_signal(run):
    async def send(_):
        while flow.steps[0].steps[1].state is not WAITING:
            await anyio.sleep(0)
        flow.signal("b", 1)
        flow.signal("a", 2)

    either = AnyOf("either", Signal("a"), Signal("b"))
    flow = flow_of(ParallelStep("all", either, Signal("a"), Step("send", send)))
    assert run(flow, data=None).result == {"either": ("b", 1), "a": 2, "send": None}


def test_a_signal_passes_to_the_next_wait_if_the_first_is_cancelled(run):
    async def send(_):
        while second.state is not WAITING:
            await anyio.sleep(0)
        flow.signal("go", 1)
        raise ValueError

    async def after_first(_):
        while first.state is not WAITING:
            await anyio.sleep(0)

    first, second = Signal("first", "go"), Signal("second", "go", timeout=PATIENCE)
    doomed = ParallelStep("doomed", first, Step("send", send), fail_fast=True, optional=True)
    flow = flow_of(ParallelStep("all", doomed, flow_of(Step("after", after_first), second)))
    assert run(flow, data=None).result["test"] == 1
