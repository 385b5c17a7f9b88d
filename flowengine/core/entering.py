"""Lets handlers wrap an attempt or a run in a context manager, in the very context where its code runs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs

from flowengine.core.logs import log_error
from flowengine.core.state import HELD, IDLE, RUNNING, WAITING, ExecuteState

if TYPE_CHECKING:
    from flowengine.core.result import Failure
    from flowengine.core.run import Run
    from flowengine.core.visit import Visit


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


def enter_step(visit: "Visit") -> ExitStack | None:
    """The caller closes what this gives, once the attempt's end is recorded."""
    handlers = visit._parent._audience.handlers("step_entered")
    return (
        _enter(handlers, StepEntry(visit, visit._undoing, visit._index, visit._total)) if handlers else None
    )


@contextmanager
def run_entered(run: "Run", handlers: Iterable[Callable[[Any], Any]]) -> Iterator[RunEntry]:
    """The caller sets the entry's state if the run ends."""
    entry = RunEntry(run.id, run.flow.name, run.journal is not None, dict(run.headers))
    with _enter(handlers, entry):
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


def gather_headers(handlers: Iterable[Callable[[Any], Any]]) -> dict[str, str]:
    """Asks the handlers of `run_storing` for a new run's headers."""
    headers: dict[str, str] = {}
    for handler in handlers:
        _guarded(handler, headers)
    return headers


def _enter(handlers: Iterable[Callable[[Any], Any]], entry: object) -> ExitStack:
    stack = ExitStack()

    def enter(manager: AbstractContextManager[object]) -> None:
        manager.__enter__()
        stack.callback(_guarded, manager.__exit__, None, None, None)  # so it can swallow nothing of the run's

    for at, handler in enumerate(known := tuple(handlers)):
        if handler not in known[:at] and (manager := _guarded(handler, entry)) is not None:
            _guarded(enter, manager)  # only once for a handler that is on both a flow and its engine
    return stack


def _guarded(call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except Exception as error:
        log_error(f"event handler {call!r} raised", error)
