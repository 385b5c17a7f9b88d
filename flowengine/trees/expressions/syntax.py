"""What the front ends may add to a Python syntax tree, and how they refuse an expression."""

import ast
from typing import Any

USE_A_METHOD = "Put this in a method on the user context, and call that."


class Refused(Exception):
    """An expression is malformed, or uses what is not allowed. `position` counts characters from 0."""

    def __init__(self, message: str, position: int, suggestion: str = USE_A_METHOD) -> None:
        super().__init__(message)
        self.message, self.position, self.suggestion = message, position, suggestion


class Trusted(ast.expr):
    """A value or function of ours that a front end puts in the tree. No parser produces one."""

    def __init__(self, value: Any) -> None:
        self.value = value


class IfPresent(ast.expr):
    """`then` if `value` is not null, else `otherwise`. Inside `then`, `Present` stands for the value."""

    def __init__(self, value: ast.expr, then: ast.expr, otherwise: ast.expr) -> None:
        self.value, self.then, self.otherwise = value, then, otherwise


class Present(ast.expr):
    """See `IfPresent`."""


class TheBudget(ast.expr):
    """The evaluation's `Budget`, as an argument to a trusted function."""
