"""One run of a flow, in memory or durable."""

import os
import time
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from flowengine.core.calling import call_handlers
from flowengine.core.clock import Clock, check_is_clock
from flowengine.core.context import FlowContext
from flowengine.core.entering import run_entered
from flowengine.core.events import Audience
from flowengine.core.frame import Frame
from flowengine.core.journal import Journal
from flowengine.core.lazy import lazy
from flowengine.core.logs import log_error
from flowengine.core.result import Failure, FlowResult, Outcome, as_one
from flowengine.core.runtime import Runtime, SyncRuntime
from flowengine.core.scope import Parked, Scope
from flowengine.core.spec import Mark
from flowengine.core.state import CANCEL, COMPLETE, FAIL, RUNNING, ExecuteState
from flowengine.core.undo import Redo, UndoLog, Unwind
from flowengine.core.visit import CURRENT
from flowengine.core.waiting import WaitingRoom

if TYPE_CHECKING:
    from flowengine.core.service import FlowService

_NOBODY = Audience()
_NOWHERE = SyncRuntime()


class Run:
    """Everything that the steps of a run share. `cancel`, `halt` and `abandon` work from any thread."""

    journal: Journal | None = None
    fake_clock: Any = None
    reachable = True
    """Whether anyone can signal or cancel the run."""
    refuses_async = False
    cancelled = False
    interruption: BaseException | None = None
    """To be raised once the run has ended in order."""
    ending: ExecuteState | None = None
    """`FAIL` or `CANCEL`, from when undoing begins."""
    failures: tuple[Failure, ...] = ()
    only_checking = False
    """Loaded by `Engine.check`, so it will not be driven."""
    inner_blocks: float = 0
    halting = False
    abandoned = False
    held_reason: str | None = None
    headers: Mapping[str, str] = MappingProxyType({})
    options: Mapping[str, Any] = MappingProxyType({})
    """See `FlowService.starting_options`."""
    _scope: Scope | None = None

    def __init__(
        self,
        flow: "FlowService",
        context: FlowContext,
        clock: Clock | None,
        id: str | None = None,
        nonce: str | None = None,
    ) -> None:
        self.flow, self.context = flow, context
        self.nonce = nonce or os.urandom(16).hex()
        self.id = id or self.nonce
        self.audience: Audience = flow._flow_audience
        self.now = time.time
        if clock is not None:
            check_is_clock(clock)
            self.now = lambda: clock.now().timestamp()
            self.fake_clock = clock if hasattr(clock, "advance") else None
        self.is_latest = True
        self.latest = [True]
        self.running: Mark = (self.latest, RUNNING, None)
        self.completed: Mark = (self.latest, COMPLETE, None)
        self.top = _holder()
        """Holds the flow's frame."""

    @lazy
    def aside(self) -> Frame:
        """Holds the frame that undoes or redoes."""
        return _holder()

    @lazy
    def room(self) -> WaitingRoom:
        """The mailbox and the waits."""
        return WaitingRoom(self)

    @lazy
    def undo_log(self) -> UndoLog:
        """What can be undone."""
        return UndoLog(self.nonce)

    @lazy
    def life(self) -> Scope:
        """The parent of every shielded scope."""
        return Scope(self, _NOWHERE)

    def apply_options(self) -> None:
        """Lays the run's own options over its flow's."""
        if self.options:
            self.flow = self.flow.with_options(**self.options)

    def dismantle(self) -> None:
        """Breaks the run's reference cycles, so that its values are freed without waiting for the collector."""
        root = self.top.last
        if isinstance(root, Frame):
            root.last = None
        self.top.last = None
        for part in ("undo_log", "aside", "life", "room"):
            self.__dict__.pop(part, None)
        self.top.__dict__.pop("_scope", None)

    def cancel(self) -> None:
        """Stops the steps; the run then undoes and ends as `CANCEL`, unless it is already undoing."""
        self.cancelled = True
        scope = self._scope
        if scope is not None:
            scope.cancel()

    def interrupt(self, error: BaseException | None) -> None:
        """Handles Ctrl-C or a cancellation from outside: a run in memory ends, a durable one is let go."""
        self.interruption = self.interruption or error
        if self.journal is None:
            self.cancel()
        else:
            self.abandon()

    def halt(self) -> None:
        """Lets the steps in flight finish, starts no more, and unwinds with `Parked`."""
        self.halting = True
        self.room.wake_all()

    def hold(self, reason: str) -> None:
        """Halts, because the saved state does not fit the code."""
        self.held_reason = reason
        self.halt()

    def abandon(self) -> None:
        """Halts without waiting for the steps in flight, and saves nothing more."""
        self.abandoned = self.halting = True
        self.life.cancel()
        scope = self._scope
        if scope is not None:
            scope.cancel()

    async def advance(self, runtime: Runtime) -> ExecuteState:
        """Runs the flow from where it stands, then undoes if it must. Gives the final state."""
        outer_visit = CURRENT.get()
        scope = self._scope = self.top._scope = Scope(self, runtime)
        if self.cancelled or self.abandoned:
            scope.cancel()
        try:
            if (self.audience.events or self.audience.outer) and (
                handlers := self.audience.handlers("run_entered")
            ):
                with run_entered(self, handlers) as entry:
                    entry.state = await runtime.within(scope, None, self._advance(scope))
                    return entry.state
            return await runtime.within(scope, None, self._advance(scope))
        finally:
            self._scope = None
            CURRENT.set(outer_visit)

    async def _advance(self, scope: Scope) -> ExecuteState:
        if self.ending is None:
            try:
                outcome = await self._go_forward(scope)
            except KeyboardInterrupt as interruption:  # it can land between the runner's own guards
                self.interrupt(interruption)
                outcome = Outcome()
            if self.abandoned:
                raise Parked
            if not (self.cancelled or outcome.failed or outcome.state is CANCEL):
                return COMPLETE
            self.failures = outcome.failures
            self.ending = FAIL if outcome.failed and not self.cancelled else CANCEL
        if "undo_log" in self.__dict__ and self.undo_log.entries:
            self.aside._scope = scope
            await self.aside.run_shielded(Unwind(self.flow), "undo")
            if self.abandoned:
                raise Parked
        return self.ending

    async def _go_forward(self, scope: Scope) -> Outcome:
        if scope.on_loop:
            await scope.runtime.notice_cancel(scope)
        if self.journal is not None and self.undo_log.redo:
            self.aside._scope = scope
            outcome = await self.aside.run(Redo(self.flow, self.top), "redo")
            if outcome.detours:
                return outcome
        return await self.top.run(self.flow, "")

    def result(
        self, state: ExecuteState, waiting_for: tuple[str, ...] = (), reason: str | None = None
    ) -> FlowResult:
        """Where the run stands."""
        log = self.undo_log if self.ending else None
        return summarise(
            self.id, self.flow.name, state, self.context, self.top, self.failures, log, waiting_for, reason
        )

    async def announce(self, result: FlowResult, runtime: Runtime) -> None:
        """Logs a failure and tells the handlers that the run has ended."""
        if result.failures:
            places = ", ".join(
                dict.fromkeys(repr("/".join(f.path) or result.flow) for f in result.failures[:10])
            )
            log_error(
                f"run {result.id!r} of flow {result.flow!r} ended as {result.state.name}; failed at {places}",
                as_one(result.failures),
            )
        handlers = self.audience.handlers("flow_execute_complete")
        if handlers:
            scope = Scope(self, runtime)
            await call_handlers(handlers, result, scope)
            if scope.caught is not None:
                self.interruption = self.interruption or scope.caught


def summarise(
    id: str,
    flow: str,
    state: ExecuteState,
    context: FlowContext,
    top: Frame,
    failures: tuple[Failure, ...],
    log: UndoLog | None,
    waiting_for: tuple[str, ...],
    reason: str | None,
) -> FlowResult:
    """Builds a `FlowResult` from a run's parts, live or loaded."""
    if log is not None:
        failures += tuple(f for entry in reversed([*log.entries.values()]) for f in entry.failures or ())
    root = top.last
    if not isinstance(root, Frame):
        return FlowResult(id, state, context, None, failures, waiting_for, reason, flow)
    result = root.result
    if root.state is not COMPLETE and root._kind == "flow":
        result = root.last.result if root.last and root.last.state is COMPLETE else root.position
    kept = root.__dict__.get("kept", {})
    return FlowResult(id, state, context, result, failures, waiting_for, reason, flow, root.position, kept)


def _holder() -> Frame:
    frame = Frame()
    frame._audience = _NOBODY
    return frame
