"""A live display of runs: a line for each step that ends, over the steps that are going."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from threading import RLock
from time import monotonic

import attrs
from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Column, Table
from rich.text import Text

from flowengine.core.entering import RunEntry, StepEntry
from flowengine.core.events import FlowEvents, StepEvent
from flowengine.core.frame import Frame
from flowengine.core.state import COMPLETE, FAIL, JUMP, WAITING
from flowengine.core.visit import Visit
from flowengine.observe.arguments import check_source
from flowengine.observe.terminal import new_console, state_text
from flowengine.observe.text import counted, duration, error_line, one_line, step_label

Path = tuple[str, ...]

_LINES_PER_BLOCK = 30
_LINES_PER_FLOW = 100
_FAILURES_PER_BLOCK = 10
_LONGEST_SILENCE = 5.0
"""Once a block has used up its lines, it still gets one this often."""
_MOST_ROWS = 10
_LONGEST_NAME = 100
_LONGEST_ERROR = 200


def show_progress(source: FlowEvents, console: Console | None = None) -> None:
    """Shows the runs of a flow or an `Engine` as they go, with a bar for each `ForEachStep`.

    It writes to stderr, or to the Rich console given. If that is not a terminal, it writes plain lines.
    """
    check_source(source, "show_progress")
    display = _Display(console or new_console(stderr=True))
    source.run_entered.subscribe(display.follow_run)
    source.step_entered.subscribe(display.follow_step)
    source.step_complete.subscribe(display.step_ended)
    source.step_retrying.subscribe(lambda event: display.step_ended(event, "retrying"))
    source.step_undone.subscribe(lambda event: display.step_ended(event, "undo failed", "undone"))


@attrs.define
class _Bar:
    total: int
    done: int = 0
    failed: int = 0

    def __str__(self) -> str:
        return f"{self.done:,}/{self.total:,}" + (f", {self.failed:,} failed" if self.failed else "")


@attrs.define
class _Run:
    id: str
    going: dict[Visit, tuple[Path, float]] = attrs.field(factory=dict)
    """The attempts under way, but for those in an item, with when they began."""
    bars: dict[Path, _Bar] = attrs.field(factory=dict)
    lines: Counter[tuple[Path, bool]] = attrs.field(factory=Counter)
    """How many lines of good news, and of bad, each block has had."""
    hidden: int = 0
    last_line: float = attrs.field(factory=monotonic)

    def each_around(self, path: Path) -> Path | None:
        return next((path[:depth] for depth in range(len(path)) if path[:depth] in self.bars), None)


class _Display:
    """Events come from any thread."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._lock = RLock()
        self._runs: dict[str, _Run] = {}
        self._live: Live | None = None
        self._spinner = Spinner("dots", style="blue")

    @contextmanager
    def follow_run(self, entry: RunEntry | Visit) -> Iterator[None]:
        id = entry.id if isinstance(entry, RunEntry) else entry.run_id
        with self._lock:
            run = self._runs[id] = _Run(id)
            if self._live is None and self._console.is_interactive:
                self._live = Live(
                    console=self._console,
                    get_renderable=self._render,
                    transient=True,
                    refresh_per_second=10,
                    redirect_stdout=sys.stdout.isatty(),  # else what steps print would leave its pipe
                )
                self._live.start()
        try:
            yield
        finally:
            with self._lock:
                self._own_up_to_hidden(run)
                self._runs.pop(id, None)
                if self._live is not None and not self._runs:
                    self._live.stop()
                    self._live = None

    def follow_step(self, entry: StepEntry) -> object:
        visit = entry.visit
        with self._lock:
            run = self._runs.get(visit.run_id)
            if run is not None and run.each_around(visit.path) is not None:
                return None
            if run is not None and entry.total is not None:
                ended = [item for item in visit.parent.outcomes.values() if item.ended]  # before a restart
                failed = sum(item.state is FAIL for item in ended)
                run.bars[visit.path[:-1]] = _Bar(entry.total, len(ended), failed)
                return None
        return self._going(visit)

    @contextmanager
    def _going(self, visit: Visit) -> Iterator[None]:
        run, path = self._runs.get(visit.run_id), visit.path
        if run is None:  # only a flow nested in this run is being shown
            with self.follow_run(visit), self._going(visit):
                yield
            return
        run.going[visit] = (path, monotonic())
        try:
            yield
        finally:
            with self._lock:
                del run.going[visit]
                bar = run.bars.pop(path, None)
                if bar is not None and not visit.state.is_final:
                    self._write(run, state_text(WAITING, "paused"), step_label(path), str(bar))

    def step_ended(self, event: StepEvent, if_failed: str = "failed", if_not: str | None = None) -> None:
        with self._lock:
            run = self._runs.get(event.run_id) or _Run(event.run_id)
            is_bad, each = event.state is FAIL, run.each_around(event.path)
            if (
                each is not None
                and event.path[:-1] == each
                and event.index is not None
                and if_failed == "failed"
            ):
                run.bars[each].done += 1
                run.bars[each].failed += is_bad
            is_overdue = monotonic() - run.last_line > _LONGEST_SILENCE
            if each is not None and not is_bad:
                if is_overdue and self._live is None:
                    self._write(run, Text("running"), step_label(each), str(run.bars[each]))
                return
            block = event.path[:-1] if each is None else each
            run.lines[block, is_bad] += 1
            most = _FAILURES_PER_BLOCK if is_bad else _LINES_PER_BLOCK if block else _LINES_PER_FLOW
            if run.lines[block, is_bad] > most and not is_overdue:
                run.hidden += 1
                return
            word = if_failed if is_bad else (if_not or _word(event))
            self._write(
                run,
                state_text(event.state, word),
                step_label(event.path, event.index),
                _remarks(event, run.bars.get(event.path)),
            )

    def _write(self, run: _Run, word: Text, name: str, remarks: str) -> None:
        self._own_up_to_hidden(run)
        word.align("left", 11)
        self._console.print(
            Text.assemble(word, " ", self._name(run, name), (remarks and "  " + remarks, "dim")),
            soft_wrap=True,
        )
        run.last_line = monotonic()

    def _own_up_to_hidden(self, run: _Run) -> None:
        if run.hidden:
            self._console.print(Text(f"{'':11} ... {counted(run.hidden, 'more step')}", "dim"))
            run.hidden = 0

    def _name(self, run: _Run, name: str) -> str:
        name = one_line(name, _LONGEST_NAME)
        return name if len(self._runs) <= 1 else f"{one_line(run.id, 40)}: {name}"

    def _render(self) -> RenderableType:
        # Called with Rich's lock held, so it must not wait for ours: it works on copies.
        rows = [row for run in list(self._runs.values()) for row in _rows(run)]
        table = Table.grid(Column(), Column(no_wrap=True), Column(), Column(no_wrap=True), padding=(0, 1))
        for run, path, began, bar in islice(rows, _MOST_ROWS):
            elapsed = duration(monotonic() - began)
            meter = "" if bar is None else ProgressBar(bar.total, bar.done, width=30)
            remarks = Text(elapsed if bar is None else f"{bar}  {elapsed}", "dim")
            table.add_row(self._spinner, Text(self._name(run, step_label(path))), meter, remarks)
        if len(rows) > _MOST_ROWS:
            table.add_row("", Text(f"... {counted(len(rows) - _MOST_ROWS, 'more step')}", "dim"))
        return table


def _rows(run: _Run) -> Iterator[tuple[_Run, Path, float, _Bar | None]]:
    """The innermost steps that are going."""
    going = run.going.copy()
    parents = {visit.parent for visit in going}
    for visit, (path, began) in going.items():
        if not isinstance(visit, Frame) or visit not in parents:
            yield run, path, began, run.bars.get(path)


def _word(event: StepEvent) -> str:
    if event.state is JUMP:
        return "jumped" if event.attempt else "skipped"
    return "done" if event.state is COMPLETE else "cancelled"


def _remarks(event: StepEvent, bar: _Bar | None) -> str:
    remarks = [] if bar is None else [str(bar)]
    if event.attempt:
        remarks.append(duration(event.duration))
    if event.attempt > 1:
        remarks.append(f"attempt {event.attempt}")
    if event.exception is not None:
        remarks.append(one_line(error_line(event.exception), _LONGEST_ERROR))
    return "  ".join(remarks)
