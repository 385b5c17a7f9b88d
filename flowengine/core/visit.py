"""One step in one run."""

from collections.abc import Callable
from contextvars import ContextVar
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from flowengine.core.context import FlowContext
from flowengine.core.errors import FlowError
from flowengine.core.lazy import lazy
from flowengine.core.result import Failure, Key, Outcome
from flowengine.core.scope import Latch, Scope
from flowengine.core.state import CANCEL, COMPLETE, FAIL, JUMP, RUNNING, ExecuteState

if TYPE_CHECKING:
    from flowengine.core.frame import Frame
    from flowengine.core.spec import Spec

CURRENT: ContextVar["Visit | None"] = ContextVar("flowengine_visit", default=None)
_reporting = Lock()


def current_visit() -> "Visit":
    """The `Visit` of the step whose code is running."""
    visit = CURRENT.get()
    if visit is None:
        raise FlowError("current_visit() works only inside a step; hand the Visit to other threads yourself")
    return visit


class Link(NamedTuple):
    """One level of the way from a flow down to a visit."""

    name: str
    key: Key
    turn: int
    fallbacks: int
    """How many `on_error` options were followed from the step at `key`."""
    memo: Any


class Report(NamedTuple):
    state: ExecuteState
    result: Any = None
    failures: tuple[Failure, ...] = ()
    jump_to: str | None = None
    skips_next: bool = False
    finishes: bool = False


class Visit(Outcome):
    """What a step's code works with. Usable from any thread; each attempt has its own."""

    context: FlowContext
    attempt = 0
    """From 1."""

    # Its place in the run.
    _parent: "Frame"
    _spec: "Spec"
    _scope: Scope
    _turn = 0
    _memo: Any = None
    _apart = False
    """Whether its outcome is kept beside its siblings', rather than replaced by the next one."""
    _index: int | None = None
    _total: int | None = None
    _fallbacks = 0
    _replaces: "Visit | None" = None
    _fallback: "Visit | None" = None
    _origin: tuple[Link, ...] | None = None
    """For an undo or a redo, the way to the original visit."""
    _undoing = False

    # What outlives a crash, beside the outcome.
    _began: float | None = None
    _retry_at: float | None = None

    # This attempt.
    _attempt_began: float | None = None
    _reported = False
    """Whether the runner must look at more than the return value."""
    _report: Report | None = None
    _next_flow: str | None = None
    _deferred: Latch | None = None
    _given_up = False
    _saw_cancel = False
    _on_give_up: Callable[[], object] | None = None

    # For the journal: undo entries and signals that are saved with this visit.
    _undo_ids: tuple[str, ...] = ()
    _letters: tuple[int, ...] = ()
    _ledger: Any = None

    def __repr__(self) -> str:
        return f"<Visit of {self.step_name!r}, attempt {self.attempt}, {self.state.name}>"

    @property
    def step_name(self) -> str:
        """The step's name."""
        return self._spec.name

    @property
    def run_id(self) -> str:
        """The run's id."""
        return self._scope.run.id

    @property
    def parent(self) -> "Frame":
        """The frame of the composite that runs this step."""
        return self._parent

    @lazy
    def saved(self) -> dict[Any, Any]:
        """The step's own notes. They outlive retries, and reach its undo."""
        return {}

    @lazy
    def error(self) -> BaseException | None:
        """In an `on_error` step and its sub-steps, what failed the step that it replaces."""
        parent: Visit | None = getattr(self, "_parent", None)
        return None if parent is None else parent.error

    @property
    def path(self) -> tuple[str, ...]:
        """The names of the enclosing steps and of this one, without the flow's own."""
        if self._origin is not None:
            return tuple(link.name for link in self._origin)
        above = self._parent._child_path
        return () if above is None else (*above, self._spec.name)

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this visit, and for nothing else. Give it to outside services."""
        return self._scope.run.undo_log.idempotency_key(self._links(), self._undoing)

    @property
    def cancelled(self) -> bool:
        """Whether the step should stop. One that finds this true and then returns ends as `CANCEL`."""
        if self._given_up or (self.state is RUNNING and self._scope.cancelled):
            self._saw_cancel = self._reported = True
            return True
        return self.state is CANCEL

    @property
    def next_flow(self) -> str | None:
        """Set it to the name of a later step, to go there when this one completes."""
        return self._next_flow

    @next_flow.setter
    def next_flow(self, name: str | None) -> None:
        if self._may_report():
            self._next_flow, self._reported = name, True

    def complete(self, result: Any = None) -> None:
        """Ends the step well."""
        self._file(Report(COMPLETE, result))

    def fail(self, exception: BaseException) -> None:
        """Ends the attempt as if it had raised."""
        given: object = exception
        if not isinstance(given, BaseException):  # raising this in a callback would leave the run waiting
            exception = TypeError(f"step {self.step_name!r}: fail() takes an exception, not {given!r}")
        self._file(Report(FAIL, failures=(self._failure(exception),)))

    def cancel(self) -> None:
        """Cancels the whole run."""
        if self._file(Report(CANCEL)):
            self._scope.run.cancel()

    def jump(self, name: str | None = None) -> None:
        """Goes on at a later step of this list or an enclosing one. With no name, skips only this step."""
        self._file(Report(JUMP, jump_to=name))

    def skip_next(self) -> None:
        """Completes, and passes over the next step of this list."""
        self._file(Report(COMPLETE, skips_next=True))

    def finish(self, result: Any = None) -> None:
        """Completes, and ends the nearest enclosing flow with this result."""
        self._file(Report(COMPLETE, result, finishes=True))

    def defer(self) -> Self:
        """Keeps the step running after its code returns, until a report arrives from any thread."""
        with _reporting:
            if self._may_report() and self._deferred is None:
                self._deferred, self._reported = Latch(), True
                if self._report is not None:
                    self._deferred.set()
        return self

    def checkpoint(self) -> None:
        """On an `Engine`, commits `saved` and this step's context writes together. Blocks until then."""
        journal = self._scope.run.journal
        if journal is not None and self._may_report():
            journal.checkpoint(self)

    async def checkpoint_async(self) -> None:
        """`checkpoint` for async steps: the event loop keeps running."""
        if self._scope.run.journal is not None:
            import anyio.to_thread

            await anyio.to_thread.run_sync(self.checkpoint, limiter=anyio.CapacityLimiter(1))

    def _may_report(self) -> bool:
        if self._given_up or self.state is CANCEL:
            return False
        if self.state is not RUNNING:
            raise FlowError(
                f"step {self.step_name!r} has already ended. To report from a callback, call defer() "
                "before the step returns, and report once."
            )
        return True

    def _file(self, report: Report) -> bool:
        with _reporting:
            if not self._may_report() or self._report is not None:
                return False
            self._report, self._reported = report, True
        if self._deferred is not None:
            self._deferred.set()
        return True

    def _links(self) -> tuple[Link, ...]:
        if self._origin is not None:
            return self._origin
        if self._parent._child_path is None:
            return ()
        link = Link(self._spec.name, self.key, self._turn, self._fallbacks, self._memo)
        return (*self._parent._links(), link)

    def _failure(self, exception: BaseException) -> Failure:
        item: Visit = self
        while item._index is None and item._parent._child_path is not None:
            item = item._parent
        return Failure(self.path, exception, item._index)

    def _end(self, state: ExecuteState, failures: tuple[Failure, ...] = ()) -> None:
        """Ends the attempt with no result, whatever it had asked for."""
        self.state, self.result, self.failures, self.detours = state, None, failures, True
        self.jump_to, self.skips_next, self.finishes, self.handled = None, False, False, False
        self.__dict__.pop("exception", None)

    def _fail(self, exception: BaseException) -> None:
        self._end(FAIL, (self._failure(exception),))

    def _again(self) -> "Visit":
        """The visit of the next attempt: another object, so that the last one's late reports miss it."""
        fresh = Visit()
        fresh.__dict__.update({name: value for name, value in vars(self).items() if name in _LASTING})
        fresh.saved = dict(self.saved) if self._given_up else self.saved
        if self._undoing:
            fresh.result = self._spec.undone_result
        self._parent._seat(fresh)
        return fresh


# What one attempt hands to the next.
_LASTING = {
    "key", "attempt", "error", "context", "_parent", "_spec", "_scope", "_turn", "_memo", "_apart",
    "_index", "_total", "_fallbacks", "_replaces", "_origin", "_undoing", "_began", "_retry_at", "_undo_ids", "_ledger",
}  # fmt: skip
