"""Runs many children of one frame side by side."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from flowengine.core import runner
from flowengine.core.errors import NestedTooDeep
from flowengine.core.result import Key, Outcome
from flowengine.core.runtime import Spawn
from flowengine.core.scope import Parked, Scope
from flowengine.core.stacks import isolated
from flowengine.core.state import CANCEL
from flowengine.core.step import FlowStepBase
from flowengine.core.visit import CURRENT, Report, Visit

if TYPE_CHECKING:
    from flowengine.core.frame import Frame

MAX_INNER_BLOCKS = 10_000
"""How many parallel blocks may be open inside three others. One that makes itself doubles at each level, so
would fill the memory long before it met the limit on depth."""


@contextmanager
def _counted(frame: "Frame") -> Iterator[None]:
    run, above = frame._scope.run, frame._parent
    while above._child_path is not None and not above._fans:
        above = above._parent
    frame._fans = above._fans + 1
    inner = frame._fans > 3
    if inner and run.inner_blocks >= MAX_INNER_BLOCKS:
        run.inner_blocks = math.inf  # or other branches would take the room that this one leaves
        raise NestedTooDeep(
            f"step {frame.step_name!r} contains itself, or is one of over {MAX_INNER_BLOCKS:,} deeply nested "
            "parallel blocks that are open at once; lower their limit"
        )
    run.inner_blocks += inner
    try:
        yield
    finally:
        run.inner_blocks -= inner


class FanOut:
    """Lanes take children in order. A task costs more than a step, so lanes are added only as others block."""

    def __init__(
        self,
        frame: "Frame",
        keys: list[Key],
        step_for: Callable[[Any], FlowStepBase],
        limit: int | None,
        fail_fast: bool,
        items: list[Any] | None,
    ) -> None:
        self._frame, self._keys, self._step_for = frame, keys, step_for
        self._fail_fast, self._items = fail_fast, items
        self._run = frame._scope.run
        known = frame.outcomes
        todo = [key for key in keys if key not in known or not known[key].ended] if known else keys
        self._todo, self._left = iter(todo), len(todo)
        self._limit = min(limit or len(todo), len(todo))
        self._lanes = self._lanes_starting = self._lanes_open = 0
        self._leaving = self._doomed = False
        self._escaped: BaseException | None = None
        for outcome in known.values():
            if outcome.ended and outcome.detours:
                self._heed(outcome)

    async def run(self) -> None:
        frame, scope = self._frame, self._frame._scope
        if self._limit > 1:
            with _counted(frame):
                await scope.runtime.branch(scope, self._start)
            if self._escaped is not None:
                raise self._escaped
        else:
            with scope.nested() as self._scope:
                if self._doomed:
                    self._scope.cancel()
                await scope.runtime.within(self._scope, scope, self._take_children())
        CURRENT.set(frame)
        known = frame.outcomes
        unusual = [known[key] for key in self._keys if key in known and known[key].detours]
        if not frame.adopt(*unusual) and scope.cancelled:
            frame._file(Report(CANCEL))

    def _start(self, scope: Scope, spawn: Spawn) -> None:
        self._scope, self._spawn = scope, spawn
        if self._doomed:
            scope.cancel()
        self._lanes = self._lanes_starting = self._lanes_open = 1  # takes over the frame's own branch
        spawn(self._lane)

    async def _lane(self) -> None:
        self._lanes_starting -= 1
        if not self._lanes_starting:
            # These start only if this lane blocks. Doubling gets a wide block going in a few loop turns.
            more = min(self._lanes, self._limit - self._lanes, self._left - 1)
            if more > 0:
                self._lanes += more
                self._lanes_open += more
                self._lanes_starting = more
                self._run.room.add_branches(more)
                for _ in range(more):
                    self._spawn(self._lane)
        try:
            await self._take_children()
            journal = self._run.journal
            if journal is not None and journal.staged and self._lanes_open > 1:
                await journal.flush(self._stand_in())
        except Parked as parked:
            self._escaped = self._escaped or parked
        except GeneratorExit:
            raise
        except BaseException as error:
            if not self._scope.runtime.absorb(error, self._scope):
                self._escaped = error
                self._scope.cancel()
        self._lanes_open -= 1
        if self._lanes_open:
            self._run.room.add_branches(-1)

    async def _take_children(self) -> None:
        frame, scope, journal, items = self._frame, self._scope, self._run.journal, self._items
        known = frame.outcomes
        for key in self._todo:
            self._left -= 1
            if (self._leaving or scope.cancelled) and key not in known:
                continue  # but one that is under way must still be brought to an end
            if journal is not None and journal.staged and items is not None:
                await journal.flush(self._stand_in())
            CURRENT.set(frame)
            try:
                step = self._step_for(key)
            except Exception as error:
                step = _Unmade(f"{frame.step_name}[{key}]", error)
            visit = frame._visit_apart(step, key)
            visit._scope = scope
            if items is not None:
                visit._index, visit._total, visit._memo = key, len(items), items[key]  # type: ignore[assignment,index]
            work = runner.perform(visit, step)
            outcome = frame._shelve(await (isolated(work) if self._limit > 1 else work))
            del step, visit, work
            if outcome.detours:
                self._heed(outcome)
                if self._doomed and not scope.cancelled:
                    scope.cancel()

    def _heed(self, outcome: Outcome) -> None:
        # Siblings of a block that nests without end would each fail as late, doubling the work at every level.
        endless = any(isinstance(failure.exception, NestedTooDeep) for failure in outcome.failures)
        if outcome.failed and (self._fail_fast or endless):
            self._doomed = True
        elif self._items is not None and (outcome.finishes or outcome.jump_to is not None):
            self._leaving = True

    def _stand_in(self) -> Visit:
        visit = Visit()
        visit._scope = self._scope
        return visit


class _Unmade(FlowStepBase):
    """Fails in place of a child that could not be made, so that its siblings are treated as usual."""

    def __init__(self, name: str, error: Exception) -> None:
        super().__init__(name, inline=True)
        self._error = error

    def do_execute(self) -> None:
        raise self._error
