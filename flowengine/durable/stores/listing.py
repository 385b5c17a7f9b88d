"""Finds the first runs that pass a filter without reading the others."""

import heapq
import re
from collections.abc import Mapping

from flowengine.durable.store import RunFilter
from flowengine.durable.stores.statements import Reader, Rows

Groups = Mapping[tuple[str, str], int]
"""The pairs of flow and state to look in, each with how many runs it has."""

_HIGHEST = 2**63 - 1
_AFTER_ANY_ID = "\U0010ffff" * 126


def first_numbers(read: Reader, where: RunFilter, groups: Groups | None) -> list[int]:
    """The numbers of the runs, in the order to list them. With no `groups`, it looks in all."""
    limit = min(where.limit, 2**31)
    if limit <= 0 or groups == {}:
        return []
    if where.id_prefix:
        return _by_id(read, where, groups, limit)
    if where.after is not None:
        end, cursor = "oldest", int(where.after)
    else:
        end, cursor = "newest", _HIGHEST if where.before is None else min(int(where.before), _HIGHEST)
    return [number for number, _ in _by_age(read, groups, end, cursor, limit)]


def _by_age(read: Reader, groups: Groups | None, end: str, cursor: int, limit: int) -> Rows:
    page = {"cursor": cursor, "limit": limit}
    first = heapq.nlargest if end == "newest" else heapq.nsmallest
    if groups is None:
        return first(limit, read(end, [page]))
    return first(limit, read(f"{end}_in_group", [{"flow": f, "state": s, **page} for f, s in groups]))


def _by_id(read: Reader, where: RunFilter, groups: Groups | None, limit: int) -> list[int]:
    """No index has both the id and the state, since every change of state would pay for it.

    So this goes through the ids on a growing budget, until reading the whole of the groups is cheaper.
    """
    prefix, is_rising = where.id_prefix or "", where.after is not None
    if re.search("[\0\ud800-\udfff]", prefix):
        return []
    low, high = prefix, prefix + _AFTER_ANY_ID
    if is_rising:
        low = max(low, _next_id(str(where.after)))
    elif where.before is not None:
        high = min(high, str(where.before))
    found: list[int] = []
    budget = limit
    while groups is None or budget < sum(groups.values()):
        ids = read(
            "lowest_ids" if is_rising else "highest_ids", [{"low": low, "high": high, "limit": budget}]
        )
        page = sorted(ids, reverse=not is_rising)
        found += [number for _, number, flow, state in page if groups is None or (flow, state) in groups]
        if len(found) >= limit or len(page) < budget:
            return found[:limit]
        low, high = (_next_id(page[-1][0]), high) if is_rising else (low, page[-1][0])
        budget *= 4
    rest = [(id, number) for number, id in _by_age(read, groups, "oldest", 0, 2**31) if low <= id < high]
    return (found + [number for _, number in sorted(rest, reverse=not is_rising)])[:limit]


def _next_id(id: str) -> str:
    return id + "\1"  # no id has a NUL
