"""The host's actions: what they are given, and the step that calls one."""

import functools
import inspect
import typing
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import attrs

from flowengine.core.calling import is_awaitable
from flowengine.core.context import FlowContext
from flowengine.core.errors import DefinitionError
from flowengine.core.mentions import Mentions
from flowengine.core.registry import register_type
from flowengine.core.spec import body_flags
from flowengine.core.step import FlowStepBase
from flowengine.core.step_records import record_step, restore_step
from flowengine.core.steps import StaticFlowStep
from flowengine.core.visit import Visit
from flowengine.trees.responses import ActionResponse
from flowengine.trees.session import Session

InputT = TypeVar("InputT")
ActionFunction = Callable[["ActionContext[Any]"], Any]


@attrs.frozen
class Attempt:
    """What an action's frame hands to its child: the host's function, or the walk of a subroutine."""

    session: Session
    input: Any = None
    properties: Any = None


@attrs.frozen
class ReturnedStep:
    """The result of an action that gave a step to run in its place. On an `Engine`, `step` is a record."""

    step: Any


register_type(ReturnedStep, name="flowengine.ReturnedStep")


class ActionContext(Generic[InputT]):
    """One attempt at an action. Annotate the parameter as `ActionContext[MyInput]` to get a typed input.

    It also has every member of `Visit`, such as `idempotency_key`, `cancelled` and `checkpoint()`.
    """

    __slots__ = ("_session", "input", "properties", "visit")

    def __init__(self, visit: Visit) -> None:
        attempt: Attempt = visit.parent.local
        self._session = attempt.session
        self.visit = visit
        self.input: InputT = attempt.input
        self.properties: Any = attempt.properties

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "visit":
            raise AttributeError(name)
        return getattr(self.visit, name)

    def __repr__(self) -> str:
        return f"<ActionContext of {self.action_key!r}, attempt {self.attempt}>"

    @property
    def context(self) -> FlowContext:
        """The run's context, which expressions read as `Context`."""
        return self.visit.context

    @property
    def user_context(self) -> Any:
        """What the host gave to `TreeFlow.load`."""
        return self._session.user_context

    @property
    def attempt(self) -> int:
        """From 1, under the action's `RetryPolicy`."""
        return self.visit.parent.attempt

    @property
    def intermediates(self) -> Any:
        """The action's own notes, at first an empty dict. They outlive retries, but not a new visit."""
        return self.visit.saved.setdefault("intermediates", {})

    @intermediates.setter
    def intermediates(self, value: Any) -> None:
        self.visit.saved["intermediates"] = value

    @property
    def next_flow(self) -> str | None:
        """See `Visit.next_flow`."""
        return self.visit.next_flow

    @next_flow.setter
    def next_flow(self, name: str | None) -> None:
        self.visit.next_flow = name

    @property
    def previous_response(self) -> ActionResponse | None:
        """What this action answered on the walk's last visit to its node."""
        return self._session.previous_response(self.action_key)

    @property
    def action_name(self) -> str:
        """The name that the function is registered under."""
        return self.visit.step_name

    @property
    def action_key(self) -> str:
        """The action's key in the tree."""
        return self.visit.parent.step_name

    @property
    def node_key(self) -> str:
        """The key of the action's node."""
        return self.visit.parent.parent.step_name

    @property
    def tree_name(self) -> str:
        """The tree being walked, which in a subroutine is that subroutine."""
        return self._session.tree_name


class HostAction:
    """A registered function. `convert` builds its typed input, if it declares one."""

    def __init__(self, name: str, function: ActionFunction, user_context: Any) -> None:
        is_flow = hasattr(type(function), "as_flow")  # a workflow, which trees cannot import
        if is_flow or isinstance(function, FlowStepBase | type) or not callable(function):
            raise DefinitionError(
                f"action {name!r} must be a function of one ActionContext, not {function!r}. To run a step, "
                "return it from one."
            )
        self._function, self._user_context = function, user_context
        self.convert: Callable[[Any], Any] | None = None
        if (kind := _input_type(name, function)) is not None:
            from flowengine.trees.inputs import build_input  # late: cattrs is slow to import

            self.convert = functools.partial(build_input, kind)

        def call(visit: Visit) -> Any:
            answer = function(_context_for(visit))
            return self._settle_later(visit, answer) if is_awaitable(answer) else self._settle(visit, answer)

        async def call_async(visit: Visit) -> Any:
            return self._settle(visit, await function(_context_for(visit)))

        self.step = StaticFlowStep(
            name, call_async if body_flags(name, function) & inspect.CO_COROUTINE else call
        )

    def returned_step(self, kept: Any) -> FlowStepBase:
        """The step of a `ReturnedStep`."""
        return kept if isinstance(kept, FlowStepBase) else restore_step(kept, self._mentions())

    def _mentions(self) -> Mentions:
        """The user context is never saved, so a returned step refers to it, and to its parts, by name."""
        mentions, own = Mentions(self._function), self._user_context
        for name in mentions.attributes.intersection(getattr(own, "__dict__", ())):
            mentions.given[f"(user_context).{name}"] = vars(own)[name]
        mentions.arguments = frozenset(mentions.given)  # a part that is plain data is saved as data
        mentions.given["(user_context)"] = own
        return mentions

    def _settle(self, visit: Visit, answer: Any) -> Any:
        if not isinstance(answer, FlowStepBase):
            return answer
        return ReturnedStep(record_step(answer, self._mentions()) if visit.parent.durable else answer)

    async def _settle_later(self, visit: Visit, answer: Awaitable[Any]) -> Any:
        return self._settle(visit, await answer)


def _context_for(visit: Visit) -> ActionContext[Any]:
    carried = visit.parent.kept.get("saved")
    if carried and not visit.saved:
        visit.saved.update(carried)
    return ActionContext(visit)


def _input_type(name: str, function: ActionFunction) -> Any:
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-ins have none
        return None
    try:
        signature.bind(None)
        annotation = next(iter(signature.parameters.values())).annotation
        if isinstance(annotation, str) and "[" in annotation:
            annotation = next(iter(inspect.signature(function, eval_str=True).parameters.values())).annotation
    except TypeError as error:
        raise DefinitionError(f"action {name!r} must take one argument, its ActionContext: {error}") from None
    except NameError as error:
        raise DefinitionError(
            f"action {name!r}: cannot read the input type in its annotations ({error}); define it at the top "
            "level of the module"
        ) from None
    kind = typing.get_args(annotation)[0] if typing.get_origin(annotation) is ActionContext else None
    return None if kind is Any else kind
