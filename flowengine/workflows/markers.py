"""What the compiler looks for in a workflow's source."""

from typing import TYPE_CHECKING, Any, TypeVar, overload

from flowengine.core.errors import DefinitionError
from flowengine.core.step import FlowStepBase

if TYPE_CHECKING:
    from flowengine.workflows.flow import WorkflowFlow

R = TypeVar("R")
StepT = TypeVar("StepT")


@overload
async def pause(step: "WorkflowFlow[R]", /) -> R: ...
@overload
async def pause(step: FlowStepBase, /) -> Any: ...
async def pause(step: FlowStepBase, /) -> Any:
    """In an `async def` workflow, runs the step and gives its result, or raises its exception."""
    raise DefinitionError(
        "`await pause(step)` works only when written in the body of a function decorated with @workflow."
    )


def named(name: str, step: StepT, /) -> StepT:
    """Names a pause whose step has no string literal to go by. The step itself is not changed."""
    return step


class MakesFlows:
    """Calling one gives a flow of this name, whatever the arguments."""

    name: str
