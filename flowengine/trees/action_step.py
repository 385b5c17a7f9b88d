"""An action of a tree as a step: its input, its budget, its retry policy and its continuation flags.

Each attempt is one `drive`. The position is `{"round", "deadline", "running"}`. `round` counts the answers
that were turned down, so that the next attempt asks anew. `running` is the key of the child under way.
The usual action, one call with no `Timeout`, sets none, and has no result either: both would cost a save.
"""

import contextlib
import functools
from collections.abc import Coroutine, Iterator, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from flowengine.core.composite import Composite
from flowengine.core.errors import CannotResume, JumpError, UnsavableValue
from flowengine.core.frame import Frame
from flowengine.core.outline import Outline
from flowengine.core.result import Key, Outcome
from flowengine.core.retry import Retry
from flowengine.core.scope import Parked
from flowengine.core.state import CANCEL, JUMP
from flowengine.core.step import FlowStepBase
from flowengine.core.visit import Visit
from flowengine.trees.actions import Attempt, HostAction, ReturnedStep
from flowengine.trees.conversions import to_str, to_timeout
from flowengine.trees.errors import (
    ActionFailed,
    ActionTimeout,
    AttemptFailed,
    EvaluationError,
    ResponseRejected,
    TreeError,
    WalkLimitExceeded,
)
from flowengine.trees.expressions import Scope
from flowengine.trees.model import SUBROUTINE, Action, RetryPolicy
from flowengine.trees.problems import describe, json_path, printable
from flowengine.trees.responses import ActionResponse
from flowengine.trees.session import Session, failed_outcome
from flowengine.trees.values import Dynamic

if TYPE_CHECKING:
    from flowengine.trees.library import Library

CALL, RETURNED, WALK = "call", "returned", "walk"

_START: Mapping[str, Any] = {"round": 0, "running": None}

_NEVER_RETRIED = (JumpError, UnsavableValue)
_FATAL_IN_A_SUBROUTINE = (*_NEVER_RETRIED, EvaluationError, WalkLimitExceeded)


async def deadline_after(timeout: Dynamic | None, scope: Scope, frame: Frame) -> datetime | None:
    """When a `Timeout` that starts now runs out."""
    milliseconds = None if timeout is None else await timeout.get(scope, frame.call, to_timeout)
    if timeout is None or milliseconds is None:
        return None
    if milliseconds < 0:
        raise TreeError(
            f"{json_path(timeout.keys)} gave {milliseconds}; give milliseconds, or -1 for no limit"
        )
    return frame.now() + timedelta(milliseconds=milliseconds)


@functools.lru_cache(maxsize=256)
def _as_retry(policy: RetryPolicy) -> Retry:
    return Retry(
        attempts=None if policy.attempts is None else max(policy.attempts, 1),
        delay=policy.first_wait / 1000,
        factor=policy.factor,
        max_delay=None if policy.longest_wait is None else policy.longest_wait / 1000,
        jitter=0,
        on=AttemptFailed,
    )


class ActionStep(Composite):
    step_kind = "action"

    def __init__(self, action: Action, library: "Library") -> None:
        self._action, self._library, self._retry = action, library, _as_retry(action.retry)
        if self._retry.attempts == 1:  # a step with no options takes the runner's quick way
            super().__init__(action.key or '""')
        else:
            super().__init__(action.key or '""', retry=self._retry)

    async def drive(self, frame: Frame) -> None:
        session: Session = frame.parent.local
        try:
            response = await self._respond(frame, session)
        except (AttemptFailed, CannotResume, Parked):
            raise
        except BaseException:
            _forget_deadline(frame)
            raise
        if response is None:
            _forget_deadline(frame)
        else:
            session.store(self._action.key, response)

    async def _respond(self, frame: Frame, session: Session) -> ActionResponse | None:
        """None if the frame has reported instead."""
        action, scope = self._action, session.scope_of_action(frame)
        if action.retry.attempts == 0:
            raise ActionFailed(f"action {action.key!r} has no attempts; set MaxRetryCount to 1 or more")
        if action.timeout is not None and "deadline" not in _place(frame):
            _move(frame, deadline=await deadline_after(action.timeout, scope, frame))
            await frame.save()
        deadline = _place(frame).get("deadline")
        if deadline is None:
            outcome = await self._attempt(frame, session, scope)
        else:
            in_time, outcome = await frame.until(deadline, self._attempt(frame, session, scope))
            if not in_time:
                return self._time_out(frame.kept.get("error"), None)
        if outcome.failed and frame.cancelled:  # something else has ended the walk, and decides its status
            frame.adopt(failed_outcome(frame, self._attempt_failed(frame, outcome.failures[0].exception)))
            return None
        if outcome.state is CANCEL:
            frame.adopt(outcome)
            return None
        if outcome.failed:
            return self._after_failure(frame, outcome)
        response = _as_response(outcome)
        if outcome.detours and frame.adopt(outcome):
            session.store(action.key, response)
            return None
        if action.retry_when is not None:
            scope.Response = response
            if await action.retry_when.holds(scope, frame.call):
                _ask_anew(frame)
                error = ResponseRejected(f"RetryWhen turned down the status {response.status!r}")
                return self._retry_or_stop(frame, error)
        return response

    # One attempt

    def _attempt(self, frame: Frame, session: Session, scope: Scope) -> Coroutine[Any, Any, Outcome]:
        place = _place(frame)
        is_walk = place["running"] == WALK or (place["running"] is None and self._action.name == SUBROUTINE)
        return (self._walk if is_walk else self._run_host)(frame, session, scope, place["round"])

    async def _run_host(self, frame: Frame, session: Session, scope: Scope, turn: int) -> Outcome:
        if _place(frame)["running"] != RETURNED:
            outcome = await self._call(frame, session, scope, turn)
            if not isinstance(outcome.result, ReturnedStep):
                return outcome
            frame.keep("child", outcome.result.step)
            _move(frame, running=RETURNED)
        memo = frame.kept["child"]
        step = self.child(RETURNED, memo)
        outcome = await frame.run(step, RETURNED, turn, memo if frame.durable else None)
        if _may_pause(step.outline()):
            session.tally.visits = 0
        return outcome

    async def _call(self, frame: Frame, session: Session, scope: Scope, turn: int) -> Outcome:
        action, host = self._action, self._host_action()
        given = action.input and await action.input.get(scope, frame.call, host.convert)
        properties = action.properties and await action.properties.get(scope, frame.call)
        frame.local = Attempt(session, given, properties)
        outcome = await frame.run(host.step, CALL, turn)
        may_ask_again = action.retry_when is not None or isinstance(outcome.result, ReturnedStep)
        if may_ask_again and isinstance(outcome, Visit) and outcome.saved:
            frame.keep("saved", outcome.saved)  # the next round is another visit, but keeps its intermediates
        return outcome

    async def _walk(self, frame: Frame, session: Session, scope: Scope, turn: int) -> Outcome:
        if _place(frame)["running"] is None:
            assert self._action.input is not None
            *target, given = await self._action.input.get(scope, frame.call, _subroutine_input)
            try:
                walk: FlowStepBase = await self._library.find_walk(frame, *target)
            except Exception as error:
                return failed_outcome(frame, error)
            frame.keep("child", tuple(target))
            frame.keep("input", given)
            _move(frame, running=WALK)
        else:
            try:
                walk = await self.find_child(frame, WALK, frame.kept["child"])
            except CannotResume as error:
                if frame.durable:
                    raise
                return failed_outcome(frame, error.__cause__ or error)
            if frame.durable:
                frame.check_child(WALK, walk)
        frame.local = Attempt(session, frame.kept["input"])
        return await frame.run(walk, WALK, turn, frame.kept["child"])

    # After an attempt that gave no response

    def _after_failure(self, frame: Frame, outcome: Outcome) -> ActionResponse | None:
        fatal = _FATAL_IN_A_SUBROUTINE if _place(frame)["running"] == WALK else _NEVER_RETRIED
        if any(isinstance(failure.exception, fatal) for failure in outcome.failures):
            frame.adopt(outcome)
            return None
        assert outcome.exception is not None
        return self._retry_or_stop(frame, outcome.exception)

    def _retry_or_stop(self, frame: Frame, error: BaseException) -> ActionResponse:
        action, deadline = self._action, _place(frame).get("deadline")
        cause, again = _cause(error), self._attempt_failed(frame, error)
        wait = self._retry.wait_after(frame.attempt, again)
        if wait is None:
            if action.continue_on_exhaustion:
                return ActionResponse("RetryExhaustedOnAction", error=cause)
            attempts = f"{frame.attempt} attempt{'s' * (frame.attempt > 1)}"
            raise ActionFailed(f"action {action.key!r} failed after {attempts}: {cause}") from error
        if deadline is not None and wait >= (deadline - frame.now()).total_seconds():
            return self._time_out(cause, error)
        frame.keep("error", cause)
        if _place(frame)["running"] == RETURNED:  # a failed call or subroutine is continued instead
            _ask_anew(frame)
        raise again

    def _attempt_failed(self, frame: Frame, error: BaseException) -> AttemptFailed:
        failed = AttemptFailed(
            f"attempt {frame.attempt} at action {self._action.key!r} failed: {_cause(error)}"
        )
        failed.__cause__ = error
        return failed

    def _time_out(self, cause: str | None, error: BaseException | None) -> ActionResponse:
        message = f"action {self._action.key!r} used up its Timeout" + (
            f"; its last error was {cause}" if cause else ""
        )
        if self._action.continue_on_timeout:
            return ActionResponse("TimeoutOnAction", error=message)
        raise ActionTimeout(message) from error

    # Resuming

    def _host_action(self) -> HostAction:
        host = self._library.actions.get(self._action.name)
        if host is None:
            raise CannotResume(f"the action {self._action.name!r} is no longer registered; restore it")
        return host

    def child(self, key: Key, memo: Any) -> FlowStepBase:
        if key == WALK:
            with _needed_to_resume(memo[0]):
                return self._library.find_walk_now(*memo)
        if key == RETURNED:
            return self._host_action().returned_step(memo)
        return self._host_action().step

    async def find_child(self, frame: Frame, key: Key, memo: Any) -> FlowStepBase:
        if key != WALK:
            return self.child(key, memo)
        with _needed_to_resume(memo[0]):
            return await self._library.find_walk(frame, *memo)

    def check(self, frame: Frame) -> None:
        key = _under_way(frame)
        # `_walk` checks what the host supplies, so that the host is asked once, and on the run's own loop.
        is_put_off = key == WALK and frame.kept["child"][0] not in self._library.walks
        if key is not None and (frame.only_checking or not is_put_off):
            frame.check_child(key, self.child(key, frame.kept.get("child")))

    def repair(self, frame: Frame, from_step: str | None, values: Mapping[str, Any]) -> bool:
        key = _under_way(frame)
        if key is None:
            return False
        return frame.repair_child(key, self.child(key, frame.kept.get("child")), from_step, values)

    def outline(self) -> Outline:
        given = self._action.input.template if self._action.input else None
        tree = given.get("TreeName") if self._action.name == SUBROUTINE and isinstance(given, dict) else None
        detail = f"{SUBROUTINE}: {tree}" if isinstance(tree, str) else self._action.name
        return Outline(self.step_name, "step", detail=detail)


def _cause(error: BaseException | None) -> str:
    return printable(f"{type(error).__name__}: {error}"[:2000])


def _place(frame: Frame) -> Mapping[str, Any]:
    return frame.position or _START


def _move(frame: Frame, **changes: Any) -> None:
    frame.position = {**_place(frame), **changes}


def _under_way(frame: Frame) -> Key | None:
    last = frame.last
    return None if last is None or last.ended or last.key != (_place(frame)["running"] or CALL) else last.key


@contextlib.contextmanager
def _needed_to_resume(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise CannotResume(f"the run is in the subroutine {name!r}: {error}") from error


def _forget_deadline(frame: Frame) -> None:
    """The action has ended. A later retry, of the run or of a subroutine, gets the whole time again."""
    frame.position = frame.position and {name: frame.position[name] for name in ("round", "running")}


def _ask_anew(frame: Frame) -> None:
    _move(frame, round=_place(frame)["round"] + 1, running=None)
    frame.discard("child")


def _as_response(outcome: Outcome) -> ActionResponse:
    if isinstance(outcome.result, ActionResponse):
        return outcome.result
    if outcome.handled:
        return ActionResponse("Failure", error=_cause(outcome.exception))
    return (
        ActionResponse("Skipped") if outcome.state is JUMP else ActionResponse("Success", 0, outcome.result)
    )


def _subroutine_input(given: Any) -> tuple[str, str | None, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f"expected an object with a TreeName, got {describe(given)}")
    path = given.get("TreeFilePath")
    return to_str(given.get("TreeName")), None if path is None else to_str(path), given.get("TreeInput")


def _may_pause(outline: Outline) -> bool:
    return outline.kind in ("wait", "workflow") or any(map(_may_pause, outline.children))
