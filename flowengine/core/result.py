"""How a step or a run ended."""

from collections.abc import Mapping
from typing import Any

import attrs

from flowengine.core.context import FlowContext
from flowengine.core.errors import FlowError, JumpError, NestedTooDeep
from flowengine.core.lazy import lazy
from flowengine.core.state import COMPLETE, FAIL, IDLE, ExecuteState

Key = str | int
"""Tells the children of one composite apart."""


@attrs.frozen
class Failure:
    """An exception and the step that it came from."""

    path: tuple[str, ...]
    """Step names, outermost first, without the flow's own."""
    exception: BaseException
    index: int | None = None
    """The position of the nearest `ForEachStep` item."""


def as_one(failures: tuple[Failure, ...]) -> BaseException:
    """The only exception, or a group of them all."""
    if len(failures) == 1:
        return failures[0].exception
    return BaseExceptionGroup(f"{len(failures)} steps failed", [failure.exception for failure in failures])


class Outcome:
    """How a child ended, as its composite sees it."""

    # Defaults live on the class, so that the usual step sets only what differs.
    key: Key = ""
    state: ExecuteState = IDLE
    result: Any = None
    failures: tuple[Failure, ...] = ()
    detours = False
    """False when the step completed and asked for nothing more; the fields below then have their defaults."""
    jump_to: str | None = None
    skips_next = False
    finishes = False
    handled = False
    """The step failed, but is `optional`."""
    _falling_back = False

    @property
    def ended(self) -> bool:
        """Whether the step, and any `on_error` step in its place, is over."""
        return self.state.is_final and not self._falling_back

    @property
    def failed(self) -> bool:
        """Whether the step failed and nothing handled it."""
        return self.state is FAIL and not self.handled

    @property
    def mistaken(self) -> bool:
        """Whether it failed by a fault in the flow itself, which no option may retry or hide."""
        return any(isinstance(failure.exception, JumpError | NestedTooDeep) for failure in self.failures)

    @lazy
    def exception(self) -> BaseException | None:
        """What failed the step; an exception group if several sub-steps failed."""
        return as_one(self.failures) if self.failures else None

    def _take(self, other: "Outcome") -> None:
        self.state, self.result, self.failures = other.state, other.result, other.failures
        if other.detours or self.detours:
            self.detours, self.jump_to, self.skips_next = other.detours, other.jump_to, other.skips_next
            self.finishes, self.handled = other.finishes, other.handled
            self.__dict__.pop("exception", None)


@attrs.frozen
class FlowResult:
    """Where a run stands. A failure is returned here, not raised; see `raise_for_state`."""

    id: str
    state: ExecuteState
    context: FlowContext
    result: Any = None
    """That of the flow's last step that completed."""
    failures: tuple[Failure, ...] = ()
    waiting_for: tuple[str, ...] = ()
    reason: str | None = None
    """Why the run is held."""
    flow: str = ""
    position: Any = attrs.field(default=None, repr=False, eq=False)
    kept: Mapping[str, Any] = attrs.field(factory=dict, repr=False, eq=False)
    """With `position`, the flow's own `Frame` values, for kinds of flow that report more than a result."""

    @property
    def exceptions(self) -> tuple[BaseException, ...]:
        """The original exceptions, in step order, then those of undos."""
        return tuple(failure.exception for failure in self.failures)

    def raise_for_state(self) -> "FlowResult":
        """Gives this result if the run completed; otherwise raises what failed it, or a `FlowError`."""
        if self.state is COMPLETE:
            return self
        if self.state is FAIL and self.failures:
            raise as_one(self.failures)
        detail = self.reason or ", ".join(self.waiting_for)
        raise FlowError(
            f"run {self.id!r} of {self.flow!r} is {self.state.name}{f' ({detail})' if detail else ''}"
        )
