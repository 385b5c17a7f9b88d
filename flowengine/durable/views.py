"""What can be read of stored runs, with none of their code."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

import attrs

from flowengine.core.errors import CannotResume
from flowengine.core.frame import Frame
from flowengine.core.outline import Outline
from flowengine.core.result import FlowResult
from flowengine.core.run import Run
from flowengine.core.state import RUNNING, ExecuteState
from flowengine.core.visit import Visit
from flowengine.durable.codec import Limits, Unloaded, loads
from flowengine.durable.history import moment
from flowengine.durable.layout import children_of
from flowengine.durable.loading import load_for_reading
from flowengine.durable.store import Letter, RunSummary, StoredRun


@attrs.frozen(slots=False)  # web frameworks turn an object into JSON through `vars`
class RunInfo:
    """A run without its saved state."""

    id: str
    flow: str
    state: ExecuteState
    created_at: datetime
    updated_at: datetime
    """When it last changed state."""
    due_at: datetime | None
    """When it starts or its wait ends, if that is known."""
    priority: int
    waiting_for: tuple[str, ...]
    reason: str | None
    number: int
    """Rises with each new run. Give it to `list(before=...)` for the next page."""
    leased_until: datetime | None = None
    """While it is running. Once this has passed its owner is gone, and no worker has taken over yet."""


@attrs.frozen
class Place:
    """A step that a run is in, or failed in, as last saved."""

    path: tuple[str, ...]
    """Empty for the flow itself."""
    kind: str
    state: ExecuteState
    attempt: int
    index: int | None
    """Set on the items of a `ForEachStep`."""
    started_at: datetime | None
    retry_at: datetime | None
    position: Any
    kept: Mapping[str, Any]
    """With `position`, a composite's own values, such as a workflow's line and locals."""


@attrs.frozen
class PendingSignal:
    """A signal that no wait has taken yet."""

    topic: str
    payload: Any
    sent_at: datetime


@attrs.frozen
class RunDetail:
    """All that is stored of a run, but its history."""

    info: RunInfo
    result: FlowResult
    places: tuple[Place, ...]
    """Each enclosing step comes before those in it."""
    signals: tuple[PendingSignal, ...]
    topics: tuple[str, ...]
    """Those that its waits are listening on."""
    cancel_requested: bool
    outline: Outline | None
    """The flow's shape when the run was started."""


@attrs.frozen
class Unresumable:
    """A run that the registered code could not go on with."""

    id: str
    flow: str
    reason: str


def info_of(run: RunSummary) -> RunInfo:
    claimable = None if run.due_at is None else moment(run.due_at)
    due_at, leased_until = (None, claimable) if run.state is RUNNING else (claimable, None)
    times = moment(run.created_at), moment(run.updated_at), due_at
    return RunInfo(
        run.id,
        run.flow,
        run.state,
        *times,
        run.priority,
        run.waiting_for,
        run.reason,
        run.number,
        leased_until,
    )


def result_of(stored: StoredRun, limits: Limits) -> FlowResult:
    return _result(stored.summary, *load_for_reading(stored, limits))


def _result(summary: RunSummary, run: Run, damage: str | None) -> FlowResult:
    if not summary.state.is_final:
        run.failures, run.ending = (), None  # it is still undoing, or is to be retried
    return run.result(summary.state, summary.waiting_for, summary.reason or damage)


def detail_of(stored: StoredRun, limits: Limits, outline: Outline | None) -> RunDetail:
    run, damage = load_for_reading(stored, limits)
    places = () if run.top.last is None else tuple(_places(run.top.last, ()))
    waits = [p.position for p in places if p.kind in ("wait", "any") and isinstance(p.position, tuple)]
    topics = dict.fromkeys(topic for arms in waits for _, topic, _, _ in arms if topic is not None)
    return RunDetail(
        info_of(stored.summary),
        _result(stored.summary, run, damage),
        places,
        tuple(map(_pending, stored.letters)),
        () if stored.summary.state.is_final else tuple(topics),
        stored.cancel_requested,
        outline,
    )


def _places(visit: Visit, path: tuple[str, ...]) -> Iterator[Place]:
    is_frame = isinstance(visit, Frame)
    yield Place(
        path,
        getattr(visit, "_kind", "step"),
        visit.state,
        visit.attempt,
        visit.key if isinstance(visit.key, int) and visit._apart else None,
        None if visit._began is None else moment(visit._began),
        None if visit._retry_at is None else moment(visit._retry_at),
        getattr(visit, "position", None),
        vars(visit).get("kept", {}) if is_frame else {},
    )
    for _, child in children_of(visit):
        if isinstance(child, Visit) and child._ledger is not None and (not child.ended or child.failed):
            above = path[:-1] if child._replaces is not None else path
            yield from _places(child, (*above, child._ledger.name))


def _pending(letter: Letter) -> PendingSignal:
    try:
        payload = loads(letter.payload, lenient=True)
    except CannotResume as damage:
        payload = Unloaded("damaged", {"reason": str(damage)})
    return PendingSignal(letter.topic, payload, moment(letter.sent_at))
