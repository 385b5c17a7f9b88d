"""A workflow as a flow: what the runner and the engine see of it."""

from collections.abc import Generator, Iterable, Mapping
from inspect import Parameter
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from flowengine.core.clock import Clock
from flowengine.core.errors import DefinitionError
from flowengine.core.frame import Frame
from flowengine.core.options import NO_OPTIONS, Options
from flowengine.core.outline import Edge, Outline
from flowengine.core.result import FlowResult, Key
from flowengine.core.rewriting import ENTRIES, ITEMS, OTHER, sort_of
from flowengine.core.service import FlowService
from flowengine.core.spec import Spec
from flowengine.core.step import FlowStepBase
from flowengine.core.step_records import add_step_kind, restore_step
from flowengine.workflows import edits
from flowengine.workflows.bookmark import Bookmark
from flowengine.workflows.compiler.closures import differing_variable
from flowengine.workflows.driver import Driver
from flowengine.workflows.program import Activation
from flowengine.workflows.saving import SavedBookmark, WorkflowMentions

if TYPE_CHECKING:
    from flowengine.workflows.definition import BoundWorkflow, Workflow

R = TypeVar("R")

if TYPE_CHECKING:

    class _Result(FlowResult, Generic[R]):
        result: R


class WorkflowFlow(FlowService, Generic[R]):
    """A call of a workflow, ready to run. With no `arguments`, it takes them from the context by name."""

    step_kind = "workflow"

    def __init__(
        self, workflow: "Workflow[Any, R] | BoundWorkflow[Any, R]", arguments: dict[str, Any] | None
    ) -> None:
        self.workflow = workflow
        self.arguments = arguments
        self.step_name = workflow.name
        self._definition().program  # noqa: B018 - a refusal that had to wait for the module's end comes now

    if TYPE_CHECKING:

        def __iter__(self) -> Generator[FlowStepBase, Any, R]: ...

        def execute(
            self, data: Mapping[Any, Any] | None = None, *, clock: Clock | None = None
        ) -> "_Result[R]": ...

        async def execute_async(
            self, data: Mapping[Any, Any] | None = None, *, clock: Clock | None = None
        ) -> "_Result[R]": ...

    def _definition(self) -> "Workflow[Any, R]":
        return cast("Workflow[Any, R]", getattr(self.workflow, "__func__", self.workflow))

    def as_flow(self) -> "WorkflowFlow[R]":
        """The flow that an `Engine` registers: the same, without this call's arguments and options."""
        if self.arguments is None:
            return self
        flow = self.workflow.as_flow()
        return flow if flow.name == self.name else flow.with_options(self.name)

    def create_steps(self) -> Iterable[FlowStepBase]:
        return ()

    def starting_data(self, data: Mapping[Any, Any]) -> Mapping[Any, Any]:
        services = self._services()
        given = {**self._receiver(), **data, **(self.arguments or {})}
        data = {name: value for name, value in given.items() if name not in services}
        self._parameters(data)
        return data

    def starting_options(self) -> Mapping[str, Any]:
        if self.arguments is None or self._flow_options is NO_OPTIONS:
            return {}
        options = self._flow_options.given()
        for name, value in options.items():
            holds_code = name == "retry" and not isinstance(value.on, type | tuple)
            if holds_code or name in ("when", "undo", "on_error"):
                raise DefinitionError(
                    f"the {name!r} of this call of workflow {self.name!r} holds code, so cannot be saved with its "
                    f"run; give it to every run with @workflow({name}=...)"
                )
        return options

    async def drive(self, frame: Frame) -> Any:
        def parameters() -> dict[str, Any]:
            own = self._own_arguments(frame)
            if own is not None and _is_the_runs_flow(
                frame
            ):  # As on an engine, they are the run's starting data.
                frame.context.update(self.starting_data({}))
            return self._parameters(frame.context if own is None else own)

        bookmark = self._saved(frame) if frame.durable else Bookmark(frame, self._definition())
        return await Driver(frame, bookmark).run(parameters)

    def child(self, key: Key, memo: Any) -> FlowStepBase:
        mentions = self._mentions(self.arguments)
        mentions.helpers = Activation(self._definition().program, {})
        return restore_step(memo, mentions)

    def check(self, frame: Frame) -> None:
        edits.check(self._saved(frame))

    def repair(self, frame: Frame, from_step: str | None, values: Mapping[str, Any]) -> bool:
        return edits.repair(self._saved(frame), from_step, values)

    def outline(self) -> Outline:
        sites = self._definition().program.sites
        return FlowStepBase.outline(self)._replace(
            kind=self.step_kind,
            children=tuple(Outline(site.name, "step", detail=f"line {site.line}") for site in sites),
            edges=tuple(Edge(site.name, following) for site in sites for following in site.next),
        )

    def _flow_serving(self, source: object) -> FlowService | None:
        if source is self.workflow:
            return self
        is_call = isinstance(source, WorkflowFlow) and source.arguments is not None
        if not is_call or not self._can_run(call := cast("WorkflowFlow[R]", source)):
            return None
        if not call._flow_audience.events:
            return self
        heard = self.with_options()
        for name, event in call._flow_audience.events.items():
            for handler in event.handlers:
                heard._flow_audience.event(name).subscribe(handler)
        return heard

    def _can_run(self, other: "WorkflowFlow[Any]") -> bool:
        return self._definition() is other._definition() and self._has_services_of(other)

    def _has_services_of(self, other: "WorkflowFlow[Any]") -> bool:
        services = self._services()
        return all(services.get(name) is value for name, value in other._services().items())

    def _flow_replace(self, known: FlowService) -> None:
        if not isinstance(known, WorkflowFlow):
            return
        if name := differing_variable(self._definition().function, known._definition().function):
            raise DefinitionError(
                f"this Engine already runs workflow {self.name!r} with another {name!r}, and the variables of an "
                "enclosing function are not saved. Pass it as a parameter"
            )
        if not known._has_services_of(self):
            raise DefinitionError(
                f"this Engine already runs workflow {self.name!r} on another object, and a `self` that is not data "
                "is not saved. Make its class a dataclass, or name each object's flow: with_options(name=...)"
            )

    def _flow_describe(self, name: str, options: Options) -> Spec:
        # The decorator's options are never saved, since every process has them.
        declared = self._definition().options
        return super()._flow_describe(
            name, options if declared is NO_OPTIONS else declared.updated(name, options.given())
        )

    def _own_arguments(self, frame: Frame) -> dict[str, Any] | None:
        """An engine drives every run of a name with one flow, so there the arguments are in the context."""
        return None if frame.durable and _is_the_runs_flow(frame) else self.arguments

    def _receiver(self) -> dict[str, Any]:
        if self.workflow is self._definition():
            return {}
        return {next(iter(self._definition().signature.parameters)): self.workflow.__self__}  # type: ignore[union-attr]

    def _services(self) -> dict[str, Any]:
        """A `self` that is not data is not saved: each process has its own."""
        return {name: value for name, value in self._receiver().items() if sort_of(type(value)) == OTHER}

    def _parameters(self, given: Mapping[Any, Any]) -> dict[str, Any]:
        values = self._services()
        for name, parameter in self._definition().signature.parameters.items():
            if name in values:
                continue
            if name in given:
                values[name] = given[name]
            elif name in (receiver := self._receiver()):
                values[name] = receiver[name]
            elif parameter.default is not Parameter.empty:
                values[name] = parameter.default
            elif parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
                values[name] = () if parameter.kind is Parameter.VAR_POSITIONAL else {}
            else:
                raise DefinitionError(f"workflow {self.name!r} needs {name!r}; put it in the run's data")
        return values

    def _saved(self, frame: Frame) -> SavedBookmark:
        return SavedBookmark(frame, self._definition(), self._mentions(self._own_arguments(frame)))

    def _mentions(self, arguments: dict[str, Any] | None) -> WorkflowMentions:
        """Adds to the function's own names the code that it is handed: every process hands it the same."""
        definition = self._definition()
        defaults = {name: parameter.default for name, parameter in definition.signature.parameters.items()}
        given = {
            name: value
            for name, value in (defaults | (arguments or {})).items()
            if value is not Parameter.empty and sort_of(type(value)) in (OTHER, ITEMS, ENTRIES)
        }
        given |= {name: type(value) for name, value in self._receiver().items()} | self._services()
        return WorkflowMentions(definition.function, given, definition.renamed)


def _is_the_runs_flow(frame: Frame) -> bool:
    """The flow's `on_error` step has an empty path too."""
    return not frame.path and frame._replaces is None


add_step_kind(WorkflowFlow)
