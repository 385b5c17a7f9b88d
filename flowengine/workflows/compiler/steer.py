"""Steer: add the tests that lead a fresh call straight to the pause where the last one stopped.

Before: a()                     After: if not at: a()
        if b():                        if (at <= 1 if at else b()):
            x = yield step                 if not at: at = -1; raise suspend(1, step, locals())
                                           at = 0
                                           if thrown is not None: raise thrown
                                           x = sent

`at` is the number of the pause being looked for, 0 while the user's code runs, and -1 on the way out,
when no `except` matches and no `finally` runs.
"""

import ast
from itertools import groupby

from flowengine.workflows.compiler.syntax import (
    AT,
    SENT,
    SUPPORT,
    THROWN,
    Loop,
    Pause,
    assign,
    attribute,
    blocks_of,
    load,
    negate,
    state_name,
    store,
    support,
    when,
)

Block = list[ast.stmt]
Within = tuple[str, ...]


def steer(body: Block) -> Block:
    """The body in plain Python, with no `Pause` or `Loop` left."""
    return _Steering(body).block(body, ())


def _at(operator: ast.cmpop, number: int) -> ast.expr:
    return ast.Compare(load(AT), [operator], [ast.Constant(number)])


def _at_one_of(after: int, last: int) -> ast.expr:
    return ast.Compare(ast.Constant(after), [ast.Lt(), ast.LtE()], [load(AT), ast.Constant(last)])


def _running(body: Block) -> Block:
    """Skip `body` while looking for a pause."""
    return [ast.copy_location(when(negate(load(AT)), body), body[0])] if body else []


def _any_exception() -> ast.expr:
    return attribute(load(SUPPORT), "BaseException")


def _no_exception() -> ast.expr:
    return ast.Tuple([], ast.Load())


def _part(name: str, index: int) -> ast.expr:
    return ast.Subscript(load(name), ast.Constant(index), ast.Load())


def _put_off(pending: str, kind: str, value: ast.expr | None = None) -> ast.stmt:
    return assign(pending, ast.Tuple([ast.Constant(kind), value or ast.Constant(None)], ast.Load()))


def _raise_again(exception: ast.expr) -> ast.stmt:
    return ast.With([ast.withitem(support("Unchanged", exception))], [ast.Raise(exception)])


class _Steering:
    def __init__(self, body: Block) -> None:
        self._last: dict[ast.stmt, int] = {}  # The highest pause in each statement that has any.
        self._measure(body)

    def _measure(self, block: Block) -> int:
        for node in block:
            if isinstance(node, Pause):
                self._last[node] = node.number
            elif last := max((self._measure(inner) for _, inner in blocks_of(node)), default=0):
                self._last[node] = last
        return self._reach(block)

    def _reach(self, *blocks: Block) -> int:
        return max((self._last.get(node, 0) for block in blocks for node in block), default=0)

    def block(self, block: Block, within: Within) -> Block:
        """Steer a block that is entered only when running, or looking for one of its own pauses."""
        out: Block = []
        reach, passed = self._reach(block), 0
        for pauses, members in groupby(block, self._last.__contains__):
            group = list(members)
            if not pauses:
                out += _running(group) if passed < reach else group
                continue
            for node in group:
                passed = self._last[node]
                steered = [ast.copy_location(part, node) for part in self._statement(node, within)]
                if passed < reach:
                    steered = [ast.copy_location(when(_at(ast.LtE(), passed), steered), node)]
                out += steered
        return out

    def _guarded(self, block: Block, within: Within) -> Block:
        """Steer a block that is also met on the way to a later pause."""
        return [when(_at(ast.LtE(), self._reach(block)), self.block(block, within))]

    def _forced(self, test: ast.expr, body: Block) -> ast.expr:
        return ast.copy_location(ast.IfExp(load(AT), _at(ast.LtE(), self._reach(body)), test), test)

    def _statement(self, node: ast.stmt, within: Within) -> Block:
        match node:
            case Pause():
                # The step is made before `at` changes, since making it may raise.
                suspension = support("suspend", ast.Constant(node.number), node.step, support("locals"))
                leave = [
                    assign("<leave>", suspension),
                    assign(AT, ast.Constant(-1)),
                    ast.Raise(load("<leave>")),
                ]
                # After a repair the step is made afresh, as if the code had just come to this line.
                as_saved = ast.Compare(load(THROWN), [ast.IsNot()], [attribute(load(SUPPORT), "AFRESH")])
                still_seeking = ast.NamedExpr(store(AT), as_saved)
                failed = ast.Compare(load(THROWN), [ast.IsNot()], [ast.Constant(None)])
                return [
                    when(negate(ast.BoolOp(ast.And(), [load(AT), still_seeking])), leave),
                    assign(AT, ast.Constant(0)),
                    when(failed, [ast.Raise(load(THROWN))]),
                    ast.Assign([node.target], load(SENT)),
                ]
            case ast.If():
                test = self._forced(node.test, node.body)
                return [when(test, self.block(node.body, within), self.block(node.orelse, within))]
            case Loop():
                return self._loop(node, within)
            case ast.Match():
                return self._match(node, within)
        assert isinstance(node, ast.Try | ast.TryStar)
        reach = self._reach(*(block for role, block in blocks_of(node) if role != "finally"))
        attempt = self._handlers(node, within) if node.handlers else self.block(node.body, within)
        return self._finally(attempt, reach, node.finalbody, within) if node.finalbody else attempt

    def _loop(self, node: Loop, within: Within) -> Block:
        inside = (*within, node.role)
        ran_out = f"<ran out {self._last[node]} {len(within)}>"
        stop = when(
            negate(self._forced(node.test, node.body)), [assign(ran_out, ast.Constant(True)), ast.Break()]
        )
        each_pass = [*self._guarded(node.prelude, inside), stop, *self.block(node.body, inside)]
        return [
            assign(ran_out, ast.Constant(False)),
            ast.While(ast.Constant(True), each_pass, []),
            when(load(ran_out), self.block(node.orelse, within)),
        ]

    def _match(self, node: ast.Match, within: Within) -> Block:
        chain: Block = []
        for index, case in reversed(list(enumerate(node.cases))):
            chosen = ast.Compare(load("<case>"), [ast.Eq()], [ast.Constant(index)])
            chain = [when(self._forced(chosen, case.body), self.block(case.body, within), chain)]
            case.body = [assign("<case>", ast.Constant(index))]
        return [*_running([assign("<case>", ast.Constant(-1)), node]), *chain]

    def _handlers(self, node: ast.Try | ast.TryStar, within: Within) -> Block:
        """A handler is entered again by raising what it had caught."""
        caught = state_name("except", within)
        body_reach = self._reach(node.body)
        handlers_reach = self._reach(*(handler.body for handler in node.handlers))
        attempt = self._guarded(node.body, within)
        if handlers_reach:
            attempt.insert(0, when(_at_one_of(body_reach, handlers_reach), [_raise_again(load(caught))]))
        for handler in node.handlers:
            reach = self._reach(handler.body)
            seeking = ast.IfExp(_at_one_of(0, reach), _any_exception(), _no_exception())
            handler.type = ast.IfExp(load(AT), seeking, handler.type or _any_exception())
            if reach:
                self._pausing_handler(handler, caught, within)
        return [type(node)(attempt, node.handlers, self.block(node.orelse, within), [])]

    def _pausing_handler(self, handler: ast.ExceptHandler, caught: str, within: Within) -> None:
        body = self.block(handler.body, (*within, "except"))
        if name := handler.name:  # Bound and unbound by hand, since the body may have assigned it.
            unbind = [assign(name, ast.Constant(None)), ast.Delete([ast.Name(name, ast.Del())])]
            body = [*_running([assign(name, load(caught))]), ast.Try(body, [], [], _running(unbind))]
        handler.name, handler.body = caught, body

    def _finally(self, attempt: Block, reach: int, finalbody: Block, within: Within) -> Block:
        """A `finally` is entered again by repeating the jump or the `raise` that led to it."""
        final = [when(_at(ast.GtE(), 0), self.block(finalbody, (*within, "finally")))]
        if not self._reach(finalbody):
            return [ast.Try(attempt, [], [], final)]
        pending = state_name("finally", within)
        on_raise = ast.ExceptHandler(
            ast.IfExp(load(AT), _no_exception(), _any_exception()),
            "<raised>",
            [_put_off(pending, "raise", load("<raised>")), ast.Raise()],
        )
        recorded = ast.Try(_record_jumps(attempt, pending), [on_raise], [_put_off(pending, "next")], [])
        repeats: dict[str, ast.stmt] = {
            "raise": _raise_again(_part(pending, 1)),
            "return": ast.Return(_part(pending, 1)),
        }
        enclosing = [role for role in within if role != "except"]
        if enclosing and enclosing[-1] != "finally":  # In a loop.
            repeats |= {"break": ast.Break(), "continue": ast.Continue()}
        repeat = [
            when(ast.Compare(_part(pending, 0), [ast.Eq()], [ast.Constant(kind)]), [jump])
            for kind, jump in repeats.items()
        ]
        return [ast.Try([when(_at(ast.LtE(), reach), [recorded], repeat)], [], [], final)]


def _record_jumps(block: Block, pending: str, in_loop: bool = False) -> Block:
    """Note in `pending` each jump that leaves `block`."""
    out: Block = []
    for node in block:
        if isinstance(node, ast.Return):
            out.append(ast.copy_location(_put_off(pending, "return", node.value), node))
            node.value = _part(pending, 1)
        elif isinstance(node, ast.Break | ast.Continue) and not in_loop:
            out.append(ast.copy_location(_put_off(pending, type(node).__name__.lower()), node))
        for _, inner in blocks_of(node):
            is_loop_body = isinstance(node, ast.For | ast.AsyncFor | ast.While) and inner is node.body
            inner[:] = _record_jumps(inner, pending, in_loop or is_loop_body)
        out.append(node)
    return out
