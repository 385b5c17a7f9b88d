"""Functions that pause for weeks, and resume at their line with their locals."""

from flowengine.workflows.definition import Workflow, workflow
from flowengine.workflows.errors import WorkflowStopped
from flowengine.workflows.flow import WorkflowFlow
from flowengine.workflows.markers import named, pause
from flowengine.workflows.place import Paused

__all__ = ["Paused", "Workflow", "WorkflowFlow", "WorkflowStopped", "named", "pause", "workflow"]
