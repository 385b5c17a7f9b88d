"""Steps made from functions, and `Commit`."""

import inspect
from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any, Unpack

from flowengine.core.errors import DefinitionError, FlowError
from flowengine.core.options import NO_OPTIONS, Options, StepOptions
from flowengine.core.scope import NON_BLOCKING
from flowengine.core.spec import GENERATOR, Spec, body_flags, code_flags, refuse_non_function
from flowengine.core.step import FlowStepBase
from flowengine.core.visit import Visit

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future


class StaticFlowStep(FlowStepBase):
    """Calls `fn(visit)`, sync or async."""

    def __init__(self, name: str, fn: Callable[[Visit], Any], **options: Unpack[StepOptions]) -> None:
        self.step_name = name
        self.fn = fn
        if options or type(self) is not StaticFlowStep:
            self._flow_options = NO_OPTIONS.updated(name, options)
            self._flow_spec  # noqa: B018 - checks the step now
        elif type(fn) is FunctionType and not (flags := fn.__code__.co_flags) & GENERATOR:
            self._flow_spec = Spec(name, NO_OPTIONS, fn, flags)  # the usual step, with the fewest calls
        else:
            self._flow_spec = self._flow_describe(name, NO_OPTIONS)

    def _flow_describe(self, name: str, options: Options) -> Spec:
        return Spec(name, options, self.fn, body_flags(name, self.fn))


class Call(FlowStepBase):
    """Calls `fn(*args, **kwargs)`, sync or async. `current_visit()` gives the function its visit."""

    _flow_takes_executor = True

    def __init__(
        self,
        name: str,
        fn: Callable[..., Any],
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[StepOptions],
    ) -> None:
        self.step_name = name
        self.fn = fn
        self.args = args
        if kwargs is not None and not isinstance(kwargs, Mapping):
            raise DefinitionError(f"step {name!r}: kwargs must be a mapping, not {kwargs!r:.80}")
        self.kwargs = {} if kwargs is None else dict(kwargs)
        if options or type(self) is not Call:
            try:
                self._flow_options = NO_OPTIONS.updated(name, options)
            except DefinitionError as error:
                raise DefinitionError(f"{error} (Keywords for the function go in kwargs={{...}}.)") from None
            self._flow_spec  # noqa: B018 - checks the step now
        else:
            self._flow_spec = self._flow_describe(name, NO_OPTIONS)

    def _flow_describe(self, name: str, options: Options) -> Spec:
        fn, args, kwargs = self.fn, self.args, self.kwargs
        if type(fn) is not FunctionType:
            refuse_non_function(name, fn)
        flags = code_flags(fn)
        if options.executor is None:
            return Spec(name, options, lambda _: fn(*args, **kwargs), flags)
        if flags & inspect.CO_COROUTINE:
            raise DefinitionError(f"step {name!r}: an executor cannot run an async function; drop the option")
        return Spec(name, options, partial(_submit, options.executor, partial(fn, *args, **kwargs)), 0)


def _submit(executor: "Executor", call: Callable[[], Any], visit: Visit) -> None:
    from concurrent.futures import ThreadPoolExecutor

    def report(future: "Future[Any]") -> None:
        if future.cancelled():
            visit.fail(FlowError(f"step {visit.step_name!r} was cancelled by its executor"))
        elif (error := future.exception()) is not None:
            visit.fail(error)
        else:
            visit.complete(future.result())

    visit.defer()
    if isinstance(executor, ThreadPoolExecutor):
        future = executor.submit(copy_context().run, call)
    elif any(cls.__module__.startswith("distributed.") for cls in type(executor).__mro__):
        # Dask would run equal calls once, and answer a retry with the exception that it has cached.
        future = executor.submit(call, pure=False)  # type: ignore[call-arg]
    else:
        future = executor.submit(call)
    visit._on_give_up = future.cancel
    if visit._given_up:  # while `submit` was blocked
        future.cancel()
    future.add_done_callback(report)


class Commit(FlowStepBase):
    """The point of no return: the steps that have completed so far will not be undone."""

    def __init__(self, name: str, **options: Unpack[StepOptions]) -> None:
        super().__init__(name, **options)

    def _flow_describe(self, name: str, options: Options) -> Spec:
        spec = Spec(name, options, lambda visit: visit._scope.run.undo_log.forget(visit), 0)
        spec.style = NON_BLOCKING
        return spec
