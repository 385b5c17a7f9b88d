"""Lets handlers wrap an attempt or a run in a context manager, in the very context where its code runs."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs

from flowengine.core.logs import log_error
from flowengine.core.state import HELD, IDLE, RUNNING, WAITING, ExecuteState

if TYPE_CHECKING:
    from flowengine.core.result import Failure
    from flowengine.core.run import Run
    from flowengine.core.visit import Visit

Handlers = tuple[Callable[[Any], Any], ...]


class StepEntry(NamedTuple):
    """An attempt is about to be made, or resumed. If the visit is still `RUNNING` on exit, the run parked."""

    visit: "Visit"
    undoing: bool
    index: int | None  # type: ignore[assignment]
    total: int | None


@attrs.define
class RunEntry:
    """This process is about to drive a run, until it ends, parks or is let go."""

    id: str
    flow: str
    durable: bool
    headers: dict[str, str]
    """Text that travels with a durable run, apart from its context. Changes made on entry are saved."""
    state: ExecuteState = RUNNING
    """On exit, where the run stands. `IDLE` if it was let go."""
    failures: "tuple[Failure, ...]" = ()


def enter_step(visit: "Visit") -> "Entered | None":
    """The caller closes what this gives, once the attempt's end is recorded."""
    handlers = visit._parent._audience.handlers("step_entered")
    return (
        Entered(handlers, StepEntry(visit, visit._undoing, visit._index, visit._total)) if handlers else None
    )


@contextmanager
def run_entered(run: "Run", handlers: Handlers) -> Iterator[RunEntry]:
    """The caller sets the entry's state if the run ends."""
    entry = RunEntry(run.id, run.flow.name, run.journal is not None, dict(run.headers))
    with closing(Entered(handlers, entry)):
        try:
            if run.journal is not None and entry.headers != run.headers:
                run.headers = dict(entry.headers)
                run.journal.stage_headers()
            yield entry
        finally:
            if entry.state is RUNNING:
                is_parked = run.room.parking is not None and not run.abandoned
                entry.state = HELD if run.held_reason is not None else WAITING if is_parked else IDLE
            entry.failures = run.failures


def gather_headers(handlers: Handlers) -> dict[str, str]:
    """Asks the handlers of `run_storing` for a new run's headers."""
    headers: dict[str, str] = {}
    for handler in handlers:
        _guarded(handler, headers)
    return headers


class Entered:
    """The context managers that handlers gave. They are never told of an exception, so can swallow none."""

    def __init__(self, handlers: Handlers, entry: object) -> None:
        self._exits: list[Callable[..., object]] = []
        for at, handler in enumerate(handlers):
            if handler not in handlers[:at]:  # once for a handler that is on both a flow and its engine
                try:
                    if (manager := handler(entry)) is not None:
                        manager.__enter__()
                        self._exits.append(manager.__exit__)
                except Exception as error:
                    log_error(f"event handler {handler!r} raised", error)

    def close(self) -> None:
        while self._exits:
            _guarded(self._exits.pop(), None, None, None)


def _guarded(call: Callable[..., Any], *arguments: object) -> None:
    try:
        call(*arguments)
    except Exception as error:
        log_error(f"event handler {call!r} raised", error)
