"""A composite's visit: it runs children, keeps a position, and waits."""

from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from contextlib import closing
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from flowengine.core import calling, runner
from flowengine.core.announcing import announce_end
from flowengine.core.clock import to_timestamp
from flowengine.core.errors import CannotResume, DefinitionError
from flowengine.core.events import Audience
from flowengine.core.fan_out import FanOut
from flowengine.core.lazy import lazy
from flowengine.core.result import Key, Outcome
from flowengine.core.state import CANCEL, COMPLETE, FAIL, IDLE, JUMP
from flowengine.core.step import FlowStepBase
from flowengine.core.visit import Report, Visit
from flowengine.core.waiting import Letter

if TYPE_CHECKING:
    from flowengine.core.composite import Composite


class Frame(Visit):
    """What `Composite.drive` works with.

    `position`, `kept` and the outcomes of children outlive a retry and, on an `Engine`, a restart. They are
    saved at `save()` and whenever a child is.
    """

    position: Any = None
    """A small value saying how far the composite has got. Assign a new one rather than change it."""
    last: Visit | None = None
    """The child most recently given to `run`, ended or not."""
    jump_targets: Callable[[Key], Collection[str]] | None = None
    """Set it to give the names that the child with that key may jump to."""

    local: Any = None
    """Never saved. Set it in `drive`, and children read it as `visit.parent.local`."""

    _kind = ""
    _depth = 0
    _fans = 0
    """On a frame that runs children side by side, how many such frames it is in, itself included."""
    _child_path: tuple[str, ...] | None = None
    """None on the frame that merely holds a run's flow."""
    _audience: Audience
    _deadline: float | None = None
    _unsaved: dict[str, None] | None = None

    @lazy
    def kept(self) -> Mapping[str, Any]:
        """The values given to `keep`."""
        return {}

    @lazy
    def outcomes(self) -> dict[Key, Outcome]:
        """The children that were run apart, by key, ended or not. Read it; do not change it."""
        return {}

    @property
    def children(self) -> list[Outcome]:
        """Every child that the frame remembers."""
        return [*self.outcomes.values(), *([] if self.last is None else [self.last])]

    @property
    def durable(self) -> bool:
        """Whether the run is saved. If not, work done only for saving can be skipped."""
        return self._scope.run.journal is not None

    @property
    def only_checking(self) -> bool:
        """For `Composite.check`: whether no `drive` follows, to which a slow check could be left."""
        return self._scope.run.only_checking

    def now(self) -> datetime:
        """The time on the run's clock."""
        return datetime.fromtimestamp(self._scope.run.now(), UTC)

    def keep(self, name: str, value: Any) -> None:
        """Keeps a value apart from the position, so that it is saved only when given here again."""
        if self._unsaved is None:
            self.kept[name] = value  # type: ignore[index]
            return
        with self.context._lock:  # a step's checkpoint may be saving this frame on another thread
            self.kept[name], self._unsaved[name] = value, None  # type: ignore[index]

    def discard(self, name: str) -> None:
        """Forgets a kept value, if there is one."""
        with self.context._lock:
            self.keep(name, None)
            del self.kept[name]  # type: ignore[attr-defined]

    def before_change(self, keys: Iterable[Any], notice: Callable[[], None]) -> bool:
        """Has `notice()` called once, under the context's lock, before any sub-step may change one of the keys.

        This lets a frame put off keeping a copy. False, and it never is, unless this is a saved run's own flow.
        """
        journal = self._scope.run.journal
        if journal is None or self._parent is not self._scope.run.top:
            return False
        journal.watch(keys, notice)
        return True

    async def save(self) -> None:
        """Saves the frame and its context writes, ahead of any more user code. May raise `UnsavableValue`."""
        journal = self._scope.run.journal
        if journal is not None:
            await journal.stage(self)

    def run(
        self, step: FlowStepBase, key: Key | None = None, turn: int = 0, memo: Any = None
    ) -> Coroutine[Any, Any, Outcome]:
        """Runs a child in place of the last one, or resumes it, or gives its outcome if it has ended.

        `key` defaults to the step's name. `turn` tells the passes of a loop apart. Give a savable `memo` when
        the step is built from saved values: it reaches `Composite.child`, and changes that the step makes to
        its arguments are then saved too.
        """
        spec = step._flow_spec
        if key is None:
            key = spec.name
        visit = self.last
        if visit is None or visit.key != key or visit._turn != turn:
            visit = self.last = spec.visit_type()
            visit.key = key
            if turn:
                visit._turn = turn
        visit._parent = self
        visit._spec = spec
        visit._scope = self._scope
        if memo is not None:
            visit._memo = memo
        return runner.perform(visit, step)

    async def run_apart(self, step: FlowStepBase, key: Key | None = None) -> Outcome:
        """Like `run`, but the outcome stays in `outcomes` when later children run."""
        key = step._flow_spec.name if key is None else key
        known = self.outcomes.get(key)
        if known is not None and known.ended:
            return known
        return self._shelve(await runner.perform(self._visit_apart(step, key), step))

    async def run_all(
        self,
        keys: Iterable[Key],
        step_for: Callable[[Any], FlowStepBase],
        *,
        limit: int | None = None,
        fail_fast: bool = False,
        items: list[Any] | None = None,
    ) -> None:
        """Runs children apart, `limit` at a time, leaving their ends in `outcomes`; then reports as they did.

        `step_for(key)` is called only when that child's turn comes. With `items`, the keys are indexes into
        it: each item is its child's memo, and events carry the index.
        """
        await FanOut(self, list(keys), step_for, limit, fail_fast, items).run()

    async def run_shielded(
        self, step: FlowStepBase, key: Key | None = None, turn: int = 0, memo: Any = None
    ) -> Outcome:
        """Like `run`, but the child runs even though this frame is cancelled or timed out. For cleaning up."""
        outer = self._scope
        with outer.shield() as self._scope:
            try:
                return await outer.runtime.within(self._scope, outer, self.run(step, key, turn, memo))
            finally:
                self._scope = outer

    async def pass_over(self, step: FlowStepBase) -> None:
        """Ends a child as `JUMP` without running it."""
        visit = Visit()
        visit._parent, visit._spec, visit._scope = self, step._flow_spec, self._scope
        visit._end(JUMP)
        await announce_end(visit, step)
        await calling.share_loop(self._scope)

    async def call(
        self, fn: Callable[..., Any], *args: Any, inline: bool = False, unseen: bool = False
    ) -> Any:
        """Calls user code, sync or async, where a step's would run. `inline` says that it does not block.

        The call is made even if the frame is already cancelled, so that clean-up code can run. What has been
        saved is put on disk first, unless `unseen` says that the code is brief and has no outside effect.
        """
        return await calling.call_for_frame(self, fn, args, inline or self._spec.options.inline, unseen)

    async def wait(self, topics: Collection[str] = (), until: datetime | None = None) -> Letter | None:
        """Waits for the earliest signal on one of the topics, and consumes it; None if `until` came first.

        A durable run may park here, so keep `until` in the position.
        """
        if isinstance(topics, str) or not (topics or until):
            raise DefinitionError(f"step {self.step_name!r}: wait takes a list of topics, a time, or both")
        moment = None if until is None else to_timestamp(until, f"step {self.step_name!r}: the time")
        return await self._scope.run.room.wait(self, topics, moment)

    async def until(self, deadline: datetime, work: Coroutine[Any, Any, Any]) -> tuple[bool, Any]:
        """A timeout for a part of `drive`. Gives whether `work` ended in time, and if so its result.

        `work` is a call of one of the frame's methods, or of your own `async def`. Keep `deadline` in the position.
        """
        with closing(work):
            moment = to_timestamp(deadline, f"step {self.step_name!r}: the deadline")
            ended = await runner.within_deadline(self, moment, work)
        if not ended[0]:
            self._given_up = self._saw_cancel = False  # only that part was stopped
            self._report = None
        return ended

    def adopt(self, *outcomes: Outcome) -> bool:
        """Reports as children did, if any failed, was cancelled, jumped out or finished; says whether so."""
        failures = tuple(failure for one in outcomes if not one.handled for failure in one.failures)
        cancelled = any(one.state is CANCEL for one in outcomes)
        if failures or cancelled:
            self._file(Report(FAIL if failures and not self._scope.cancelled else CANCEL, failures=failures))
            return True
        for one in outcomes:
            if one.finishes:
                self._file(Report(COMPLETE, one.result, finishes=True))
                return True
            if one.jump_to is not None:
                self._file(Report(JUMP, jump_to=one.jump_to))
                return True
        return False

    def restart(self, keys: Collection[Key]) -> None:
        """For `Composite.repair`: forgets the last child and these, which will run anew, with new keys."""
        self.last = None
        for key in keys:
            self.outcomes.pop(key, None)
        self._scope.run.undo_log.restart(self._links(), keys)

    def check_child(self, key: Key, step: FlowStepBase) -> None:
        """For `Composite.check`: checks the child with that key against the step that would resume it."""
        found = self._resuming(key, step)
        if found is None:
            return
        visit, step = found
        was, now = getattr(visit, "_kind", "step"), getattr(type(step), "step_kind", "step")
        if step._flow_spec.visit_type is Visit:
            now = "step"
        if was != now:
            raise CannotResume(
                f"step {'/'.join(visit.path)!r} was saved as kind {was!r} but is now {now!r}; restore it, or "
                "move the run with retry(id, from_step=...)"
            )
        if isinstance(visit, Frame):
            composite: Composite = step  # type: ignore[assignment]
            composite.check(visit)

    def repair_child(
        self, key: Key, step: FlowStepBase, from_step: str | None, values: Mapping[str, Any]
    ) -> bool:
        """For `Composite.repair`: passes the request on to the child with that key."""
        visit, resumer = self._resuming(key, step) or (None, step)
        if not isinstance(visit, Frame) or getattr(type(resumer), "step_kind", None) != visit._kind:
            return False
        composite: Composite = resumer  # type: ignore[assignment]
        return composite.repair(visit, from_step, values)

    def _resuming(self, key: Key, step: FlowStepBase) -> tuple[Visit, FlowStepBase] | None:
        """The unfinished visit under that key and its step, following `on_error`."""
        visit = self.last if self.last is not None and self.last.key == key else self.outcomes.get(key)
        while isinstance(visit, Visit) and not visit.ended:
            visit._parent, visit._spec, visit._scope = self, step._flow_spec, self._scope
            if not visit._falling_back:
                if isinstance(visit, Frame):
                    visit._child_path = visit.path
                return visit, step
            handler = step._flow_spec.options.on_error
            if handler is None:
                raise CannotResume(
                    f"step {step.step_name!r} failed and its on_error step is gone; restore it"
                )
            visit, step = visit._fallback, handler
        return None

    def _visit_apart(self, step: FlowStepBase, key: Key) -> Visit:
        spec = step._flow_spec
        visit = self.outcomes.get(key)
        if not isinstance(visit, Visit):
            visit = self.outcomes[key] = spec.visit_type()
            visit.key, visit._apart = key, True
        visit._parent, visit._spec, visit._scope = self, spec, self._scope
        return visit

    def _shelve(self, visit: Visit) -> Outcome:
        """Keeps only the outcome of a child that will not run again, so that its step can be freed."""
        if visit.detours and (visit.failed or visit.state is CANCEL):
            return visit
        outcome = self.outcomes[visit.key] = Outcome()
        outcome.key = visit.key
        outcome._take(visit)
        return outcome

    def _seat(self, visit: Visit) -> None:
        if visit._replaces is not None:
            visit._replaces._fallback = visit
        elif visit._apart:
            self.outcomes[visit.key] = visit
        else:
            self.last = visit

    def _again(self) -> Self:
        """Keeps the progress made, and gives the children that did not complete a fresh start."""
        self._end(IDLE)
        self.detours = self._reported = self._saw_cancel = self._given_up = False
        self._report = self._next_flow = self._deadline = None
        for child in self.children:
            if isinstance(child, Visit) and (child.failed or child.state is CANCEL):
                child._parent = self
                reopen(child)
        return self


def reopen(visit: Visit) -> Visit:
    """Makes a visit that failed or was cancelled ready to run again, with all its attempts."""
    fresh = visit._again()
    fresh.attempt, fresh._falling_back = 0, False
    fresh._began = fresh._retry_at = fresh._fallback = None
    return fresh
