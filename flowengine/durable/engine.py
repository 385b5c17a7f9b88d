"""The front of durable runs. It checks arguments and forwards; the modules beside it do the work."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from flowengine.core.clock import Clock, Duration, to_seconds, to_timestamp
from flowengine.core.events import Event, FlowEvents
from flowengine.core.result import FlowResult
from flowengine.core.service import FlowService
from flowengine.core.waits import checked_topic
from flowengine.durable import arguments, operating, starting
from flowengine.durable.backend import Backend
from flowengine.durable.catalog import Catalog, Runnable
from flowengine.durable.codec import DEFAULT_LIMITS, Limits, dumps
from flowengine.durable.errand import Errand, on_this_loop, on_this_thread
from flowengine.durable.lent import call_lending
from flowengine.durable.outages import persistently
from flowengine.durable.reader import RunReader, not_found
from flowengine.durable.retry_targets import check_target
from flowengine.durable.shutdown import stopping_on_signals
from flowengine.durable.starting import NewRun
from flowengine.durable.store import Delivery, Store
from flowengine.durable.stores import open_store
from flowengine.durable.views import Unresumable

if TYPE_CHECKING:
    from flowengine.durable.worker import Worker

Data = Mapping[Any, Any] | None


class Engine(RunReader, FlowEvents):
    """Runs flows on a store: an SQLite file's path, a `postgresql://` URL or a `Store`. Thread-safe.

    `lease` is how long a dead owner keeps its runs. `limits` maps a flow's name to the most of its runs that
    may be running at once, over all workers. With `create=False`, a missing store is a `StoreError`.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | Store,
        flows: Iterable[Runnable] = (),
        *,
        lease: Duration = 30,
        clock: Clock | None = None,
        limits: Mapping[str, int] | None = None,
        value_limits: Limits = DEFAULT_LIMITS,
        create: bool = True,
    ) -> None:
        self._catalog = Catalog(flows, limits or {})
        seconds = arguments.checked_settings(store, lease, clock, value_limits)
        opened = store if isinstance(store, Store) else open_store(store, create=create)
        self._backend = Backend(opened, seconds, clock, value_limits)
        self._workers: set[Worker] = set()

    def __repr__(self) -> str:
        return f"<Engine on {self._backend.store!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await on_this_loop().call(self.close, shield=True)

    def close(self) -> None:
        """Ends any `work` at once, releases the runs being driven here, and closes the store."""
        for worker in tuple(self._workers):
            worker.abandon()
        self._backend.close()

    @property
    def flows(self) -> Mapping[str, FlowService]:
        """The registered flows, by name."""
        return dict(self._catalog.flows)

    # Starting

    def start(
        self,
        flow: Runnable | str,
        data: Data = None,
        *,
        id: str | None = None,
        at: datetime | None = None,
        priority: int = 0,
        connection: Any = None,
    ) -> FlowResult:
        """Stores a run for a worker to take, from `at` on, higher priorities first.

        The same id, flow and data give the existing run; anything else under its id is a `RunConflict`.
        With `connection`, the run is stored in that open transaction, which the caller then commits.
        """
        new = self._new_run(flow, data, id, at, priority)
        if connection is not None:
            return starting.start_together(self._backend, [new], connection)[0]
        return on_this_thread(starting.start, self._backend, new)

    async def start_async(
        self,
        flow: Runnable | str,
        data: Data = None,
        *,
        id: str | None = None,
        at: datetime | None = None,
        priority: int = 0,
        connection: Any = None,
    ) -> FlowResult:
        if connection is not None:
            return await call_lending(connection, self.start, flow, data, id=id, at=at, priority=priority)
        return await starting.start(
            on_this_loop(), self._backend, self._new_run(flow, data, id, at, priority)
        )

    def start_many(
        self,
        flow: Runnable | str,
        runs: Mapping[str, Data] | Iterable[Data],
        *,
        at: datetime | None = None,
        priority: int = 0,
        connection: Any = None,
    ) -> list[FlowResult]:
        """`start` for each `id: data`, or for each data, in one transaction."""
        pairs = runs.items() if isinstance(runs, Mapping) else ((None, data) for data in runs)
        news = [self._new_run(flow, data, id, at, priority) for id, data in pairs]
        return starting.start_together(self._backend, news, connection)

    def execute(self, flow: Runnable | str, data: Data = None, *, id: str | None = None) -> FlowResult:
        """`start`, then drives the run on this thread until it ends, parks or is held.

        If another owner has the run, waits for that one, and takes over if it dies.
        """
        return on_this_thread(self._execute, flow, data, id)

    async def execute_async(
        self, flow: Runnable | str, data: Data = None, *, id: str | None = None
    ) -> FlowResult:
        return await self._execute(on_this_loop(), flow, data, id)

    async def _execute(self, errand: Errand, flow: Runnable | str, data: Data, id: str | None) -> FlowResult:
        new = self._new_run(flow, data, id, None, 0)
        return await starting.execute(errand, self._backend, new, self._catalog.limits.get(new.create.flow))

    def _new_run(
        self, given: Runnable | str, data: Data, id: str | None, at: object, priority: int
    ) -> NewRun:
        self._backend.check_open()
        flow = self._catalog.named(given) if isinstance(given, str) else self._catalog.register(given)
        flow._flow_check(data)
        call = given if isinstance(given, FlowService) else flow
        id = None if id is None else arguments.checked_id(id)
        new = NewRun(self._backend, flow, call.starting_data(data or {}), id, call.starting_options())
        if at is not None:
            new.create.at = to_timestamp(at, "at")
        new.create.priority = arguments.checked_priority(priority)
        return new

    # Working

    def work(
        self,
        *,
        until_idle: bool = False,
        concurrency: int = 64,
        flows: Collection[str] | None = None,
        grace: Duration = 20,
        signals: bool = True,
    ) -> None:
        """Claims and drives due runs, `concurrency` at a time, of the registered flows or those named.

        Returns when nothing is due or in flight, if `until_idle`; otherwise on `stop_work`, SIGTERM or
        SIGINT, once the steps in flight have had `grace` to finish. `signals=False` leaves signals alone.
        """
        with self._working(until_idle, concurrency, flows, grace, signals, pass_on=until_idle) as worker:
            worker.work()

    async def work_async(
        self,
        *,
        until_idle: bool = False,
        concurrency: int = 64,
        flows: Collection[str] | None = None,
        grace: Duration = 20,
        signals: bool = True,
    ) -> None:
        """`work` on this event loop. Cancelling it releases its runs without waiting for their steps."""
        with self._working(until_idle, concurrency, flows, grace, signals, pass_on=True) as worker:
            await worker.work_async()

    def stop_work(self) -> None:
        """Asks every `work` of this engine to stop, as SIGTERM does. Does not wait."""
        for worker in tuple(self._workers):
            worker.stop()

    @contextmanager
    def _working(
        self, until_idle: bool, concurrency: int, flows: Any, grace: Duration, signals: bool, pass_on: bool
    ) -> Iterator["Worker"]:
        from flowengine.durable.worker import Worker  # late: it loads asyncio and anyio

        self._backend.check_open()
        names = None if flows is None else {self._catalog.named(name).name for name in arguments.names(flows)}
        count, seconds = arguments.checked_count(concurrency, "concurrency"), to_seconds(grace, "grace")
        worker = Worker(self._backend, self._catalog, names, count, until_idle, seconds)
        with ExitStack() as stack:
            if signals:
                stack.enter_context(stopping_on_signals(worker.stop, worker.abandon, pass_on=pass_on))
            self._workers.add(worker)
            stack.callback(self._workers.discard, worker)
            yield worker

    # Sending

    def signal(
        self, id: str, topic: str, payload: Any = None, *, key: str | None = None, connection: Any = None
    ) -> Delivery:
        """Leaves a signal for the run, which is kept until a wait takes it. Raises `RunNotFound`.

        A second one with the same `key` is a `DUPLICATE`. `connection` is as for `start`.
        """
        backend = self._backend
        letter = (self._known_id(id), *self._letter(topic, payload, key), backend.given_time())
        send = backend.store.signal
        delivery = persistently(send, *letter) if connection is None else send(*letter, connection)
        if delivery is None:
            raise not_found(id)
        if connection is None:
            backend.keeper.nudge(id)
            backend.wake()
        return delivery

    async def signal_async(
        self, id: str, topic: str, payload: Any = None, *, key: str | None = None, connection: Any = None
    ) -> Delivery:
        return await call_lending(connection, self.signal, id, topic, payload, key=key)

    def broadcast(self, topic: str, payload: Any = None, *, key: str | None = None) -> int:
        """Signals every run that is waiting on the topic now, and gives their number."""
        backend = self._backend
        count = persistently(
            backend.store.broadcast, *self._letter(topic, payload, key), backend.given_time()
        )
        backend.wake()
        return count

    async def broadcast_async(self, topic: str, payload: Any = None, *, key: str | None = None) -> int:
        return await on_this_loop().call(partial(self.broadcast, topic, payload, key=key))

    def _letter(self, topic: str, payload: Any, key: str | None) -> tuple[str, bytes, str]:
        topic = checked_topic(topic, "a signal's topic")
        data = dumps(payload, f"the payload for {topic!r}", self._backend.limits)
        return topic, data, os.urandom(16).hex() if key is None else arguments.checked_key(key)

    # Operating

    def check(self) -> list[Unresumable]:
        """The unfinished runs that the registered code could not resume, and why. Changes nothing."""
        return [*operating.unresumable(self._backend, self._catalog.flows)]

    def cancel(self, id: str) -> bool:
        """Asks the run to stop. Its owner, or the next worker, undoes its steps. False if it had ended."""
        backend = self._backend
        state = persistently(backend.store.request_cancel, self._known_id(id), backend.given_time())
        if state is None:
            raise not_found(id)
        backend.keeper.nudge(id)
        backend.wake()
        return not state.is_final

    async def cancel_async(self, id: str) -> bool:
        return await on_this_loop().call(self.cancel, id)

    def retry(
        self,
        id: str,
        from_step: str | None = None,
        *,
        values: Mapping[str, Any] | None = None,
        new_step: bool = False,
    ) -> None:
        """Makes a failed or held run due. It redoes what was undone, and goes on from where it stopped.

        `from_step` moves it to that step, pause or node; `values` gives locals to a workflow. Without the
        flow's code, the name must be in the run's stored outline, unless the run is held or it is a `new_step`.
        """
        arguments.check_repair(from_step, values)
        stored = self._load(id)
        flow = self._catalog.flows.get(stored.summary.flow)
        if flow is None and from_step is not None and not new_step:
            check_target(self.inspect(id), from_step)
        operating.retry(self._backend, stored, flow, from_step, values or {})

    def prune(self, older_than: Duration | datetime) -> int:
        """Deletes the runs that ended that long ago, and as old history of the others. Gives their number."""
        backend = self._backend
        persistently(backend.check_clock)
        if isinstance(older_than, datetime):
            before = to_timestamp(older_than, "older_than")
        else:
            before = backend.now() - to_seconds(older_than, "older_than") + 1e-6  # a fake clock stands still
        return persistently(backend.store.prune, before)

    def _flow_event(self, name: str) -> Event[Any]:
        return self._backend.audience.event(name)
