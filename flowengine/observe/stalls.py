"""Why a listed run stands still, without loading its saved state."""

from contextlib import suppress
from datetime import datetime, timedelta

from flowengine.core.errors import CannotResume, RunNotFound
from flowengine.core.state import FAIL
from flowengine.durable import Attempt, Engine, RunInfo

_UNDOS_LOOKED_PAST = 15
_PATIENCE = timedelta(seconds=15)
"""A worker with room takes a due run well within this."""


def stall_of(run: RunInfo, now: datetime) -> str | None:
    """`lost` if its worker is gone, `overdue` if no worker has taken it, `due` if one is about to."""
    if run.leased_until is not None and run.leased_until < now:
        return "lost"
    if run.due_at is None or run.due_at > now or run.state.is_final:
        return None
    return "overdue" if now - run.due_at > _PATIENCE else "due"


def last_failure(engine: Engine, run: RunInfo) -> Attempt | None:
    """From the end of the history, since the run's own record of it comes only with its whole context."""
    if run.state is not FAIL:
        return None
    with suppress(RunNotFound, CannotResume):
        for attempt in reversed(engine.history(run.id, last=_UNDOS_LOOKED_PAST)):
            if attempt.kind != "undo":
                return attempt if attempt.error else None
    return None
