"""Dynamic values: JSON data in which some strings are expressions."""

import dataclasses
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from enum import Enum
from pathlib import PurePath
from typing import Any

import attrs

from flowengine.trees.conversions import condition, to_bool
from flowengine.trees.errors import EvaluationError
from flowengine.trees.expressions import Expression, Scope
from flowengine.trees.expressions.access import INTERPRETER_TYPES
from flowengine.trees.limits import MAX_NESTING, MAX_VALUES
from flowengine.trees.problems import Keys, describe, json_path, printable
from flowengine.trees.responses import ActionResponse

# Runs host code, sync or async, under the executor's rules.
CallHost = Callable[..., Awaitable[Any]]

_SCALARS = frozenset({str, int, float, bool, type(None)})


@attrs.frozen
class Hole:
    """One string whose value is worked out on each use: an expression, or a call to an external executor."""

    keys: Keys
    text: str
    evaluate: Callable[[Any], Any]  # of the scope or, for an executor, of the visit
    inline: bool  # runs no host code, so it can neither block nor await
    expression: Expression | None = None
    in_object: bool = False

    def failure(self, error: Exception) -> EvaluationError:
        return failure(self.keys, f"{self.text[:200]!r} failed", error)


def failure(keys: Keys, what: str, error: Exception) -> EvaluationError:
    failed = EvaluationError(printable(f"{json_path(keys)}: {what}: {type(error).__name__}: {error}"))
    failed.__cause__ = error
    return failed


@attrs.frozen
class Dynamic:
    """`template` is the data with a `Hole` for each of `holes`, in document order."""

    keys: Keys
    template: Any
    holes: tuple[Hole, ...]
    is_untyped: bool = False
    """Its members are plain data even with `convert`, as in the input of a built-in action."""

    async def get(self, scope: Scope, call: CallHost, convert: Callable[[Any], Any] | None = None) -> Any:
        """A fresh copy with the holes filled. With `convert`, the type is known, and it decides the rest."""
        results = []
        for hole in self.holes:
            try:
                given = scope if hole.expression else scope.visit
                result = hole.evaluate(given) if hole.inline else await call(hole.evaluate, given)
                if hole.expression and (convert is None or self.is_untyped):
                    result = detach(hole.expression.assert_type(result), json_like=hole.in_object)
            except Exception as error:
                raise hole.failure(error) from error
            results.append(result)
        value = _fill(self.template, iter(results))
        try:
            return convert(value) if convert else value
        except Exception as error:
            raise failure(self.keys, "the value does not fit", error) from error

    async def holds(self, scope: Scope, call: CallHost) -> bool:
        """The value of a condition. An expression must give a real boolean: there is no truthiness."""
        if not self.holes or self.holes[0].expression is None:
            verdict: bool = await self.get(scope, call, to_bool)
            return verdict
        hole = self.holes[0]
        try:
            return condition(hole.evaluate(scope) if hole.inline else await call(hole.evaluate, scope))
        except Exception as error:
            raise hole.failure(error) from error


def _fill(template: Any, results: Iterator[Any]) -> Any:
    kind = type(template)
    if kind is dict:
        return {key: _fill(item, results) for key, item in template.items()}
    if kind is list:
        return [_fill(item, results) for item in template]
    return next(results) if kind is Hole else template


def detach(value: Any, *, json_like: bool = False) -> Any:
    """Copy containers, so that an action cannot edit the walk's state. `json_like` unpacks objects too."""
    if type(value) in _SCALARS:
        return value
    room = MAX_VALUES

    def copy(item: Any, depth: int) -> Any:
        nonlocal room
        if type(item) in _SCALARS:
            return item
        if json_like:
            item = _unpack(item)
        is_mapping = isinstance(item, Mapping) and (json_like or _is_plain_mapping(item))
        if not is_mapping and type(item) not in (list, tuple):
            return item
        room -= len(item)
        if depth >= MAX_NESTING or room < 0:
            raise ValueError(f"the value is nested over {MAX_NESTING} deep, too large, or contains itself")
        if is_mapping:
            return {key: copy(each, depth + 1) for key, each in item.items()}
        return type(item)([copy(each, depth + 1) for each in item])

    return copy(value, 0)


def _is_plain_mapping(value: Any) -> bool:
    return type(value) is dict or type(value).__module__.startswith("flowengine.")


def _unpack(value: Any) -> Any:
    """One level of a value as JSON would have it. Dates, decimals and functions stay as they are."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping | PurePath | str | int | float) or callable(value):
        return value
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, ActionResponse):
        return {"Status": value.status, "StatusCode": value.status_code, "Output": value.output}
    if isinstance(value, INTERPRETER_TYPES):
        raise TypeError(f"{describe(value)} is not data")
    fields = public_fields(value)
    return value if fields is None else fields


def public_fields(value: Any) -> dict[str, Any] | None:
    """The data of an attrs, dataclass, pydantic or plain object."""
    if attrs.has(type(value)):
        names = [field.name for field in attrs.fields(type(value))]
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif hasattr(value, "__dict__") and not isinstance(value, (type, *INTERPRETER_TYPES)):
        names = list(vars(value))
    else:
        return None
    return {name: getattr(value, name) for name in names if not name.startswith("_")}


def with_optional_second(function: Callable[..., Any], first: Any) -> Callable[[Any], Any]:
    """`function(first, ...)` as a function of its second argument, which the host may leave out."""
    try:
        inspect.signature(function).bind(first)
    except TypeError:
        return functools.partial(function, first)
    except ValueError:  # some built-ins have no signature
        pass

    async def call_async(_: Any) -> Any:
        return await function(first)

    return call_async if inspect.iscoroutinefunction(function) else lambda _: function(first)
