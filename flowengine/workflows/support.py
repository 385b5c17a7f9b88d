"""What compiled workflows call. They reach it through a parameter, so no name of the user's can hide it."""

from builtins import BaseException, locals
from typing import Any

from flowengine.workflows.loops import END, loop_builder, loop_over

__all__ = [
    "AFRESH",
    "END",
    "BaseException",
    "Suspension",
    "Unchanged",
    "locals",
    "loop_builder",
    "loop_over",
    "suspend",
]


AFRESH = BaseException()
"""Thrown in to have a pause make its step again."""


class Suspension(BaseException):
    """Leaves the user's function at a pause. Its arguments: the pause's number, the step and the locals."""


def suspend(number: int, step: object, values: dict[str, Any]) -> Suspension:
    # Before Python 3.13 this is the frame's own dict, which a debugger or a coverage tool refreshes.
    return Suspension(number, step, values.copy())


class Unchanged:
    """Undoes what raising an exception once more adds to it, when that is only the way back into a block."""

    def __init__(self, exception: BaseException) -> None:
        self._exception = exception
        self._before = exception.__traceback__, exception.__context__

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._exception.__traceback__, self._exception.__context__ = self._before
