"""One walk of one tree, as its nodes, actions and expressions see it."""

from types import SimpleNamespace
from typing import Any

import attrs

from flowengine.core.frame import Frame
from flowengine.core.result import Failure, Outcome
from flowengine.core.state import FAIL
from flowengine.core.visit import Visit
from flowengine.trees.expressions import Scope
from flowengine.trees.model import Node
from flowengine.trees.outcome import LAST, PREVIOUS, RESPONSE, TREE, pack, responses_in, unpack
from flowengine.trees.responses import ActionResponse


@attrs.define
class Tally:
    """What a walk and all its subroutines have used. Not saved: a restart is a pause."""

    visits: int = 0
    subroutines: set[int] = attrs.Factory(set)


class Session:
    """Lives on the walk's frame as `local`. Expressions reach only what `SessionView` offers."""

    def __init__(self, frame: Frame, tree_input: Any, user_context: Any, tally: Tally, depth: int) -> None:
        self._frame, self._tree_input = frame, tree_input
        self.user_context = user_context
        self.tally = tally
        self.depth = depth
        self.responses = responses_in(frame.kept)
        self.last_response = self.responses.get(frame.kept.get(LAST))  # type: ignore[arg-type]
        self.skip_reason: str | None = None
        self.resuming = False
        self.later_failure: Outcome | None = None
        """Of a callback that ran after its node had already failed."""

    @property
    def tree_name(self) -> str:
        name: str = self._frame.position[TREE]
        return name

    @property
    def last_action(self) -> str | None:
        return None if self.last_response is None else self._frame.kept[LAST]

    def scope_of_action(self, frame: Frame) -> Scope:
        """Beside siblings, the last response stays the one from before them, whichever of them is quick."""
        scope, kept = self.scope(frame), frame.parent.kept
        if LAST in kept:
            last = self.responses.get(kept[LAST])
            scope.Session = SimpleNamespace(responses=self.responses, last_response=last, skip_reason=None)
        return scope

    def scope(self, visit: Visit) -> Scope:
        return Scope(self.user_context, self._tree_input, self, visit)

    def previous_response(self, action_key: str) -> ActionResponse | None:
        return unpack(self._frame.kept.get(PREVIOUS + action_key))

    def store(self, action_key: str, response: ActionResponse) -> None:
        """It is saved together with the end of the step that calls this."""
        self._frame.keep(RESPONSE + action_key, pack(response))
        self._frame.keep(LAST, action_key)
        self.responses[action_key] = self.last_response = response

    def enter(self, node: Node) -> None:
        """See `enter`."""
        enter(self._frame, node)
        for action in node.actions:
            if self.responses.pop(action.key, None) and action.key == self._frame.kept[LAST]:
                self.last_response = None


def enter(frame: Frame, node: Node) -> None:
    """Moves a walk on to a new visit of a node, whose responses become the previous ones."""
    tree, _, turn, status = frame.position
    frame.position = tree, node.key, turn + 1, status
    for action in node.actions:
        response = frame.kept.get(RESPONSE + action.key)
        if response is not None:
            frame.keep(PREVIOUS + action.key, response)
            frame.discard(RESPONSE + action.key)


def failed_outcome(frame: Frame, error: BaseException) -> Outcome:
    """The failure of host code that was called by a frame, not run as a step."""
    outcome = Outcome()
    outcome.state, outcome.failures, outcome.detours = FAIL, (Failure(frame.path, error),), True
    return outcome
