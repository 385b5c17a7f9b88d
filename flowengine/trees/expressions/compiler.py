"""The one restricted evaluator: check a syntax tree, and compile it into guarded calls.

Both languages arrive here as Python syntax trees. Nothing that an author wrote reaches the generated
source except through `repr`, or as a plain attribute that `access` has allowed for that very type.
"""

import ast
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from enum import EnumType
from typing import Any, NoReturn

from flowengine.trees.conversions import snake_case
from flowengine.trees.expressions import access, budget, library
from flowengine.trees.expressions.facts import Facts
from flowengine.trees.expressions.source import Program, Source
from flowengine.trees.expressions.syntax import USE_A_METHOD, IfPresent, Present, Refused, TheBudget, Trusted
from flowengine.trees.limits import MAX_NESTING
from flowengine.trees.problems import suggest

ROOTS = ("UserContext", "TreeInput", "Session", "Cache", "Context", "Response")
SESSION_METHODS = {
    "get_output": "scope.Session.responses.get({})",
    "get_last_action_response": "scope.Session.last_response",
    "get_current_node_skip_action_context": "scope.Session.skip_reason",
}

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


def compile_tree(tree: ast.expr, types: Mapping[str, Any] | None, *, depth: int = 0) -> tuple[Program, Facts]:
    """Give a function of the scope, async if it awaits. With `types` None, unknown names are only noted."""
    compiler = _Compiler(types, depth)
    body = compiler.may_be_pending(tree) if depth else compiler.emit(tree)
    return compiler.source.function(body, compiler.facts.awaits), compiler.facts


class _Compiler:
    def __init__(self, types: Mapping[str, Any] | None, depth: int) -> None:
        self.facts = Facts()
        self.source = Source(depth)
        self._apply, self._bind = self.source.apply, self.source.bind
        self._types = types
        self._position = 0
        self._variables: dict[str, str] = {}
        self._present = ""

    def emit(self, node: ast.expr) -> str:
        self._position = getattr(node, "col_offset", self._position)
        method = getattr(self, f"_emit_{type(node).__name__}", None)
        if method is None:
            self._refuse(_CONSTRUCTS.get(type(node)) or type(node).__name__.lower())
        self.source.depth += 1
        if self.source.depth > MAX_NESTING:
            self._refuse(f"nesting more than {MAX_NESTING} deep")
        source: str = method(node)
        self.source.depth -= 1
        return source

    def may_be_pending(self, node: ast.expr) -> str:
        """Emit what will be awaited, or handed to the host by a lambda."""
        if isinstance(node, IfPresent):
            return self._emit_IfPresent(node, self.may_be_pending)
        return self._emit_Call(node, pending=True) if isinstance(node, ast.Call) else self.emit(node)

    def _refuse(self, construct: str, suggestion: str = USE_A_METHOD) -> NoReturn:
        raise Refused(f"{construct} is not allowed", self._position, suggestion)

    def _public(self, name: str) -> str:
        if name.startswith("_"):
            self._refuse(f"the name {name!r}, which starts with an underscore,")
        return name

    def _is_global(self, node: ast.expr, names: Any) -> bool:
        return isinstance(node, ast.Name) and node.id in names and node.id not in self._variables

    def _may_be_hosts(self, node: ast.expr) -> bool:
        """Whether the value is reached through the user context or a registered name."""
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        return self._is_global(node, ("UserContext",)) or self._is_global(node, self._types or ())

    # Names and members

    def _emit_Name(self, node: ast.Name) -> str:
        name = self._public(node.id)
        if name in self._variables:
            return self._variables[name]
        if name in ROOTS:
            self.facts.reads_input |= name == "TreeInput"
            return self._apply(access.SessionView, "scope.Session") if name == "Session" else f"scope.{name}"
        if self._types is not None and name in self._types:
            return self._bind(self._types[name])
        if name in _JSON_WORDS:
            return _JSON_WORDS[name]
        advice = suggest(name, [*ROOTS, *(self._types or ())], "")
        if self._types is None and not advice and name[0].isupper():
            self.facts.unknown_names += (name,)
            return "None"
        advice = advice or "Use a method on the user context, or register the name with `types=`."
        raise Refused(f"the name {name!r} is not known", self._position, advice)

    def _emit_Attribute(self, node: ast.Attribute) -> str:
        path = None if self.source.in_loop or self.facts.calls_host else _path(node.value)
        owner = self.source.held.get(path or "") or self.emit(node.value)
        name = self._public(node.attr)
        if self._is_global(node.value, self._types or ()):
            registered = self.source.bound[owner]
            member = self._static(registered, name)
            if isinstance(registered, EnumType) and isinstance(member, registered):
                return self._bind(member)
            return self._apply(access.static_member, owner, repr(name))
        if self._is_global(node.value, ("Session",)):
            self._refuse(f"reading Session.{name}", f"Session has only methods: call Session.{name}().")
        if self._is_global(node.value, ("Cache",)):
            self.facts.cache_names += (name,)
        if self._may_be_hosts(node.value):
            return self.source.read_hosts(owner, name)
        if self._is_session_call(node.value.value if isinstance(node.value, ast.Await) else node.value):
            return self.source.read_response(owner, name)
        return self.source.read(owner, name, path)

    def _static(self, registered: Any, name: str) -> Any:
        try:
            return access.static_member(registered, name)
        except (AttributeError, TypeError) as error:
            raise Refused(str(error).rstrip("."), self._position, "Check what the host registered.") from None

    def _emit_Subscript(self, node: ast.Subscript) -> str:
        return self._apply(access.item, self.source.budget, self.emit(node.value), self.emit(node.slice))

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
            return self._apply(library.FUNCTIONS[target.id], self.source.budget, *self._arguments(node, lazy))
        if isinstance(target, ast.Attribute) and not self._is_global(target.value, self._types or ()):
            owner = self.emit(target.value)
            name = self._public(target.attr)
            self.facts.calls_host |= name not in library.METHODS or self._may_be_hosts(target.value)
            return self.source.call(owner, name, self._arguments(node), pending)
        if not isinstance(target, ast.Name | ast.Attribute) or self._is_global(target, ROOTS):
            self._refuse("calling anything but a function or a method by its name")
        if isinstance(target, ast.Name) and target.id in (*self._variables, *_JSON_WORDS):
            self._refuse(f"calling {target.id!r}")
        self.facts.calls_host = True
        call = f"({self.emit(target)})({', '.join(self._arguments(node))})"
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
        self.facts.action_keys += tuple(str(key.value) for key in node.args if isinstance(key, ast.Constant))
        return SESSION_METHODS[method].format(*self._arguments(node))

    def _emit_Await(self, node: ast.Await) -> str:
        if self._is_session_call(node.value):
            return self.emit(node.value)  # responses are in memory, so this needs no event loop
        if self.source.in_loop:
            self._refuse("await inside a comprehension")
        self.facts.awaits = True
        return f"(await {self._apply(access.awaited, self.may_be_pending(node.value))})"

    def _emit_Lambda(self, node: ast.Lambda) -> str:
        spec = node.args
        if spec.args or spec.posonlyargs or spec.kwonlyargs or spec.vararg or spec.kwarg:
            self._refuse("a lambda with parameters")
        program, facts = compile_tree(node.body, self._types, depth=self.source.depth)
        function = program.evaluate
        self.facts.unknown_names += facts.unknown_names
        self.facts.reads_input |= facts.reads_input
        if getattr(node, "is_async", False) and not inspect.iscoroutinefunction(function):
            function = functools.partial(access.call_later, function)
        return self._apply(access.Delegate, self._bind(function), "scope")

    # Operators

    def _emit_Compare(self, node: ast.Compare) -> str:
        parts = [self._compared(node.left, node.comparators[0])]
        for operator, operand in zip(node.ops, node.comparators, strict=True):
            self.source.may_be_skipped |= len(parts) > 1
            parts += [_COMPARISONS[type(operator)], self._compared(operand, node.left)]
            by_identity = isinstance(operator, ast.Is | ast.IsNot)
            if by_identity and any(
                self.source.is_literal(side, str, int, float) for side in (parts[-1], parts[-3])
            ):
                self._refuse("`is` with a string or a number", "Compare values with ==.")
        return f"({' '.join(parts)})"

    def _compared(self, node: ast.expr, other: ast.expr) -> str:
        """Beside `Kind.A`, or a list of such, a member's value counts as the member."""
        for each in getattr(other, "elts", [other])[:1] if self._types else ():
            if isinstance(each, ast.Attribute) and self._is_global(each.value, self._types):
                kind = self._types[each.value.id]  # type: ignore[attr-defined, index]
                if isinstance(kind, EnumType) and each.attr in kind.__members__:
                    return self._apply(library.as_member, self._bind(kind), self.emit(node))
        return self.emit(node)

    def _emit_BoolOp(self, node: ast.BoolOp) -> str:
        first = self.emit(node.values[0])
        self.source.may_be_skipped = True
        joint = " and " if isinstance(node.op, ast.And) else " or "
        return f"({joint.join([first, *map(self.emit, node.values[1:])])})"

    def _emit_UnaryOp(self, node: ast.UnaryOp) -> str:
        if isinstance(node.op, ast.Invert):
            self._refuse("a bitwise operator")
        if isinstance(node.op, ast.Not):
            return self._apply(library.negate, self.emit(node.operand))
        return f"({'-' if isinstance(node.op, ast.USub) else '+'}{self.emit(node.operand)})"

    def _emit_BinOp(self, node: ast.BinOp) -> str:
        left, right = self.emit(node.left), self.emit(node.right)
        match node.op:
            case ast.Add():
                return self._apply(budget.add, self.source.budget, left, right)
            case ast.Mult():
                return self._apply(budget.multiply, self.source.budget, left, right)
            case ast.Pow():
                return self._apply(budget.power, left, right)
            case ast.Mod():
                return self._apply(budget.modulo, left, right)
            case ast.Sub() | ast.Div() | ast.FloorDiv():
                return f"({left} {_ARITHMETIC[type(node.op)]} {right})"
        self._refuse("a bitwise operator", "Join conditions with `and` and `or`.")

    def _emit_IfExp(self, node: ast.IfExp) -> str:
        test, self.source.may_be_skipped = self.emit(node.test), True
        return f"({self.emit(node.body)} if {test} else {self.emit(node.orelse)})"

    def _emit_IfPresent(self, node: IfPresent, emit: Callable[[ast.expr], str] | None = None) -> str:
        value, outer = self.emit(node.value), self._present
        self.source.may_be_skipped = True
        name = self._present = self.source.fresh()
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
        return self.source.literal(value)

    def _emit_Trusted(self, node: Trusted) -> str:
        return self._bind(node.value)

    def _emit_TheBudget(self, _: TheBudget) -> str:
        return self.source.budget

    def _emit_JoinedStr(self, node: ast.JoinedStr) -> str:
        return f"''.join([{', '.join(map(self.emit, node.values))}])"

    def _emit_FormattedValue(self, node: ast.FormattedValue) -> str:
        parts = node.format_spec.values if isinstance(node.format_spec, ast.JoinedStr) else []
        spec = "".join(str(part.value) if isinstance(part, ast.Constant) else "0000" for part in parts)
        if not _FORMAT_SPEC.fullmatch(spec):
            self._refuse("a computed or very wide format", "Write the width as a number below 1000.")
        conversion = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(node.conversion)
        value = self.emit(node.value)
        return self._apply(library.formatted, self.source.budget, value, self._bind(conversion), repr(spec))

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
        return f"{self.source.budget}.whole({self.emit(node)})" if self.source.in_loop else self.emit(node)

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
        outer, was_in_loop, clauses = self._variables, self.source.in_loop, []
        if len(node.generators) > 4:
            self._refuse("a comprehension with more than four loops")
        self._variables, self.source.in_loop = dict(outer), True
        for loop in node.generators:
            items = self.emit(loop.iter)
            targets = loop.target.elts if isinstance(loop.target, ast.Tuple) else [loop.target]
            names = []
            for target in targets:
                if loop.is_async or not isinstance(target, ast.Name):
                    self._refuse("this form of loop", "Write `for name in values`.")
                names.append(self.source.fresh())
                self._variables[target.id] = names[-1]
            pattern = f"[{', '.join(names)}]" if isinstance(loop.target, ast.Tuple) else names[0]
            clauses.append(f"for {pattern} in {self.source.budget}.loop({items})")
            clauses += [f"if {self.emit(condition)}" for condition in loop.ifs]
        result = ": ".join(map(self._element, made))
        self._variables, self.source.in_loop = outer, was_in_loop
        return f"{result} {' '.join(clauses)}"


def _path(node: ast.expr) -> str | None:
    """`TreeInput.a.b` as text; None for anything but a name and its members."""
    if isinstance(node, ast.Attribute) and (owner := _path(node.value)):
        return f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None
