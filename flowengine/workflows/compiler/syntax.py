"""What the passes share: the two node types that they add to `ast`, and ways to read and build trees."""

import ast
from collections.abc import Iterable, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

# Names in a tree need not be identifiers, so ours cannot clash with the user's.
AT, VALUES, SENT, THROWN, SUPPORT = "<at>", "<values>", "<sent>", "<thrown>", "<support>"


class Pause(ast.stmt):
    """`target = yield step`: the only form that a pause has after lowering."""

    _fields = ("step", "target")

    def __init__(self, name: str, step: ast.expr, target: ast.Name) -> None:
        self.name, self.step, self.target = name, step, target
        self.number = 0  # From 1, in source order, so the pauses of any block are a range.


class Loop(ast.stmt):
    """A `for` or `while` that pauses. Each pass runs `prelude`, then `test`, then `body`."""

    _fields = ("prelude", "test", "body", "orelse")

    def __init__(self, role: str, prelude: list[ast.stmt], test: ast.expr, body: list[ast.stmt]) -> None:
        self.role, self.prelude, self.test, self.body = role, prelude, test, body
        self.orelse: list[ast.stmt] = []


def own_children(node: ast.AST) -> Iterable[ast.AST]:
    """The children that are evaluated where `node` stands: not a nested function's or class's body."""
    if isinstance(node, FUNCTIONS):
        defaults = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
        return [*getattr(node, "decorator_list", ()), *defaults]
    if isinstance(node, ast.ClassDef):
        return [*node.decorator_list, *node.bases, *node.keywords]
    return ast.iter_child_nodes(node)


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node under `roots` in source order, short of nested bodies."""
    stack = list(roots)[::-1]
    while stack:
        node = stack.pop()
        yield node
        if not isinstance(node, ast.Name | ast.Constant):
            stack += list(own_children(node))[::-1]


def blocks_of(node: ast.stmt) -> list[tuple[str | None, list[ast.stmt]]]:
    """The blocks under a statement in source order, each with its role if being there is part of a run's state."""
    match node:
        case Loop():
            return [(node.role, node.prelude), (node.role, node.body), (None, node.orelse)]
        case ast.If() | ast.While() | ast.For() | ast.AsyncFor():
            return [(None, node.body), (None, node.orelse)]
        case ast.With() | ast.AsyncWith():
            return [(None, node.body)]
        case ast.Match():
            return [(None, case.body) for case in node.cases]
        case ast.Try() | ast.TryStar():
            handlers = [("except", handler.body) for handler in node.handlers]
            return [(None, node.body), *handlers, (None, node.orelse), ("finally", node.finalbody)]
    return []


def state_name(role: str, within: tuple[str, ...]) -> str:
    """The variable for what an `except` has caught or a `finally` has put off, inside the blocks `within`."""
    depth = within.count(role)
    return f"<{role} #{depth + 1}>" if depth else f"<{role}>"


def state_of(within: tuple[str, ...]) -> tuple[str, ...]:
    """Every such variable of the blocks `within`, outermost first."""
    roles = ("except", "finally")
    return tuple(state_name(role, within[:i]) for i, role in enumerate(within) if role in roles)


def parameters(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> list[str]:
    """The names of a function's parameters."""
    given = node.args
    every = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    return [parameter.arg for parameter in every if parameter]


def annotations(node: ast.AST) -> list[ast.expr]:
    """Those in the header of a `def`."""
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return []
    given = (part.annotation for part in ast.iter_child_nodes(node.args) if isinstance(part, ast.arg))
    return list(filter(None, [*given, node.returns]))


def dotted(node: ast.AST) -> tuple[str, ...] | None:
    """`a.b.c` as a tuple, or None for any other kind of expression."""
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute) and (owner := dotted(node.value)):
        return (*owner, node.attr)
    return None


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def assign(name: str, value: ast.expr) -> ast.stmt:
    statement = ast.Assign([store(name)], value)
    return ast.copy_location(statement, value)


def attribute(owner: ast.expr, name: str) -> ast.expr:
    return ast.Attribute(owner, name, ast.Load())


def call(function: ast.expr, *arguments: ast.expr) -> ast.expr:
    return ast.Call(function, list(arguments), [])


def support(name: str, *arguments: ast.expr) -> ast.expr:
    """A call to a function of `workflows.support`."""
    return call(attribute(load(SUPPORT), name), *arguments)


def negate(test: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.Not(), test)


def when(test: ast.expr, body: list[ast.stmt], orelse: Iterable[ast.stmt] = ()) -> ast.stmt:
    return ast.If(test, body or [ast.Pass()], list(orelse))
