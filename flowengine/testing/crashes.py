"""Runs a flow as if its process were killed at every checkpoint."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from tempfile import TemporaryDirectory
from typing import Any

from flowengine.core.result import FlowResult
from flowengine.core.state import WAITING
from flowengine.durable import head as heads
from flowengine.durable.catalog import Runnable
from flowengine.durable.codec import digest
from flowengine.durable.engine import Engine
from flowengine.durable.heap import Heap
from flowengine.durable.store import Create, Receipt, Store, Write
from flowengine.durable.stores import open_store
from flowengine.testing.clock import FakeClock

_HORIZON = timedelta(days=366)
"""How far the clock may be moved, which ends a run that loops on a timer."""


def execute_with_crashes(
    flow: Runnable,
    data: Mapping[Any, Any] | None = None,
    *,
    signals: Mapping[str, Any] | Iterable[tuple[str, Any]] = (),
    repeat_steps: bool = True,
    clock: FakeClock | None = None,
    store: str | os.PathLike[str] | None = None,
) -> FlowResult:
    """Runs the flow durably, loading it afresh after each checkpoint, and gives the stored result.

    With `repeat_steps` it also crashes just before each checkpoint, so every step runs at least twice.
    A run that waits for a signal is sent the next of `signals`. Otherwise the clock moves to its next deadline,
    for up to a year. The store is a throwaway one, unless one is given.
    """
    clock, id = clock or FakeClock(), os.urandom(16).hex()
    last_moment = clock.now() + _HORIZON
    unsent = list(signals.items() if isinstance(signals, Mapping) else signals)[::-1]
    with TemporaryDirectory() as folder:
        opened = open_store(store or os.path.join(folder, "runs.db"))
        vars(opened)["commit"] = _CrashingCommit(opened, id, repeat_steps)
        with Engine(opened, clock=clock) as engine:
            while engine.execute(flow, data, id=id).state is WAITING:
                run = engine.inspect(id)
                if unsent and run.topics:
                    engine.signal(id, *unsent.pop())
                elif run.info.due_at is not None and run.info.due_at <= last_moment:
                    clock.advance(
                        microseconds=max((run.info.due_at - clock.now()) // timedelta.resolution, 0)
                    )
                else:
                    break
            return engine.get(id)


class _CrashingCommit:
    """Tells the owner that it has lost the run, which `Engine.execute` then takes over from the store."""

    def __init__(self, store: Store, id: str, repeat_steps: bool) -> None:
        self._store, self._commit, self._id = store, store.commit, id
        self._repeat_steps = self._loses_next = repeat_steps

    def __call__(
        self, changes: Sequence[Create | Write], now: float | None, connection: Any = None
    ) -> list[Receipt]:
        write = changes[0]
        if len(changes) > 1 or not isinstance(write, Write) or not self._changes_state(write):
            return self._commit(changes, now, connection)
        if self._loses_next:
            self._loses_next = False
        else:
            self._loses_next = self._repeat_steps
            write.progress = True  # so that these crashes never get the run held
            receipts = self._commit(changes, now, connection)
            if write.release is not None:
                return receipts
        self._store.renew({write.number: write.token}, 0, now)
        return [False]

    def _changes_state(self, write: Write) -> bool:
        stored = self._store.load(self._id)
        assert stored is not None
        before = heads.current_rows(stored.rows, heads.contents(stored.head).rows)
        written = {**(write.rows or {}), **heads.contents(write.head).rows}
        after = heads.current_rows(stored.rows, written)
        # A resumed run may save the same values in other rows, and would never get past a crash there.
        return before != after and _fingerprint(before) != _fingerprint(after)


def _fingerprint(rows: Mapping[str, bytes]) -> dict[str, bytes]:
    return {cell: digest(value) for cell, value in Heap.load(rows)[1].items()}
