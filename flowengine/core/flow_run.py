"""A caller's handle on a run in memory."""

from threading import Event as ThreadEvent
from threading import Thread, get_ident
from typing import Any

from flowengine.core.clock import Duration, to_seconds
from flowengine.core.errors import FlowError
from flowengine.core.result import FlowResult
from flowengine.core.run import Run
from flowengine.core.runtime import Runtime, SyncRuntime
from flowengine.core.scope import Parked
from flowengine.core.state import CANCEL, RUNNING, WAITING, ExecuteState
from flowengine.core.visit import CURRENT
from flowengine.core.waits import checked_topic


class FlowRun:
    """A run in memory. Every method works from any thread."""

    def __init__(self, run: Run) -> None:
        self.id = run.id
        self._run: Run | None = run
        self._latest = run.latest
        self._state = RUNNING
        self._result: FlowResult | None = None
        self._over = False
        self._waiters: list[ThreadEvent] = []
        self._thread: Thread | None = None
        self._driver: int | None = None

    def __repr__(self) -> str:
        return f"<FlowRun {self.id} {self.state.name}>"

    @property
    def state(self) -> ExecuteState:
        """`RUNNING`, `WAITING` while every branch waits, then the final state."""
        run = self._run
        return WAITING if run is not None and "room" in run.__dict__ and run.room.idle else self._state

    def wait(self, timeout: Duration | None = None) -> FlowResult:
        """Waits until the run has ended and its handlers have returned. Raises `TimeoutError`."""
        if not self._over and self._in_its_way():
            if self._result is not None:  # a handler of its end is asking
                return self._result
            raise FlowError(
                f"waiting here for run {self.id} would block it for ever: this is its own step, handler or "
                "event loop. Await execute_async(), or wait from another thread."
            )
        ended = ThreadEvent()
        self._waiters.append(ended)
        try:
            if not self._over and not ended.wait(None if timeout is None else to_seconds(timeout, "timeout")):
                raise TimeoutError(f"run {self.id} is still {self.state.name}")
        finally:
            self._waiters.remove(ended)
        if self._thread is not None:
            self._thread.join()
        if self._result is None:
            raise FlowError(f"run {self.id} was cut off before it had a result")
        return self._result

    def snapshot(self) -> FlowResult:
        """Where the run stands, without waiting. Until it ends, the context is the live one."""
        run = self._run
        now = None if run is None else run.result(self.state, run.room.names)
        return self._result or now or self.wait()

    def cancel(self) -> None:
        """Asks the run to stop and undo. Does nothing once it has ended."""
        run = self._run
        if run is not None:
            run.cancel()

    def signal(self, topic: str, payload: Any = None) -> None:
        """Sends a signal, which is kept until a wait takes it."""
        run = self._run
        checked_topic(topic, "a signal's topic")
        if run is not None:
            run.room.post(topic, payload)

    def _in_its_way(self) -> bool:
        return self._driver == get_ident() or (
            (visit := CURRENT.get()) is not None and visit.state is RUNNING and visit.run_id == self.id
        )

    def _supersede(self) -> None:
        self._latest[0] = False
        run = self._run
        if run is not None:
            run.is_latest = False

    async def _drive(self, runtime: Runtime) -> FlowResult:
        run = self._run
        assert run is not None
        self._driver = get_ident()
        try:
            result = self._result = run.result(await run.advance(runtime))
            self._state, self._run = result.state, None
            if result.failures or run.audience.events:
                await run.announce(result, runtime)
        except Parked:  # abandoned, by a second Ctrl-C
            assert run.interruption is not None
        finally:
            if self._run is not None:
                self._state, self._run = CANCEL, None
            run.dismantle()
            self._over = True
            for ended in tuple(self._waiters):
                ended.set()
        if run.interruption is not None:
            raise run.interruption
        return result

    def _execute(self) -> FlowResult:
        runtime = SyncRuntime()
        return runtime.drive(self._drive(runtime))
