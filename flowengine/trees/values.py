"""Dynamic values: JSON data in which some strings are expressions."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import attrs

from flowengine.core.lazy import lazy
from flowengine.trees.conversions import condition, to_bool
from flowengine.trees.copying import detach
from flowengine.trees.errors import EvaluationError
from flowengine.trees.expressions import Expression, Scope
from flowengine.trees.problems import Keys, json_path, printable

# Runs host code, sync or async, under the executor's rules.
CallHost = Callable[..., Awaitable[Any]]


@attrs.define(slots=False)
class Hole:
    """One string whose value is worked out on each use: an expression, or a call to an external executor."""

    keys: Keys
    text: str
    expression: Expression | None = None
    executor: Callable[[Any], Any] | None = None
    inline: bool = False  # runs no host code, so it can neither block nor await
    in_object: bool = False

    @lazy
    def evaluate(self) -> Any:
        """A function of the scope or, for an executor, of the visit."""
        return self.expression.program.evaluate if self.expression else self.executor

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
