"""The one restricted evaluator: check a syntax tree, and compile it into guarded calls.

Both languages arrive here as Python syntax trees. Nothing that an author wrote reaches the generated
source except through `repr`: names are looked up here, and every member goes through `access`.
"""

import ast
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import attrs

from flowengine.trees.conversions import snake_case
from flowengine.trees.expressions import access, budget, library
from flowengine.trees.limits import MAX_NESTING
from flowengine.trees.problems import suggest

ROOTS = ("UserContext", "TreeInput", "Session", "Cache", "Context", "Response")
SESSION_METHODS = ("get_output", "get_last_action_response", "get_current_node_skip_action_context")
USE_A_METHOD = "Put this in a method on the user context, and call that."

_COMPARISONS = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "in",
    ast.NotIn: "not in",
    ast.Is: "is",
    ast.IsNot: "is not",
}
_ARITHMETIC = {ast.Sub: "-", ast.Div: "/", ast.FloorDiv: "//"}
_CONSTRUCTS = {ast.NamedExpr: "assignment", ast.Starred: "unpacking with *"}
_JSON_WORDS = {"true": "True", "false": "False", "null": "None"}
_FORMAT_SPEC = re.compile(r"(?!.*\d{4}).{0,30}", re.DOTALL)


class Refused(Exception):
    """An expression is malformed, or uses what is not allowed. `position` counts characters from 0."""

    def __init__(self, message: str, position: int, suggestion: str = USE_A_METHOD) -> None:
        super().__init__(message)
        self.message, self.position, self.suggestion = message, position, suggestion


class Trusted(ast.expr):
    """A value or function of ours that a front end puts in the tree. No parser produces one."""

    def __init__(self, value: Any) -> None:
        self.value = value


class IfPresent(ast.expr):
    """`then` if `value` is not null, else `otherwise`. Inside `then`, `Present` stands for the value."""

    def __init__(self, value: ast.expr, then: ast.expr, otherwise: ast.expr) -> None:
        self.value, self.then, self.otherwise = value, then, otherwise


class Present(ast.expr):
    """See `IfPresent`."""


class TheBudget(ast.expr):
    """The evaluation's `Budget`, as an argument to a trusted function."""


@attrs.define
class Facts:
    """What compiling found out about an expression."""

    awaits: bool = False
    calls_host: bool = False  # so it may block, and must stay off the event loop
    reads_last_response: bool = False
    roots: set[str] = attrs.Factory(set)
    action_keys: list[str] = attrs.Factory(list)
    cache_names: list[str] = attrs.Factory(list)
    unknown_names: list[str] = attrs.Factory(list)


def compile_tree(
    tree: ast.expr, types: Mapping[str, Any] | None, *, depth: int = 0
) -> tuple[Callable[[Any], Any], Facts]:
    """Give a function of the scope, async if it awaits. With `types` None, unknown names are only noted."""
    compiler = _Compiler(types, depth)
    body = compiler.may_be_pending(tree) if depth else compiler.emit(tree)
    prologue = "budget = Budget(); " if compiler.uses_budget else ""
    source = f"{'async ' * compiler.facts.awaits}def evaluate(scope): {prologue}return {body}"
    exec(compile(source, "<tree expression>", "exec"), compiler.bound)
    return compiler.bound["evaluate"], compiler.facts


def _negate(value: Any) -> bool:
    if value is None:
        raise TypeError("`not` got null, and a missing value is not false; write `is None` to test for one")
    return not value


class _Compiler:
    def __init__(self, types: Mapping[str, Any] | None, depth: int) -> None:
        self.facts = Facts()
        self.bound: dict[str, Any] = {"__builtins__": {}, "Budget": budget.Budget}
        self.uses_budget = False
        self._types = types
        self._depth = depth
        self._position = 0
        self._variables: dict[str, str] = {}
        self._present = ""
        self._serial = 0

    def emit(self, node: ast.expr) -> str:
        self._position = getattr(node, "col_offset", self._position)
        method = getattr(self, f"_emit_{type(node).__name__}", None)
        if method is None:
            self._refuse(_CONSTRUCTS.get(type(node)) or type(node).__name__.lower())
        self._depth += 1
        if self._depth > MAX_NESTING:
            self._refuse(f"nesting more than {MAX_NESTING} deep")
        source: str = method(node)
        self._depth -= 1
        return source

    def may_be_pending(self, node: ast.expr) -> str:
        """Emit what will be awaited, or handed to the host by a lambda."""
        if isinstance(node, IfPresent):
            return self._emit_IfPresent(node, self.may_be_pending)
        return self._emit_Call(node, pending=True) if isinstance(node, ast.Call) else self.emit(node)

    def _refuse(self, construct: str, suggestion: str = USE_A_METHOD) -> NoReturn:
        raise Refused(f"{construct} is not allowed", self._position, suggestion)

    def _fresh(self) -> str:
        self._serial += 1
        return f"v{self._serial}"

    def _bind(self, value: Any) -> str:
        name = self._fresh()
        self.bound[name] = value
        return name

    def _apply(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self._bind(function)}({', '.join(arguments)})"

    @property
    def _budget(self) -> str:
        self.uses_budget = True
        return "budget"

    def _public(self, name: str) -> str:
        if name.startswith("_"):
            self._refuse(f"the name {name!r}, which starts with an underscore,")
        return name

    def _is_global(self, node: ast.expr, names: Any) -> bool:
        return isinstance(node, ast.Name) and node.id in names and node.id not in self._variables

    # Names and members

    def _emit_Name(self, node: ast.Name) -> str:
        name = self._public(node.id)
        if name in self._variables:
            return self._variables[name]
        if name in ROOTS:
            self.facts.roots.add(name)
            return f"scope.{name}"
        if self._types is not None and name in self._types:
            return self._bind(self._types[name])
        if name in _JSON_WORDS:
            return _JSON_WORDS[name]
        advice = suggest(name, [*ROOTS, *(self._types or ())], "")
        if self._types is None and not advice and name[0].isupper():
            self.facts.unknown_names.append(name)
            return "None"
        advice = advice or "Use a method on the user context, or register the name with `types=`."
        raise Refused(f"the name {name!r} is not known", self._position, advice)

    def _emit_Attribute(self, node: ast.Attribute) -> str:
        owner = self.emit(node.value)
        name = self._public(node.attr)
        if self._is_global(node.value, self._types or ()):
            self._static(self.bound[owner], name)
            return self._apply(access.static_member, owner, repr(name))
        if self._is_global(node.value, ("Session",)):
            self._refuse(f"reading Session.{name}", f"Session has only methods: call Session.{name}().")
        if self._is_global(node.value, ("Cache",)):
            self.facts.cache_names.append(name)
        return self._apply(access.reader(name), owner)

    def _static(self, registered: Any, name: str) -> Any:
        try:
            return access.static_member(registered, name)
        except (AttributeError, TypeError) as error:
            raise Refused(str(error).rstrip("."), self._position, "Check what the host registered.") from None

    def _emit_Subscript(self, node: ast.Subscript) -> str:
        return self._apply(access.item, self._budget, self.emit(node.value), self.emit(node.slice))

    def _emit_Slice(self, node: ast.Slice) -> str:
        parts = (node.lower, node.upper, node.step)
        return self._apply(slice, *("None" if part is None else self.emit(part) for part in parts))

    # Calls

    def _emit_Call(self, node: ast.Call, pending: bool = False) -> str:
        target = node.func
        if isinstance(target, Trusted):
            return self._apply(target.value, *self._arguments(node))
        if self._is_session_call(node):
            return self._session_call(node)
        if self._is_global(target, library.FUNCTIONS) and not self._is_global(target, self._types or ()):
            assert isinstance(target, ast.Name)
            lazy = target.id in ("any", "all")
            return self._apply(library.FUNCTIONS[target.id], self._budget, *self._arguments(node, lazy))
        if isinstance(target, ast.Attribute) and not self._is_global(target.value, self._types or ()):
            owner = self.emit(target.value)
            name = self._public(target.attr)
            on_host = name not in library.METHODS or self._is_global(target.value, ("UserContext",))
            self.facts.calls_host |= on_host
            budget_or_none = self._budget if name in library.METHODS else "None"
            call = self._apply(access.caller(name), budget_or_none, owner, *self._arguments(node))
        elif isinstance(target, ast.Name | ast.Attribute) and not self._is_global(target, ROOTS):
            if isinstance(target, ast.Name) and target.id in (*self._variables, *_JSON_WORDS):
                self._refuse(f"calling {target.id!r}")
            self.facts.calls_host = True
            call = f"({self.emit(target)})({', '.join(self._arguments(node))})"
        else:
            self._refuse("calling anything but a function or a method by its name")
        return call if pending else self._apply(access.finished, call)

    def _arguments(self, node: ast.Call, lazy: bool = False) -> list[str]:
        arguments = [
            f"({self._loops(each, each.elt)})"
            if lazy and isinstance(each, ast.GeneratorExp)
            else self.emit(each)
            for each in node.args
        ]
        for keyword in node.keywords:
            if keyword.arg is None:
                self._refuse("unpacking with **")
            arguments.append(f"**{{{self._public(keyword.arg)!r}: {self.emit(keyword.value)}}}")
        return arguments

    def _is_session_call(self, node: ast.expr) -> bool:
        target = node.func if isinstance(node, ast.Call) else None
        return isinstance(target, ast.Attribute) and self._is_global(target.value, ("Session",))

    def _session_call(self, node: ast.Call) -> str:
        assert isinstance(node.func, ast.Attribute)
        written = self._public(node.func.attr)
        method = snake_case(written).removesuffix("_async")
        if method not in SESSION_METHODS:
            advice = suggest(method, SESSION_METHODS, f"Session has {', '.join(SESSION_METHODS)}.")
            raise Refused(f"Session has no method {written!r}", self._position, advice)
        wanted = int(method == "get_output")
        if len(node.args) != wanted or node.keywords:
            advice = "Pass the action's key." if wanted else "Remove the arguments."
            raise Refused(f"Session.{written} takes {wanted} argument(s)", self._position, advice)
        self.facts.reads_last_response |= method == "get_last_action_response"
        self.facts.action_keys += [str(key.value) for key in node.args if isinstance(key, ast.Constant)]
        return f"scope.Session.{method}({', '.join(self._arguments(node))})"

    def _emit_Await(self, node: ast.Await) -> str:
        if self._is_session_call(node.value):
            return self.emit(node.value)  # responses are in memory, so this needs no event loop
        if self._variables:
            self._refuse("await inside a comprehension")
        self.facts.awaits = True
        return f"(await {self._apply(access.awaited, self.may_be_pending(node.value))})"

    def _emit_Lambda(self, node: ast.Lambda) -> str:
        spec = node.args
        if spec.args or spec.posonlyargs or spec.kwonlyargs or spec.vararg or spec.kwarg:
            self._refuse("a lambda with parameters")
        function, facts = compile_tree(node.body, self._types, depth=self._depth)
        self.facts.unknown_names += facts.unknown_names
        self.facts.roots |= facts.roots
        if getattr(node, "is_async", False) and not inspect.iscoroutinefunction(function):
            function = functools.partial(_call_later, function)
        return self._apply(functools.partial, self._bind(function), "scope")

    # Operators

    def _emit_Compare(self, node: ast.Compare) -> str:
        parts = [self.emit(node.left)]
        for operator, operand in zip(node.ops, node.comparators, strict=True):
            parts += [_COMPARISONS[type(operator)], self.emit(operand)]
            by_identity = isinstance(operator, ast.Is | ast.IsNot)
            if by_identity and any(side[0] in "'\"0123456789" for side in (parts[-1], parts[-3])):
                self._refuse("`is` with a string or a number", "Compare values with ==.")
        return f"({' '.join(parts)})"

    def _emit_BoolOp(self, node: ast.BoolOp) -> str:
        return f"({(' and ' if isinstance(node.op, ast.And) else ' or ').join(map(self.emit, node.values))})"

    def _emit_UnaryOp(self, node: ast.UnaryOp) -> str:
        if isinstance(node.op, ast.Invert):
            self._refuse("a bitwise operator")
        if isinstance(node.op, ast.Not):
            return self._apply(_negate, self.emit(node.operand))
        return f"({'-' if isinstance(node.op, ast.USub) else '+'}{self.emit(node.operand)})"

    def _emit_BinOp(self, node: ast.BinOp) -> str:
        left, right = self.emit(node.left), self.emit(node.right)
        match node.op:
            case ast.Add():
                return self._apply(budget.add, self._budget, left, right)
            case ast.Mult():
                return self._apply(budget.multiply, self._budget, left, right)
            case ast.Pow():
                return self._apply(budget.power, left, right)
            case ast.Mod():
                return self._apply(budget.modulo, left, right)
            case ast.Sub() | ast.Div() | ast.FloorDiv():
                return f"({left} {_ARITHMETIC[type(node.op)]} {right})"
        self._refuse("a bitwise operator", "Join conditions with `and` and `or`.")

    def _emit_IfExp(self, node: ast.IfExp) -> str:
        return f"({self.emit(node.body)} if {self.emit(node.test)} else {self.emit(node.orelse)})"

    def _emit_IfPresent(self, node: IfPresent, emit: Callable[[ast.expr], str] | None = None) -> str:
        value, outer = self.emit(node.value), self._present
        name = self._present = self._fresh()
        then = (emit or self.emit)(node.then)
        self._present = outer
        return f"({then} if ({name} := {value}) is not None else {self.emit(node.otherwise)})"

    def _emit_Present(self, _: Present) -> str:
        return self._present

    # Values

    def _emit_Constant(self, node: ast.Constant) -> str:
        value = node.value
        if isinstance(value, bytes | complex) or value is ...:
            self._refuse(f"a literal of type {type(value).__name__}")
        if isinstance(value, int) and value.bit_length() > 256:
            self._refuse("a number of this size")
        return self._bind(value) if isinstance(value, float) else repr(value)

    def _emit_Trusted(self, node: Trusted) -> str:
        return self._bind(node.value)

    def _emit_TheBudget(self, _: TheBudget) -> str:
        return self._budget

    def _emit_JoinedStr(self, node: ast.JoinedStr) -> str:
        return f"''.join([{', '.join(map(self.emit, node.values))}])"

    def _emit_FormattedValue(self, node: ast.FormattedValue) -> str:
        parts = node.format_spec.values if isinstance(node.format_spec, ast.JoinedStr) else []
        spec = "".join(str(part.value) if isinstance(part, ast.Constant) else "0000" for part in parts)
        if not _FORMAT_SPEC.fullmatch(spec):
            self._refuse("a computed or very wide format", "Write the width as a number below 1000.")
        conversion = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(node.conversion)
        value = self.emit(node.value)
        return self._apply(library.formatted, self._budget, value, self._bind(conversion), repr(spec))

    def _emit_List(self, node: ast.List) -> str:
        return f"[{', '.join(map(self._element, node.elts))}]"

    def _emit_Tuple(self, node: ast.Tuple) -> str:
        return f"({''.join(f'{self._element(each)}, ' for each in node.elts)})"

    def _emit_Set(self, node: ast.Set) -> str:
        return f"{{{', '.join(map(self._element, node.elts))}}}"

    def _emit_Dict(self, node: ast.Dict) -> str:
        pairs = [
            f"{self._element(key or self._refuse('unpacking with **'))}: {self._element(value)}"
            for key, value in zip(node.keys, node.values, strict=True)
        ]
        return f"{{{', '.join(pairs)}}}"

    def _element(self, node: ast.expr) -> str:
        # A loop variable can put one value in a collection many times, doubling it with each loop.
        return f"{self._budget}.whole({self.emit(node)})" if self._variables else self.emit(node)

    def _emit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> str:
        return f"[{self._loops(node, node.elt)}]"

    _emit_GeneratorExp = _emit_ListComp

    def _emit_SetComp(self, node: ast.SetComp) -> str:
        return f"{{{self._loops(node, node.elt)}}}"

    def _emit_DictComp(self, node: ast.DictComp) -> str:
        return f"{{{self._loops(node, node.key, node.value)}}}"

    def _loops(
        self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp, *made: ast.expr
    ) -> str:
        outer, clauses = self._variables, []
        if len(node.generators) > 4:
            self._refuse("a comprehension with more than four loops")
        for loop in node.generators:
            self._variables = {**self._variables, "": ""}  # marks the iterable, too, as inside a loop
            items = self.emit(loop.iter)
            targets = loop.target.elts if isinstance(loop.target, ast.Tuple) else [loop.target]
            names = []
            for target in targets:
                if loop.is_async or not isinstance(target, ast.Name):
                    self._refuse("this form of loop", "Write `for name in values`.")
                names.append(self._fresh())
                self._variables[target.id] = names[-1]
            pattern = f"[{', '.join(names)}]" if isinstance(loop.target, ast.Tuple) else names[0]
            clauses.append(f"for {pattern} in {self._budget}.loop({items})")
            clauses += [f"if {self.emit(condition)}" for condition in loop.ifs]
        result = ": ".join(map(self._element, made))
        self._variables = outer
        return f"{result} {' '.join(clauses)}"


async def _call_later(function: Callable[[Any], Any], scope: Any) -> Any:
    return await access.awaited(function(scope))
