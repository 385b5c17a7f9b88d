"""Ways to run a coroutine by hand: with its own context variables, and off Python's call stack."""

from collections.abc import Callable, Coroutine, Generator
from contextvars import copy_context
from threading import local
from types import coroutine
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_resuming = local()
"""Its `owner` is that of the `_carry` which is below the running code on this thread's stack."""


@coroutine
def isolated(work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Gives the work its own context variables, as a task of its own would."""
    variables = copy_context()
    resume: Callable[[Any], Any] = work.send
    value = None
    while True:
        try:
            request = variables.run(resume, value)
        except StopIteration as stop:
            result: T = stop.value
            return result
        try:
            resume, value = work.send, (yield request)
        except BaseException as error:
            resume, value = work.throw, error


class _Handover(NamedTuple):
    work: Coroutine[Any, Any, Any]


async def flattened(work: Coroutine[Any, Any, T], owner: object) -> T:
    """Awaits the work. Calls nested within it, for the same owner, add nothing to the depth of the stack."""
    result: T = await (hand_over(work) if getattr(_resuming, "owner", None) is owner else _carry(work, owner))
    return result


@coroutine
def hand_over(work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Has the work awaited by the `taking_over` or `_carry` that is below in this task. There must be one."""
    result: T = yield _Handover(work)
    return result


@coroutine
def taking_over(work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Awaits the work, and what that hands over, which then suspends without passing through its callers."""
    resume: Callable[[Any], Any] = work.send
    value = None
    while True:
        try:
            request = resume(value)
        except StopIteration as stop:
            result: T = stop.value
            return result
        try:
            value = (yield from request.work) if type(request) is _Handover else (yield request)
            resume = work.send
        except BaseException as error:
            resume, value = work.throw, error


@coroutine
def _carry(work: Coroutine[Any, Any, Any], owner: object) -> Generator[Any, Any, Any]:
    """Keeps the nested coroutines in a list, and resumes only the innermost."""
    nested = [work]
    value: Any = None
    raised = False
    while nested:
        outer, _resuming.owner = getattr(_resuming, "owner", None), owner
        try:
            request = nested[-1].throw(value) if raised else nested[-1].send(value)
        except BaseException as end:
            del nested[-1]
            value, raised = (end.value, False) if isinstance(end, StopIteration) else (end, True)
            continue
        finally:
            _resuming.owner = outer
        value, raised = None, False
        if type(request) is _Handover:
            nested.append(request.work)
            continue
        try:
            value = yield request
        except BaseException as error:
            value, raised = error, True
    if raised:
        raise value
    return value
