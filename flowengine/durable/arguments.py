"""Checks what callers give an engine, before any of it can spoil a transaction that others share."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from flowengine.core.clock import check_is_clock, to_seconds, to_timestamp
from flowengine.core.errors import DefinitionError, RunNotFound
from flowengine.core.service import FlowService
from flowengine.core.state import ExecuteState
from flowengine.core.waits import checked_topic
from flowengine.durable.codec import Limits
from flowengine.durable.store import RunFilter, Store
from flowengine.durable.views import RunInfo

_LARGEST = 2**63 - 1
_LONGEST_LEASE = 366 * 86400


def checked_settings(store: object, lease: object, clock: Any, value_limits: object) -> float:
    """Gives the lease in seconds."""
    if not isinstance(store, str | os.PathLike | Store):
        raise DefinitionError(
            f"an Engine's first argument is a file's path, a postgresql:// URL or a Store, not a "
            f"{type(store).__name__}"
        )
    if clock is not None:
        check_is_clock(clock)
        to_timestamp(clock.now(), "the clock's time")
    if not isinstance(value_limits, Limits):
        raise DefinitionError(f"value_limits must be a Limits(max_bytes, max_depth), not {value_limits!r}")
    seconds = to_seconds(lease, "lease")
    if not 0 < seconds <= _LONGEST_LEASE:
        raise DefinitionError("lease must be more than 0 and at most a year; a live owner renews it")
    return seconds


def checked_id(id: object) -> str:
    return checked_topic(id, "a run's id")


def findable_id(id: object) -> str:
    """An id that no run could have is simply not found."""
    try:
        return checked_id(id)
    except DefinitionError as error:
        raise RunNotFound(str(error)) from None


def checked_key(key: object) -> str:
    if not isinstance(key, str):
        raise DefinitionError(f"a signal's key must be text, not {key!r:.80}")
    return key


def checked_priority(priority: object) -> int:
    if not isinstance(priority, int) or abs(priority) > _LARGEST:
        raise DefinitionError(f"priority must be a whole number of up to 63 bits, not {priority!r:.80}")
    return int(priority)


def checked_count(count: object, what: str) -> int:
    if type(count) is not int or count < 1:
        raise DefinitionError(f"{what} must be 1 or more, not {count!r:.80}")
    return min(count, 2**31 - 1)


def names(flows: Any) -> list[Any]:
    """One flow or several, each given itself or by name."""
    each = flows if isinstance(flows, Iterable) and not isinstance(flows, str) else [flows]
    return [getattr(flow, "name", flow) for flow in each]


def check_repair(from_step: object, values: object) -> None:
    if not isinstance(from_step, str | None):
        raise DefinitionError(f"from_step must be the name of a step, not {from_step!r:.80}")
    if values is not None and not (isinstance(values, Mapping) and all(type(name) is str for name in values)):
        raise DefinitionError(f"values must map the names of locals to values, not {values!r:.80}")


def run_filter(
    state: Any, flow: object, id_prefix: object, before: object, after: object, limit: object
) -> RunFilter:
    states = [state] if isinstance(state, str | ExecuteState) else state or ()
    if before is not None and after is not None:
        raise DefinitionError("give before, for newest first, or after, for oldest first; not both")
    name = flow.name if isinstance(flow, FlowService) else flow
    cursor = _id_cursor if id_prefix else _cursor
    return RunFilter(
        [_state(one) for one in states],
        None if name is None else checked_topic(name, "flow"),
        checked_topic(id_prefix, "id_prefix") if id_prefix else None,
        cursor(before, "before"),
        checked_count(limit, "limit"),
        cursor(after, "after"),
    )


def _cursor(given: object, what: str) -> int | None:
    number = given.number if isinstance(given, RunInfo) else given
    if number is not None and (type(number) is not int or abs(number) > _LARGEST):
        raise DefinitionError(f"{what} must be a run from the last page, or its number, not {number!r:.80}")
    return number


def _id_cursor(given: object, what: str) -> str | None:
    id = given.id if isinstance(given, RunInfo) else given
    if id is None or id in (0, ""):
        return None if id is None else ""
    if not isinstance(id, str):
        raise DefinitionError(
            f"with id_prefix, {what} must be a run from the last page, or its id, not {id!r:.80}"
        )
    return checked_topic(id, what)


def _state(given: Any) -> ExecuteState:
    try:
        return ExecuteState(given.upper() if isinstance(given, str) else given)
    except ValueError:
        known = ", ".join(state.name for state in ExecuteState if state is not ExecuteState.JUMP)
        raise DefinitionError(f"{given!r:.80} is not a state; a run is one of {known}") from None
