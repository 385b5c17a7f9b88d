"""Find the imports and plain `def`s of the body. They are never saved: a resume runs them again.

Before: import json                     After: json:  [import json]
        def label(n): ...                      label: [def label(n): ...]
        @cache
        def slow(n): ...                       (running `slow` again would lose its cache)
"""

import ast

from flowengine.workflows.compiler.scopes import Names
from flowengine.workflows.compiler.source import Source
from flowengine.workflows.compiler.syntax import annotations, dotted

Helpers = dict[str, list[ast.stmt]]


def find_helpers(source: Source) -> Helpers:
    """The locals that only ever have one meaning, with the statements that give it to them."""
    helpers: Helpers = {}
    for name, binders in source.names.bound.items():
        if name not in source.locals or name in source.parameters or name in source.names.bound_inside:
            continue
        if all(_imports_package(binder, name) for binder in binders) or (
            len(binders) == 1 and _is_repeatable(binders[0], source, helpers)
        ):
            helpers[name] = [binder for binder in binders if isinstance(binder, ast.stmt)]
    return helpers


def _imports_package(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Import) and all(alias.asname != name for alias in node.names)


def _is_repeatable(node: ast.AST, source: Source, earlier: Helpers) -> bool:
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return isinstance(node, ast.Import | ast.ImportFrom)
    defaults = filter(None, [*node.args.defaults, *node.args.kw_defaults])
    return (
        not node.decorator_list
        and all(isinstance(default, ast.Constant) for default in defaults)
        and Names(annotations(node)).read & source.locals <= earlier.keys()
        and not _gains_attributes(node.name, source)
    )


def _gains_attributes(name: str, source: Source) -> bool:
    """Running a `def` again would lose what `tally.count = 1` put on it."""
    return any(
        isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and dotted(node.value) == (name,)
        for node in ast.walk(source.tree)
    )
