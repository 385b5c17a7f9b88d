"""What is raised inside a workflow, at a pause."""

from types import TracebackType

from flowengine.core.errors import DefinitionError
from flowengine.core.registry import register_type


class WorkflowStopped(BaseException):
    """The workflow was cancelled, timed out or could not be saved, or its step left it. Let it pass."""


class NotAStep(DefinitionError, TypeError):
    """A workflow paused on something that is not a step."""


for _kind in (WorkflowStopped, NotAStep):
    register_type(_kind, name=f"flowengine.{_kind.__name__}")


def without_our_frames(error: BaseException) -> BaseException:
    """Makes a traceback go straight from a pause to the step's code, as it would from a call."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        is_ours = entry.tb_frame.f_globals.get("__name__", "").startswith("flowengine.")
        if not is_ours or entry.tb_next is None:
            entries.append(entry)
        entry = entry.tb_next
    for kept in reversed(entries):
        entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
    return error.with_traceback(entry)
