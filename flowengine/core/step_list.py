"""Named steps in order: checking them, running them, and finding the place again after an edit."""

from collections.abc import Awaitable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from flowengine.core.errors import CannotResume, DefinitionError
from flowengine.core.frame import Frame
from flowengine.core.result import Key, Outcome
from flowengine.core.runner import dash
from flowengine.core.runtime import SyncRuntime, in_running_loop
from flowengine.core.stacks import hand_over
from flowengine.core.state import CANCEL, COMPLETE
from flowengine.core.step import FlowStepBase, spec_of


class StepList:
    """The sub-steps of one composite. It only grows, so a run can use it without a copy."""

    def __init__(self, owner: str, steps: Iterable[FlowStepBase] = ()) -> None:
        self.owner = owner
        self.steps: list[FlowStepBase] = []
        self.index: dict[str, int] = {}
        self.unchecked: list[FlowStepBase] = []
        """Steps that may hold flows whose `create_steps` has yet to be called."""
        self._roster: tuple[int, str] | None = None
        self.extend(steps)

    def extend(self, steps: Iterable[FlowStepBase]) -> None:
        """Adds steps, refusing a non-step or a second use of a name."""
        index, own = self.index, self.steps
        for at, step in enumerate(steps, len(own)):
            spec = step._flow_spec if isinstance(step, FlowStepBase) else spec_of(step, repr(self.owner))
            name = spec.name
            if not spec.bare:
                self.unchecked.append(step)
            if index.setdefault(name, at) != at:
                raise DefinitionError(
                    f"{self.owner!r} has two steps named {name!r}; rename one, as with with_options(name=...)"
                )
            own.append(step)

    def named(self, name: Key) -> FlowStepBase:
        """The step that a saved run refers to."""
        if name not in self.index:
            raise CannotResume(
                f"step {name!r} of {self.owner!r} is gone or renamed; restore it, or move the run with "
                "retry(id, from_step=...)"
            )
        return self.steps[self.index[name]]

    @property
    def roster(self) -> str:
        """The names as JSON. A run keeps it, and one comparison then shows that the list is unchanged."""
        if self._roster is None or self._roster[0] != len(self.steps):
            import json  # late, to keep `import flowengine` quick

            self._roster = len(self.steps), json.dumps(list(self.index), separators=(",", ":"))
        return self._roster[1]

    def after(self, count: int, key: Key) -> Collection[str]:
        """The names that the step with that key may jump to, in a run that saw `count` steps."""
        return _Ahead(self.index, range(self.index[key] + 1, count))  # type: ignore[index]


class _Ahead(Collection[str]):
    def __init__(self, index: dict[str, int], places: range) -> None:
        self._index, self._places = index, places

    def __contains__(self, name: Any) -> bool:
        return self._index.get(name, -1) in self._places

    def __iter__(self) -> Iterator[str]:
        return (name for name in list(self._index) if name in self)

    def __len__(self) -> int:
        return len(self._places)


def refuse_cycle(owner: FlowStepBase, steps: Iterable[FlowStepBase]) -> None:
    """Raises if `owner` is among the steps or anywhere inside them."""
    pending, seen = list(steps), set()
    while pending:
        step = pending.pop()
        if step is owner:
            raise DefinitionError(f"flow {owner.step_name!r} contains itself; loop in a @workflow instead")
        if id(step) not in seen:
            seen.add(id(step))
            pending.extend(step._flow_children())


class Walk:
    """One run's way through a list.

    A flow remembers only its latest child, so its saved state does not grow; its position is the last
    result. A `SequenceStep` owes its caller every result, so it runs its children apart, and its position is
    the furthest name reached.
    """

    def __init__(self, steps: StepList, frame: Frame, *, apart: bool) -> None:
        self._list, self._frame, self._apart = steps, frame, apart

    def _cursor(self) -> Any:
        frame = self._frame
        if self._apart:
            return frame.position
        return frame.last.key if frame.last is not None else frame.__dict__.get("kept", {}).get("from")

    def _outcome(self, name: str) -> Outcome | None:
        return self._frame.outcomes.get(name) if self._apart else self._frame.last

    def order(self) -> StepList:
        """The list as this run must see it: what it has passed, where it stands, and what it has yet to do."""
        current, cursor = self._list, self._cursor()
        roster = self._frame.kept.get("steps") if cursor is not None else None
        if roster is None or roster == current.roster:
            return current
        import json

        old = json.loads(roster)
        at = old.index(cursor)
        outcome = self._outcome(cursor)
        anchor = cursor
        if outcome is None or not outcome.ended:
            current.named(cursor)
        elif not (outcome.finishes or outcome.state is CANCEL or (outcome.failed and not self._apart)):
            # The run stopped in the step after, which a rename must not drop in silence.
            following = old[at + 1 + outcome.skips_next :]
            if outcome.jump_to is not None:
                following = [outcome.jump_to] if outcome.jump_to in following else []
            if following:
                current.named(following[0])
                anchor = cursor if cursor in current.index else following[0]
        passed, owed = dict.fromkeys(old[: at + 1]), set(old[at + 1 :])
        boundary = current.index.get(anchor, len(current.steps))
        # A new step before the run's place is not for this run; one that it had yet to do still is.
        ahead = [n for n, i in current.index.items() if n not in passed and (i > boundary or n in owed)]
        order = StepList(current.owner)
        order.index = {name: i for i, name in enumerate([*passed, *ahead])}
        order.steps = [current.named(n) if n in current.index else None for n in order.index]  # type: ignore[misc]
        return order

    def check(self) -> None:
        """See `Composite.check`."""
        self.order()
        for child in self._frame.children:
            if not child.ended:
                self._frame.check_child(child.key, self._list.named(child.key))

    def repair(self, from_step: str | None, values: Mapping[str, Any]) -> bool:
        """See `Composite.repair`."""
        frame, current = self._frame, self._list
        if from_step in current.index and not values:
            gone = [child.key for child in frame.children if not child.ended]
            frame.restart([*list(current.index)[current.index[from_step] :], *gone])
            frame.keep("steps", current.roster)
            if self._apart:
                frame.position = from_step
            else:
                frame.keep("from", from_step)
            return True
        return any(
            frame.repair_child(child.key, current.named(child.key), from_step, values)
            for child in frame.children
            if child.key in current.index
        )

    def _dash(self, steps: list[FlowStepBase], start: int, end: int) -> Awaitable[int]:
        """Picks the cheapest place to dash from."""
        frame, scope = self._frame, self._frame._scope
        if steps[start]._flow_spec.is_async and not scope.careful and not frame._audience.present:
            runtime = scope.runtime
            if isinstance(runtime, SyncRuntime):
                if not in_running_loop():  # one trip to the loop's thread, not one for each step
                    return runtime.on_its_loop(scope, lambda inner: dash(frame, inner, steps, start, end))
            elif frame._depth == 1:  # so `execute_async` is below, in this very task
                return hand_over(dash(frame, scope, steps, start, end))
        return dash(frame, scope, steps, start, end)

    async def run(self, keep_going: bool = False) -> Outcome | None:
        """Runs the steps. Gives the outcome that ended the list early, if any did."""
        frame, apart = self._frame, self._apart
        cursor = self._cursor()
        order = self._list if cursor is None else self.order()
        in_memory = not frame.durable
        if not in_memory and frame.kept.get("steps") != order.roster:
            frame.keep("steps", order.roster)
        steps, count = order.steps, len(order.steps)
        frame.jump_targets = partial(order.after, count)
        at = reached = 0 if cursor is None else order.index[cursor]
        if apart and cursor is not None:  # a retry goes back for the steps that failed
            at = min([at, *(order.index[key] for key, one in frame.outcomes.items() if not one.ended)])  # type: ignore[index]
        outcome: Outcome | None
        while at < count:
            step = steps[at]
            if step is None:
                outcome = self._outcome(cursor) if at == reached else None
            elif not apart:
                spec = step._flow_spec
                needs_only_a_call = spec.bare and frame._scope.calls_directly[spec.style]
                if in_memory and needs_only_a_call and (cursor is None or at > reached):
                    at = await self._dash(steps, at, count)
                    if at == count:
                        break
                outcome = await frame.run(steps[at])
            elif at >= reached:
                frame.position = step._flow_spec.name
                outcome = await frame.run_apart(step)
            else:
                known = frame.outcomes.get(step._flow_spec.name)
                outcome = None if known is None or known.ended else await frame.run_apart(step)
            at += 1
            if outcome is None:
                continue
            if not apart and outcome.state is COMPLETE:
                frame.position = outcome.result
            if not outcome.detours:
                continue
            if outcome.failed and keep_going and not outcome.mistaken:
                continue
            if outcome.failed or outcome.finishes or outcome.state is CANCEL:
                return outcome
            target = at + outcome.skips_next
            if outcome.jump_to is not None:
                ahead = order.index.get(outcome.jump_to, -1)
                target = ahead if ahead >= at else count + 1
            for passed in steps[max(at, reached + 1) : target]:
                await frame.pass_over(passed)
            if target > count and outcome.jump_to is not None:
                return outcome
            at = target
        return None
