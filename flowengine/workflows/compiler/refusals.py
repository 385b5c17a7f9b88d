"""Refuse: stop at anything that could not be resumed exactly as Python would have run it.

Before: with open(path) as file:
            yield Signal("go")
After:  DefinitionError: jobs.py:12: ... it pauses inside `with` ... Use `try` and `finally` ...
"""

import ast
import functools
from collections.abc import Iterable, Iterator
from itertools import pairwise
from types import FunctionType

from flowengine.core.errors import DefinitionError
from flowengine.core.retry import Retry
from flowengine.core.step import FlowStepBase
from flowengine.workflows import markers
from flowengine.workflows.compiler.closures import factory_variables
from flowengine.workflows.compiler.pauses import Pauses
from flowengine.workflows.compiler.scopes import Names, comprehension_scope
from flowengine.workflows.compiler.source import Source, refusal
from flowengine.workflows.compiler.syntax import (
    COMPREHENSIONS,
    FUNCTIONS,
    dotted,
    own_children,
    own_nodes,
)

_HOIST = "Pause on a line of its own first, and use the result here."
_UNDECORATE = "Remove it or put it above @workflow; for retries and timeouts use @workflow's options."


def check_function(function: object) -> FunctionType:
    """Refuse what shows without reading the source."""
    if not isinstance(function, FunctionType):
        raise DefinitionError(f"@workflow goes directly on a `def`, not on {function!r}. {_UNDECORATE}")
    if isinstance(wrapped := getattr(function, "__wrapped__", None), FunctionType):
        raise refusal(wrapped, "another decorator stands beneath @workflow", _UNDECORATE)
    if function.__code__.co_name == "<lambda>":
        raise refusal(function, "it is a lambda", "Write it with `def`.")
    return function


def check_closure(source: Source) -> None:
    """Refuse a workflow that would differ from another of its name."""
    if outer := factory_variables(source):
        raise source.refuse(
            None,
            f"it closes over {', '.join(map(repr, outer))} of the factory that returns it, so a saved run could "
            "be resumed with the values of another call",
            "Pass each as a parameter or move it to module level, and put no decorator beneath @workflow.",
        )


def check_body(source: Source, pauses: Pauses) -> None:
    """Refuse what shows in the tree."""
    for where, problem, remedy in _problems(source, pauses):
        raise source.refuse(where, problem, remedy)


def _problems(source: Source, pauses: Pauses) -> Iterator[tuple[ast.AST, str, str]]:
    for above, decorator in pairwise(source.tree.decorator_list):
        meaning = source.resolve(dotted(above.func if isinstance(above, ast.Call) else above))
        if getattr(meaning, "__module__", None) == "flowengine.workflows.definition":
            yield decorator, "another decorator stands beneath @workflow", _UNDECORATE
    awaited = set()
    for node in own_nodes(source.tree.body):
        if node in pauses.holders:
            for parts, place, remedy in _places_that_cannot_pause(node, source):
                for pause in (inner for inner in own_nodes(parts) if inner in pauses.names):
                    yield pause, f"it pauses inside {place}", remedy
        if node in pauses.names:
            awaited.add(getattr(node, "value", None))
            for nested in _functions_given_to(pauses.step_of(node), source):
                yield (
                    nested,
                    "a step is given a lambda or nested function, which cannot be saved",
                    'Define it at module level and pass it what it needs: Call("name", function, value).',
                )
        elif node not in awaited and pauses.is_pause_call(node):
            remedy = "Write `await pause(step)`." if source.is_async else "Write `yield step`."
            yield node, "`pause(...)` is not awaited", remedy
        elif isinstance(node, ast.Await) and _makes_step(node.value, source):
            yield node, "it awaits a step", "Write `await pause(step)`."
        elif isinstance(node, ast.Try | ast.TryStar):
            for jump in _jumps_out(node.finalbody):
                yield jump, "it jumps out of `finally`", "Move the jump after the `try` statement."
        elif isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            for pause in filter(pauses.is_pause_call, ast.walk(node)):
                yield pause, "it pauses inside a nested function", "Make that function a workflow of its own."
        elif name := _reads_whole_frame(node, source):
            yield node, f"`{name}` sees locals that are not saved", "Name the variables that you need."
        elif dotted(node) == ("UnboundLocalError",) and source.names.captured & source.locals:
            yield node, "a local shared with a nested function raises NameError if unset", "Catch NameError."


def _places_that_cannot_pause(node: ast.AST, source: Source) -> Iterator[tuple[Iterable[ast.AST], str, str]]:
    match node:
        case ast.With(items=[first, *others]) | ast.AsyncWith(items=[first, *others]):
            yield (
                [*filter(None, [first.optional_vars]), *others, *node.body],
                "`with`, whose resource would not outlive the process",
                "End the block before the pause, or use `try` and `finally` with steps.",
            )
        case ast.AsyncFor():
            yield [node], "`async for`", "Collect the items in a list and loop over that."
        case ast.TryStar():
            yield node.handlers, "`except*`", "Note what was caught, and pause after the `try` statement."
        case ast.Assert():
            yield [node], "`assert`, which Python may skip", _HOIST
        case ast.match_case(guard=ast.expr() as guard):
            yield [guard], "a `case` guard", "Pause in the body of the case."
        case ast.ExceptHandler(type=ast.expr() as kind):
            yield [kind], "the type of an `except`", _HOIST
        case ast.Compare(comparators=[_, *tail]):
            yield tail, "the tail of a chained comparison", "Split the comparison with `and`."
        case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
            yield [node], "an assignment target", _HOIST
        case ast.AnnAssign():
            yield [node.annotation], "an annotation", _HOIST
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda() | ast.ClassDef():
            yield own_children(node), "the header of a nested function or class", _HOIST
    if isinstance(node, COMPREHENSIONS):
        inside = comprehension_scope(node)
        if isinstance(node, ast.GeneratorExp) or any(clause.is_async for clause in node.generators):
            yield inside, "a generator expression or `async for`", "Use a list comprehension or a loop."
        elif Names(inside).captured & Names(clause.target for clause in node.generators).bound.keys():
            yield inside, "a comprehension whose variable a nested function uses", "Write it as a loop."


def _makes_step(node: ast.expr, source: Source) -> bool:
    callee = source.resolve(dotted(node.func)) if isinstance(node, ast.Call) else None
    is_step_class = isinstance(callee, type) and issubclass(callee, FlowStepBase)
    return is_step_class or isinstance(callee, markers.MakesFlows)


def _jumps_out(block: Iterable[ast.AST], in_loop: bool = False) -> Iterator[ast.AST]:
    for node in block:
        if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not in_loop):
            yield node
        elif isinstance(node, ast.For | ast.AsyncFor | ast.While):
            yield from _jumps_out(node.body, in_loop=True)
            yield from _jumps_out(node.orelse, in_loop)
        elif not isinstance(node, ast.expr):
            yield from _jumps_out(own_children(node), in_loop)


def _reads_whole_frame(node: ast.AST, source: Source) -> str | None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and not node.keywords:
        function = source.resolve((node.func.id,))
        for builtin, arguments in ((locals, 0), (vars, 0), (dir, 0), (eval, 1), (exec, 1)):
            if function is builtin and len(node.args) == arguments:
                return f"{node.func.id}()"
    return None


def _functions_given_to(node: ast.AST | None, source: Source, outermost: bool = True) -> Iterator[ast.AST]:
    """Lambdas and nested functions that end up in the step, unlike the one in `sorted(x, key=lambda...)`."""
    parts: Iterable[ast.AST | None] = ()
    match node:
        case ast.Lambda():
            yield node
        case ast.Name(id=name):
            binders = source.names.bound.get(name, ())
            if binders and all(isinstance(binder, FUNCTIONS) for binder in binders):
                yield node
        case ast.Call() if outermost or _keeps_its_arguments(source.resolve(dotted(node.func))):
            receiver = node.func.value if isinstance(node.func, ast.Attribute) else None
            parts = [receiver, *node.args, *(keyword.value for keyword in node.keywords)]
        case ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.Dict(values=parts):
            pass
        case ast.Starred(value=part) | ast.ListComp(elt=part) | ast.GeneratorExp(elt=part):
            parts = [part]
    for inner in parts:
        yield from _functions_given_to(inner, source, outermost=False)


def _keeps_its_arguments(callee: object) -> bool:
    if isinstance(callee, type):
        return issubclass(callee, FlowStepBase | Retry | functools.partial)
    return callee is markers.named or isinstance(callee, markers.MakesFlows)
