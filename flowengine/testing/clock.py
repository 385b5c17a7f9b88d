"""A clock that tests own."""

from datetime import UTC, datetime, timedelta
from threading import Lock

from flowengine.core.clock import to_timestamp


class FakeClock:
    """Stands still until advanced.

    In memory, a run moves it to the end of each sleep, back-off and timed wait, so those take no time.
    An `Engine` never moves it: the run parks, and the test advances the clock and calls `work`.
    """

    def __init__(self, start: datetime = datetime(2030, 1, 1, tzinfo=UTC)) -> None:
        to_timestamp(start, "a FakeClock's start")
        self._now = start.astimezone(UTC)
        self._lock = Lock()

    def __repr__(self) -> str:
        return f"FakeClock({self._now.isoformat()})"

    def now(self) -> datetime:
        """The current time, in UTC."""
        return self._now

    def advance(self, **timedelta_kwargs: float) -> None:
        """Moves on, as in `advance(days=3)`."""
        step = timedelta(**timedelta_kwargs)
        if step < timedelta(0):
            raise ValueError(f"a clock cannot go back, but was advanced by {step}")
        with self._lock:
            self._now += step
