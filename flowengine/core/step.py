"""The base of every step."""

from collections.abc import Callable, Iterable
from types import MemberDescriptorType
from typing import Any, Generic, Self, TypeVar, Unpack

import attrs

from flowengine.core.context import FlowContext
from flowengine.core.errors import DefinitionError, FlowError
from flowengine.core.events import Event, EventField, StepEvent
from flowengine.core.lazy import lazy
from flowengine.core.options import NO_OPTIONS, Options, StepOptions
from flowengine.core.outline import Outline
from flowengine.core.spec import Spec, body_flags, checked_name
from flowengine.core.state import IDLE, ExecuteState
from flowengine.core.visit import Visit

T = TypeVar("T")
_OVERRIDABLE = {"step_name", "do_execute", "do_undo", "outline"}


def _shadowing(owner: type, name: str) -> DefinitionError:
    return DefinitionError(
        f"step {owner.__name__!r} has a field {name!r}, which hides a member of FlowStepBase; rename it"
    )


class _OfVisit(Generic[T]):
    """A member of the running visit, shown on `self`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, step: "FlowStepBase | None", _: type | None = None) -> T:
        value: T = self if step is None else getattr(step.visit, self._name)  # type: ignore[assignment]
        return value

    def __set__(self, step: "FlowStepBase", value: T) -> None:
        if self._name != "next_flow":
            raise _shadowing(type(step), self._name)
        setattr(step.visit, self._name, value)


class _InDict:
    """Stands in for a slot, and lets the value live in `__dict__`, which every view of a step shares."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, step: object, _: type | None = None) -> Any:
        if step is None:
            return self
        raise AttributeError(f"{type(step).__name__!r} object has no attribute {self._name!r}")


class _ClassName:
    def __get__(self, step: object, owner: type) -> str:
        return owner.__name__


class FlowStepBase:
    """Subclass this and write `do_execute`, with `def` or `async def`, and perhaps `do_undo`.

    A subclass need not call `super().__init__()`. While it runs, `self` is a view that shares the step's
    attributes and belongs to one `Visit`, so it reaches the right run from any thread or callback.
    """

    # Private names start with `_flow_`, to stay clear of those of subclasses.
    __slots__ = ("__dict__", "__weakref__", "_flow_visit")

    step_name: str = _ClassName()  # type: ignore[assignment]
    _flow_visit: Visit
    _flow_options: Options = NO_OPTIONS

    run_id = _OfVisit[str]()
    attempt = _OfVisit[int]()
    idempotency_key = _OfVisit[str]()
    cancelled = _OfVisit[bool]()
    saved = _OfVisit[dict[Any, Any]]()
    error = _OfVisit[BaseException | None]()
    result = _OfVisit[Any]()
    next_flow = _OfVisit[str | None]()

    execute_complete = EventField[StepEvent]()
    """Fires once in each run, on this step's final state."""

    def __init__(self, step_name: str | None = None, **options: Unpack[StepOptions]) -> None:
        if step_name is not None:
            self.__dict__["step_name"] = checked_name(step_name)
        if options:
            self.__dict__["_flow_options"] = NO_OPTIONS.updated(step_name or type(self).__name__, options)

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        slots = {
            name
            for base in cls.__mro__
            if base is not FlowStepBase
            for name, member in vars(base).items()
            if isinstance(member, MemberDescriptorType)
        }
        values = {name for name, member in vars(cls).items() if not hasattr(member, "__get__")}
        if not cls.__module__.startswith("flowengine."):
            for name in sorted((slots | values) & _MEMBERS):
                raise _shadowing(cls, name)
        for name in slots:
            if isinstance(getattr(cls, name), MemberDescriptorType):
                setattr(cls, name, _InDict(name))
        if getattr(vars(cls).get("__getstate__"), "__name__", "") == "slots_getstate":
            del cls.__getstate__, cls.__setstate__  # type: ignore[attr-defined]  # attrs' pair drops the options
        if finalise := vars(cls).get("__del__"):  # the end of a view must not close what the step holds
            cls.__del__ = lambda self: None if hasattr(self, "_flow_visit") else finalise(self)  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.step_name!r})"

    def __eq__(self, other: object) -> bool:
        """A view equals its step, so that `self` finds it in a list, a dict or a cache."""
        return self.__dict__ is other.__dict__ if isinstance(other, FlowStepBase) else NotImplemented

    def __hash__(self) -> int:
        return id(self.__dict__) >> 4

    def __getstate__(self) -> dict[str, Any]:
        """A copy is a step of its own: it has the same handlers, but none of this one's runs."""
        state = {name: value for name, value in self.__dict__.items() if name != "_flow_spec"}
        if "_flow_completed" in state:
            state["_flow_completed"] = Event()
            state["_flow_completed"].handlers = self.execute_complete.handlers
        return state

    def do_execute(self) -> Any:
        """The step's work. Returning completes it with that result; raising fails it."""
        raise NotImplementedError

    def do_undo(self) -> Any:
        """Reverses the step's work when the run later fails or is cancelled."""

    def with_options(self, name: str | None = None, **options: Unpack[StepOptions]) -> Self:
        """A copy of this step with another name or more options."""
        twin = object.__new__(type(self))
        twin.__dict__.update(FlowStepBase.__getstate__(self))
        if name is not None:
            twin.__dict__["step_name"] = twin.__dict__["_flow_name"] = checked_name(name)
        twin.__dict__["_flow_options"] = self._flow_options.updated(twin.step_name, options)
        twin._flow_copied()
        return twin

    def outline(self) -> Outline:
        """The step's shape, for diagrams."""
        handler = self._flow_options.on_error
        return Outline(self._flow_spec.name, "step", on_error=None if handler is None else handler.outline())

    @property
    def state(self) -> ExecuteState:
        """The step's state in its flow's latest run."""
        latest, state, _ = self._flow_spec.mark
        return state if latest[0] else IDLE

    @state.setter
    def state(self, _: ExecuteState) -> None:
        raise _shadowing(type(self), "state")

    @property
    def fail_exception(self) -> BaseException | None:
        """What failed the step in its flow's latest run."""
        latest, _, exception = self._flow_spec.mark
        return exception if latest[0] else None

    @fail_exception.setter
    def fail_exception(self, _: object) -> None:
        raise _shadowing(type(self), "fail_exception")

    @property
    def visit(self) -> Visit:
        """The visit that `self` belongs to."""
        try:
            return self._flow_visit
        except AttributeError:
            raise _NotRunning(
                f"step {self.step_name!r} has a context and reports only on the `self` of do_execute or do_undo"
            ) from None

    @visit.setter
    def visit(self, _: object) -> None:
        raise _shadowing(type(self), "visit")

    @property
    def context(self) -> FlowContext:
        """The run's context."""
        try:
            return self._flow_visit.context
        except AttributeError:
            return self.visit.context

    @context.setter
    def context(self, _: FlowContext) -> None:
        raise _shadowing(type(self), "context")

    def complete(self, result: Any = None) -> None:
        """See `Visit.complete`."""
        self.visit.complete(result)

    def fail(self, exception: BaseException) -> None:
        """See `Visit.fail`."""
        self.visit.fail(exception)

    def cancel(self) -> None:
        """See `Visit.cancel`."""
        self.visit.cancel()

    def jump(self, name: str | None = None) -> None:
        """See `Visit.jump`."""
        self.visit.jump(name)

    def skip_next(self) -> None:
        """See `Visit.skip_next`."""
        self.visit.skip_next()

    def finish(self, result: Any = None) -> None:
        """See `Visit.finish`."""
        self.visit.finish(result)

    def defer(self) -> Visit:
        """See `Visit.defer`."""
        return self.visit.defer()

    def checkpoint(self) -> None:
        """See `Visit.checkpoint`."""
        self.visit.checkpoint()

    async def checkpoint_async(self) -> None:
        """See `Visit.checkpoint_async`."""
        await self.visit.checkpoint_async()

    @lazy
    def _flow_spec(self) -> Spec:
        cls, options = type(self), self._flow_options
        # Only now are the fields of a dataclass, or of an attrs class without slots, known.
        fields = [
            *getattr(cls, "__dataclass_fields__", ()),
            *(f.name for f in getattr(cls, "__attrs_attrs__", ())),
        ]
        for name in sorted(_MEMBERS.intersection([*fields, *self.__dict__]) - self._flow_own_members):
            raise _shadowing(cls, name)
        if options.undo is None and cls.do_undo is not FlowStepBase.do_undo:
            options = attrs.evolve(options, undo=cls.do_undo)  # type: ignore[arg-type]
        if options.executor is not None and not self._flow_takes_executor:
            raise DefinitionError(f"step {self.step_name!r}: only a Call takes an executor")
        spec = self._flow_describe(self.__dict__.get("_flow_name") or self.step_name, options)
        if "_flow_completed" in self.__dict__:
            spec.completed, spec.bare = self.__dict__["_flow_completed"], False
        return spec

    _flow_takes_executor = False
    _flow_own_members: frozenset[str] = frozenset()

    def _flow_describe(self, name: str, options: Options) -> Spec:
        body = type(self).do_execute
        if body is FlowStepBase.do_execute:
            raise DefinitionError(
                f"step {name!r} does nothing: give {type(self).__name__} a do_execute method"
            )
        spec = Spec(name, options, body, body_flags(name, body))
        spec.bind = bind_quickly if type(self).__setattr__ is object.__setattr__ else bind
        return spec

    def _flow_copied(self) -> None:
        self._flow_spec  # noqa: B018 - checks the new options now

    def _flow_children(self) -> Iterable["FlowStepBase"]:
        """The steps that this one is known to contain before it runs."""
        handler = self._flow_options.on_error
        return () if handler is None else (handler,)

    def _flow_event(self, name: str) -> Event[Any]:
        event: Event[Any] = self.__dict__.setdefault("_flow_completed", Event())
        if "_flow_spec" in self.__dict__:
            self._flow_spec.completed, self._flow_spec.bare = event, False
        return event


class _NotRunning(FlowError, AttributeError):
    """Also an `AttributeError`, so that tools which inspect a step pass over its visit's members."""


_MEMBERS = frozenset(name for name in vars(FlowStepBase) if not name.startswith("_")) - _OVERRIDABLE
_new = object.__new__
_share_attributes: Callable[[Any, Any], None] = vars(FlowStepBase)["__dict__"].__set__
_set_visit: Callable[[Any, Any], None] = vars(FlowStepBase)["_flow_visit"].__set__


def bind(step: FlowStepBase, visit: Visit) -> FlowStepBase:
    """A view of the step for one visit. Goes round `__setattr__`, which a frozen class forbids."""
    view = _new(type(step))
    _share_attributes(view, step.__dict__)
    _set_visit(view, visit)
    return view


def bind_quickly(step: FlowStepBase, visit: Visit) -> FlowStepBase:
    """`bind` for a class that leaves `__setattr__` alone."""
    view = _new(type(step))
    view.__dict__ = step.__dict__
    view._flow_visit = visit
    return view


def spec_of(step: object, where: str) -> Spec:
    """Checks that something is a sound step. `where` names its place for the error."""
    if isinstance(step, FlowStepBase):
        return step._flow_spec
    if isinstance(step, type) and issubclass(step, FlowStepBase):
        fix = f"make an instance: {step.__name__}()"
    elif isinstance(step, list | tuple):
        fix = "unpack it with *"
    elif isinstance(step, str):
        fix = "a flow's name goes in name=..."
    elif callable(step):
        fix = "wrap a function in StaticFlowStep(name, fn) or Call(name, fn), and call a workflow"
    else:
        fix = "subclass FlowStepBase"
    raise DefinitionError(f"{where}: {step!r} is not a step; {fix}")
