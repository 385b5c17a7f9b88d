"""Find live locals: those that the code after a pause may read before it assigns them.

Before: file = open(path); text = file.read(); file.close()
        yield Signal("go")
        return text
After:  at "go", `text` is saved; `file` is not, so it does no harm.

The body is walked backwards. Any statement can raise, so what a handler needs is live all through its `try`.
"""

import ast
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from flowengine.workflows.compiler.effects import is_quiet
from flowengine.workflows.compiler.helpers import Helpers
from flowengine.workflows.compiler.scopes import Names
from flowengine.workflows.compiler.source import Source
from flowengine.workflows.compiler.syntax import Loop, Pause, blocks_of, own_nodes, state_of
from flowengine.workflows.program import Site

Live = frozenset[str]
_NOTHING: Live = frozenset()
_EFFECT = "<effect>"
"""A made-up variable that every pause assigns, and that all code reads unless it is quiet."""


class _Exits(NamedTuple):
    """What is live where each kind of jump lands."""

    on_raise: Live = _NOTHING
    on_return: Live = _NOTHING
    on_break: Live = _NOTHING
    on_continue: Live = _NOTHING


def find_sites(source: Source, body: list[ast.stmt], helpers: Helpers) -> tuple[Site, ...]:
    """Describe every pause, in order of number."""
    layout = _Layout(body)
    reads = tuple(frozenset(map(source.mangle, read | source.names.captured)) for read in layout.reads)
    flow = _Flow(source, helpers, layout.within)
    flow.solve(body)
    always = flow.with_captures(_passed_around(source, body, helpers))
    sites = []
    for pause, within in layout.within.items():
        first, last = layout.spans[pause]
        # What cannot have been assigned yet is not missed, even if some path reads it.
        assigned = {*source.parameters, *source.names.bound_inside}.union(*layout.binds[:last])
        live = ((flow.at[pause] | always) & assigned) - source.outer
        for_step = flow.with_captures(Names([pause.step]).read) & assigned - source.outer
        at_top = {name for name, binders in helpers.items() if name in assigned and binders[0] in body}
        sites.append(
            Site(
                number=pause.number,
                name=pause.name,
                line=pause.lineno,
                within=within,
                handling=state_of(within),
                live=tuple(sorted(map(source.mangle, live.union(state_of(within))))),
                makes_step_from=frozenset(map(source.mangle, for_step)),
                next=tuple(other.name for other in layout.within if _mark(other) in flow.at[pause]),
                helpers=frozenset(map(source.mangle, at_top)),
                is_quiet=_EFFECT not in flow.at[pause],
                span=(first, last),
                reads=reads,
            )
        )
    return tuple(sites)


class _Layout:
    """The body as a row of statements, and the stretch of it that may run around each pause."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.binds: list[set[str]] = []
        self.within: dict[Pause, tuple[str, ...]] = {}
        self.spans: dict[Pause, tuple[int, int]] = {}
        self.reads: list[set[str]] = []
        self._walk(body, ())

    def _walk(self, block: list[ast.stmt], within: tuple[str, ...]) -> None:
        for statement in block:
            start, known = len(self.binds), len(self.spans)
            head = _head_names(statement)
            self.reads.append(head.read)
            self.binds.append(set() if isinstance(statement, Pause) else set(head.bound))
            if isinstance(statement, Pause):
                self.within[statement] = within
                self.spans[statement] = (start, start + 1)
                self.reads.append(set())
                self.binds.append({statement.target.id})
            for role, inner in blocks_of(statement):
                self._walk(inner, (*within, role) if role else within)
            if isinstance(statement, Loop):
                for pause in list(self.spans)[known:]:
                    self.spans[pause] = (start, len(self.binds))


def _head_names(node: ast.stmt) -> Names:
    """The names in a statement, apart from those in the blocks under it."""
    match node:
        case ast.If() | ast.While() | Loop():
            return Names([node.test])
        case ast.For() | ast.AsyncFor():
            return Names([node.iter, node.target])
        case ast.With() | ast.AsyncWith():
            return Names(node.items)
        case ast.Match():
            parts = (part for case in node.cases for part in (case.pattern, case.guard) if part)
            return Names([node.subject, *parts])
        case ast.Try() | ast.TryStar():
            return Names(ast.ExceptHandler(handler.type, handler.name, []) for handler in node.handlers)
    return Names([node])


def _passed_around(source: Source, body: list[ast.stmt], helpers: Helpers) -> set[str]:
    """Nested functions used other than by calling them: any variable may hold one."""
    uses: Counter[Any] = Counter()
    for node in own_nodes(body) if helpers else ():
        if isinstance(node, ast.Call):
            uses[getattr(node.func, "id", None)] -= 1
        elif isinstance(node, ast.Name):
            uses[node.id] += 1
    return {name for name in helpers if uses[name] > 0 or name in source.names.captured}


def _mark(pause: Pause) -> str:
    """A made-up variable that this pause reads and every pause assigns: it is live where this one can be next."""
    return f"<pause {pause.number}>"


class _Flow:
    def __init__(self, source: Source, helpers: Helpers, pauses: Iterable[Pause]) -> None:
        self._source = source
        self.marks = frozenset([_EFFECT, *map(_mark, pauses)])
        self.at: dict[Pause, Live] = {}
        self._captures = {name: Names(binders).captured for name, binders in helpers.items()}
        self._heads: dict[ast.stmt, Live] = {}
        self._uses: dict[ast.AST, tuple[Live, Live]] = {}

    def solve(self, body: list[ast.stmt]) -> None:
        """Walk the body until the sets at the heads of its loops stop growing."""
        heads = None
        while heads != self._heads:
            heads = dict(self._heads)
            self._block(body, _NOTHING, _Exits())

    def with_captures(self, names: set[str]) -> Live:
        """Using a nested function uses the variables that it shares."""
        found = list(names)
        for name in found:
            found += self._captures.get(name, set()).difference(found)
        return frozenset(found)

    def _through(self, node: ast.AST | None, live: Live) -> Live:
        """What is live before `node`, given what is live after it."""
        if node is None:
            return live
        if node not in self._uses:
            names = Names([node])
            doubtful = names.bound_inside or isinstance(node, ast.AnnAssign)
            sure = frozenset(names.bound.keys() - (Names(_skippable(node)).bound if doubtful else ()))
            read = names.read if is_quiet(node, self._source) else {_EFFECT, *names.read}
            self._uses[node] = self.with_captures(read), sure
        used, assigned = self._uses[node]
        return (live - assigned) | used

    def _block(self, block: list[ast.stmt], live: Live, exits: _Exits) -> Live:
        for statement in reversed(block):
            live = self._statement(statement, live, exits) | exits.on_raise
        return live

    def _statement(self, node: ast.stmt, after: Live, exits: _Exits) -> Live:
        match node:
            case Pause():
                self.at[node] = self.at.get(node, _NOTHING) | (after - {node.target.id}) | exits.on_raise
                return self._through(node, (after - self.marks) | {_mark(node)})
            case ast.Return():
                return self._through(node, exits.on_return)
            case ast.Raise():
                return self._through(node, _NOTHING)
            case ast.Break():
                return exits.on_break
            case ast.Continue():
                return exits.on_continue
            case ast.If():
                either = self._block(node.body, after, exits) | self._block(node.orelse, after, exits)
                return self._through(node.test, either)
            case Loop() | ast.While() | ast.For() | ast.AsyncFor():
                return self._loop(node, after, exits)
            case ast.With() | ast.AsyncWith():
                # A context manager may swallow an exception, and carry on after the block.
                live = self._block(node.body, after, exits._replace(on_raise=exits.on_raise | after))
                for item in reversed(node.items):
                    live = self._through(item, live)
                return live
            case ast.Match():
                live = after
                for case in reversed(node.cases):
                    chosen = self._through(case.guard, self._block(case.body, after, exits))
                    live |= self._through(case.pattern, chosen)
                return self._through(node.subject, live)
            case ast.Try() | ast.TryStar():
                return self._try(node, after, exits)
        return self._through(node, after)

    def _loop(self, node: Loop | ast.While | ast.For | ast.AsyncFor, after: Live, exits: _Exits) -> Live:
        head = self._heads.get(node, _NOTHING)
        body = self._block(node.body, head, exits._replace(on_break=after, on_continue=head))
        done = self._block(node.orelse, after, exits)
        if isinstance(node, ast.For | ast.AsyncFor):
            self._heads[node] = head | self._through(node.target, body) | done | exits.on_raise
            return self._through(node.iter, self._heads[node])
        endless = isinstance(node.test, ast.Constant) and node.test.value
        tested = self._through(node.test, body if endless else body | done) | exits.on_raise
        self._heads[node] = head | self._block(getattr(node, "prelude", []), tested, exits)
        return self._heads[node]

    def _try(self, node: ast.Try | ast.TryStar, after: Live, exits: _Exits) -> Live:
        if node.finalbody:
            through = {live: self._block(node.finalbody, live, exits) for live in {after, *exits}}
            after, exits = through[after], _Exits(*(through[live] for live in exits))
        handled = exits.on_raise
        for handler in node.handlers:
            several_may_run = isinstance(node, ast.TryStar)
            live = self._block(handler.body, after, exits) - {handler.name}
            handled |= self._through(handler.type, live | after if several_may_run else live)
        return self._block(
            node.body, self._block(node.orelse, after, exits), exits._replace(on_raise=handled)
        )


def _skippable(node: ast.AST) -> list[ast.AST]:
    """The parts of `node` that a short circuit or an empty comprehension may pass over."""
    parts: list[ast.AST] = []
    for inner in own_nodes([node]):
        match inner:
            case ast.BoolOp(values=[_, *rest]) | ast.Compare(comparators=[_, *rest]):
                parts += rest
            case ast.IfExp() | ast.Assert() | ast.ListComp() | ast.SetComp() | ast.DictComp():
                parts.append(inner)
            case ast.GeneratorExp() | ast.AnnAssign(value=None):
                parts.append(inner)
    return parts
