"""Run ordered steps: in memory, durably, as decision trees, or as functions that pause for weeks."""

from typing import TYPE_CHECKING, Any

from flowengine.core.blocks import ForEachStep, ParallelStep, SequenceStep
from flowengine.core.composite import Composite
from flowengine.core.context import FlowContext
from flowengine.core.entering import RunEntry, StepEntry
from flowengine.core.errors import (
    CannotResume,
    DefinitionError,
    FlowBusy,
    FlowError,
    JumpError,
    RunConflict,
    RunNotFound,
    StepTimeout,
    StoreError,
    StoreUnavailable,
    UnsavableValue,
)
from flowengine.core.events import StepEvent
from flowengine.core.flow_run import FlowRun
from flowengine.core.frame import Frame
from flowengine.core.options import StepOptions
from flowengine.core.outline import Edge, Outline
from flowengine.core.registry import register_type
from flowengine.core.result import Failure, FlowResult, Outcome
from flowengine.core.retry import Retry
from flowengine.core.service import FlowService, StaticFlowService
from flowengine.core.state import ExecuteState
from flowengine.core.step import FlowStepBase
from flowengine.core.steps import Call, Commit, StaticFlowStep
from flowengine.core.visit import Visit, current_visit
from flowengine.core.waits import AnyOf, Cron, Signal, Sleep, Until, Wait, WaitFor

if TYPE_CHECKING:
    from flowengine.durable import Attempt, Delivery, Engine, Limits, RunInfo, Unloaded
    from flowengine.observe.logs import log_events
    from flowengine.observe.progress import show_progress
    from flowengine.observe.traces import trace_runs
    from flowengine.trees import TreeFlow, TreeOutcome
    from flowengine.workflows import WorkflowStopped, named, pause, workflow

# These load on first use, so that a program pays only for the parts that it runs.
_HOMES = {
    **dict.fromkeys(("Attempt", "Delivery", "Engine", "Limits", "RunInfo", "Unloaded"), "flowengine.durable"),
    "log_events": "flowengine.observe.logs",
    "show_progress": "flowengine.observe.progress",
    "trace_runs": "flowengine.observe.traces",
    "TreeFlow": "flowengine.trees",
    "TreeOutcome": "flowengine.trees",
    "WorkflowStopped": "flowengine.workflows",
    "named": "flowengine.workflows",
    "pause": "flowengine.workflows",
    "workflow": "flowengine.workflows",
}

__all__ = [
    "AnyOf",
    "Attempt",
    "Call",
    "CannotResume",
    "Commit",
    "Composite",
    "Cron",
    "DefinitionError",
    "Delivery",
    "Edge",
    "Engine",
    "ExecuteState",
    "Failure",
    "FlowBusy",
    "FlowContext",
    "FlowError",
    "FlowResult",
    "FlowRun",
    "FlowService",
    "FlowStepBase",
    "ForEachStep",
    "Frame",
    "JumpError",
    "Limits",
    "Outcome",
    "Outline",
    "ParallelStep",
    "Retry",
    "RunConflict",
    "RunEntry",
    "RunInfo",
    "RunNotFound",
    "SequenceStep",
    "Signal",
    "Sleep",
    "StaticFlowService",
    "StaticFlowStep",
    "StepEntry",
    "StepEvent",
    "StepOptions",
    "StepTimeout",
    "StoreError",
    "StoreUnavailable",
    "TreeFlow",
    "TreeOutcome",
    "Unloaded",
    "UnsavableValue",
    "Until",
    "Visit",
    "Wait",
    "WaitFor",
    "WorkflowStopped",
    "current_visit",
    "log_events",
    "named",
    "pause",
    "register_type",
    "show_progress",
    "trace_runs",
    "workflow",
]

if not TYPE_CHECKING:  # hidden, so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'flowengine' has no attribute {name!r}")
        from importlib import import_module

        value = globals()[name] = getattr(import_module(_HOMES[name]), name)
        return value
