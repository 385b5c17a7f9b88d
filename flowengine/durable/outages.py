"""Backing off while the store is unavailable."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from flowengine.core.errors import StoreUnavailable
from flowengine.core.logs import log_error

T = TypeVar("T")

BRIEF = 2.0
"""For how many seconds a caller waits for the store when no run is at stake."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 1.0
_LONGEST_TRUCE = 3.0


class Outage:
    """Lengthens the pause with each failure, and logs once if they go on."""

    def __init__(self) -> None:
        self._pause = 0.0

    def pause_after(self, error: StoreUnavailable) -> float:
        before, self._pause = self._pause, min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        if before < self._pause == _LONGEST_PAUSE:
            log_error(f"waiting for the store, which is unavailable: {error}")
        return self._pause

    def end(self) -> None:
        self._pause = 0.0


class Truce:
    """Leases run out in a long outage. The first worker back must not take over steps that are still running."""

    is_cut_off = False

    def __init__(self, lease: float, now: Callable[[], float]) -> None:
        self._lease, self._now = lease, now
        self._last_contact = now()
        self._ends = 0.0

    def holds(self, probe: Callable[[], object]) -> bool:
        """Whether to claim nothing yet, so that owners can renew. `probe` raises while the outage lasts."""
        if self.is_cut_off:
            probe()
            self.is_cut_off = False
            if self._now() - self._last_contact > self._lease / 2:
                self._ends = time.monotonic() + min(self._lease / 3, _LONGEST_TRUCE)
        self._last_contact = self._now()
        return time.monotonic() < self._ends


def persistently(call: Callable[..., T], *arguments: Any) -> T:
    """Repeats a store's call for a short while, so that a dropped connection goes unnoticed."""
    pause, give_up = _FIRST_PAUSE, time.monotonic() + BRIEF
    while True:
        try:
            return call(*arguments)
        except StoreUnavailable:
            if time.monotonic() + pause > give_up:
                raise
        time.sleep(pause)
        pause *= 2
