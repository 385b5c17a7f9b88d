"""Runs a flow as if its process were killed at every checkpoint."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from flowengine.core.result import FlowResult
from flowengine.core.state import WAITING
from flowengine.durable import head as heads
from flowengine.durable.catalog import Runnable
from flowengine.durable.engine import Engine
from flowengine.durable.store import Create, Receipt, Write
from flowengine.durable.stores.sqlite import SqliteStore
from flowengine.testing.clock import FakeClock

_RUN = "crashing"


def execute_with_crashes(
    flow: Runnable,
    data: Mapping[Any, Any] | None = None,
    *,
    signals: Mapping[str, Any] | Iterable[tuple[str, Any]] = (),
    repeat_steps: bool = True,
    clock: FakeClock | None = None,
    horizon: timedelta = timedelta(days=366),
) -> FlowResult:
    """Runs the flow on a throwaway store, and loads it afresh after each checkpoint. Gives the stored result.

    With `repeat_steps` it also crashes just before each checkpoint, so every step runs at least twice.
    Whenever the run waits for a signal, it is sent the next of `signals`; otherwise the clock moves to its next
    deadline, unless that is past the horizon.
    """
    clock = clock or FakeClock()
    last_moment = clock.now() + horizon
    unsent = list(signals.items() if isinstance(signals, Mapping) else signals)[::-1]
    with (
        TemporaryDirectory() as folder,
        Engine(_CrashingStore(str(Path(folder, "runs.db")), repeat_steps), clock=clock) as engine,
    ):
        while engine.execute(flow, data, id=_RUN).state is WAITING:
            due_at = engine.info(_RUN).due_at
            if unsent and engine.inspect(_RUN).topics:
                engine.signal(_RUN, *unsent.pop())
            elif due_at is not None and due_at <= last_moment:
                clock.advance(microseconds=max(due_at - clock.now(), timedelta()) // timedelta.resolution)
            else:
                break
        return engine.get(_RUN)


class _CrashingStore(SqliteStore):
    """Tells the owner that it has lost the run, which `Engine.execute` then takes over from the file."""

    def __init__(self, path: str, repeat_steps: bool) -> None:
        super().__init__(path)
        self._repeat_steps = self._loses_next = repeat_steps

    def commit(
        self, changes: Sequence[Create | Write], now: float | None, connection: Any = None
    ) -> list[Receipt]:
        write = changes[0]
        if len(changes) > 1 or not isinstance(write, Write) or not self._changes_state(write):
            return super().commit(changes, now, connection)
        if not self._loses_next:
            write.progress = True  # so that these crashes never get the run held
            receipts = super().commit(changes, now, connection)
            if write.release is not None or receipts == [False]:
                self._loses_next = self._repeat_steps
                return receipts
        self._loses_next = self._repeat_steps and not self._loses_next
        self.renew({write.number: write.token}, 0, now)
        return [False]

    def _changes_state(self, write: Write) -> bool:
        stored = self.load(_RUN)
        assert stored is not None
        before = heads.current_rows(stored.rows, heads.contents(stored.head).rows)
        return before != heads.current_rows(
            stored.rows, {**(write.rows or {}), **heads.contents(write.head).rows}
        )
