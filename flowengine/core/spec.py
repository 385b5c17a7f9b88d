"""What the runner needs to know of a step, worked out once."""

import inspect
from collections.abc import Callable
from functools import partial
from inspect import CO_COROUTINE
from types import FunctionType
from typing import TYPE_CHECKING, Any

from flowengine.core.errors import DefinitionError
from flowengine.core.options import NO_OPTIONS, Options
from flowengine.core.scope import BLOCKING, MANAGED, NON_BLOCKING
from flowengine.core.state import IDLE, ExecuteState
from flowengine.core.visit import Visit

if TYPE_CHECKING:
    from flowengine.core.events import Event, StepEvent

Mark = tuple[list[bool], ExecuteState, BaseException | None]
"""A step's state in some run. The list holds whether that run is still its flow's latest."""

_UNVISITED: Mark = ([False], IDLE, None)
GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


class Spec:
    """Holds no reference to its step, so that a finished step is freed at once."""

    __slots__ = (
        "bare",
        "bind",
        "call",
        "completed",
        "is_async",
        "mark",
        "name",
        "options",
        "style",
        "undone_result",
        "visit_type",
    )

    undone_result: Any

    def __init__(self, name: str, options: Options, call: Callable[..., Any], flags: int) -> None:
        """`flags` are the code flags of the user's function."""
        if type(name) is not str or not name:
            name = checked_name(name)
        self.name = name
        self.options = options
        self.call = call
        self.bind: Callable[[Any, Visit], Any] | None = None
        """Gives a subclass's view of a visit. Its `do_execute` is called in place of `call`, as tests patch it."""
        if flags & CO_COROUTINE:
            self.is_async, self.style = True, NON_BLOCKING
        else:
            self.is_async, self.style = False, BLOCKING
        self.mark = _UNVISITED
        self.completed: Event[StepEvent] | None = None
        self.visit_type = Visit
        self.bare = True
        """Whether it is only a call: no options, no sub-steps, and no event of its own."""
        if options is not NO_OPTIONS:
            self.bare = False
            if options.timeout is not None:
                self.style = MANAGED
            elif options.inline:
                self.style = NON_BLOCKING
            if options.undo is not None:
                body_flags(name, options.undo)
            if options.undo_on_failure and options.undo is None:
                raise DefinitionError(f"step {name!r} has undo_on_failure, but no undo or do_undo")


def checked_name(name: object) -> str:
    """A step's name as a plain string."""
    if not isinstance(name, str) or not name:
        raise DefinitionError(f"a step's name comes first and is a non-empty string, not {name!r}")
    return str.__str__(name)


def code_flags(fn: object) -> int:
    """The flags of the code that calling `fn` runs, or 0 if it has none."""
    while type(fn) is not FunctionType:
        if isinstance(fn, partial):
            fn = fn.func
        elif inspect.ismethod(fn):
            fn = fn.__func__
        elif inspect.iscoroutinefunction(fn):
            return CO_COROUTINE
        elif callable(fn) and type(type(fn).__call__) is FunctionType:
            fn = type(fn).__call__
        else:
            return 0
    return fn.__code__.co_flags


def body_flags(name: object, fn: object) -> int:
    """`code_flags` of a step's body, refusing one that would not run when called."""
    if type(fn) is FunctionType:
        flags = fn.__code__.co_flags
    else:
        refuse_non_function(name, fn)
        flags = code_flags(fn)
    if flags & GENERATOR:
        raise DefinitionError(
            f"step {name!r} is a generator, so its body would never run. Remove the yield, or use @workflow."
        )
    return flags


def refuse_non_function(name: object, fn: object) -> None:
    """Calling a flow fails, and calling a workflow only makes one, so the step would complete with nothing done."""
    if hasattr(type(fn), "as_flow") or hasattr(type(fn), "_flow_spec"):
        raise DefinitionError(
            f"step {name!r} needs a function, not {fn!r}. A step, a flow or a called workflow goes in the list itself."
        )
    if not callable(fn):
        raise DefinitionError(f"step {name!r} needs a function, not {fn!r}; pass it without calling it")


def refuse_async(fn: object, what: str) -> None:
    """For a function whose answer is needed at once. `what` starts the error message."""
    if code_flags(fn) & CO_COROUTINE:
        raise DefinitionError(f"{what} cannot be async; let an earlier step put what it needs in the context")
