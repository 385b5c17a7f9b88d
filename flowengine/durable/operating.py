"""Checking stored runs against today's code, and retrying one."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from flowengine.core.errors import CannotResume, RunConflict
from flowengine.core.service import FlowService
from flowengine.core.state import COMPLETE, FAIL, HELD, IDLE, RUNNING, WAITING
from flowengine.durable import head as heads
from flowengine.durable.backend import Backend
from flowengine.durable.codec import dumps, loads
from flowengine.durable.errand import block
from flowengine.durable.loading import RETRY_ROW, check_undos, load, prepare
from flowengine.durable.outages import persistently
from flowengine.durable.store import Claim, RunFilter, StoredRun
from flowengine.durable.views import Unresumable

_PAGE = 500


def unresumable(backend: Backend, flows: Mapping[str, FlowService]) -> Iterator[Unresumable]:
    """Newest first."""
    store, before = backend.store, None
    states = (IDLE, RUNNING, WAITING, HELD)
    while page := persistently(store.find, RunFilter(states, before=before, limit=_PAGE)):
        for run in page:
            if run.flow not in flows:
                yield Unresumable(run.id, run.flow, f"no flow named {run.flow!r} is registered")
            elif (stored := persistently(store.load, run.id)) and (why := _obstacle(backend, flows, stored)):
                yield Unresumable(run.id, run.flow, why)
        before = page[-1].number


def _obstacle(backend: Backend, flows: Mapping[str, FlowService], stored: StoredRun) -> str | None:
    if stored.summary.state.is_final:
        return None
    try:
        loaded = load(stored, flows[stored.summary.flow], backend.limits)
        loaded.run.only_checking = True
        prepare(loaded, loaded.retry)
        check_undos(loaded.run, stored.cancel_requested)
        for letter in stored.letters:
            loads(letter.payload)
    except CannotResume as reason:
        return str(reason)
    return None


def retry(
    backend: Backend,
    stored: StoredRun,
    flow: FlowService | None,
    from_step: str | None,
    values: Mapping[str, Any],
) -> None:
    """Leaves the request on the run and makes it due. With the flow at hand, tries the request out first."""
    id, state = stored.summary.id, stored.summary.state
    moves = from_step is not None or bool(values)
    if state not in (FAIL, HELD) and not (moves and state in (WAITING, COMPLETE)):
        raise RunConflict(
            f"run {id!r} is {state.name}. A run can be retried if it failed or is held; or, with from_step, if "
            "it is waiting or complete"
        )
    request = dumps((from_step, dict(values)), "the values", backend.limits)
    try:
        size = heads.contents(stored.head).size
        if flow is not None and moves:
            prepare(load(stored, flow, backend.limits), request)
    except CannotResume as reason:
        raise RunConflict(f"run {id!r} cannot be retried that way: {reason}") from None
    persistently(backend.check_clock)
    claim = Claim(os.urandom(16).hex(), backend.lease, {stored.summary.flow: None}, id=id, force=True)
    claimed = persistently(backend.store.claim, claim, backend.given_time())
    is_unchanged = bool(claimed) and claimed[0].version == stored.version
    for run in claimed:
        lease = backend.hold_claimed(run, claim.token)
        if is_unchanged:
            lease.stage((size, {RETRY_ROW: request}, []))
        lease.ask_to_release(backend.for_anyone(), progress=is_unchanged)
        block(lease.write())
        if lease.error is not None:
            raise lease.error
    if not is_unchanged:
        raise RunConflict(f"run {id!r} moved on while it was being retried; look at it again")
