"""Emit: compile the steered body as a plain function, never a generator, so that parking runs no `finally`.

Before: def approve(doc): <body>
After:  def approve(at, values, sent, thrown, support):
            if "doc" in values: doc = values["doc"]
            <body>

The file name and every line number are the user's own. Locals that nested functions share are declared
`nonlocal`, so that one cell serves every call of a run.
"""

import ast
import warnings
from types import CodeType
from typing import Any

from flowengine.workflows.compiler.helpers import Helpers
from flowengine.workflows.compiler.source import Source
from flowengine.workflows.compiler.syntax import (
    AT,
    SENT,
    SUPPORT,
    THROWN,
    VALUES,
    assign,
    blocks_of,
    load,
    support,
    when,
)
from flowengine.workflows.program import Site

Block = list[ast.stmt]


def emit(source: Source, body: Block, sites: tuple[Site, ...], helpers: Helpers) -> tuple[CodeType, CodeType]:
    """The code of the workflow, and of a function that runs its imports and `def`s again."""
    shared = sorted(source.names.captured & source.locals)
    temporaries = {name for site in sites for name in site.live if name.startswith("<")}
    restore = [
        _if_given(source.mangle(name), [assign(name, _given(source.mangle(name)))])
        for name in sorted((source.locals | temporaries).difference(shared))
    ]
    _drop_annotations(body, shared)
    again = [_if_given(source.mangle(name), binders) for name, binders in helpers.items()]
    return (
        _compile(source, type(source.tree), [AT, VALUES, SENT, THROWN, SUPPORT], shared, restore + body),
        _compile(source, ast.FunctionDef, [VALUES, SUPPORT], shared, [*again, ast.Return(support("locals"))]),
    )


def _given(name: str) -> ast.expr:
    return ast.Subscript(load(VALUES), ast.Constant(name), ast.Load())


def _if_given(name: str, body: Block) -> ast.stmt:
    return when(ast.Compare(ast.Constant(name), [ast.In()], [load(VALUES)]), body)


def _drop_annotations(block: Block, shared: list[str]) -> None:
    """A `nonlocal` name cannot be annotated. Python never evaluates a local's annotation anyway."""
    for index, node in enumerate(block):
        if isinstance(node, ast.AnnAssign) and getattr(node.target, "id", None) in shared:
            block[index] = ast.copy_location(
                ast.Assign([node.target], node.value) if node.value else ast.Pass(), node
            )
        for _, inner in blocks_of(node):
            _drop_annotations(inner, shared)


def _define(kind: Any, name: str, parameters: list[str], body: Block) -> ast.stmt:
    arguments = ast.arguments([], list(map(ast.arg, parameters)), None, [], [], None, [])
    node: ast.stmt = kind(name, arguments, body, [])
    return node


def _compile(source: Source, kind: Any, parameters: list[str], shared: list[str], body: Block) -> CodeType:
    original = source.function.__code__
    outermost = name = source.tree.name
    definition = _define(kind, name, parameters, [ast.Nonlocal(shared), *body] if shared else body)
    if source.class_name:  # For name mangling and `__class__`.
        outermost = source.class_name
        definition = ast.ClassDef(outermost, [], [], [definition], [])
    free = [*map(source.mangle, shared), *source.cells]
    keep_global: Block = [] if outermost in free else [ast.Global([outermost])]
    cells = _define(ast.FunctionDef, "<cells>", free, [*keep_global, definition])
    cells.lineno = cells.end_lineno = source.tree.lineno
    module = ast.fix_missing_locations(ast.Module([cells], []))
    try:
        with warnings.catch_warnings(action="ignore"):  # The import has already shown them.
            code: CodeType = compile(module, source.file, "exec", source.future_flags, dont_inherit=True)
    except SyntaxError as error:
        raise source.refuse(error, error.msg, "Move part of it into another workflow.") from None
    for _ in range(3 if source.class_name else 2):
        code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return code.replace(co_qualname=original.co_qualname)
