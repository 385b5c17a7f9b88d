"""Time as users give it. Inside the engine a moment is seconds since the epoch, to the microsecond."""

import sys
from datetime import UTC, datetime, timedelta
from typing import Protocol

from flowengine.core.errors import DefinitionError

Duration = float | timedelta
_END_OF_TIME = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
"""Later moments become this one, so that `timedelta.max` and `datetime.max` can stand for never."""


class Clock(Protocol):
    """A source of time. One that also has `advance(**timedelta_kwargs)` is treated as a fake clock."""

    def now(self) -> datetime:
        """The current time, with its zone."""


def check_is_clock(clock: object) -> None:
    """Refuses what cannot tell the time."""
    if not hasattr(clock, "now"):
        raise DefinitionError(f"a clock needs a now() method, which {clock!r} lacks")


def to_seconds(duration: object, what: str) -> float:
    """Checks a duration. `what` starts the error message."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise DefinitionError(f"{what} must be seconds or a timedelta, not {duration!r}")
    if not 0 <= seconds <= sys.float_info.max:
        raise DefinitionError(f"{what} must be finite and not negative, but is {duration!r:.80}")
    return float(seconds)


def to_timestamp(moment: object, what: str) -> float:
    """Checks a moment. `what` starts the error message."""
    if not isinstance(moment, datetime):
        raise DefinitionError(f"{what} must be a datetime with a time zone, not {moment!r}")
    if moment.utcoffset() is None:
        raise DefinitionError(f"{what} is the naive datetime {moment}; give it a zone, such as tzinfo=UTC")
    return min(moment.timestamp(), _END_OF_TIME)


def later(moment: float, seconds: float) -> float:
    """Rounds as `datetime` does, so that a fake clock advanced by the same amount is exactly on time."""
    return round(min(moment + seconds, _END_OF_TIME), 6)
