"""The states of a step or a run."""

from enum import Enum


class ExecuteState(Enum):
    """Where a step or a run stands. `JUMP` is for steps only, `HELD` for durable runs only."""

    IDLE = "IDLE"
    RUNNING = "RUNNING"
    COMPLETE = "COMPLETE"
    FAIL = "FAIL"
    CANCEL = "CANCEL"
    JUMP = "JUMP"
    WAITING = "WAITING"
    HELD = "HELD"

    def __init__(self, value: str) -> None:
        self.is_final = value in ("COMPLETE", "FAIL", "CANCEL", "JUMP")
        """Whether the step or run has ended."""

    def __repr__(self) -> str:
        return str(self)


# Looking a member up on an enum class is slow enough to show in the runner.
IDLE = ExecuteState.IDLE
RUNNING = ExecuteState.RUNNING
COMPLETE = ExecuteState.COMPLETE
FAIL = ExecuteState.FAIL
CANCEL = ExecuteState.CANCEL
JUMP = ExecuteState.JUMP
WAITING = ExecuteState.WAITING
HELD = ExecuteState.HELD
