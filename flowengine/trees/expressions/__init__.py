"""`Py|` and `C#|` expressions: parsed once, checked, and compiled into plain functions."""

import ast
import re
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from flowengine.trees.expressions.compiler import compile_tree
from flowengine.trees.expressions.csharp_meanings import INTEGER_TYPES
from flowengine.trees.expressions.facts import Facts
from flowengine.trees.expressions.source import Program
from flowengine.trees.expressions.syntax import Refused
from flowengine.trees.limits import MAX_EXPRESSION_LENGTH
from flowengine.trees.problems import describe

__all__ = ["Expression", "Refused", "Scope", "compile_expression", "is_expression"]

_PREFIX = re.compile(r"Py\||C#(?:<(.*?)>)?\|", re.DOTALL)
_MAY_WARN = re.compile(r"\\|[\d.](?:and|else|for|if|in|is|not|or)")  # an odd escape, or `1if`
_FILTERS = threading.Lock()
_ASSERTED_TYPES: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(INTEGER_TYPES, lambda value: isinstance(value, int) and not isinstance(value, bool)),
    **dict.fromkeys(("Double", "Single", "Decimal"), lambda value: _is_number(value)),
    "Boolean": lambda value: isinstance(value, bool),
    "String": lambda value: value is None or isinstance(value, str),
    "Object": lambda _: True,
}


class Scope:
    """The names that an expression sees, and the visit of the step that evaluates it."""

    __slots__ = ("Cache", "Response", "Session", "TreeInput", "UserContext", "visit")

    def __init__(self, user_context: Any, tree_input: Any, session: Any, visit: Any) -> None:
        self.UserContext, self.TreeInput, self.Session, self.visit = user_context, tree_input, session, visit
        self.Cache: dict[str, Any] | None = None
        self.Response: Any = None

    @property
    def Context(self) -> Any:
        return self.visit.context


@attrs.frozen
class Expression:
    """`program.evaluate(scope)` gives the value, or a coroutine if `facts.awaits`."""

    program: Program
    facts: Facts
    asserted_type: str | None
    _has_type: Callable[[Any], bool]

    def assert_type(self, value: Any) -> Any:
        """Check a result against the `T` of `C#<T>|`."""
        if not self._has_type(value):
            raise TypeError(f"expected {self.asserted_type}, got {describe(value)}")
        return value


def is_expression(text: str) -> bool:
    return _PREFIX.match(text) is not None


def compile_expression(text: str, types: Mapping[str, Any] | None) -> Expression:
    """Compile a string with its prefix. Raises `Refused`, whose position counts from after the prefix."""
    prefix = _PREFIX.match(text)
    assert prefix is not None
    body = text[prefix.end() :]
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise Refused(f"the expression is longer than {MAX_EXPRESSION_LENGTH:,} characters", 0)
    if not body.strip():
        raise Refused("the expression is empty", 0, "Write one after the prefix.")
    if odd := re.search("[\0\ud800-\udfff]", body):
        raise Refused(f"the character {odd[0]!r} is not allowed", odd.start(), "Remove it.")
    if text.startswith("Py"):
        program, facts = _compile_python(body, types)
    else:
        program, facts = compile_tree(_parse_csharp(body), types)
    return Expression(program, facts, prefix[1], _type_test(prefix[1], types))


def _compile_python(body: str, types: Mapping[str, Any] | None) -> tuple[Program, Facts]:
    indent = len(body) - len(body.lstrip())
    try:
        tree = _parse_python(body.strip())
    except SyntaxError as error:
        like_csharp = re.search(r"&&|\|\||!(?!=)|\?", body)
        advice = (
            "Python has `and`, `or` and `not`; for C#, write `C#|`."
            if like_csharp
            else "Write one expression."
        )
        raise Refused(
            f"Python syntax error: {error.msg}", indent + max((error.offset or 1) - 1, 0), advice
        ) from None
    except (MemoryError, RecursionError):
        raise Refused("the expression is nested too deeply", 0) from None
    try:
        return compile_tree(tree, types)
    except Refused as refusal:
        # Python counts in bytes.
        refusal.position = indent + len(body.strip().encode()[: refusal.position].decode(errors="ignore"))
        raise


def _parse_python(text: str) -> ast.expr:
    if not _MAY_WARN.search(text):
        return ast.parse(text, mode="eval").body
    # The warning would name no tree. The filters belong to the process, and trees may load on many threads.
    with _FILTERS, warnings.catch_warnings(action="ignore"):
        return ast.parse(text, mode="eval").body


def _parse_csharp(body: str) -> ast.expr:
    try:
        from flowengine.trees.expressions import csharp
    except ImportError:
        advice = 'Install flowengine with it: pip install ".[csharp]".'
        raise Refused("C# expressions need the `csharp` extra", 0, advice) from None
    return csharp.parse(body)


def _type_test(name: str | None, types: Mapping[str, Any] | None) -> Callable[[Any], bool]:
    if name in _ASSERTED_TYPES:
        return _ASSERTED_TYPES[name]
    if name is not None and name.endswith("[]"):
        return lambda value: value is None or isinstance(value, list | tuple)
    if name is not None and name.startswith(("Func`", "Action`")):
        return callable
    if name is None or "`" in name:
        return _ASSERTED_TYPES["Object"]
    registered = (types or {}).get(name)
    if isinstance(registered, type):
        return lambda value: value is None or isinstance(value, registered)
    if types is None and name[:1].isupper():
        return _ASSERTED_TYPES["Object"]
    advice = "Use a .NET name: Boolean, Int32, Int64, Double, String or Object."
    raise Refused(f"the prefix names the unknown type {name!r}", 0, advice)


def _is_number(value: Any) -> bool:
    return hasattr(value, "as_integer_ratio") and not isinstance(value, bool)
