"""Lower: make every pause a statement of its own, keeping Python's order of evaluation.

Before: total = price() + (yield Call("tax", tax))
After:  <price()> = price()
        <result of tax> = yield Call("tax", tax)
        total = <price()> + <result of tax>

A temporary may be saved, so it is named after what it holds and never numbered: after an edit it
either still means the same or is missed.
"""

import ast
import copy
from collections import Counter
from typing import Any

from flowengine.workflows.compiler.pauses import Pauses
from flowengine.workflows.compiler.scopes import Names, comprehension_scope
from flowengine.workflows.compiler.source import Source
from flowengine.workflows.compiler.syntax import (
    COMPREHENSIONS,
    SUPPORT,
    Comprehension,
    Loop,
    Pause,
    assign,
    attribute,
    blocks_of,
    call,
    dotted,
    load,
    negate,
    own_children,
    own_nodes,
    store,
    support,
    when,
)
from flowengine.workflows.loops import BUILDERS

Block = list[ast.stmt]


def lower(source: Source, pauses: Pauses) -> Block:
    """The function's body, with each pause a `Pause` and each loop around one a `Loop`."""
    if "__class__" in source.function.__code__.co_freevars:
        _spell_out_super(source)
    for node in own_nodes(source.tree.body):
        if isinstance(
            node, ast.AnnAssign
        ):  # Python never evaluates a local's annotation, so it reads nothing.
            node.annotation = ast.Constant(None)
    body = _Lowering(source, pauses).block(source.tree.body)
    found = (node for node in own_nodes(body) if isinstance(node, Pause))
    for number, pause in enumerate(found, 1):
        pause.number = number
    return body


def _spell_out_super(source: Source) -> None:
    """A bare `super()` looks at the first parameter, which will no longer be `self`."""
    for node in own_nodes(source.tree.body):
        if isinstance(node, ast.Call) and dotted(node.func) == ("super",) and not node.args:
            node.args = [
                ast.copy_location(load(name), node) for name in ["__class__", *source.parameters[:1]]
            ]


class _Lowering:
    """Each method appends to `out` what must run first, and gives what is left of its node."""

    def __init__(self, source: Source, pauses: Pauses) -> None:
        self._source = source
        self._pauses = pauses
        self._constants: set[ast.expr] = set()
        self._holders = pauses.holders
        # Locals that nothing can rebind in the middle of a statement, so they need no copy.
        self._steady = source.locals - source.names.bound_inside
        self._labels: Counter[str] = Counter()
        self._temporaries: set[str] = set()
        self._roles: list[str] = []

    def block(self, statements: Block) -> Block:
        out: Block = []
        for statement in statements:
            if statement in self._holders:
                self._labels.clear()
                self._statement(statement, out)
            else:
                out.append(statement)
        return out

    def _statement(self, node: ast.stmt, out: Block) -> None:
        match node:
            case ast.While():
                prelude: Block = []
                test = self._test(node.test, prelude)
                loop = Loop("while", prelude, test, self.block(node.body))
                loop.orelse = self.block(node.orelse)
                out.append(ast.copy_location(loop, node))
                return
            case ast.For() if self._holders.intersection(node.body + node.orelse):
                loop = self._open_loop(node.target, node.iter, out)
                loop.body += self.block(node.body)
                self._close_loop(loop, out)
                loop.orelse = self.block(node.orelse)
                return
            case ast.For():
                node.iter = self._value(node.iter, out)
            case ast.If():
                node.test = self._test(node.test, out)
                node.body, node.orelse = self.block(node.body), self.block(node.orelse)
            case ast.Match():
                node.subject = self._value(node.subject, out)
                for case in node.cases:
                    case.body = self.block(case.body)
            case ast.Try() | ast.TryStar():
                for _, block in blocks_of(node):
                    block[:] = self.block(block)
            case ast.With(items=[first, *_]) | ast.AsyncWith(items=[first, *_]):
                first.context_expr = self._value(first.context_expr, out)
            case ast.AugAssign():
                self._augmented(node, out)
                return
            case ast.Raise():
                self._in_order([(node, "exc"), (node, "cause")], out)
            case _:  # An expression, an assignment or a return.
                self._in_order([(node, "value")], out)
        out.append(node)

    def _augmented(self, node: ast.AugAssign, out: Block) -> None:
        target = node.target
        if not isinstance(target, ast.Name):
            target.value = self._spill(target.value, out)
        if isinstance(target, ast.Subscript):
            target.slice = self._spill(target.slice, out)
        current = copy.copy(target)
        current.ctx = ast.Load()
        held = self._spill(current, out)
        assert isinstance(held, ast.Name)
        node.target, node.value = store(held.id), self._value(node.value, out)
        out.append(node)
        if held is not current:
            out.append(ast.copy_location(ast.Assign([target], load(held.id)), node))

    def _open_loop(self, target: ast.expr, iterable: ast.expr, out: Block) -> Loop:
        role = "for " + ", ".join(Names([target]).bound or [_text(target)])
        if depth := sum(other.partition(" #")[0] == role for other in self._roles):
            role += f" #{depth + 1}"
        items, index = f"<{role}>", f"<{role}: index>"
        start = support("loop_over", self._value(self._resumable(iterable), out))
        out.append(assign(items, ast.copy_location(start, iterable)))
        out.append(assign(index, ast.copy_location(ast.Constant(0), iterable)))
        fetch = assign("<item>", call(attribute(load(items), "at"), load(index)))
        is_item = ast.Compare(load("<item>"), [ast.IsNot()], [attribute(load(SUPPORT), "END")])
        advance = ast.AugAssign(store(index), ast.Add(), ast.Constant(1))
        take = ast.Assign([target], load("<item>"))
        loop = Loop(role, [fetch], is_item, [advance, take])
        for part in (fetch, advance, take, loop):
            ast.copy_location(part, iterable)
        self._roles.append(role)
        return loop

    def _resumable(self, iterable: ast.expr) -> ast.expr:
        """Swap `enumerate` and its kin for versions that can be saved."""
        if isinstance(iterable, ast.Call):
            callee = self._source.resolve(dotted(iterable.func))
            if any(callee is builder for builder in BUILDERS):
                iterable.func = ast.copy_location(support("loop_builder", iterable.func), iterable.func)
                self._constants.add(iterable.func)
                if callee is not reversed:
                    iterable.args = list(map(self._resumable, iterable.args))
        return iterable

    def _close_loop(self, loop: Loop, out: Block) -> None:
        release = assign(f"<{self._roles.pop()}>", ast.copy_location(ast.Constant(None), loop))
        out += [loop, release]

    def _value(self, node: ast.expr, out: Block) -> ast.expr:
        if node not in self._holders:
            return node
        if step := self._pauses.step_of(node):
            name = self._pauses.names[node]
            pause = Pause(name, self._value(step, out), store(self._temporary(f"result of {name}")))
            out.append(ast.copy_location(pause, node))
            return ast.copy_location(load(pause.target.id), node)
        if isinstance(node, ast.BoolOp | ast.IfExp):
            return self._choice(node, out, as_test=False)
        if isinstance(node, COMPREHENSIONS):
            return self._comprehension(node, out)
        self._in_order(_operands(node), out)
        return node

    def _test(self, node: ast.expr, out: Block) -> ast.expr:
        """Like `_value` where only truth matters, so that no operand is asked for it twice."""
        if node in self._holders:
            if isinstance(node, ast.BoolOp | ast.IfExp):
                return self._choice(node, out, as_test=True)
            if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
                return ast.copy_location(negate(self._test(node.operand, out)), node)
        return self._value(node, out)

    def _choice(self, node: ast.BoolOp | ast.IfExp, out: Block, as_test: bool) -> ast.expr:
        result = self._temporary(f"choice at {self._first_pause(node)}")

        def evaluate(operand: ast.expr, into: Block) -> Block:
            value = negate(negate(self._test(operand, into))) if as_test else self._value(operand, into)
            into.append(assign(result, ast.copy_location(value, operand)))
            return into

        if isinstance(node, ast.IfExp):
            test = self._test(node.test, out)
            out.append(
                ast.copy_location(when(test, evaluate(node.body, []), evaluate(node.orelse, [])), node)
            )
        else:
            into = evaluate(node.values[0], out)
            for operand in node.values[1:]:
                go_on = load(result) if isinstance(node.op, ast.And) else negate(load(result))
                rest = evaluate(operand, [])
                into.append(ast.copy_location(when(go_on, rest), operand))
                into = rest
        return ast.copy_location(load(result), node)

    def _comprehension(self, node: Comprehension, out: Block) -> ast.expr:
        inside = comprehension_scope(node)
        if not self._holders.intersection(inside):
            node.generators[0].iter = self._value(node.generators[0].iter, out)
            return node
        result = self._temporary(f"collected at {self._first_pause(node)}")
        for name in Names(clause.target for clause in node.generators).bound:
            private = self._temporary(f"each {name.strip('<>').removeprefix('each ')}")
            for part in inside:
                _rename(part, name, private)
        empty: dict[type, ast.expr] = {ast.ListComp: ast.List([], ast.Load()), ast.SetComp: ast.Set([])}
        out.append(assign(result, ast.copy_location(empty.get(type(node)) or ast.Dict([], []), node)))
        self._clauses(node, node.generators, result, out)
        return ast.copy_location(load(result), node)

    def _clauses(
        self, node: Comprehension, clauses: list[ast.comprehension], result: str, out: Block
    ) -> None:
        if not clauses:
            fields = ["key", "value"] if isinstance(node, ast.DictComp) else ["elt"]
            self._in_order([(node, field) for field in fields], out)
            method = {ast.ListComp: "append", ast.SetComp: "add"}.get(type(node), "__setitem__")
            add = call(attribute(load(result), method), *(getattr(node, field) for field in fields))
            out.append(ast.copy_location(ast.Expr(add), node))
            return
        loop = self._open_loop(clauses[0].target, clauses[0].iter, out)
        for condition in clauses[0].ifs:
            skip = when(negate(self._test(condition, loop.body)), [ast.Continue()])
            loop.body.append(ast.copy_location(skip, condition))
        self._clauses(node, clauses[1:], result, loop.body)
        self._close_loop(loop, out)

    def _in_order(self, slots: list[tuple[Any, str | int]], out: Block) -> None:
        """Lower operands from left to right, holding on to those that come before a later pause."""
        slots = [slot for slot in slots if _get(*slot) is not None]
        last = max(index for index, slot in enumerate(slots) if _get(*slot) in self._holders)
        for index, (owner, key) in enumerate(slots[: last + 1]):
            operand = self._value(_get(owner, key), out)
            if index < last:
                spread = isinstance(owner, ast.keyword) and owner.arg is None
                if spread or (isinstance(owner, _Spread)):
                    operand = ast.copy_location(ast.Dict([None], [operand]), operand)
                operand = self._spill(operand, out)
            _set(owner, key, operand)

    def _spill(self, node: ast.expr, out: Block) -> ast.expr:
        """Evaluate `node` now, and give an expression for that value."""
        match node:
            case _ if isinstance(node, ast.Constant) or node in self._constants:
                return node
            case ast.Lambda() if not own_children(node):
                return node
            case ast.Name(id=name) if name in self._temporaries:
                return node
            case ast.Name(id=name) if name in self._steady:
                out.append(ast.copy_location(ast.Expr(node), node))  # An unset local raises here.
                return node
            case ast.Starred():
                node.value = self._spill(
                    ast.copy_location(ast.Tuple([copy.copy(node)], ast.Load()), node), out
                )
                return node
            case ast.FormattedValue():
                text = self._spill(ast.copy_location(ast.JoinedStr([node]), node), out)
                return ast.copy_location(ast.FormattedValue(text, -1, None), node)
        parts = node.elts if isinstance(node, ast.Tuple) else [node]
        if type(node).__name__ == "Interpolation" or any(isinstance(part, ast.Slice) for part in parts):
            for owner, key in _operands(node):  # These can only stand where they are.
                if _get(owner, key) is not None:
                    _set(owner, key, self._spill(_get(owner, key), out))
            return node
        name = self._temporary(_text(node))
        out.append(assign(name, node))
        return ast.copy_location(load(name), node)

    def _temporary(self, label: str) -> str:
        self._labels[label] += 1
        count = self._labels[label]
        name = f"<{label}>" if count == 1 else f"<{label} #{count}>"
        self._temporaries.add(name)
        return name

    def _first_pause(self, node: ast.AST) -> str:
        return next(self._pauses.names[inner] for inner in own_nodes([node]) if inner in self._pauses.names)


class _Spread:
    """The slot of a `**mapping` in a dict display."""

    def __init__(self, values: list[ast.expr]) -> None:
        self.values = values

    def __getitem__(self, index: int) -> ast.expr:
        return self.values[index]

    def __setitem__(self, index: int, value: ast.expr) -> None:
        self.values[index] = value


def _operands(node: ast.expr) -> list[tuple[Any, str | int]]:
    """Where each operand is held, in the order in which Python evaluates them."""
    slots: list[tuple[Any, str | int]] = []
    if isinstance(node, ast.Dict):
        for index, key in enumerate(node.keys):
            slots += [(node.keys, index), (node.values, index)] if key else [(_Spread(node.values), index)]
    elif isinstance(node, ast.Call):
        slots = [(node, "func"), *((node.args, index) for index in range(len(node.args)))]
        if len(node.args) == 1 and isinstance(node.args[0], ast.Starred):
            slots[1] = (node.args[0], "value")  # A lone `*args` is unpacked only at the call.
        slots += [(keyword, "value") for keyword in node.keywords]
    else:
        for field, value in ast.iter_fields(node):
            if isinstance(value, ast.expr) and not (isinstance(node, ast.NamedExpr) and field == "target"):
                slots.append((node, field))
            elif isinstance(value, list):
                slots += [(value, index) for index, item in enumerate(value) if isinstance(item, ast.expr)]
    return slots


def _get(owner: Any, key: str | int) -> Any:
    return getattr(owner, key) if isinstance(key, str) else owner[key]


def _set(owner: Any, key: str | int, value: ast.expr) -> None:
    if isinstance(key, str):
        setattr(owner, key, value)
    else:
        owner[key] = value


def _rename(node: ast.AST, old: str, new: str) -> None:
    """Rename a comprehension's variable, except where an inner comprehension has its own of that name."""
    if isinstance(node, ast.Name) and node.id == old:
        node.id = new
    elif isinstance(node, COMPREHENSIONS) and old in Names(clause.target for clause in node.generators).bound:
        _rename(node.generators[0].iter, old, new)
    else:
        for child in own_children(node):
            _rename(child, old, new)


class _PlainStrings(ast.NodeTransformer):
    """Versions of Python print f-strings differently, so a label spells them as calls."""

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return call(load("text"), *map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        conversion = [ast.Constant("!" + chr(node.conversion))] if node.conversion > 0 else []
        parts = [node.value, *conversion, *filter(None, [node.format_spec])]
        return call(load("format"), *map(self.visit, parts))


def _text(node: ast.expr) -> str:
    if any(isinstance(inner, ast.JoinedStr) for inner in ast.walk(node)):
        node = _PlainStrings().visit(copy.deepcopy(node))
    return ast.unparse(node)
