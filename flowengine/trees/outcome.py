"""What a walk keeps on its frame, and how it is read from outside.

The position is `(tree, node, turn, status)`: the node last entered, and how many were entered before it. The key
of the action that answered last is kept apart, and so is each response, so that an answer saves only itself.
These are plain tuples, which are the quickest to save and need none of our classes to read.
"""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Self

import attrs

from flowengine.core.errors import FlowError
from flowengine.core.result import Failure, FlowResult
from flowengine.core.state import CANCEL, COMPLETE, FAIL
from flowengine.trees import errors
from flowengine.trees.responses import ActionResponse

INPUT, LAST, RESPONSE, PREVIOUS = "input", "last", "response:", "previous:"
TREE, NODE, TURN, STATUS = range(4)
RUNNING, COMPLETED, NO_CHILD_MATCHED = "Running", "RanToCompletion", "RanToCompletion_NoChildMatched"

_FAILURE_STATUSES: dict[type, str] = {
    errors.ActionFailed: "TimeoutOnAction",  # Forge's word for it, which hosts compare against
    errors.ActionTimeout: "TimeoutOnAction",
    errors.NodeTimeout: "TimeoutOnNode",
    errors.EvaluationError: "Failed_EvaluateDynamicProperty",
    errors.ActionNotFound: "Failed_ActionNotFound",
}


def failure_status(failures: Iterable[Failure]) -> str:
    """That of the error which ended the walk, not of a sibling's that came as it was being stopped."""
    kinds = (type(failure.exception) for failure in failures)
    return _FAILURE_STATUSES.get(
        next((kind for kind in kinds if kind is not errors.AttemptFailed), object), "Failed"
    )


def has_failed(status: str) -> bool:
    return status == "Failed" or status in _FAILURE_STATUSES.values()


def _is_walks(position: Any) -> bool:
    if type(position) is not tuple or tuple(map(type, position)) != (str, str, int, str):
        return False
    return position[STATUS] in (RUNNING, COMPLETED, NO_CHILD_MATCHED) or has_failed(position[STATUS])


def pack(response: ActionResponse) -> tuple[Any, ...]:
    return response.status, response.status_code, response.output, response.error


def unpack(kept: tuple[Any, ...] | None) -> ActionResponse | None:
    return None if kept is None else ActionResponse(kept[0], kept[1], kept[2], error=kept[3])


def responses_in(kept: Mapping[str, Any]) -> dict[str, ActionResponse]:
    return {
        name.removeprefix(RESPONSE): response
        for name, packed in dict(kept).items()  # copied, since the walk may be going on
        if name.startswith(RESPONSE) and (response := unpack(packed))
    }


@attrs.frozen
class TreeOutcome:
    """Where a walk stands. `responses` has the latest of each action, by key."""

    status: str
    node: str | None = None
    last_action: str | None = None
    responses: Mapping[str, ActionResponse] = MappingProxyType({})

    @property
    def last_response(self) -> ActionResponse | None:
        """That of `last_action`."""
        return None if self.last_action is None else self.responses.get(self.last_action)

    @classmethod
    def of(cls, result: FlowResult) -> Self:
        """Reads the result of a run of a tree, finished or not. Needs neither the tree nor its actions."""
        position = result.position
        if position is None and not result.kept and result.state is not COMPLETE:
            return cls({CANCEL: "CancelledBeforeExecution", FAIL: "Failed"}.get(result.state, "Initialized"))
        if not _is_walks(position):
            raise FlowError(
                f"run {result.id!r} of {result.flow!r} is not the run of a tree. A tree inside another flow "
                "gives its last response as its result: keep that with `into=`."
            )
        status = position[STATUS]
        if result.state is CANCEL:
            status = "Cancelled"
        elif result.state is FAIL and not has_failed(status):
            status = "Failed"
        elif not result.state.is_final:
            status = RUNNING
        return cls(status, position[NODE], result.kept.get(LAST), MappingProxyType(responses_in(result.kept)))
