"""Decision trees: JSON files that operators edit, walked as flows."""

from flowengine.trees.actions import ActionContext
from flowengine.trees.callbacks import NodeVisit
from flowengine.trees.errors import (
    ActionFailed,
    ActionNotFound,
    ActionTimeout,
    AttemptFailed,
    EvaluationError,
    InvalidTree,
    NodeTimeout,
    ResponseRejected,
    TreeError,
    WalkLimitExceeded,
)
from flowengine.trees.flow import TreeFlow
from flowengine.trees.loading import validate
from flowengine.trees.outcome import TreeOutcome
from flowengine.trees.problems import Problem
from flowengine.trees.responses import ActionResponse
from flowengine.trees.rules import schema

__all__ = [
    "ActionContext",
    "ActionFailed",
    "ActionNotFound",
    "ActionResponse",
    "ActionTimeout",
    "AttemptFailed",
    "EvaluationError",
    "InvalidTree",
    "NodeTimeout",
    "NodeVisit",
    "Problem",
    "ResponseRejected",
    "TreeError",
    "TreeFlow",
    "TreeOutcome",
    "WalkLimitExceeded",
    "schema",
    "validate",
]
