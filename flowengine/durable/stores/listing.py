"""Finds the newest runs that pass a filter without reading the others."""

import heapq
import re
from collections.abc import Sequence

from flowengine.durable.store import RunFilter
from flowengine.durable.stores.statements import Reader, Rows, Values

_HIGHEST = 2**63 - 1
_AFTER_ANY_ID = "\U0010ffff" * 126
# Counting an entry of the index of ids costs about this much less than fetching a run.
_COUNTS_PER_FETCH = 32


def newest_numbers(read: Reader, where: RunFilter, groups: Sequence[Values] | None) -> list[int]:
    """The numbers of the runs. `groups` are the pairs of flow and state to look in; None is all."""
    before = _HIGHEST if where.before is None else min(where.before, _HIGHEST)
    limit = min(where.limit, 2**31)
    if limit <= 0 or groups == []:
        return []
    if where.id_prefix:
        return _with_prefix(read, where.id_prefix, groups, before, limit)
    return [number for number, _ in _newest(read, groups, before, limit)]


def _newest(read: Reader, groups: Sequence[Values] | None, before: int, limit: int) -> Rows:
    page = {"before": before, "limit": limit}
    if groups is None:
        return heapq.nlargest(limit, read("newest", [page]))
    return heapq.nlargest(limit, read("newest_in_group", [{**group, **page} for group in groups]))


def _with_prefix(
    read: Reader, prefix: str, groups: Sequence[Values] | None, before: int, limit: int
) -> list[int]:
    """No index orders a range of ids by age, so two searches take turns, on a growing budget.

    Going back from the newest run ends soon if the prefix is common; reading its whole range, if it is rare.
    """
    if re.search("[\0\ud800-\udfff]", prefix):
        return []
    ids = {"low": prefix, "high": prefix + _AFTER_ANY_ID}
    found: list[int] = []
    budget = limit
    while True:
        page = _newest(read, groups, before, budget)
        found += [number for number, id in page if id.startswith(prefix)]
        if len(found) >= limit or len(page) < budget:
            return found[:limit]
        before = page[-1][0]
        most = budget * _COUNTS_PER_FETCH
        [(matches,)] = read("count_ids", [{**ids, "limit": most}])
        if matches < most:
            rest = {**ids, "before": before, "limit": limit}
            anywhere: Values = {"flow": None, "state": None}
            older = read("newest_with_ids", [{**rest, **group} for group in groups or [anywhere]])
            return (found + sorted((number for (number,) in older), reverse=True))[:limit]
        budget *= 4
