"""Steps that wait for a time or a signal."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple, Unpack

from flowengine.core.blocks import NamedBlock
from flowengine.core.clock import Duration, later, to_seconds, to_timestamp
from flowengine.core.composite import Composite
from flowengine.core.context import FlowContext
from flowengine.core.errors import CannotResume, DefinitionError, StepTimeout
from flowengine.core.frame import Frame
from flowengine.core.options import StepOptions
from flowengine.core.outline import Outline
from flowengine.core.spec import checked_name, refuse_async
from flowengine.core.step import FlowStepBase


class WaitFor(NamedTuple):
    """What ends a wait: a signal on `topic` or the time `until`, whichever is first."""

    topic: str | None = None
    until: datetime | None = None


# One way for a wait to end: the names down to it, a topic, a time, and whether that time is a timeout.
# The saved position of a wait is a tuple of these, so that editing the code moves no deadline.
Arm = tuple[tuple[str, ...], str | None, float | None, bool]


def checked_topic(topic: object, where: str) -> str:
    """A topic, or a run's id, must be fit for any database. `where` starts the error message."""
    if isinstance(topic, str) and "\0" not in topic:
        with suppress(UnicodeEncodeError):
            if 0 < len(topic.encode()) <= 500:
                return str.__str__(topic)
    raise DefinitionError(
        f"{where} must be text of 1 to 500 bytes, with no NUL or lone surrogate, not {topic!r:.80}"
    )


class _Waiting(Composite):
    """Waits for the first of its arms. An `AnyOf` then runs the winner, handing it the verdict."""

    @abstractmethod
    def _arms(self, frame: Frame) -> Iterator[Arm]: ...

    @abstractmethod
    async def _conclude(self, frame: Frame, verdict: dict[str, Any]) -> Any: ...

    async def drive(self, frame: Frame) -> Any:
        if frame.position is None and frame._parent._kind == "any":
            verdict = frame._parent.position
            frame.position = verdict | {"winner": verdict["winner"][1:]}
        if frame.position is None:
            frame.position = tuple(self._arms(frame))
        if isinstance(frame.position, tuple):
            frame.position = await self._race(frame, frame.position)
        try:
            return await self._conclude(frame, frame.position)
        except Exception:
            frame.position = None  # a retry waits afresh
            frame.last = None
            raise

    async def _race(self, frame: Frame, arms: tuple[Arm, ...]) -> dict[str, Any]:
        timed = min((arm for arm in arms if arm[2] is not None), key=lambda arm: arm[2] or 0, default=None)
        topics = [topic for _, topic, _, _ in arms if topic is not None]
        letter = await frame._scope.run.room.wait(frame, topics, timed and timed[2])
        if letter is not None:
            winner = next(names for names, topic, _, _ in arms if topic == letter.topic)
            return {"winner": winner, "payload": letter.payload, "timed_out": False}
        assert timed is not None
        return {"winner": timed[0], "payload": None, "timed_out": timed[3]}


class Wait(_Waiting):
    """The base of the waits. For your own kind, write `wait_for` and perhaps `received`."""

    step_kind = "wait"

    @abstractmethod
    def wait_for(self, context: FlowContext, now: datetime) -> WaitFor:
        """Says what ends the wait. Called once, when the wait is reached; must not block."""

    def received(self, payload: Any) -> Any:
        """Turns the signal's payload, or None if the time came first, into the step's result."""
        return payload

    def _arms(self, frame: Frame) -> Iterator[Arm]:
        where = f"step {self.step_name!r}"
        wanted = self.wait_for(frame.context, frame.now())
        if not isinstance(wanted, WaitFor) or wanted == WaitFor():
            raise DefinitionError(f"{where}: wait_for must give a WaitFor with a topic or a time")
        topic = None if wanted.topic is None else checked_topic(wanted.topic, f"{where}: the topic")
        until = None if wanted.until is None else to_timestamp(wanted.until, f"{where}: the time")
        yield (), topic, until, False

    async def _conclude(self, frame: Frame, verdict: dict[str, Any]) -> Any:
        if verdict["timed_out"]:
            raise StepTimeout(f"step {self.step_name!r} timed out")
        return self.received(verdict["payload"])


def _value(given: Any, context: FlowContext) -> Any:
    return given(context) if callable(given) else given


class Sleep(Wait):
    """Waits for a duration, which may be a function of the context."""

    def __init__(
        self,
        name: str,
        duration: Duration | Callable[[FlowContext], Duration],
        **options: Unpack[StepOptions],
    ) -> None:
        super().__init__(checked_name(name), **options)
        if not callable(duration):
            to_seconds(duration, f"step {name!r}: the duration")
        refuse_async(duration, f"step {name!r}: the duration")
        self.duration = duration

    def wait_for(self, context: FlowContext, now: datetime) -> WaitFor:
        seconds = to_seconds(_value(self.duration, context), f"step {self.step_name!r}: the duration")
        return WaitFor(until=datetime.fromtimestamp(later(now.timestamp(), seconds), UTC))


class Until(Wait):
    """Waits for an aware datetime, which may be a function of the context."""

    def __init__(
        self, name: str, moment: datetime | Callable[[FlowContext], datetime], **options: Unpack[StepOptions]
    ) -> None:
        super().__init__(checked_name(name), **options)
        if not callable(moment):
            to_timestamp(moment, f"step {name!r}: the time")
        refuse_async(moment, f"step {name!r}: the time")
        self.moment = moment

    def wait_for(self, context: FlowContext, now: datetime) -> WaitFor:
        return WaitFor(until=_value(self.moment, context))


class Cron(Wait):
    """Waits for the first tick of a cron expression after the step is reached."""

    def __init__(self, name: str, expr: str, tz: str | tzinfo = UTC, **options: Unpack[StepOptions]) -> None:
        super().__init__(checked_name(name), **options)
        self.expr = expr
        self.tz = tz
        self._tick_after(datetime.now(UTC))

    def wait_for(self, context: FlowContext, now: datetime) -> WaitFor:
        return WaitFor(until=self._tick_after(now))

    def outline(self) -> Outline:
        return super().outline()._replace(detail=f"{self.expr} ({self.tz})")

    def _tick_after(self, now: datetime) -> datetime:
        from zoneinfo import ZoneInfo

        from cronsim import CronSim, CronSimError

        try:
            zone = self.tz if isinstance(self.tz, tzinfo) else ZoneInfo(self.tz)
        except (KeyError, ValueError, TypeError, OSError):
            raise DefinitionError(
                f"step {self.step_name!r}: {self.tz!r} is not a time zone; use a name such as 'Europe/Paris'"
            ) from None
        try:
            # In the repeated hour, the library offers a tick of the first pass, which is over.
            return next(t for t in CronSim(self.expr, now.astimezone(zone)) if t.astimezone(UTC) > now)
        except (CronSimError, AttributeError, StopIteration) as error:
            raise DefinitionError(
                f"step {self.step_name!r}: {self.expr!r} is not a cron expression that ever fires ({error})"
            ) from None


class Signal(Wait):
    """Waits for a signal, and gives its payload. The topic may be a function of the context."""

    def __init__(
        self,
        name: str,
        topic: str | Callable[[FlowContext], str] | None = None,
        **options: Unpack[StepOptions],
    ) -> None:
        super().__init__(checked_name(name), **options)
        if not callable(topic):
            checked_topic(name if topic is None else topic, f"step {name!r}: the topic")
        refuse_async(topic, f"step {name!r}: the topic")
        self.topic = topic

    def wait_for(self, context: FlowContext, now: datetime) -> WaitFor:
        return WaitFor(topic=self.step_name if self.topic is None else _value(self.topic, context))


class AnyOf(_Waiting, NamedBlock):
    """Waits for the earliest of several waits, and gives `(its name, its result)`. Losers consume nothing."""

    step_kind = "any"

    def __init__(self, name: str, *steps: FlowStepBase, **options: Unpack[StepOptions]) -> None:
        NamedBlock.__init__(self, name, steps, options)
        if not steps:
            raise DefinitionError(f"step {name!r} would wait for ever: give AnyOf at least one wait")
        for step in steps:
            if not isinstance(step, _Waiting):
                raise DefinitionError(
                    f"step {name!r}: AnyOf takes only waits, and {step.step_name!r} is not one. "
                    "To limit how long a step runs, give it a timeout."
                )
            given = step._flow_options
            if given.retry is not None or given.on_error is not None:
                raise DefinitionError(
                    f"step {step.step_name!r}: put retry and on_error on its AnyOf, {name!r}"
                )
            refuse_async(given.when, f"step {step.step_name!r}: inside an AnyOf, `when`")

    def _arms(self, frame: Frame) -> Iterator[Arm]:
        armed = False
        for step in self.steps:
            assert isinstance(step, _Waiting)
            options = step._flow_options
            if options.when is None or options.when(frame.context):
                armed = True
                arms = [((step.step_name, *arm[0]), *arm[1:]) for arm in step._arms(frame)]
                yield from arms
                if options.timeout is not None:
                    yield arms[0][0], None, later(frame._scope.run.now(), options.timeout), True
        if not armed:
            raise DefinitionError(f"step {self.step_name!r} would wait for ever: every `when` in it is false")

    def check(self, frame: Frame) -> None:
        position = frame.position
        for names in [arm[0] for arm in position] if isinstance(position, tuple) else []:
            step: FlowStepBase = self
            for name in names:
                if not isinstance(step, AnyOf):
                    raise CannotResume(f"step {step.step_name!r} no longer holds the wait {name!r}")
                step = step.child(name, None)
        super().check(frame)

    async def _conclude(self, frame: Frame, verdict: dict[str, Any]) -> Any:
        name = verdict["winner"][0]
        for loser in self.steps:
            if loser.step_name != name and frame.last is None:
                await frame.pass_over(loser)
        winner = self._flow_list.named(name)
        # The race is decided, so the winner must record it even if time has run out since.
        outcome = await frame.run_shielded(winner)
        if outcome.failed and outcome.exception is not None:
            frame.adopt(outcome)
            frame.position = frame.last = None
        elif not frame.adopt(outcome):
            return name, outcome.result
        return None
