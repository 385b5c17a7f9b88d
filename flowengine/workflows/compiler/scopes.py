"""Which names a piece of code reads, binds and hands to nested functions."""

import ast
from collections import defaultdict
from collections.abc import Iterable

from flowengine.workflows.compiler.syntax import (
    COMPREHENSIONS,
    FUNCTIONS,
    Comprehension,
    annotations,
    own_children,
    parameters,
)


class Names:
    """The names in some code, seen from the scope where it stands."""

    def __init__(self, nodes: Iterable[ast.AST]) -> None:
        self.read: set[str] = set()
        self.captured: set[str] = set()  # Also in `read`: used by code that may run later.
        self.bound: dict[str, list[ast.AST]] = defaultdict(list)
        self.bound_inside: set[str] = set()  # By `:=`, which may not run, or by a nested `nonlocal`.
        self.globals: set[str] = set()
        self.nonlocals: set[str] = set()
        for node in nodes:
            self._visit(node)

    def _visit(self, node: ast.AST) -> None:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Store):  # `del` needs the value too.
                self.read.add(node.id)
            if not isinstance(node.ctx, ast.Load):
                self.bound[node.id].append(node)
        elif isinstance(node, COMPREHENSIONS):
            self._comprehension(node)
        elif not isinstance(node, ast.Constant):
            self._note(node)
            for child in own_children(node):
                self._visit(child)

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                for alias in aliases:
                    self.bound[alias.asname or alias.name.partition(".")[0]].append(node)
            case (
                ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
                | ast.MatchMapping(rest=str(name))
            ):
                self.bound[name].append(node)
            case ast.NamedExpr(target=ast.Name(id=name)):
                self.bound_inside.add(name)
            case ast.AugAssign(target=ast.Name(id=name)):
                self.read.add(name)
            case ast.Global(names=names):
                self.globals.update(names)
            case ast.Nonlocal(names=names):
                self.nonlocals.update(names)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self.bound[node.name].append(node)
                self._nested(node, Names(node.body))
            case ast.Lambda():
                self._nested(node, Names([node.body]))

    def _nested(self, node: ast.AST, inner: "Names") -> None:
        free = inner.read - inner.globals
        if isinstance(node, FUNCTIONS):
            free -= {*inner.bound, *parameters(node)}
        free |= Names(annotations(node)).read  # Evaluated at once or, from Python 3.14, later.
        self.bound_inside |= inner.nonlocals | (inner.bound_inside & free)
        self.captured |= free | inner.nonlocals
        self.read |= free | inner.nonlocals

    def _comprehension(self, node: Comprehension) -> None:
        self._visit(node.generators[0].iter)
        inner = Names(comprehension_scope(node))
        own = Names(clause.target for clause in node.generators).bound.keys()
        for name in inner.bound.keys() - own:
            self.bound[name] += inner.bound[name]
        self.bound_inside |= inner.bound_inside
        self.read |= inner.read - own
        lazy = isinstance(node, ast.GeneratorExp)
        self.captured |= ((inner.read | inner.bound_inside) if lazy else inner.captured) - own


def comprehension_scope(node: Comprehension) -> list[ast.expr]:
    """The parts of a comprehension that see its variables: all but the first iterable."""
    parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    for index, clause in enumerate(node.generators):
        parts += [clause.target, *clause.ifs, *([clause.iter] if index else [])]
    return parts
