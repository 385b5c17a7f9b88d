"""Flows, and running them in memory."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextvars import copy_context
from threading import Lock, RLock, Thread
from typing import Any, Protocol, Unpack

from flowengine.core.calling import call_handlers
from flowengine.core.clock import Clock, Duration
from flowengine.core.composite import Composite
from flowengine.core.context import FlowContext
from flowengine.core.errors import DefinitionError, FlowBusy, FlowError
from flowengine.core.events import Audience, Event, FlowEvents
from flowengine.core.flow_run import FlowRun
from flowengine.core.frame import Frame
from flowengine.core.lazy import lazy
from flowengine.core.options import Options, StepOptions
from flowengine.core.outline import Outline
from flowengine.core.result import FlowResult, Key
from flowengine.core.run import Run
from flowengine.core.runtime import Runtime
from flowengine.core.spec import Spec
from flowengine.core.stacks import taking_over
from flowengine.core.state import IDLE, ExecuteState
from flowengine.core.step import FlowStepBase
from flowengine.core.step_list import StepList, Walk, refuse_cycle
from flowengine.core.waits import checked_topic

_beginning = Lock()
_composing = RLock()


class FlowService(Composite, FlowEvents):
    """A flow: write `create_steps`. It may stand wherever a step may, and then shares that run's context."""

    step_kind = "flow"
    _flow_own_members = frozenset({"context"})
    _flow_latest: FlowRun | None = None
    _flow_own: FlowRun | None = None

    def __init__(self, name: str | None = None, **options: Unpack[StepOptions]) -> None:
        super().__init__(name, **options)

    @abstractmethod
    def create_steps(self) -> Iterable[FlowStepBase]:
        """Gives the steps. Called once, when they are first needed."""

    @property
    def name(self) -> str:
        """The flow's name, by which an `Engine` knows it."""
        return self.step_name

    @name.setter
    def name(self, name: str) -> None:
        self.step_name = name

    @property
    def steps(self) -> tuple[FlowStepBase, ...]:
        """The steps, in order."""
        return tuple(self._flow_steps().steps)

    @property
    def context(self) -> FlowContext:
        """The context of the flow's own run; in `do_undo`, that of the run being undone."""
        if hasattr(self, "_flow_visit"):
            return self._flow_visit.context
        own: FlowContext = self.__dict__.setdefault("context", FlowContext())
        return own

    @context.setter
    def context(self, data: Mapping[Any, Any]) -> None:
        self.__dict__["context"] = data if isinstance(data, FlowContext) else FlowContext(data)

    @property  # type: ignore[misc]
    def state(self) -> ExecuteState:
        """The state of the latest run."""
        latest, state, _ = self._flow_spec.mark
        run = self._flow_latest
        if run is not None and (latest is run._latest or not latest[0] or run._run is not None):
            return run.state
        return state if latest[0] else IDLE

    def execute(self, data: Mapping[Any, Any] | None = None, *, clock: Clock | None = None) -> FlowResult:
        """Runs the flow on this thread.

        With `data`, it is an independent run on a shallow copy. Without, it is the flow's own run, on
        `context`; there is one of those at a time (`FlowBusy`).
        """
        return self._flow_begin(data, clock, reachable=data is None)._execute()

    async def execute_async(
        self, data: Mapping[Any, Any] | None = None, *, clock: Clock | None = None
    ) -> FlowResult:
        """`execute` on asyncio or trio. Sync steps run on worker threads unless they are `inline`."""
        runtime = _current_runtime()
        return await taking_over(self._flow_begin(data, clock)._drive(runtime))

    def start(self, data: Mapping[Any, Any] | None = None, *, clock: Clock | None = None) -> FlowRun:
        """`execute` on a background thread, which does not keep the process alive."""
        run = self._flow_begin(data, clock)
        run._thread = Thread(
            target=copy_context().run, args=(run._execute,), name="flowengine run", daemon=True
        )
        run._thread.start()
        return run

    def wait_for_complete(self, timeout: Duration | None = None) -> FlowResult:
        """Waits for the flow's own run. Raises `TimeoutError`."""
        if self._flow_own is None:
            raise FlowError(
                f"flow {self.name!r} has no run of its own to wait for; call start() with no data"
            )
        return self._flow_own.wait(timeout)

    def cancel(self) -> None:
        """Cancels the flow's own run, if it is going."""
        if self._flow_own is not None:
            self._flow_own.cancel()

    def signal(self, topic: str, payload: Any = None) -> None:
        """Signals the flow's own run: the one that is going, or else the next."""
        checked_topic(topic, "a signal's topic")
        with _beginning:
            own, latest = self._flow_own, self._flow_latest
            if own is not None and own._run is not None:
                own.signal(topic, payload)
            elif latest is not None and latest._run is not None:
                raise FlowError(
                    f"flow {self.name!r} is running with its own data; signal the run that start(data) gives"
                )
            else:
                self.__dict__.setdefault("_flow_early", []).append((topic, payload))

    def starting_data(self, data: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """What an `Engine` stores as a new run's context. A kind of flow that carries arguments adds them."""
        return data

    def starting_options(self) -> Mapping[str, Any]:
        """Step options that an `Engine` stores with a new run, and lays over the registered flow's."""
        return {}

    async def drive(self, frame: Frame) -> Any:
        early = await Walk(self._flow_steps(), frame, apart=False).run()
        if early is not None and not early.finishes:
            frame.adopt(early)
        return frame.position

    def child(self, key: Key, memo: Any) -> FlowStepBase:
        return self._flow_steps().named(key)

    def _flow_revised(self, result: Any, key: Key, revise: Callable[[Any], Any]) -> Any:
        is_last = self.step_kind == "flow" and self._flow_steps().steps[-1].step_name == key
        return revise(result) if is_last else result

    def check(self, frame: Frame) -> None:
        Walk(self._flow_steps(), frame, apart=False).check()

    def repair(self, frame: Frame, from_step: str | None, values: Mapping[str, Any]) -> bool:
        return Walk(self._flow_steps(), frame, apart=False).repair(from_step, values)

    def outline(self) -> Outline:
        return super().outline()._replace(children=tuple(step.outline() for step in self.steps))

    @lazy
    def _flow_audience(self) -> Audience:
        return Audience()

    def _flow_event(self, name: str) -> Event[Any]:
        if name.startswith("step_"):
            return self._flow_audience.event(name)
        own_end = super()._flow_event(name)  # once this exists, the runner announces a nested flow's end
        return own_end if name == "execute_complete" else self._flow_audience.event(name)

    def _flow_describe(self, name: str, options: Options) -> Spec:
        self._flow_audience  # noqa: B018 - the runner looks for it in __dict__
        # A subclass may have its own `name`, as a class attribute or a field.
        return super()._flow_describe(self.__dict__.get("_flow_name") or self.name, options)

    def _flow_steps(self) -> StepList:
        steps: StepList | None = self.__dict__.get("_flow_list")
        if steps is not None:
            return steps
        with _composing:
            if "_flow_list" not in self.__dict__:
                created = self.create_steps()
                if not isinstance(created, Iterable):
                    raise DefinitionError(
                        f"flow {self.name!r}: create_steps must give steps, not {created!r}"
                    )
                self.__dict__["_flow_list"] = steps = StepList(self.name, created)
                try:
                    refuse_cycle(self, steps.steps)
                except (DefinitionError, RecursionError) as error:
                    del self.__dict__["_flow_list"]
                    if isinstance(error, DefinitionError):
                        raise
                    raise DefinitionError(f"flow {self.name!r} contains new flows without end") from None
            return self._flow_steps()

    def _flow_children(self) -> Iterable[FlowStepBase]:
        return (*super()._flow_children(), *self._flow_steps().steps)

    def _flow_copied(self) -> None:
        own = self.__dict__
        for name in ("_flow_latest", "_flow_own", "_flow_early"):
            own.pop(name, None)
        if "_flow_name" in own and type(self).name is not FlowService.name:
            own["name"] = own["_flow_name"]
        own["_flow_audience"] = self._flow_audience.copy()
        own["context"] = FlowContext(self.context)
        if "_flow_list" in own:
            own["_flow_list"] = StepList(self.name, own["_flow_list"].steps)
        super()._flow_copied()

    async def _flow_ended_inside(self, frame: Frame) -> None:
        handlers = self._flow_audience.handlers("flow_execute_complete")
        if handlers:
            run = frame._scope.run
            if run.journal is not None:
                await run.journal.flush(frame)
            result = FlowResult(
                run.id, frame.state, run.context, frame.result, frame.failures, (), None, self.name
            )
            await call_handlers(handlers, result, frame._scope)

    def _flow_begin(
        self, data: Mapping[Any, Any] | None, clock: Clock | None, reachable: bool = True
    ) -> FlowRun:
        self._flow_check(data)
        run = Run(self, self.context if data is None else FlowContext(data), clock)
        run.reachable = reachable
        return self._flow_follow(run, data is None)

    def _flow_check(self, data: object) -> None:
        """Makes a faulty definition, or wrong data, raise before the run rather than inside it."""
        if data is not None and type(data) is not dict and not isinstance(data, Mapping):
            raise DefinitionError(f"flow {self.name!r}: data must be a mapping, not {type(data).__name__}")
        self._flow_spec  # noqa: B018
        steps = self._flow_steps()
        if steps.unchecked:
            refuse_cycle(self, steps.unchecked)
            steps.unchecked = []

    def _flow_serving(self, source: object) -> "FlowService | None":
        """If `source` is only a call of this registered flow, what to drive it with in this process."""
        return None

    def _flow_replace(self, known: "FlowService") -> None:
        """Raises if this flow must not take over the stored runs of another with its name and shape."""

    def _flow_follow(self, run: Run, is_own: bool = False) -> FlowRun:
        """Makes this the run that `state` shows."""
        handle, own = FlowRun(run), self.__dict__
        with _beginning:
            if is_own:
                if self._flow_own is not None and self._flow_own._run is not None:
                    raise FlowBusy(
                        f"flow {self.name!r} is already running on its own context; pass data, such as "
                        "execute({}), for an independent run"
                    )
                own["_flow_own"] = handle
                for topic, payload in own.pop("_flow_early", ()):
                    handle.signal(topic, payload)
            if self._flow_latest is not None:
                self._flow_latest._supersede()
            own["_flow_latest"] = handle
        return handle


def _current_runtime() -> Runtime:
    global _current_runtime
    from flowengine.core.async_runtime import current_runtime  # late: it loads asyncio and anyio

    _current_runtime = current_runtime
    return current_runtime()


class StaticFlowService(FlowService):
    """A flow of the given steps."""

    def __init__(self, *steps: FlowStepBase, name: str | None = None, **options: Unpack[StepOptions]) -> None:
        super().__init__(name, **options)
        self._flow_list = StepList(self.name, steps)

    def create_steps(self) -> Iterable[FlowStepBase]:
        return self._flow_list.steps

    def add_step(self, step: FlowStepBase) -> None:
        """Adds a step at the end. Runs already going do not see it."""
        if isinstance(step, FlowStepBase):
            refuse_cycle(self, [step])
        self._flow_list.extend([step])


class FlowSource(Protocol):
    """Something that an `Engine` can register in place of a flow, such as a `@workflow` function."""

    def as_flow(self) -> FlowService:
        """The flow that takes its arguments from a run's starting data."""
