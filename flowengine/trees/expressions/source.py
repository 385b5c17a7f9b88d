"""Writes the Python source of one checked expression.

Every operation has a guarded function. Calling it costs more than the operation itself, so for the usual
operands, such as a key of a dict or a number beside a literal, the same meaning is also written in line.
"""

import functools
import inspect
import keyword
from collections.abc import Callable
from types import CoroutineType
from typing import Any

import attrs

from flowengine.core.lazy import lazy
from flowengine.trees.conversions import condition, snake_case
from flowengine.trees.expressions import access, budget, csharp_meanings, library
from flowengine.trees.expressions.syntax import Refused
from flowengine.trees.responses import ActionResponse

BUDGET = "(budget or (budget := Budget()))"
"""The evaluation's `Budget`. Most evaluations never need one."""

_ON_BOOLEANS = {condition: "{0}", csharp_meanings.negate: "not {0}", library.negate: "not {0}"}
_ON_NUMBERS: dict[Callable[..., Any], str] = {
    budget.add: "{0} + {1}",
    budget.multiply: "{0} * {1}",
    budget.modulo: "{0} % {1}",
    csharp_meanings.add: "{0} + {1}",
    **{
        csharp_meanings.OPERATORS[symbol]: f"{{0}} {symbol} {{1}}"
        for symbol in ("==", "!=", "<", "<=", ">", ">=", "-", "*")
    },
}
# By method name or function, where the argument is a literal string.
_GIVEN_A_STRING: dict[object, tuple[type, str]] = {
    **dict.fromkeys(("startswith", "StartsWith"), (str, "{0}.startswith({1})")),
    **dict.fromkeys(("endswith", "EndsWith"), (str, "{0}.endswith({1})")),
    "Contains": (list, "{1} in {0}"),
    csharp_meanings.item: (dict, "{0}.get({1})"),
}
_MOST_BRACKETS = 60
_DEEPEST_SHORTCUT = 16  # each adds brackets, and Python allows only 200 levels of them


class Program:
    """Checked source. Python compiles it on first use, since a walk meets few of a large tree's expressions."""

    def __init__(self, text: str, bound: dict[str, Any]) -> None:
        self._text, self._bound = text, bound

    @lazy
    def evaluate(self) -> Callable[[Any], Any]:
        made: dict[str, Callable[[Any], Any]] = {}
        exec(compile(self._text, "<tree expression>", "exec"), self._bound, made)
        return made["evaluate"]


class Source:
    """Each method takes and gives pieces of source."""

    def __init__(self, depth: int) -> None:
        self.bound: dict[str, Any] = {"__builtins__": {}, "Budget": budget.Budget, "type": type}
        self.depth = depth
        self.in_loop = False
        """Python allows no `:=` in the head of a comprehension."""
        self.may_be_skipped = False
        """Whether what is written from now on may go unevaluated, as after an `and`."""
        self.held: dict[str, str] = {}
        """The variable that is sure to hold the value of a path such as `TreeInput.fault`."""
        self._prologue = ""
        self._literals: dict[str, type] = {}
        self._serial = 0

    def function(self, body: str, is_async: bool) -> Program:
        """The function of `scope` that returns `body`."""
        text = f"{'async ' * is_async}def evaluate(scope): {self._prologue}return {body}"
        program = Program(text, self.bound)
        if sum(map(text.count, "([{")) >= _MOST_BRACKETS:  # only Python can say whether these nest too deep
            try:
                _ = program.evaluate
            except (MemoryError, RecursionError, SyntaxError):
                raise Refused("the expression is nested too deeply", 0) from None
        return program

    def fresh(self) -> str:
        self._serial += 1
        return f"v{self._serial}"

    def bind(self, value: Any) -> str:
        name = self.fresh()
        self.bound[name] = value
        return name

    def literal(self, value: Any) -> str:
        written = self.bind(value) if isinstance(value, float) else repr(value)  # 1e999 has no repr
        self._literals[written] = type(value)
        return written

    def is_literal(self, piece: str, *kinds: type) -> bool:
        return self._literals.get(piece) in kinds

    @property
    def budget(self) -> str:
        if self.in_loop:
            self._prologue = "budget = Budget(); "
            return "budget"
        self._prologue = self._prologue or "budget = None; "
        return BUDGET

    def apply(self, function: Callable[..., Any], *arguments: str, method: str | None = None) -> str:
        """A call of one of our functions. `method` names the method that it stands for."""
        operands = [each for each in arguments if each != BUDGET]
        shortcut = self._shortcut(method or function, operands) if self._takes_shortcuts else None
        if shortcut is None:
            return f"{self.bind(function)}({', '.join(arguments)})"
        at, kind, template = shortcut
        value, operands[at] = operands[at], self.fresh()
        guarded = f"{self.bind(function)}({', '.join([BUDGET] * (BUDGET in arguments) + operands)})"
        test = f"type({operands[at]} := {value}) is {self.bind(kind)}"
        return f"({template.format(*operands)} if {test} else {guarded})"

    def read(self, owner: str, name: str, path: str | None) -> str:
        """`owner.name`, where the owner is likely to be a dict. `path` is the owner's, if it has one."""
        if not self._takes_shortcuts:
            return self.apply(access.reader(name), owner)
        held = owner if owner in self.held.values() else self.fresh()
        if path is not None and not self.may_be_skipped:
            self.held[path] = held
        test = f"type({held if held == owner else f'{held} := {owner}'}) is {self.bind(dict)}"
        guarded = self.apply(access.reader(name), held)
        if name == snake_case(name):
            return f"({held}.get({name!r}) if {test} else {guarded})"
        return f"({held}[{name!r}] if {test} and {name!r} in {held} else {guarded})"

    def read_hosts(self, owner: str, name: str) -> str:
        """`owner.name`, where the owner is likely to be an object of the host's."""
        return self._member(owner, name, access.reader(name), lambda kind, spelling: True)

    def call(self, owner: str, name: str, arguments: list[str], pending: bool) -> str:
        """`owner.name(arguments)`. If `pending`, the result may be a coroutine."""
        guarded = access.caller(name, pending)
        if name in library.METHODS:
            return self.apply(guarded, self.budget, owner, *arguments, method=name)
        method = self._member(
            owner,
            name,
            lambda value: functools.partial(guarded, None, value),
            lambda kind, spelling: inspect.isfunction(getattr(kind, spelling, None)),
        )
        call = f"{method}({', '.join(arguments)})"
        if pending or not self._takes_shortcuts:
            return call if pending else self.apply(access.finished, call)
        held = self.fresh()
        test = f"type({held} := {call}) is not {self.bind(CoroutineType)}"
        return f"({held} if {test} else {self.apply(access.finished, held)})"

    def _member(
        self, owner: str, name: str, guarded: Callable[[Any], Any], suits: Callable[[type, str], bool]
    ) -> str:
        """`guarded(owner)`. The first type to come here is remembered if plain access means the same for it."""
        spellings = dict.fromkeys((snake_case(name), name))
        if not self._takes_shortcuts or not all(map(_is_attribute, spellings)):
            return self.apply(guarded, owner)
        slots, bound, is_first = {each: self.bind(None) for each in spellings}, self.bound, True

        def learn(value: Any) -> Any:
            nonlocal is_first
            if is_first and value is not None:
                is_first, spelling = False, access.plain_spelling(value, name)
                if spelling is not None and suits(type(value), spelling):
                    bound[slots[spelling]] = type(value)
            return guarded(value)

        held = self.fresh()
        tested, pieces = f"{held} := {owner}", []
        for spelling, slot in slots.items():
            pieces.append(f"{held}.{spelling} if type({tested}) is {slot} else ")
            tested = held
        return f"({''.join(pieces)}{self.apply(learn, held)})"

    def read_response(self, owner: str, name: str) -> str:
        """`owner.name`, where the owner is likely to be an `ActionResponse`."""
        field = snake_case(name)
        if field not in attrs.fields_dict(ActionResponse) or not self._takes_shortcuts:
            return self.apply(access.reader(name), owner)
        held = self.fresh()
        test = f"type({held} := {owner}) is {self.bind(ActionResponse)}"
        return f"({held}.{field} if {test} else {self.apply(access.reader(name), held)})"

    @property
    def _takes_shortcuts(self) -> bool:
        return not self.in_loop and self.depth <= _DEEPEST_SHORTCUT

    def _shortcut(self, operation: Any, operands: list[str]) -> tuple[int, type, str] | None:
        """Which operand to test, for what type, and what to do then. Any other operand is a literal."""
        if operation in _ON_BOOLEANS:
            return 0, bool, _ON_BOOLEANS[operation]
        if operation in _GIVEN_A_STRING and len(operands) == 2 and self.is_literal(operands[1], str):
            return 0, *_GIVEN_A_STRING[operation]
        for at in (0, 1) if operation in _ON_NUMBERS else ():
            if self.is_literal(operands[1 - at], int, float):
                return at, self._literals[operands[1 - at]], _ON_NUMBERS[operation]
        return None


def _is_attribute(name: str) -> bool:
    """Whether it can stand in source as it is. Python would fold other letters, some into an underscore."""
    return name.isascii() and name.isidentifier() and name[0] != "_" and not keyword.iskeyword(name)
