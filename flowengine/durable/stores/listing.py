"""Finds the newest or oldest runs that pass a filter without reading the others."""

import heapq
import re
from collections.abc import Sequence

from flowengine.durable.store import RunFilter
from flowengine.durable.stores.statements import Reader, Rows, Values

_HIGHEST = 2**63 - 1
_AFTER_ANY_ID = "\U0010ffff" * 126
# Counting an entry of the index of ids costs about this much less than fetching a run.
_COUNTS_PER_FETCH = 32


def first_numbers(read: Reader, where: RunFilter, groups: Sequence[Values] | None) -> list[int]:
    """The numbers of the runs. `groups` are the pairs of flow and state to look in; None is all."""
    if where.after is not None:
        end, cursor = "oldest", where.after
    else:
        end, cursor = "newest", _HIGHEST if where.before is None else min(where.before, _HIGHEST)
    limit = min(where.limit, 2**31)
    if limit <= 0 or groups == []:
        return []
    if where.id_prefix:
        return _with_prefix(read, where.id_prefix, groups, end, cursor, limit)
    return [number for number, _ in _page(read, groups, end, cursor, limit)]


def _page(read: Reader, groups: Sequence[Values] | None, end: str, cursor: int, limit: int) -> Rows:
    page = {"cursor": cursor, "limit": limit}
    first = heapq.nlargest if end == "newest" else heapq.nsmallest
    if groups is None:
        return first(limit, read(end, [page]))
    return first(limit, read(f"{end}_in_group", [{**group, **page} for group in groups]))


def _with_prefix(
    read: Reader, prefix: str, groups: Sequence[Values] | None, end: str, cursor: int, limit: int
) -> list[int]:
    """No index orders a range of ids by age, so two searches take turns, on a growing budget.

    Going through the runs by age ends soon if the prefix is common; reading its whole range, if it is rare.
    """
    if re.search("[\0\ud800-\udfff]", prefix):
        return []
    ids = {"low": prefix, "high": prefix + _AFTER_ANY_ID}
    found: list[int] = []
    budget = limit
    while True:
        page = _page(read, groups, end, cursor, budget)
        found += [number for number, id in page if id.startswith(prefix)]
        if len(found) >= limit or len(page) < budget:
            return found[:limit]
        cursor = page[-1][0]
        most = budget * _COUNTS_PER_FETCH
        [(matches,)] = read("count_ids", [{**ids, "limit": most}])
        if matches < most:
            rest = {**ids, "cursor": cursor, "limit": limit}
            anywhere: Values = {"flow": None, "state": None}
            further = read(f"{end}_with_ids", [{**rest, **group} for group in groups or [anywhere]])
            return (found + sorted((number for (number,) in further), reverse=end == "newest"))[:limit]
        budget *= 4
