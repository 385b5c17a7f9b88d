"""Measures contenders in turn, checks what they give, and turns the best times into table rows.

A case is a generator function marked `@case`, in any module of this package, that yields rows:

    @case
    def sync_chain():
        yield from compare("chain", Side(ours), Side(theirs, "pypyr", target=3), expect=100, per=100)
"""

import asyncio
import gc
import inspect
import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from time import perf_counter
from typing import Any

Case = Callable[[], Iterable["Row"]]
CASES: list[Case] = []


def case(fn: Case) -> Case:
    """Registers a case. Filters match `module.function`. Import peers inside it, so others run without."""
    CASES.append(fn)
    return fn


@dataclass(frozen=True)
class Row:
    """One line of the table. `met` is None where there is no target."""

    case: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None
    note: str = ""


@dataclass(frozen=True)
class Side:
    """One contender. `run`, sync or async, does the work once and returns the value to check."""

    run: Callable[..., Any]
    name: str = "ours"
    target: float | None = None
    """Ours must be at least this many times faster."""
    within: float | None = None
    """For a floor or a smaller case of our own: ours may take at most this many times as long."""
    setup: Callable[[], AbstractContextManager[Any]] | None = None
    """Entered before each round, untimed; `run` gets its value."""
    repeat: int = 1
    """Calls in each round, for work too short to time alone."""
    per: int | None = None
    expect: Any = None
    """With `per`, for a side whose work differs in size from the others'."""
    self_timed: bool = False
    """`run` returns `(seconds, value)`, as when the work happens in another process."""


def compare(
    title: str,
    ours: Side,
    *peers: Side,
    expect: Any,
    per: int = 1,
    unit: str = "",
    rounds: int = 7,
    note: str = "",
) -> list[Row]:
    """Times the sides interleaved, best of `rounds`, and gives a row for each peer.

    Every call must return `expect`. Times are divided by `per`, the number of `unit`s in one call.
    """
    sides = (ours, *peers)
    best = [float("inf")] * len(sides)
    with asyncio.Runner() as loop:
        for _ in range(rounds):
            for at, side in enumerate(sides):
                seconds, values = _round(side, loop)
                wanted = expect if side.expect is None else side.expect
                for value in values:
                    if value != wanted:
                        raise AssertionError(f"{title}: {side.name} gave {value!r:.200}, not {wanted!r:.200}")
                best[at] = min(best[at], seconds / side.repeat / (side.per or per))
    own = duration(best[0]) + (f"/{unit}" if unit else "")
    rows = [_versus(title, own, best[0], *pair, note) for pair in zip(peers, best[1:], strict=True)]
    return rows or [Row(title, own, note=note)]


def bound(title: str, value: float, at_most: float, unit: str = "", note: str = "") -> Row:
    """A row for a figure that has a limit in place of a peer."""
    shown, limit = f"{value:,.4g} {unit}".strip(), f"<= {at_most:,g} {unit}".strip()
    return Row(title, shown, target=limit, met=value <= at_most, note=note)


def duration(seconds: float) -> str:
    """Three digits, in a fitting unit."""
    scale, unit = (1e6, "µs") if seconds < 999.5e-6 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def fsync_note(folder: str | os.PathLike[str] | None = None) -> str:
    """What one fsync costs in that folder just now. It decides most durable figures."""
    times = []
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        for _ in range(21):
            file.seek(0)
            file.write(os.urandom(4096))
            began = perf_counter()
            os.fsync(file.fileno())
            times.append(perf_counter() - began)
    return f"fsync {duration(sorted(times)[10])}"


def _round(side: Side, loop: asyncio.Runner) -> tuple[float, list[Any]]:
    with ExitStack() as stack:
        args = () if side.setup is None else (stack.enter_context(side.setup()),)
        gc.collect()  # so that no side pays for another's garbage

        async def on_loop() -> tuple[float, list[Any]]:
            began = perf_counter()
            values = [await side.run(*args) for _ in range(side.repeat)]
            return perf_counter() - began, values

        if inspect.iscoroutinefunction(side.run):
            seconds, values = loop.run(on_loop())
        else:
            began = perf_counter()
            values = [side.run(*args) for _ in range(side.repeat)]
            seconds = perf_counter() - began
    if side.self_timed:
        return sum(own for own, _ in values), [value for _, value in values]
    return seconds, values


def _versus(title: str, own: str, ours: float, peer: Side, theirs: float, note: str) -> Row:
    shown = f"{peer.name} {duration(theirs)}"
    if peer.within is not None:
        ratio = ours / theirs
        return Row(
            title, own, shown, f"{ratio:.2f}x its time", f"<= {peer.within:g}x", ratio <= peer.within, note
        )
    ratio = theirs / ours
    target, met = ("", None) if peer.target is None else (f">= {peer.target:g}x", ratio >= peer.target)
    return Row(title, own, shown, f"{ratio:,.2f}x faster", target, met, note)
