"""What the host's callbacks are told about a node."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from flowengine.core.context import FlowContext
from flowengine.core.errors import DefinitionError, FlowError
from flowengine.core.state import ExecuteState
from flowengine.core.visit import Visit
from flowengine.trees.responses import ActionResponse

Callback = Callable[["NodeVisit"], Any]


@attrs.define
class NodeVisit:
    """One visit to a node. `outcome`, `error`, `child` and `responses` are set for `after_visit_node`."""

    key: str
    properties: Any
    tree_name: str
    user_context: Any
    resumed: bool
    """Whether the walk was already at this node before a pause, a crash or a retry."""
    visit: Visit = attrs.field(repr=False)
    skip_reason: str | None = None
    outcome: ExecuteState | None = None
    """`COMPLETE`, `FAIL` or `CANCEL`."""
    error: BaseException | None = None
    child: str | None = None
    responses: Mapping[str, ActionResponse] = attrs.Factory(dict)
    """Those of this visit, by action key."""

    @property
    def run_id(self) -> str:
        """The run's id, which its subroutines share."""
        return self.visit.run_id

    @property
    def context(self) -> FlowContext:
        """The run's context."""
        return self.visit.context

    @property
    def cancelled(self) -> bool:
        """Whether the walk has been asked to stop."""
        return self.visit.cancelled

    def skip(self, reason: str) -> None:
        """Leaves out the node's actions. Its selectors still run, and can read the reason."""
        if self.outcome is not None:
            raise FlowError(f"node {self.key!r} has already run; call skip() in before_visit_node")
        self.skip_reason = reason if reason and reason.strip() else None


def find_callbacks(callbacks: object) -> tuple[Callback | None, Callback | None]:
    """The two methods of the host's object, of which one may be missing."""
    before, after = (getattr(callbacks, name, None) for name in ("before_visit_node", "after_visit_node"))
    if callbacks is not None and not (callable(before or after) and callable(after or before)):
        raise DefinitionError(
            f"`callbacks` needs a before_visit_node or an after_visit_node method; {callbacks!r} has neither"
        )
    return before, after
