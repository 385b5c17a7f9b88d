"""The `@workflow` decorator, and the callable that it makes."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Generator, Mapping
from threading import Lock
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from flowengine.core.errors import DefinitionError
from flowengine.core.lazy import lazy
from flowengine.core.options import NO_OPTIONS, StepOptions
from flowengine.core.spec import checked_name
from flowengine.core.step_records import add_method_kind
from flowengine.workflows.compiler import compile_workflow
from flowengine.workflows.compiler.refusals import check_function
from flowengine.workflows.compiler.source import Source
from flowengine.workflows.flow import WorkflowFlow
from flowengine.workflows.markers import MakesFlows
from flowengine.workflows.program import Program

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
_compiling = Lock()


class Workflow(MakesFlows, Generic[P, R]):
    """A function decorated with `@workflow`. Calling it runs nothing, and gives a flow."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        renamed: Mapping[str, str],
        assume: Mapping[str, Any],
        options: StepOptions,
    ) -> None:
        self.function = check_function(function)
        functools.update_wrapper(self, function)
        self.name = checked_name(function.__name__ if name is None else name)
        self.signature = inspect.signature(function)
        self.options = NO_OPTIONS.updated(self.name, options) if options else NO_OPTIONS
        self.renamed, self.assume = dict(renamed), dict(assume)
        self._source: Source | None = Source(self.function, self.name)
        self.parameter_names = list(self.signature.parameters)
        self._draft = compile_workflow(self._source)
        if not self._draft.provisional:
            self._source = None
            self.program  # noqa: B018 - checks the declarations now

    def __repr__(self) -> str:
        return f"<workflow {self.function.__qualname__}>"

    def __set_name__(self, owner: type, name: str) -> None:
        if self._source is not None:
            self._source.owner = owner

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Workflow[Concatenate[Any, Rest], R]", instance: object, owner: type | None = None
    ) -> "BoundWorkflow[Rest, R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else BoundWorkflow(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> WorkflowFlow[R]:
        return WorkflowFlow(self, self.bind(args, kwargs))

    def as_flow(self) -> WorkflowFlow[R]:
        """The flow that takes its arguments from the context, by name."""
        return self._from_context

    @lazy
    def _from_context(self) -> WorkflowFlow[R]:
        return WorkflowFlow(self, None)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments by parameter name, without defaults. Raises `TypeError`, as a call would."""
        try:
            return self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.function.__qualname__}() {error}") from None

    @lazy
    def program(self) -> Program:
        """The compiled function, now that whatever it calls is defined."""
        with _compiling:
            if self._source is not None:
                self._source.is_final = True
                self._source.parse()
                self._draft, self._source = compile_workflow(self._source), None
        if unknown := self.assume.keys() - self._draft.names:
            raise DefinitionError(
                f"workflow {self.name!r}: assume names {min(unknown)!r}, which is not a local"
            )
        return self._draft


class BoundWorkflow(MakesFlows, Generic[P, R]):
    """A workflow that is a method, with its `self`."""

    def __init__(self, workflow: Workflow[Any, R], instance: object) -> None:
        self.__func__, self.__self__, self.name = workflow, instance, workflow.name

    def __repr__(self) -> str:
        return f"<workflow {self.__func__.function.__qualname__} of {self.__self__!r}>"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BoundWorkflow)
            and other.__func__ is self.__func__
            and other.__self__ is self.__self__
        )

    def __hash__(self) -> int:
        return hash((self.__func__, id(self.__self__)))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> WorkflowFlow[R]:
        arguments = self.__func__.bind((self.__self__, *args), kwargs)
        return WorkflowFlow(self, arguments)

    def as_flow(self) -> WorkflowFlow[R]:
        """The flow that takes its arguments from the context, by name."""
        return WorkflowFlow(self, None)


add_method_kind(BoundWorkflow)


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Generator[Any, Any, R]], /) -> Workflow[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Workflow[P, R]: ...


@overload
def workflow(function: Callable[P, Generator[Any, Any, R]], /) -> Workflow[P, R]: ...
@overload
def workflow(function: Callable[P, Coroutine[Any, Any, R]], /) -> Workflow[P, R]: ...
@overload
def workflow(
    *,
    name: str | None = None,
    renamed: Mapping[str, str] | None = None,
    assume: Mapping[str, Any] | None = None,
    **options: Unpack[StepOptions],
) -> _Decorator: ...
def workflow(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    renamed: Mapping[str, str] | None = None,
    assume: Mapping[str, Any] | None = None,
    **options: Unpack[StepOptions],
) -> Any:
    """Makes a function that yields steps, or awaits `pause(step)`, resumable at those lines.

    `name` is the flow's, by default the function's. For runs that were saved before an edit, `renamed` maps
    old names of pauses and functions to new ones, and `assume` gives values to locals that those runs lack.
    Other options are those of any step. Raises `DefinitionError` for code that could not be resumed faithfully.
    """

    def decorate(function: Any) -> Workflow[Any, Any]:
        return Workflow(function, name, renamed or {}, assume or {}, options)

    return decorate if function is None else decorate(function)
