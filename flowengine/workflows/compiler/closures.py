"""Tell the enclosing variables that are as good as globals from those that belong to one call of a factory.

Before: def main():                       def make(limit):
            calls = []                        @workflow
            @workflow                         def job(): ... limit ...
            def job(): ... calls ...          return job
After:  nothing                           ["limit"]

A saved run knows its workflow only by name. A factory makes many of that name, so the run could be resumed
with the variables of another.
"""

import ast
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import FunctionType

from flowengine.core.mentions import cells_of, contents_of
from flowengine.core.rewriting import VALUE, sort_of
from flowengine.workflows.compiler.scopes import Names
from flowengine.workflows.compiler.source import Source
from flowengine.workflows.compiler.syntax import own_nodes, parameters

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_FIXED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


def factory_variables(source: Source) -> list[str]:
    """Those that the workflow uses, itself or through the functions and classes defined beside it."""
    wanted, found = list(source.cells), []
    if not wanted:
        return []
    path = list(_enclosing(_parse("".join(source.lines)), source.tree.lineno))
    made = {path[-1].name}
    for outer in reversed(path[:-1]):
        if isinstance(outer, _Function):
            names = Names(outer.body)
            own = {*parameters(outer), *names.bound} - names.globals - names.nonlocals
            is_factory = _hands_out(outer, made)
            for name in filter(own.__contains__, wanted):
                binders = names.bound.get(name, [])
                if len(binders) == 1 and isinstance(binders[0], _FIXED):
                    wanted += Names(binders).read.difference(wanted)
                elif is_factory:
                    found.append(name)
            wanted = [name for name in wanted if name not in own]
        made.add(outer.name)
    return sorted(found)


def differing_variable(one: FunctionType, other: FunctionType) -> str | None:
    """For two definitions of a workflow that no `return` gave away: a variable that tells them apart."""
    theirs = cells_of(other)
    for name, cell in cells_of(one).items():
        if name in theirs and not _is_alike(contents_of(cell, None), contents_of(theirs[name], None)):
            return name
    return None


def _is_alike(one: object, other: object) -> bool:
    if hasattr(one, "__qualname__"):  # A function, class or workflow that was defined again.
        return bool(one.__qualname__ == getattr(other, "__qualname__", None))
    return one is other or (sort_of(type(one)) == VALUE and one == other)


@lru_cache(maxsize=4)
def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # The import has already shown them.
        return ast.parse(text)


def _enclosing(scope: ast.Module | _Function | ast.ClassDef, line: int) -> Iterator[_Function | ast.ClassDef]:
    """The definitions round a `def` line, outermost first, and then that one."""
    for node in own_nodes(scope.body):
        if isinstance(node, _Function | ast.ClassDef) and node.lineno <= line <= (node.end_lineno or 0):
            yield node
            yield from _enclosing(node, line)


def _hands_out(function: _Function, made: set[str]) -> bool:
    """Whether it returns or yields the workflow, or a call of it, as against the result of running one."""
    holders = set(made)
    for node in own_nodes(function.body):
        if isinstance(node, ast.Assign) and _holds(node.value, holders):
            holders |= Names(node.targets).bound.keys()
        elif isinstance(node, ast.Return | ast.Yield) and _holds(node.value, holders):
            return True
    return False


def _holds(node: ast.AST | None, holders: set[str]) -> bool:
    match node:
        case ast.Name(id=name):
            return name in holders
        case ast.Call(func=ast.Attribute(attr="as_flow" | "with_options", value=receiver)):
            return _holds(receiver, holders)
        case ast.Call(func=ast.Name(id=name), args=given):
            return name in holders or any(getattr(part, "id", None) in holders for part in given)
        case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Dict(values=parts):
            return any(_holds(part, holders) for part in parts)
    return False
