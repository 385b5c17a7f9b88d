"""The half of an engine that only reads, and needs no flow's code."""

import builtins
from collections.abc import Iterable
from datetime import datetime
from time import monotonic

from flowengine.core.clock import Duration, to_seconds
from flowengine.core.errors import RunNotFound
from flowengine.core.result import FlowResult
from flowengine.core.scope import Latch
from flowengine.core.service import FlowService
from flowengine.core.state import HELD, ExecuteState
from flowengine.durable import arguments, starting
from flowengine.durable.backend import Backend
from flowengine.durable.catalog import outline_from
from flowengine.durable.errand import Errand, on_this_loop, on_this_thread
from flowengine.durable.history import Attempt, moment, read_history
from flowengine.durable.outages import persistently
from flowengine.durable.store import RunFilter, StoredRun
from flowengine.durable.views import RunDetail, RunInfo, detail_of, info_of, result_of


class RunReader:
    _backend: Backend

    def get(self, id: str) -> FlowResult:
        """The run as last saved. An instance of a class that is not imported reads as `Unloaded`."""
        return result_of(self._load(id), self._backend.limits)

    async def get_async(self, id: str) -> FlowResult:
        return await on_this_loop().call(self.get, id)

    def wait(self, id: str, timeout: Duration | None = None) -> FlowResult:
        """Waits, driving nothing, until the run has ended or is held. Raises `TimeoutError`."""
        return on_this_thread(self._wait, id, timeout)

    async def wait_async(self, id: str, timeout: Duration | None = None) -> FlowResult:
        return await self._wait(on_this_loop(), id, timeout)

    async def _wait(self, errand: Errand, id: str, timeout: Duration | None) -> FlowResult:
        give_up = None if timeout is None else monotonic() + to_seconds(timeout, "timeout")
        for pause in starting.poll_pauses():
            released = Latch()
            with self._backend.watching(id, released.set):
                run = await errand.call(self.info, id)
                if run.state.is_final or (run.state is HELD and run.due_at is None):
                    result = await errand.call(self.get, id)
                    if result.state is run.state:
                        return result
                if give_up is not None and monotonic() >= give_up:
                    break
                await errand.wait(released, pause if give_up is None else min(pause, give_up - monotonic()))
        raise TimeoutError(f"run {id!r} is still {run.state.name}")

    def info(self, id: str) -> RunInfo:
        """Where the run stands, without reading its saved state."""
        if (summary := persistently(self._backend.store.summary, self._known_id(id))) is None:
            raise not_found(id)
        return info_of(summary)

    def inspect(self, id: str) -> RunDetail:
        """The run with the steps that it is in, its unread signals and its flow's shape."""
        stored = self._load(id)
        outline = persistently(self._backend.store.outline, stored.outline)
        return detail_of(stored, self._backend.limits, None if outline is None else outline_from(outline))

    def history(self, id: str, *, last: int | None = None) -> builtins.list[Attempt]:
        """Every attempt that has ended, oldest first; or the `last` so many, without reading the others."""
        count = None if last is None else arguments.checked_count(last, "last")
        if (found := read_history(self._backend.store, self._known_id(id), count)) is None:
            raise not_found(id)
        return found

    def now(self) -> datetime:
        """The time by which runs fall due: the database's, or that of the given clock."""
        persistently(self._backend.check_clock)
        return moment(self._backend.now())

    def list(
        self,
        *,
        state: ExecuteState | str | Iterable[ExecuteState | str] | None = None,
        flow: str | FlowService | None = None,
        id_prefix: str | None = None,
        before: int | str | RunInfo | None = None,
        after: int | str | RunInfo | None = None,
        limit: int = 100,
    ) -> builtins.list[RunInfo]:
        """Runs, newest first; give a page's last as `before` for the next. From `after=0` on, oldest first.

        With `id_prefix` they go by id rather than by age: highest first, or from `after=0` on, lowest first.
        """
        where: RunFilter = arguments.run_filter(state, flow, id_prefix, before, after, limit)
        return [info_of(run) for run in persistently(self._backend.store.find, where)]

    def counts(self, flow: str | FlowService | None = None) -> dict[ExecuteState, int]:
        """How many runs, of one flow or of all, are in each state that has any."""
        counts: dict[ExecuteState, int] = {}
        wanted = getattr(flow, "name", flow)
        for (name, state), number in persistently(self._backend.store.counts).items():
            if number and wanted in (None, name):
                counts[state] = counts.get(state, 0) + number
        return counts

    def stored_flows(self) -> builtins.list[str]:
        """The names of the flows that have runs in the store."""
        return sorted({name for (name, _), runs in persistently(self._backend.store.counts).items() if runs})

    def _known_id(self, id: str) -> str:
        self._backend.check_open()
        return arguments.findable_id(id)

    def _load(self, id: str) -> StoredRun:
        if (stored := persistently(self._backend.store.load, self._known_id(id))) is None:
            raise not_found(id)
        return stored


def not_found(id: str) -> RunNotFound:
    return RunNotFound(f"there is no run with the id {id!r}")
