"""Tell the code that only computes from the code that may act on the world, or take long.

Before: n = n + 1; yield Call("send", send, len(rows))        print(n); yield Call("send", send)
After:  quiet                                                 not quiet

A step's end is put on disk before code that is not quiet. Quiet code is over in an instant and nobody can
see that it ran, so there the step's end shares one commit with the next pause.
"""

import ast
from datetime import timedelta

from flowengine.core.retry import Retry
from flowengine.core.step import FlowStepBase
from flowengine.workflows import markers
from flowengine.workflows.compiler.source import Source
from flowengine.workflows.compiler.syntax import SUPPORT, dotted, own_nodes

_HARMLESS = (markers.named, Retry, timedelta, abs, bool, float, int, isinstance, len, range, round, str)


def is_quiet(node: ast.AST, source: Source) -> bool:
    """For a simple statement, or the head of a compound one."""
    for inner in own_nodes([node]):
        match inner:
            case ast.Await() | ast.withitem() | ast.Import() | ast.ImportFrom() | ast.ClassDef():
                return False
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                return False
            case ast.Call() if not _is_harmless(dotted(inner.func), source):
                return False
    return True


def _is_harmless(path: tuple[str, ...] | None, source: Source) -> bool:
    if path and (path[0] == SUPPORT or path[0].startswith(("<for ", "<collected at "))):
        return True  # Put there by lowering.
    callee = source.resolve(path)
    if isinstance(callee, type) and issubclass(callee, FlowStepBase):
        return callee.__module__.startswith("flowengine.")
    return isinstance(callee, markers.MakesFlows) or any(callee is known for known in _HARMLESS)
