"""The errors of loading and walking a tree."""

from collections.abc import Iterable

from flowengine.core.errors import DefinitionError, FlowError, StepTimeout
from flowengine.trees.problems import Problem


class InvalidTree(DefinitionError):
    """A tree cannot be loaded. `problems` has everything that was found, warnings included."""

    def __init__(self, message: str, problems: Iterable[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = tuple(problems)


class TreeError(FlowError):
    """A walk failed."""


class EvaluationError(TreeError):
    """An expression, an external executor or a typed input failed. Never retried."""


class ActionNotFound(TreeError):
    """The walk reached an action that the host has not registered."""


class AttemptFailed(TreeError):
    """An action raised, and will be tried again or was being stopped anyway. Its error is the cause."""


class ResponseRejected(TreeError):
    """A `RetryWhen` was true of an action's response."""


class ActionFailed(TreeError):
    """An action failed and has no attempts left. Its last error is the cause."""


class ActionTimeout(TreeError, StepTimeout):
    """An action used up its `Timeout`. Its last error, if it had one, is the cause."""


class NodeTimeout(TreeError, StepTimeout):
    """A node's actions together outlasted its `Timeout`."""


class WalkLimitExceeded(TreeError):
    """The walk looped or recursed past a limit. Never retried."""
