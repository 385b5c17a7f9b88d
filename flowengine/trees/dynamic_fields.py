"""Reads the fields that may hold expressions, compiling each expression once."""

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

from flowengine.trees.conversions import to_bool
from flowengine.trees.expressions import Expression, Refused, compile_expression, is_expression
from flowengine.trees.fields import Fields
from flowengine.trees.host import Host, with_optional_second
from flowengine.trees.problems import Keys, Report, describe
from flowengine.trees.values import Dynamic, Hole

T = TypeVar("T")

_ANY_PREFIX = re.compile(r"[\w#]{1,20}\|")
_MISTYPED_PREFIX = re.compile(r"\s*(py|c#)\s*\|", re.IGNORECASE)
_PREFIX_ADVICE = "An expression starts with exactly `Py|` or `C#|`."


class DynamicFields:
    """Those of one document."""

    def __init__(self, host: Host, report: Report) -> None:
        self._host, self._report = host, report
        self._compiled: dict[str, Expression] = {}
        self.reads_input = False

    def condition(self, fields: Fields, name: str) -> Dynamic | None:
        written = fields.values.get(name)
        return (
            None if isinstance(written, str) and not written.strip() else self.scalar(fields, name, to_bool)
        )

    def scalar(self, fields: Fields, name: str, convert: Callable[[Any], Any]) -> Dynamic | None:
        """A field that is one expression, or else a literal that `convert` accepts."""
        written = fields.values.get(name)
        if isinstance(written, str) and not self._is_dynamic(written):
            if self._may_be_external(written):
                message = f"the prefix of {describe(written)} is not built in"
                self._report.warn(fields.at(name), message, "The host has to register an executor for it.")
                return Dynamic(fields.at(name), written, ())
            convert = functools.partial(_or_expression, convert)
        elif isinstance(written, str):
            return self.dynamic(written, fields.at(name))
        literal = fields.get(name, convert, None)
        return None if literal is None else Dynamic(fields.at(name), literal, ())

    def data(self, fields: Fields, name: str, wrapped: bool = False) -> Dynamic | None:
        """`wrapped` marks the input of a built-in action, whose members are values in their own right."""
        if name not in fields.values:
            return None
        written = fields.values[name]
        is_expression = isinstance(written, str) and (
            self._is_dynamic(written) or self._may_be_external(written)
        )
        if not isinstance(written, dict) and not is_expression:
            report = self._report.refuse if wrapped else self._report.invalid
            report(fields.at(name), f"{name} is {describe(written)}", "Write an object, or one expression.")
        return self.dynamic(written, fields.at(name), own_levels=1 if wrapped else 0)

    def _is_dynamic(self, text: str) -> bool:
        return is_expression(text) or self._executor_prefix(text) is not None

    def _may_be_external(self, text: str) -> bool:
        return (
            self._host.executors is None
            and bool(_ANY_PREFIX.match(text))
            and not _MISTYPED_PREFIX.match(text)
        )

    def _executor_prefix(self, text: str) -> str | None:
        return next((prefix for prefix in self._host.executors or () if text.startswith(prefix)), None)

    def dynamic(self, value: Any, keys: Keys, own_levels: int = 0) -> Dynamic:
        holes: list[Hole] = []
        template = self._template(value, keys, len(keys) + own_levels, holes)
        return Dynamic(keys, template, tuple(holes), is_untyped=own_levels > 0)

    def _template(self, item: Any, at: Keys, top: int, holes: list[Hole]) -> Any:
        """The data with a `Hole` for each expression. Those below the level `top` are inside an object."""
        if isinstance(item, dict):
            return {key: self._template(each, (*at, key), top, holes) for key, each in item.items()}
        if isinstance(item, list):
            return [self._template(each, (*at, index), top, holes) for index, each in enumerate(item)]
        hole = self._hole(item, at, len(at) > top) if isinstance(item, str) else None
        if hole is not None:
            holes.append(hole)
        return hole or item

    def _hole(self, text: str, keys: Keys, in_object: bool) -> Hole | None:
        if not is_expression(text):
            if self._host.executors and (prefix := self._executor_prefix(text)) is not None:
                executor = with_optional_second(self._host.executors[prefix], text[len(prefix) :])
                return Hole(keys, text, executor=executor)
            if _MISTYPED_PREFIX.match(text):
                self._report.warn(keys, f"{describe(text)} is plain text", _PREFIX_ADVICE)
            return None
        try:
            expression = self._compiled.get(text) or compile_expression(text, self._host.types)
        except Refused as refusal:
            message = (
                f"{refusal.message}, at position {refusal.position + 1} of {text.partition('|')[2][:80]!r}"
            )
            self._report.refuse(keys, message, refusal.suggestion)
            return None
        self._compiled[text] = expression
        facts = expression.facts
        self.reads_input |= facts.reads_input
        return Hole(
            keys, text, expression, inline=not (facts.awaits or facts.calls_host), in_object=in_object
        )


def _or_expression(convert: Callable[[Any], T], text: str) -> T:
    try:
        return convert(text)
    except TypeError as error:
        raise TypeError(str(error), _PREFIX_ADVICE) from None
