"""A node of a tree as a step. Its result is the key of the next node, "" to finish, or None for no match."""

import functools
from collections.abc import Coroutine, Mapping
from typing import TYPE_CHECKING, Any

from flowengine.core.composite import Composite
from flowengine.core.errors import CannotResume
from flowengine.core.frame import Frame
from flowengine.core.outline import Outline
from flowengine.core.result import Key, Outcome
from flowengine.core.scope import Parked
from flowengine.core.state import CANCEL, COMPLETE, FAIL, RUNNING
from flowengine.core.step import FlowStepBase
from flowengine.trees.action_step import ActionStep, deadline_after
from flowengine.trees.callbacks import Callback, NodeVisit
from flowengine.trees.errors import ActionNotFound, NodeTimeout, TreeError
from flowengine.trees.expressions import Scope
from flowengine.trees.model import SUBROUTINE, SUMMARY, Node
from flowengine.trees.outcome import LAST
from flowengine.trees.problems import suggest
from flowengine.trees.responses import as_response
from flowengine.trees.session import Session, failed_outcome

if TYPE_CHECKING:
    from flowengine.trees.library import Library


class NodeStep(Composite):
    """Its position is `{"deadline"}`, while actions run under the node's `Timeout`.

    With several actions, it keeps as `last` the key of the one that had answered last when they began.
    """

    step_kind = "node"

    def __init__(self, node: Node, library: "Library", *, is_alone: bool = False) -> None:
        super().__init__(node.key or '""')
        self.node, self._library = node, library
        self._actions = {action.key: ActionStep(action, library) for action in node.actions}
        self._is_observed = not is_alone and bool(
            library.before or library.after or (node.properties and node.properties.holes)
        )

    def drive(self, frame: Frame) -> Coroutine[Any, Any, str | None]:
        return (self._visit_observed if self._is_observed else self._visit)(frame, frame.parent.local)

    async def _visit(self, frame: Frame, session: Session) -> str | None:
        node, scope = self.node, session.scope(frame)
        if session.skip_reason is None:
            if self._actions and not await self._run_actions(frame, session, scope):
                return None
            if node.summary is not None and node.summary.input is not None:
                session.store(node.summary.key, await node.summary.input.get(scope, frame.call, as_response))
        if node.cache_vars:
            scope.Cache = {name: await value.get(scope, frame.call) for name, value in node.cache_vars}
        if node.selectors is None:
            return ""
        for selector in node.selectors:
            if selector.condition is None or await selector.condition.holds(scope, frame.call):
                return selector.child
        return None

    # Actions

    async def _run_actions(self, frame: Frame, session: Session, scope: Scope) -> bool:
        """False if the frame has reported, because an action failed, was cancelled or ended the walk."""
        frame.local = session
        self._require_actions(frame)
        deadline = frame.position and frame.position["deadline"]
        if frame.position is None and self.node.timeout is not None:
            deadline = await deadline_after(self.node.timeout, scope, frame)
            frame.position = {"deadline": deadline}
            await frame.save()
        try:
            if deadline is None:
                await self._start_actions(frame)
            elif not (await frame.until(deadline, self._start_actions(frame)))[0]:
                raise NodeTimeout(f"the actions of node {self.node.key!r} outlasted its Timeout")
        except Parked:
            raise
        except BaseException:
            frame.position = None
            raise
        frame.position = None  # a later retry gets the whole time again
        return not frame.adopt(*self._outcomes(frame)) and not frame.cancelled

    def _outcomes(self, frame: Frame) -> list[Outcome]:
        return [frame.outcomes[key] for key in self._actions if key in frame.outcomes]

    def _require_actions(self, frame: Frame) -> None:
        known = self._library.actions
        for action in self.node.actions:
            if action.name not in known and action.name != SUBROUTINE and action.key not in frame.outcomes:
                remedy = "It works only on a Leaf." if action.name == SUMMARY else "Add it to `actions=`."
                advice = suggest(action.name, known, remedy)
                raise ActionNotFound(f"node {self.node.key!r} needs the action {action.name!r}. {advice}")

    def _start_actions(self, frame: Frame) -> Coroutine[Any, Any, object]:
        if len(self._actions) > 1:
            if not frame.outcomes:
                frame.keep(LAST, frame.local.last_action)
            return frame.run_all(self._actions, self._actions.__getitem__, fail_fast=True)
        [(key, step)] = self._actions.items()
        return frame.run_apart(step, key)

    # Callbacks

    async def _visit_observed(self, frame: Frame, session: Session) -> str | None:
        told = NodeVisit(
            self.node.key, None, session.tree_name, session.user_context, session.resuming, frame
        )
        if not (session.resuming and frame.cancelled):
            await self._tell(self._library.before, told, frame, session)
        if any(one.state is RUNNING for one in frame.outcomes.values()):
            told.skip_reason = None  # too late: it would drop an answer that is on its way
        session.skip_reason = told.skip_reason
        after = functools.partial(self._tell_after, told, frame, session)
        try:
            child = await self._visit(frame, session)
        except (CannotResume, GeneratorExit, Parked):
            raise
        except BaseException as error:
            await after(error if isinstance(error, Exception) else None, stopped=True)
            raise
        ended = self._outcomes(frame) if session.skip_reason is None else []
        told.child = child or None
        failure = next((one.exception for one in ended if one.failed), None)
        await after(failure, stopped=any(one.state in (FAIL, CANCEL) for one in ended))
        return child

    async def _tell_after(
        self, told: NodeVisit, frame: Frame, session: Session, error: BaseException | None, stopped: bool
    ) -> None:
        told.error, told.outcome = error, FAIL if error else CANCEL if stopped else COMPLETE
        keys = [self.node.summary.key] if self.node.summary else self._actions
        if told.skip_reason is None:
            told.responses = {key: response for key in keys if (response := session.responses.get(key))}
        try:
            await self._tell(self._library.after, told, frame, session)
        except Exception as later:
            if not stopped:
                raise
            session.later_failure = failed_outcome(frame, later)
        finally:
            session.skip_reason = None

    async def _tell(self, callback: Callback | None, told: NodeVisit, frame: Frame, session: Session) -> None:
        properties = self.node.properties
        told.properties = properties and await properties.get(session.scope(frame), frame.call)
        try:
            if callback is not None:
                await frame.call(callback, told)
        except TreeError as error:  # from another walk, so it must not decide this one's status
            raise TreeError(f"a callback failed at node {self.node.key!r}: {error}") from error

    # Resuming

    def child(self, key: Key, memo: Any) -> FlowStepBase:
        if key not in self._actions:
            raise CannotResume(
                f"action {key!r} of node {self.node.key!r} is gone or renamed; restore it, or move the run "
                "with retry(id, from_step=node)"
            )
        return self._actions[key]

    def repair(self, frame: Frame, from_step: str | None, values: Mapping[str, Any]) -> bool:
        unfinished = [one.key for one in frame.children if not one.ended and one.key in self._actions]
        return any(frame.repair_child(key, self.child(key, None), from_step, values) for key in unfinished)

    def outline(self) -> Outline:
        children = tuple(step.outline() for step in self._actions.values())
        return Outline(self.step_name, self.step_kind, children, detail=self.node.type.name)
