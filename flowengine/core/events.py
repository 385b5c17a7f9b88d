"""Events, and what their handlers are given."""

from collections.abc import Callable
from threading import Lock
from typing import Any, Generic, NamedTuple, Self, TypeVar

from flowengine.core.entering import RunEntry, StepEntry
from flowengine.core.errors import DefinitionError
from flowengine.core.result import FlowResult
from flowengine.core.state import ExecuteState

T = TypeVar("T")
H = TypeVar("H", bound=Callable[..., object])
_subscribing = Lock()


class StepEvent(NamedTuple):  # a tuple, since a frozen class takes longer to build than a step to run
    """A step started or ended."""

    run_id: str
    step_name: str
    path: tuple[str, ...]
    state: ExecuteState
    attempt: int
    """From 1; 0 for a step that was passed over."""
    exception: BaseException | None
    duration: float
    """Seconds since the first attempt began."""
    index: int | None = None  # type: ignore[assignment]
    total: int | None = None
    """With `index`, set on the items of a `ForEachStep`."""


class Event(Generic[T]):
    """Handlers, called in the order of subscription. Each takes one argument and may be async."""

    __slots__ = ("_audience", "handlers")

    def __init__(self, audience: "Audience | None" = None) -> None:
        self.handlers: tuple[Callable[[T], object], ...] = ()
        self._audience = audience

    def subscribe(self, handler: H) -> H:
        """Adds a handler and gives it back, so that this works as a decorator."""
        if not callable(handler):
            raise DefinitionError(f"an event handler must be a function of one argument, not {handler!r}")
        with _subscribing:
            self.handlers += (handler,)
        if self._audience is not None:
            self._audience.present = True
        return handler

    def __iadd__(self, handler: Callable[[T], object]) -> Self:
        self.subscribe(handler)
        return self

    def __isub__(self, handler: Callable[[T], object]) -> Self:
        with _subscribing:
            if handler in self.handlers:
                at = self.handlers.index(handler)
                self.handlers = self.handlers[:at] + self.handlers[at + 1 :]
        return self


class Audience:
    """Everyone who hears of the steps of a flow: its own handlers, then those of whatever runs it."""

    __slots__ = ("events", "outer", "present")

    def __init__(self) -> None:
        self.events: dict[str, Event[Any]] = {}
        self.outer: Audience | None = None
        self.present = False
        """Whether anyone may be listening to steps; the runner's only check when nobody is."""

    def event(self, name: str) -> Event[Any]:
        """The event of that name, made on first use."""
        return self.events.setdefault(name, Event(self if name.startswith("step_") else None))

    def within(self, outer: "Audience") -> "Audience":
        """This audience followed by another. Later subscriptions to either count."""
        return _Joined(self, outer)

    def handlers(self, name: str) -> tuple[Callable[[Any], object], ...]:
        """All the handlers of an event."""
        event = self.events.get(name)
        own = () if event is None else event.handlers
        return own if self.outer is None else own + self.outer.handlers(name)

    def copy(self) -> "Audience":
        """The same handlers, on events of its own."""
        twin = Audience()
        for name, event in self.events.items():
            for handler in event.handlers:
                twin.event(name).subscribe(handler)
        return twin


class _Joined(Audience):
    __slots__ = ("_own",)
    outer: Audience

    def __init__(self, own: Audience, outer: Audience) -> None:
        self._own, self.events, self.outer = own, own.events, outer

    @property
    def present(self) -> bool:  # type: ignore[override]
        return self._own.present or self.outer.present


class EventField(Generic[T]):
    """An event as an attribute. Allows `+=` and `-=`, but not the slip of `=`, which would drop handlers."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, owner: Any, _: type | None = None) -> Event[T]:
        return self if owner is None else owner._flow_event(self._name)  # type: ignore[return-value]

    def __set__(self, owner: Any, event: Event[T]) -> None:
        if event is not self.__get__(owner):
            raise DefinitionError(f"subscribe with `{self._name} += handler`, not `=`")


class FlowEvents:
    """The events of a flow, and of an `Engine` for all its runs."""

    step_started = EventField[StepEvent]()
    """Before each attempt."""
    step_retrying = EventField[StepEvent]()
    """After an attempt that failed and will be made again."""
    step_complete = EventField[StepEvent]()
    """Once for each step, on its final state."""
    step_undone = EventField[StepEvent]()
    """After a step's undo completed or failed."""
    flow_execute_complete = EventField[FlowResult]()
    """Once for each run, when it has completed, failed or been cancelled."""

    # The handlers of these three are plain functions, called in the context of the code concerned.
    step_entered = EventField[StepEntry]()
    """A handler may give a context manager, inside which the attempt or the undo then runs."""
    run_entered = EventField[RunEntry]()
    """The same for a run, each time that a process takes it up."""
    run_storing = EventField[dict[str, str]]()
    """Before an `Engine` stores a new run. A handler may add to its headers."""
