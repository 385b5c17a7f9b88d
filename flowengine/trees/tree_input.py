"""A top-level walk's `TreeInput`: the run's starting data, which stays as it began when actions edit it.

A saved run already holds that data as its context. So until a step reaches for something bulky, the walk keeps
only `start`: the small values, and the keys of the others. From then on it keeps the whole as `input`.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from flowengine.core.frame import Frame
from flowengine.core.scope import Parked
from flowengine.trees.copying import SCALARS, detach
from flowengine.trees.outcome import INPUT, STATUS, has_failed

_START = "start"
_LONGEST_SMALL_TEXT = 256


@contextlib.contextmanager
def starting_data(frame: Frame, is_read: bool) -> Iterator[dict[Any, Any] | None]:
    """Round a walk. A saved run keeps its input even if it is not read, since an edited tree may read it."""
    if INPUT not in frame.kept and is_read and not frame.durable:
        frame.keep(INPUT, {key: _snapshot(value) for key, value in frame.context.items()})
    if INPUT in frame.kept or not frame.durable:
        yield frame.kept.get(INPUT)
        return
    small, bulky = frame.kept.get(_START) or _sorted_out(frame)

    @functools.cache
    def whole() -> dict[Any, Any]:
        return small | {key: _snapshot(frame.context[key]) for key in bulky}

    def keep_whole() -> None:
        if INPUT not in frame.kept:
            frame.keep(INPUT, whole())

    if not (bulky and frame.before_change(bulky, keep_whole)):
        keep_whole()
    elif _START not in frame.kept:
        frame.keep(_START, (small, bulky))
    try:
        yield whole() if is_read else None
    except Parked:
        raise
    except BaseException:
        keep_whole()
        raise
    if frame.cancelled or has_failed(
        frame.position[STATUS]
    ):  # an undo may change the context, and a retry follow
        keep_whole()


def _sorted_out(frame: Frame) -> tuple[dict[Any, Any], tuple[Any, ...]]:
    """The bulky keys stay among the small values, as None, to keep their order."""
    data = frame.context.copy()
    bulky = tuple(
        key
        for key, value in data.items()
        if type(value) not in SCALARS or (type(value) is str and len(value) > _LONGEST_SMALL_TEXT)
    )
    return data | dict.fromkeys(bulky), bulky


def _snapshot(value: Any) -> Any:
    with contextlib.suppress(ValueError):  # a value with cycles is shared instead
        return detach(value)
    return value
