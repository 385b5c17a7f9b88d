"""What is raised inside a workflow, at a pause."""

from flowengine.core.errors import DefinitionError


class WorkflowStopped(BaseException):
    """The workflow was cancelled or timed out, or its step jumped out or finished it. Let it pass."""


class NotAStep(DefinitionError, TypeError):
    """A workflow paused on something that is not a step."""
