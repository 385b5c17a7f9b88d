"""Cancellation and deadlines: what stops a part of a run, from any thread, on either runtime."""

from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowengine.core.run import Run
    from flowengine.core.runtime import Runtime

# How a step's code is called: an index into `Scope.calls_directly`.
BLOCKING, NON_BLOCKING, MANAGED = range(3)


class Stopped(BaseException):
    """Ends the code of a step whose scope was cancelled. The runner catches it."""


class Parked(BaseException):
    """Unwinds a durable run that is being set aside, leaving every position as it is."""


class Latch:
    """A flag that any thread sets and one coroutine waits for."""

    __slots__ = ("is_set", "on_set")

    def __init__(self) -> None:
        self.is_set = False
        self.on_set: Callable[[], object] | None = None

    def set(self) -> None:
        """Sets the flag and wakes the waiter."""
        self.is_set = True
        on_set = self.on_set
        if on_set is not None:
            on_set()


class Scope:
    """A part of a run that is cancelled as a whole. Use a nested one in a `with` block.

    There is no lock: a canceller sets the flag and then calls the wakers, a waiter adds its waker and then
    reads the flag, so one of them always sees the other.
    """

    cancelled = False
    timed_out = False
    deadline: float | None = None
    """When the tightest enclosing composite times out, on the run's clock."""
    timer: float | None = None
    """When the attempt in this scope is given up, on the monotonic clock."""
    shielded = False
    backend: Any = None
    """The async runtime's own cancel scope."""
    caught: BaseException | None = None
    """The first cancellation of the event loop that was absorbed here."""
    _deadline_owner: "Scope | None" = None
    _parent: "Scope | None" = None

    def __init__(self, run: "Run", runtime: "Runtime") -> None:
        self.run = run
        self.runtime = runtime
        self.wakers: set[Callable[[], object]] = set()
        self.on_loop = runtime.on_loop
        self.calls_directly = (not runtime.on_loop, True, False)
        self.careful = run.journal is not None
        """Whether anything must be checked before a step starts."""

    def nested(self, runtime: "Runtime | None" = None) -> "Scope":
        """A scope that is cancelled with this one, and can also be cancelled alone."""
        inner = Scope(self.run, runtime or self.runtime)
        inner._parent, inner.timer = self, self.timer
        if self.deadline is not None:
            inner.set_deadline(self.deadline)
            inner._deadline_owner = self._deadline_owner
        return inner

    def shield(self) -> "Scope":
        """A scope for cleaning up, which only abandoning the run cancels."""
        inner = Scope(self.run, self.runtime)
        inner._parent, inner.shielded = self.run.life, True
        return inner

    def set_deadline(self, deadline: float) -> None:
        """Times this scope out at that moment, unless an enclosing one comes first."""
        if self.deadline is None or deadline < self.deadline:
            self.deadline, self._deadline_owner = deadline, self
            self.careful, self.calls_directly = True, (False, False, False)

    def __enter__(self) -> "Scope":
        assert self._parent is not None
        self._parent.wakers.add(self.cancel)
        if self._parent.cancelled:
            self.cancel()
        return self

    def __exit__(self, *_: object) -> None:
        assert self._parent is not None
        self._parent.wakers.discard(self.cancel)

    def cancel(self) -> None:
        """Stops everything in this scope."""
        self.cancelled = self.careful = True
        for wake in tuple(self.wakers):
            wake()

    def time_out(self) -> None:
        """Cancels this scope because its time is up."""
        self.timed_out = True
        self.cancel()

    def miss_deadline(self) -> None:
        """Times out the composite that `deadline` belongs to."""
        assert self._deadline_owner is not None
        self._deadline_owner.time_out()

    async def wait(self, latch: Latch, timeout: float | None = None, *, patient: bool = False) -> bool:
        """Waits for the latch, and says whether it is set.

        Also ends after `timeout`, at the timer, when the run is abandoned and, unless patient, on a cancel.
        """
        give_up = None if timeout is None else monotonic() + timeout
        while not latch.is_set:
            bell = self.runtime.bell()
            ring = latch.on_set = bell.ring
            self.wakers.add(ring)
            try:
                now = monotonic()
                if self.timer is not None and now >= self.timer and not latch.is_set:
                    self.time_out()
                    break
                if latch.is_set or self.run.abandoned or (self.cancelled and not patient):
                    break
                if give_up is not None and now >= give_up:
                    break
                ends = [end - now for end in (give_up, self.timer) if end is not None]
                await self.runtime.wait(bell, self, min(ends) if ends else None)
            finally:
                self.wakers.discard(ring)
        return latch.is_set
