"""Name: find the pauses, and give each the name by which a saved run finds it again.

Before: yield Signal("review")     yield Call(f"try-{n}", ask)     yield refund(order)
After:  "review"                   "try-{}"                        "refund"

A position would send a run to the wrong line after an edit, and a hash of the tree differs between
versions of Python. So a pause with no name of its own is refused.
"""

import ast
from inspect import isgeneratorfunction

from flowengine.core.step import FlowStepBase
from flowengine.workflows import markers
from flowengine.workflows.compiler.source import UNKNOWN, Source
from flowengine.workflows.compiler.syntax import COMPREHENSIONS, dotted, own_children

_NEVER_STEPS = (
    ast.Constant,
    ast.JoinedStr,
    ast.List,
    ast.Tuple,
    ast.Set,
    ast.Dict,
    ast.Lambda,
    *COMPREHENSIONS,
)


class Pauses:
    """The pauses of one function."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.names: dict[ast.AST, str] = {}
        self.holders: set[ast.AST] = set()  # The pauses, and every node with one inside.
        self.provisional: set[ast.AST] = set()  # Pauses whose name rests on something not defined yet.
        self._unsure = False
        for statement in source.tree.body:
            self._find(statement)

    def step_of(self, node: ast.AST) -> ast.expr | None:
        """The expression that `node` pauses on, or None if it is not a pause."""
        if isinstance(node, ast.Yield | ast.YieldFrom):
            if self._source.is_async:
                raise self._source.refuse(node, "it is `async def` and yields", "Write `await pause(step)`.")
            return node.value or ast.copy_location(ast.Constant(None), node)
        if isinstance(node, ast.Await) and self.is_pause_call(node.value):
            match node.value:
                case ast.Call(args=[step], keywords=[]) if not isinstance(step, ast.Starred):
                    return step
            raise self._source.refuse(node, "`pause` takes one step", "Write `await pause(step)`.")
        return None

    def is_pause_call(self, node: ast.AST) -> bool:
        return self._calls(node, markers.pause)

    def _calls(self, node: ast.AST, marker: object) -> bool:
        if not isinstance(node, ast.Call) or not (path := dotted(node.func)):
            return False
        if self._is_imported_inside(path[0]):
            return path[-1] == getattr(marker, "__name__", None)
        return self._source.resolve(path) is marker

    def _is_imported_inside(self, name: str) -> bool:
        binders = self._source.names.bound.get(name, ())
        return any(isinstance(binder, ast.Import | ast.ImportFrom) for binder in binders)

    def _find(self, node: ast.AST) -> bool:
        holds = any([self._find(child) for child in own_children(node)])  # noqa: C419 (visit them all)
        if step := self.step_of(node):
            self._add(node, step)
            holds = True
        if holds:
            self.holders.add(node)
        return holds

    def _add(self, node: ast.AST, step: ast.expr) -> None:
        self._unsure = False
        name = self._name(step)
        if self._unsure:
            self.provisional.add(node)
        for other, taken in self.names.items():
            if taken == name and self.provisional.isdisjoint([node, other]):
                raise self._source.refuse(
                    node,
                    f"this pause and the one on line {getattr(other, 'lineno', '?')} are both named {name!r}",
                    f'Rename one step, or write named("{name}-again", step).',
                )
        self.names[node] = name

    def _name(self, step: ast.expr) -> str:
        if name := self._name_of(step):
            return name
        if isinstance(step, _NEVER_STEPS):
            raise self._source.refuse(
                step,
                f"`{ast.unparse(step)}` is not a step",
                'Pause on one step, such as Call("name", function), Signal("name") or a ParallelStep.',
            )
        if isinstance(step, ast.Call) and isgeneratorfunction(self._meaning(step.func)):
            raise self._source.refuse(
                step, f"{ast.unparse(step.func)}() is a plain generator", "Decorate it with @workflow."
            )
        raise self._source.refuse(
            step,
            f"the pause on `{ast.unparse(step)}` has no fixed name",
            'Give the step a string literal as its first argument, or write named("a-name", step).',
        )

    def _name_of(self, step: ast.expr) -> str | None:
        if not isinstance(step, ast.Call):
            value = self._meaning(step)
            if isinstance(value, FlowStepBase):
                return value.step_name
            return self._guess(step) if value is UNKNOWN and self._may_be_defined_later(step) else None
        keyword = next((k.value for k in step.keywords if k.arg in ("name", "step_name")), None)
        if isinstance(step.func, ast.Attribute) and step.func.attr == "with_options":
            return _text(keyword) if keyword else self._name_of(step.func.value)
        if self._is_recursion(step.func):
            return self._source.flow_name
        callee = self._meaning(step.func)
        if isinstance(callee, markers.MakesFlows):
            return callee.name
        literal = (_text(step.args[0]) if step.args else None) or _text(keyword)
        if callee is not UNKNOWN:
            return literal
        # Only a run can tell what this is. A method, or what gets no name, is taken for a workflow.
        path = dotted(step.func)
        is_method = isinstance(step.func, ast.Attribute) and not step.func.attr[0].isupper()
        if path and self._is_imported_inside(path[0]):
            return literal or self._guess(step.func)
        if is_method:
            return self._guess(step.func)
        return literal or (self._guess(step.func) if self._may_be_defined_later(step.func) else None)

    def _is_recursion(self, callee: ast.expr) -> bool:
        source = self._source
        own = source.tree.name
        path = (*source.parameters[:1], own) if source.class_name else (own,)
        return dotted(callee) == path and own not in source.locals

    def _meaning(self, node: ast.expr) -> object:
        value = self._source.resolve(dotted(node))
        if value is UNKNOWN and self._may_be_defined_later(node) and not self._source.is_final:
            self._unsure = True
        return getattr(value, "__func__", value) if isinstance(value, staticmethod | classmethod) else value

    def _may_be_defined_later(self, node: ast.expr) -> bool:
        path, source = dotted(node), self._source
        if not path:
            return False
        on_self = len(path) > 1 and source.class_name is not None and source.parameters[:1] == [path[0]]
        return on_self or path[0] not in source.locals or self._is_imported_inside(path[0])

    def _guess(self, node: ast.expr) -> str | None:
        return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", None)


def _text(node: ast.expr | None) -> str | None:
    """A string literal, or the fixed text of an f-string."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts) if any(map(_text, parts)):
            return "".join("{}" if isinstance(p, ast.FormattedValue) else _text(p) or "" for p in parts)
    return None
