"""Storing a new run, and driving a run from the caller's own thread or task."""

from collections.abc import Iterator, Mapping
from itertools import chain, repeat
from typing import Any

from flowengine.core.context import FlowContext
from flowengine.core.entering import gather_headers
from flowengine.core.errors import RunConflict, StoreError
from flowengine.core.result import FlowResult
from flowengine.core.run import Run
from flowengine.core.scope import Latch
from flowengine.core.service import FlowService
from flowengine.core.state import HELD, IDLE, RUNNING
from flowengine.durable import head as heads
from flowengine.durable.backend import Backend
from flowengine.durable.catalog import shape_of
from flowengine.durable.codec import digest
from flowengine.durable.committer import Request
from flowengine.durable.driver import Driver, resume
from flowengine.durable.errand import Errand, when_set
from flowengine.durable.heap import Heap
from flowengine.durable.layout import Layout
from flowengine.durable.lease import Lease
from flowengine.durable.loading import Loaded
from flowengine.durable.outages import BRIEF, persistently
from flowengine.durable.owners import new_token
from flowengine.durable.store import Claim, Create, Receipt, StoredRun
from flowengine.durable.views import result_of


class NewRun(Request):
    """A run that is ready to be stored. Raises `UnsavableValue` for data that cannot be."""

    patience = BRIEF
    number = 0
    """Stays 0 if the id was taken."""
    error: StoreError | None = None
    claim_token: str | None = None
    """That of the latest claim, if the run was not ours from the start."""
    _was_held = False

    def __init__(
        self,
        backend: Backend,
        flow: FlowService,
        data: Mapping[Any, Any],
        id: str | None,
        options: Mapping[str, Any],
    ) -> None:
        self._backend, self.flow, self._shape = backend, flow, shape_of(flow)
        run = Run(flow, FlowContext(data), None, id)
        run.options = options
        if backend.audience.events or run.audience.events:
            run.headers = gather_headers(run.audience.within(backend.audience).handlers("run_storing"))
        layout, heap = Layout(run), Heap(backend.limits)
        plan = heap.plan(layout.context_cells(), describe=layout.describe_key)
        heap.apply(plan)
        self._loaded, self._rows = Loaded(run, heap, layout, None), plan.rows
        change: heads.Change = (heap.size, plan.rows, [])
        inline = heads.fits(b"", [change])
        head = heads.new_head(run.nonce, change if inline else (heap.size, {}, []))
        rows: Any = {} if inline else plan.rows
        fingerprint = digest(run.context._data, "the run's data", backend.limits)
        self.create = Create(run.id, flow.name, fingerprint, run.nonce, self._shape.digest, head, rows)
        self.done = Latch()

    def put_outline(self, connection: Any = None) -> None:
        backend = self._backend
        if self._shape.digest not in backend.outlines:
            backend.store.put_outline(*self._shape, connection)
            if connection is None:  # else it may yet be rolled back
                backend.outlines.add(self._shape.digest)

    def take(self) -> Create:
        self._backend.check_clock()  # here, since this thread may block
        self.put_outline()
        return self.create

    def settle(self, receipt: Receipt | None) -> None:
        assert isinstance(receipt, int)
        self.number = receipt
        self.done.set()

    def fail(self, error: StoreError) -> None:
        self.error = error
        self.done.set()

    async def store(self, errand: Errand) -> None:
        committer = self._backend.committer
        try:
            if errand.runtime.on_loop or not committer.commit_here(self):
                committer.submit(self, errand.runtime)
                await errand.wait(self.done)
        except BaseException:
            if self.create.token is not None:  # nobody will drive it, and nobody need wait out its lease
                committer.submit(self)
                when_set(self.done, self._give_back)
            raise
        if self.error is not None:
            raise self.error

    def started(self, connection: Any = None) -> FlowResult:
        """What `start` gives. Blocks if the id was taken."""
        if self.number:
            return FlowResult(self.create.id, IDLE, self._loaded.run.context, flow=self.flow.name)
        return result_of(self.existing(connection), self._backend.limits)

    def existing(self, connection: Any = None) -> StoredRun:
        """The run that has this id. Raises `RunConflict` unless it was started in just this way."""
        id, load = self.create.id, self._backend.store.load
        stored = persistently(load, id) if connection is None else load(id, connection)
        if stored is None:
            raise RunConflict(f"run {id!r} was pruned while it was being started; start it again")
        if stored.summary.flow != self.flow.name:
            raise RunConflict(
                f"run {id!r} already exists, as a run of {stored.summary.flow!r}; use another id"
            )
        if stored.digest != self.create.digest:
            raise RunConflict(
                f"run {id!r} already exists, with other starting data. Use another id; or, to go on with that "
                "run, give the same data or call work()"
            )
        return stored

    def driver(self) -> Driver:
        """For a run that was stored with a token."""
        loaded = self._loaded
        if loaded.heap.homes:  # The run works on its own copy, as it would in any other process.
            heap, values = Heap.load(self._rows, self._backend.limits)  # type: ignore[arg-type]
            loaded.layout.restore(values)
            loaded = loaded._replace(heap=heap)
        loaded.run.apply_options()
        driver = Driver(self._backend, self._hold(), loaded.run)
        driver.save_to(loaded)
        return driver

    def let_go(self) -> None:
        """After an interruption. A lease that no driver took charge of would be renewed for ever."""
        lease = self._backend.keeper.leases.get(self.create.id)
        if lease is not None and lease.token in (self.create.token, self.claim_token):
            self._backend.give_back(lease)
        elif self.create.token is not None:
            self._give_back()

    def _give_back(self) -> None:
        if self.number and not self._was_held:
            self._backend.give_back(self._hold())

    def _hold(self) -> Lease:
        create = self.create
        assert create.token is not None
        lease = self._backend.hold(create.id, self.number, create.token, 0, create.head)
        self._was_held = True
        return lease


async def start(errand: Errand, backend: Backend, new: NewRun) -> FlowResult:
    await new.store(errand)
    backend.wake()
    return new.started() if new.number else await errand.call(new.started)


def start_together(backend: Backend, news: list[NewRun], connection: Any) -> list[FlowResult]:
    """In one transaction. A `RunConflict` is raised only once the other runs are stored."""

    def commit() -> list[Receipt]:
        for new in news[:1]:  # they are all of one flow
            new.put_outline(connection)
        return backend.store.commit([new.create for new in news], backend.given_time(), connection)

    # The caller's transaction does not survive a failure, so that call is not repeated.
    for new, receipt in zip(news, persistently(commit) if connection is None else commit(), strict=True):
        new.settle(receipt)
    backend.wake()
    return [new.started(connection) for new in news]


def poll_pauses() -> Iterator[float]:
    """How long to wait between looks at a run that someone else is driving."""
    return chain((0.002, 0.004, 0.008, 0.016, 0.032, 0.064), repeat(0.1))


async def execute(errand: Errand, backend: Backend, new: NewRun, limit: int | None) -> FlowResult:
    """Drives the run, or waits for whoever does, until it ends, parks or is held."""
    if limit is None:
        new.create.token, new.create.lease = new_token(new.create.nonce), backend.lease
    try:
        await new.store(errand)
        return await _see_through(errand, backend, new, limit)
    except BaseException:
        new.let_go()
        raise


async def _see_through(errand: Errand, backend: Backend, new: NewRun, limit: int | None) -> FlowResult:
    found: Driver | FlowResult | None = new.driver() if new.number and limit is None else None
    pauses, retries_held = poll_pauses(), True
    while True:
        if found is None:
            backend.check_open()
            found = await errand.call(_look, backend, new, limit, retries_held, unwanted=_let_go)
            retries_held = False
        if isinstance(found, Driver):
            found = await found.drive(errand)
        elif found is None:
            await errand.wait(Latch(), next(pauses))
        if found is not None:
            return found


def _look(backend: Backend, new: NewRun, limit: int | None, retries_held: bool) -> Driver | FlowResult | None:
    """Claims the run if it is due. None while another owner has it, or its flow is at its limit."""
    store, name = backend.store, new.flow.name
    stored = new.existing() if retries_held else None
    summary = stored.summary if stored else persistently(store.summary, new.create.id)
    force = retries_held and summary is not None and summary.state is HELD
    if force or (summary is not None and summary.due_at is not None and summary.due_at <= backend.now()):
        new.claim_token = new_token()
        claim = Claim(new.claim_token, backend.lease, {name: limit}, id=new.create.id, force=force)
        for claimed in persistently(store.claim, claim, backend.given_time()):
            return resume(backend, new.flow, claimed, backend.hold_claimed(claimed, claim.token))
        return None
    if summary is not None and summary.state is RUNNING:
        persistently(backend.expire_orphans, [name])
        return None
    return result_of(stored or new.existing(), backend.limits)


def _let_go(found: Driver | FlowResult | None) -> None:
    if isinstance(found, Driver):
        found.give_back()
