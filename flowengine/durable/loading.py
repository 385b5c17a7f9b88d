"""A stored run back in memory, and whether today's code can go on with it."""

from typing import Any, NamedTuple

from flowengine.core.context import FlowContext
from flowengine.core.errors import CannotResume
from flowengine.core.frame import Frame, reopen
from flowengine.core.run import Run
from flowengine.core.runtime import SyncRuntime
from flowengine.core.service import FlowService, StaticFlowService
from flowengine.core.state import CANCEL, COMPLETE, FAIL
from flowengine.core.undo import find_step
from flowengine.durable import head as heads
from flowengine.durable.catalog import shape_of
from flowengine.durable.codec import Limits, loads
from flowengine.durable.codec.wire import damaged
from flowengine.durable.heap import Heap
from flowengine.durable.layout import Layout
from flowengine.durable.ledger import open_ledger
from flowengine.durable.store import StoredRun

RETRY_ROW = "retry"
"""Holds an operator's `(from_step, values)` until a process that has the flow's code acts on it."""


class Loaded(NamedTuple):
    run: Run
    heap: Heap
    layout: Layout
    retry: bytes | None


def load(stored: StoredRun, flow: FlowService, limits: Limits, *, lenient: bool = False) -> Loaded:
    """Raises only `CannotResume`."""
    nonce, size, latest, _ = heads.contents(stored.head)
    rows = heads.current_rows(stored.rows, latest)
    retry = rows.pop(RETRY_ROW, None)
    heap, values = Heap.load(rows, limits, lenient)
    if heap.size != size:
        raise CannotResume(f"Saved data is damaged: its rows have {heap.size} bytes, not {size}.")
    run = Run(flow, FlowContext(), None, stored.summary.id, nonce)
    layout = Layout(run)
    try:
        layout.restore(values)
    except Exception as error:
        raise damaged(error)  # noqa: B904
    # Every flow with no name of its own has this one, and a run that has yet to start has no steps to go by.
    is_unnamed = not lenient and run.top.last is None and flow.name == StaticFlowService.__name__
    if is_unnamed and stored.outline != shape_of(flow).digest:
        raise CannotResume(
            "it was started with other steps, by a flow that has no name; give each a name=..."
        )
    return Loaded(run, heap, layout, retry)


def load_for_reading(
    stored: StoredRun, limits: Limits, flow: FlowService | None = None
) -> tuple[Run, str | None]:
    """Needs none of the run's code. Gives an empty run, and the reason, if its state is damaged."""
    flow = flow or StaticFlowService(name=stored.summary.flow)
    try:
        return load(stored, flow, limits, lenient=True).run, None
    except CannotResume as damage:
        return Run(flow, FlowContext(), None, stored.summary.id), str(damage)


def prepare(loaded: Loaded, retry: bytes | None) -> None:
    """Applies a retry, in memory only. Raises `CannotResume` unless the run can then be driven."""
    run = loaded.run
    run.top._scope = run.life
    try:
        run.apply_options()
        if retry is not None:
            _apply_retry(run, *loads(retry))
        if run.ending is None:
            run.top.check_child("", run.flow)
    except CannotResume:
        raise
    except Exception as error:  # from a user's own composite, or their `make_step`
        raise CannotResume(f"flow {run.flow.name!r} could not check the saved run: {error!r}") from error


def check_undos(run: Run, cancel_requested: bool) -> None:
    """Raises `CannotResume` if a step that the run is about to undo or redo is gone."""
    log, root = run.undo_log, run.top.last
    # A run that was held at its first undo has not saved its ending, only what led to it.
    has_stopped = root is not None and root.ended and (root.failed or root.state is CANCEL)
    undoes = run.ending is not None or has_stopped or cancel_requested
    for entry in (log.entries if undoes else log.redo).values():
        if not undoes or entry.failures is None:
            SyncRuntime().drive(find_step(run.flow, entry))


def _apply_retry(run: Run, from_step: str | None, values: dict[str, Any]) -> None:
    root, aside = run.top.last, run.aside.last
    # A run that was held while it was undoing goes on with that.
    if run.ending is FAIL and (aside is None or aside.ended):
        run.undo_log.reopen()
        run.ending, run.failures, run.cancelled, run.aside.last = None, (), False, None
        if root is not None and (root.failed or root.state is CANCEL):
            root = reopen(root)
    if from_step is None and not values:
        return
    if run.ending is not None:
        raise CannotResume("the run is undoing its steps, so cannot be moved; retry it with no from_step")
    if root is None:
        root = run.top.last = Frame()
        root._parent, root._kind, root._unsaved, root.context = run.top, run.flow.step_kind, {}, run.context
        open_ledger(root).name = run.flow.name
    elif root.state is COMPLETE:
        reopen(root)
    if not run.top.repair_child("", run.flow, from_step, values):
        wanted = (
            f"step {from_step!r}" if from_step is not None else f"place for {', '.join(map(repr, values))}"
        )
        raise CannotResume(f"flow {run.flow.name!r} has no {wanted} that this run can go on from")
