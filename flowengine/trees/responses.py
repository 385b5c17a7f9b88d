"""What an action answers."""

from collections.abc import Mapping
from typing import Any

import attrs

from flowengine.core.registry import register_type
from flowengine.trees.conversions import snake_case, to_int, to_str
from flowengine.trees.problems import describe


@attrs.frozen
class ActionResponse:
    """The walk gives none of these a meaning: a status of "Failure" is an answer like any other.

    `error` is the cause of a response that a continuation flag stored in place of the action's own.
    """

    status: str | None = None
    status_code: int = 0
    output: Any = None
    error: str | None = attrs.field(default=None, kw_only=True, eq=False)


register_type(ActionResponse, name="flowengine.ActionResponse")


def as_response(value: Any) -> ActionResponse:
    """Read a leaf summary's evaluated `Input`."""
    if isinstance(value, ActionResponse):
        return value
    if not isinstance(value, Mapping):
        raise TypeError(f"expected a response, got {describe(value)}")
    fields = {snake_case(str(key)): item for key, item in value.items()}
    if unknown := fields.keys() - {"status", "status_code", "output"}:
        raise TypeError(f"a response has Status, StatusCode and Output, but no {min(unknown)!r}")
    status = fields.get("status")
    return ActionResponse(
        None if status is None else to_str(status), to_int(fields.get("status_code", 0)), fields.get("output")
    )
