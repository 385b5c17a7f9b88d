"""Walking a tree from node to node."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from flowengine.core.composite import Composite
from flowengine.core.errors import CannotResume
from flowengine.core.frame import Frame
from flowengine.core.outline import Edge, Outline
from flowengine.core.result import Key, Outcome
from flowengine.trees.actions import Attempt
from flowengine.trees.errors import WalkLimitExceeded
from flowengine.trees.limits import MAX_OPEN_SUBROUTINES, MAX_SUBROUTINE_DEPTH
from flowengine.trees.model import Selector, Tree
from flowengine.trees.node_step import NodeStep
from flowengine.trees.outcome import (
    COMPLETED,
    INPUT,
    NO_CHILD_MATCHED,
    NODE,
    RUNNING,
    STATUS,
    TURN,
    failure_status,
)
from flowengine.trees.responses import ActionResponse
from flowengine.trees.session import Session, Tally, enter

if TYPE_CHECKING:
    from flowengine.trees.library import Library


class TreeWalk(Composite):
    """One tree. As a step of its own it is a subroutine; a `TreeFlow` calls `walk` on its own frame."""

    step_kind = "tree"

    def __init__(self, tree: Tree, library: "Library") -> None:
        super().__init__(tree.name or '""')
        self.tree, self._library = tree, library
        self._steps: dict[Key, NodeStep] = {}

    async def drive(self, frame: Frame) -> ActionResponse:
        caller: Attempt = frame.parent.local
        tally, depth = caller.session.tally, caller.session.depth + 1
        if depth > MAX_SUBROUTINE_DEPTH:
            raise WalkLimitExceeded(
                f"subroutine {self.tree.name!r} is nested over {MAX_SUBROUTINE_DEPTH} deep; use a loop of nodes"
            )
        if len(tally.subroutines) >= MAX_OPEN_SUBROUTINES:
            raise WalkLimitExceeded(
                f"over {MAX_OPEN_SUBROUTINES} subroutines are under way, {self.tree.name!r} last"
            )
        if frame.position is None:
            frame.keep(INPUT, caller.input)
        tally.subroutines.add(id(frame))
        try:
            response = await self.walk(frame, frame.kept[INPUT], tally, depth, self.tree.root)
            return response or ActionResponse(frame.position[STATUS])
        finally:
            tally.subroutines.discard(id(frame))

    async def walk(
        self, frame: Frame, given: Any, tally: Tally, depth: int, start: str
    ) -> ActionResponse | None:
        """Gives the last response. `outcome` describes what it leaves on the frame."""
        is_new, durable = frame.position is None, frame.durable
        session = self._open(frame, given, tally, depth, start)
        try:
            _, key, turn, _ = frame.position
            last = frame.last
            # `repair` begins a new visit, and leaves no last child.
            session.resuming = not is_new and (last is not None or turn == 0)
            if is_new and durable:
                await frame.save()
            if last is not None and last.ended and last.key == key and key not in self.tree.nodes:
                outcome: Outcome = last
            else:
                outcome = await frame.run(self.child(key, None), key, turn)
            session.resuming = False
            while not outcome.detours and outcome.result:
                step = self.child(outcome.result, None)
                tally.visits += 1
                if tally.visits >= self._library.max_visits:
                    raise WalkLimitExceeded(
                        f"the walk visited {self._library.max_visits:,} nodes without a pause, and is at "
                        f"{outcome.key!r}. End the loop, have an action in it return a Sleep or a Signal, or "
                        "raise `max_visits`."
                    )
                session.enter(step.node)
                if durable:  # so that those who read the run see the node that it is at
                    await frame.save()
                outcome = await frame.run(step, outcome.result, frame.position[TURN])
        finally:
            frame.local = None  # the session refers to the frame
        _close(frame, session, outcome)
        return session.last_response

    async def visit_alone(self, frame: Frame, given: Any, key: str) -> str | None:
        """Runs one node without callbacks, and gives the key that it chose."""
        session = self._open(frame, given, Tally(), 0, key)
        outcome = await frame.run(NodeStep(self.tree.nodes[key], self._library, is_alone=True), key)
        _close(frame, session, outcome)
        return None if outcome.detours else outcome.result or None

    def _open(self, frame: Frame, given: Any, tally: Tally, depth: int, start: str) -> Session:
        frame.position = (*(frame.position or self._first_position(start))[:STATUS], RUNNING)
        session = frame.local = Session(frame, given, self._library.user_context, tally, depth)
        return session

    def _first_position(self, start: str) -> tuple[str, str, int, str]:
        return self.tree.name, start, 0, RUNNING

    def child(self, key: Key, memo: Any) -> NodeStep:
        step = self._steps.get(key)
        if step is None:
            if not isinstance(key, str) or key not in self.tree.nodes:
                raise CannotResume(
                    f"node {key!r} of tree {self.tree.name!r} is gone or renamed; restore it, or move the run "
                    "with retry(id, from_step=node)"
                )
            step = self._steps[key] = NodeStep(self.tree.nodes[key], self._library)
        return step

    def check(self, frame: Frame) -> None:
        last = frame.last
        if last is not None and not last.ended:
            frame.check_child(last.key, self.child(last.key, None))
        elif last is not None and last.key == frame.position[NODE]:
            if not last.detours and last.result:
                self.child(last.result, None)
        elif frame.position is not None:
            self.child(frame.position[NODE], None)

    def repair(self, frame: Frame, from_step: str | None, values: Mapping[str, Any]) -> bool:
        """`from_step` is a node's key; `Tree/key` picks a subroutine's node over its caller's."""
        nodes, last = self.tree.nodes, frame.last
        target = from_step if from_step in nodes else (from_step or "").removeprefix(f"{self.tree.name}/")
        if from_step is not None and target in nodes and not values:
            assert target is not None
            frame.restart(self._reachable_from(target))
            frame.position = frame.position or self._first_position(target)
            enter(frame, nodes[target])
            return True
        if last is None or last.ended or last.key not in nodes:
            return False
        return frame.repair_child(last.key, self.child(last.key, None), from_step, values)

    def _reachable_from(self, start: str) -> set[str]:
        found, pending = {start}, [start]
        while pending:
            for selector in self.tree.nodes[pending.pop()].selectors or ():
                if selector.child and selector.child not in found:
                    found.add(selector.child)
                    pending.append(selector.child)
        return found

    def outline(self, start: str | None = None) -> Outline:
        tree = self.tree
        children = tuple(
            self.child(key, None).outline() for key in dict.fromkeys([start or tree.root, *tree.nodes])
        )
        edges = tuple(
            Edge(self.child(key, None).step_name, selector.child, _label(selector))
            for key, node in tree.nodes.items()
            for selector in node.selectors or ()
            if selector.child
        )
        return Outline(self.step_name, self.step_kind, children, edges)


def _close(frame: Frame, session: Session, outcome: Outcome) -> None:
    """Ends a walk as its last node did."""
    if outcome.failed:
        status = failure_status(outcome.failures)
    else:
        status = NO_CHILD_MATCHED if outcome.result is None and not outcome.detours else COMPLETED
    frame.position = (*frame.position[:STATUS], status)
    if not outcome.finishes:
        frame.adopt(outcome, *filter(None, [session.later_failure]))


def _label(selector: Selector) -> str:
    holes = selector.condition.holes if selector.condition else ()
    return selector.label or (holes[0].text.partition("|")[2].strip() if holes else "")
