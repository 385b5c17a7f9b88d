"""Telling a run that nobody is driving from one that is merely waiting."""

from datetime import datetime, timedelta

from flowengine import RunInfo

_PATIENCE = timedelta(seconds=15)
"""A worker with room takes a due run well within this."""


def stall_of(run: RunInfo, now: datetime) -> str | None:
    """`lost` if its worker is gone, `overdue` if no worker has taken it, `due` if one is about to."""
    if run.leased_until is not None and run.leased_until < now:
        return "lost"
    if run.due_at is None or run.due_at > now or run.state.is_final:
        return None
    return "overdue" if now - run.due_at > _PATIENCE else "due"
