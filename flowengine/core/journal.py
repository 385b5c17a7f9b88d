"""The seam between the runner and saving. A run in memory has no journal."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flowengine.core.step import FlowStepBase
    from flowengine.core.visit import Visit
    from flowengine.core.waiting import Letter


class Journal(ABC):
    """Saves a run in two moves: `stage` takes a consistent picture, and `flush` puts it on disk.

    The runner flushes only before something can be seen from outside (user code, an event, a wait), so a
    step's end shares a commit with whatever bookkeeping follows it. Both raise `Parked` once the run is
    no longer ours.
    """

    staged: Collection[object]
    """What `flush` has to do."""

    @abstractmethod
    def begin(self, visit: "Visit", step: "FlowStepBase") -> None:
        """Starts to track what an attempt touches, giving the visit its own view of the context."""

    @abstractmethod
    def watch(self, keys: Iterable[object], notice: Callable[[], None]) -> None:
        """See `Frame.before_change`."""

    @abstractmethod
    def hold_arguments(self, frame: "Visit") -> None:
        """Notes that a composite's own code is about to run, and may change the values it was made from."""

    @abstractmethod
    async def stage(self, visit: "Visit", *, attempt_ended: bool = False) -> None:
        """Takes the visit, its enclosing frames and what they touched.

        Waits while that would catch a running sibling's half-done writes. If a value cannot be saved, puts
        the last saved one in its place and raises `UnsavableValue`.
        """

    @abstractmethod
    def stage_headers(self) -> None:
        """Takes the run's headers. Only before any step is driven."""

    @abstractmethod
    async def flush(self, visit: "Visit") -> None:
        """Returns when all that is staged is on disk."""

    @abstractmethod
    def checkpoint(self, visit: "Visit") -> None:
        """Stages and flushes from within a step's code, on any thread."""

    @abstractmethod
    def listen(self, topics: Collection[str]) -> None:
        """Notes that a wait on these topics began."""

    @abstractmethod
    def unlisten(self, listened: Collection[str], topics: Collection[str]) -> None:
        """Notes that a wait on `topics` ended. It called `listen` with `listened`, or did in an earlier life."""

    @abstractmethod
    def consume(self, visit: "Visit", letter: "Letter") -> "Letter":
        """Opens a stored signal, which leaves the mailbox when the visit is next saved."""

    @abstractmethod
    async def fetch_mail(self, visit: "Visit") -> None:
        """Delivers every signal that was sent up to now."""
