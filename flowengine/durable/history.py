"""What each attempt did. It is written for people: resuming never reads it."""

from collections.abc import Iterable
from datetime import UTC, datetime
from traceback import format_exception_only
from typing import Any

import attrs

from flowengine.core.state import ExecuteState
from flowengine.core.visit import Visit
from flowengine.durable.codec import traceback_text
from flowengine.durable.codec.wire import damaged, unseal
from flowengine.durable.head import contents
from flowengine.durable.outages import persistently
from flowengine.durable.store import Store

_LONGEST_ERROR = 2_000
_LONGEST_TRACEBACK = 20_000
_USUAL_PAGE = 16
_EARLIEST, _LATEST = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (1, 9999))


@attrs.frozen(slots=False)  # web frameworks turn an object into JSON through `vars`
class Attempt:
    """One attempt at a step, or at its undo, that ran to an end."""

    path: tuple[str, ...]
    """The names of the enclosing steps and of this one."""
    kind: str
    """`step`, `undo`, or a composite's kind, such as `wait` or `parallel`."""
    attempt: int
    """From 1; 0 for a step whose `when` was false."""
    state: ExecuteState
    started_at: datetime
    ended_at: datetime
    index: int | None = None
    """Set on the items of a `ForEachStep`."""
    error: str | None = None
    """The exception's type and message."""
    traceback: str | None = None
    """Set on the step that the exception came from."""

    @property
    def step_name(self) -> str:
        return self.path[-1]

    @property
    def duration(self) -> float:
        """In seconds."""
        return (self.ended_at - self.started_at).total_seconds()


def entry_of(visit: Visit, now: float) -> tuple[Any, ...]:
    """The stored form of an attempt that has just ended: `Attempt`'s fields, as far as they are set."""
    path = visit.path
    kind = "undo" if visit._undoing else getattr(visit, "_kind", "step")
    entry = (path, kind, visit.attempt, visit.state._name_, visit._attempt_began or now, now)
    if not visit.failures:
        return entry if visit._index is None else (*entry, visit._index)
    assert visit.exception is not None
    message = "".join(format_exception_only(visit.exception)).strip()
    own = [traceback_text(failure.exception) for failure in visit.failures if failure.path == path]
    trace = _shortened("\n".join(own), _LONGEST_TRACEBACK) if own else None
    return (*entry, visit._index, _shortened(message, _LONGEST_ERROR), trace)


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}\n...\n{text[-most // 2 :]}"


def read_history(store: Store, id: str, last: int | None) -> list[Attempt] | None:
    """Oldest first; None if there is no such run. Raises `CannotResume` if what is read is damaged."""
    pages = None if last is None else last // _USUAL_PAGE + 1
    while (found := persistently(store.history, id, pages)) is not None:
        attempts = _attempts(*found)
        if last is None or pages is None:
            return attempts
        if len(attempts) >= last or len(found[0]) < pages:
            return attempts[-last:]
        pages *= 4  # a page may hold as little as one attempt
    return None


def _attempts(pages: Iterable[bytes], head: bytes) -> list[Attempt]:
    try:
        entries = [entry for page in pages for entry in unseal(page)[1:]] + contents(head).history
        return [
            Attempt(tuple(path), kind, attempt, ExecuteState[state], moment(began), moment(ended), *rest)
            for path, kind, attempt, state, began, ended, *rest in entries
        ]
    except Exception as error:
        raise damaged(error)  # noqa: B904


def moment(timestamp: float) -> datetime:
    """A damaged time is brought into range, so that it cannot stop other runs from being listed."""
    return datetime.fromtimestamp(min(max(timestamp, _EARLIEST), _LATEST), UTC)
