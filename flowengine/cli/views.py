"""Runs as lines of text for a person. Everything that came from a user is made safe here."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any, TypeVar

from rich.text import Text

from flowengine import Attempt, ExecuteState, FlowResult, RunInfo
from flowengine.cli.output import columns, moment, without_our_frames
from flowengine.durable import Place, RunDetail, traceback_text
from flowengine.observe.terminal import state_text
from flowengine.observe.text import block, counted, duration, error_line, one_line, step_label
from flowengine.observe.values import WHOLE, pretty, preview

if TYPE_CHECKING:
    from flowengine.workflows import Paused

T = TypeVar("T")
Line = Text | str
Row = Sequence[Line]

RECENT_ATTEMPTS = 20_000
"""How much history a folded view reads."""
_HISTORY_ROWS = 30


def run_table(runs: Sequence[tuple[RunInfo, Attempt | None]], now: datetime) -> Iterator[Line]:
    """Each run comes with the attempt that failed it, if any."""
    heading: Row = [Text(name, "bold") for name in ("ID", "FLOW", "STATE", "SINCE", "NOTE")]
    rows = [
        (
            one_line(r.id),
            one_line(r.flow),
            state_text(r.state),
            moment(r.updated_at),
            one_line(
                f"{step_label(failed.path, failed.index)}: {failed.error}" if failed else _note(r, now), 120
            ),
        )
        for r, failed in runs
    ]
    return columns([heading, *rows])


def _note(run: RunInfo, now: datetime) -> str:
    """Why the run is not moving, if it is not."""
    notes = [run.reason, run.waiting_for and f"for {', '.join(run.waiting_for[:20])}"]
    if run.leased_until is not None and run.leased_until < now:
        notes.append(f"its worker has been gone for {duration((now - run.leased_until).total_seconds())}")
    if run.due_at is not None:
        gap = (run.due_at - now).total_seconds()
        notes.append(f"due in {duration(gap)}" if gap > 0 else f"no worker has taken it for {duration(-gap)}")
    return "; ".join(note for note in notes if note)


class RunView:
    """Folds what is long, unless `full`."""

    def __init__(self, full: bool) -> None:
        self._full = full
        self._width = None if full else 500

    def of_result(self, result: FlowResult) -> Iterator[Line]:
        """For a run that has just been driven, whose tracebacks have been logged."""
        rows: list[Row] = (
            [("waiting for", self._text(", ".join(result.waiting_for)))] if result.waiting_for else []
        )
        for failure in self._first(result.failures, 3):
            where = step_label(failure.path, failure.index) or result.flow
            rows.append(("failed in", self._text(f"{where}: {error_line(failure.exception)}")))
        yield from columns([*self._identity(result), *rows])
        yield from self._values("Context", result.context)

    def of_detail(self, detail: RunDetail, history: Sequence[Attempt], now: datetime) -> Iterator[Line]:
        yield from columns([*self._identity(detail.result), *self._standing(detail, now)])
        yield from self._table("Steps it is in", [p for p in detail.places if p.path], 15, self._place)
        for paused in self._first(_paused_workflows(detail), 3):
            title = f"Workflow at {paused.name} ({paused.file}, line {paused.line})"
            yield from self._values(self._text(title), paused.locals, always=True)
        yield from self._failures(detail.result, history)
        yield from self._table(
            "Signals not yet taken",
            detail.signals,
            10,
            lambda signal: (self._text(signal.topic), moment(signal.sent_at), self._value(signal.payload)),
        )
        yield from self._values("Context", detail.result.context)
        yield from self._history(history)

    def of_commands(self, commands: Sequence[str]) -> Iterator[Line]:
        yield from self._table("To move it on", commands, 5, lambda command: [one_line(command)])

    def _identity(self, result: FlowResult) -> Iterator[Row]:
        yield "run", one_line(result.id)
        yield "flow", self._text(result.flow)
        yield "state", state_text(result.state)
        if result.reason:
            yield "reason", one_line(result.reason, None if self._full else 2_000)
        if result.state is ExecuteState.COMPLETE and result.result is not None:
            yield "result", self._value(result.result)

    def _standing(self, detail: RunDetail, now: datetime) -> Iterator[Row]:
        info = detail.info
        if note := _note(info, now).removeprefix(info.reason or "").removeprefix("; "):
            yield "waiting", self._text(note)
        if detail.topics:
            yield "topics", self._text(", ".join(detail.topics))
        if detail.cancel_requested and not info.state.is_final:
            yield "cancel", "requested; a worker will undo its steps and end it"
        yield "created", moment(info.created_at)
        yield "changed", moment(info.updated_at)
        if info.due_at is not None:
            yield "due", moment(info.due_at)

    def _place(self, place: Place) -> Row:
        since = "" if place.started_at is None else f"since {moment(place.started_at)}"
        if place.retry_at is not None:
            since = f"attempt {place.attempt} failed; the next is at {moment(place.retry_at)}"
        elif place.state is ExecuteState.FAIL:
            since = "failed"
        return self._text(step_label(place.path, place.index)), one_line(place.kind), since

    def _history(self, history: Sequence[Attempt]) -> Iterator[Line]:
        groups = [[attempt] for attempt in history] if self._full else list(_items_together(history))
        recent = groups if self._full else groups[-_HISTORY_ROWS:]
        is_all = self._full or (len(recent) == len(groups) and len(history) < RECENT_ATTEMPTS)
        title = "History" if is_all else "History (the latest; --full shows all)"
        yield from self._table(title, recent, len(recent), self._attempts)

    def _attempts(self, group: Sequence[Attempt]) -> Row:
        first, last = group[0], group[-1]
        if len(group) == 1:
            return self._attempt(first)
        name = f"{step_label(last.path[:-1])}: {counted(len(group), 'item')}"
        took = duration((last.ended_at - first.started_at).total_seconds())
        return moment(first.started_at), state_text(last.state), self._text(name), took, ""

    def _attempt(self, attempt: Attempt) -> Row:
        name = ("undo " if attempt.kind == "undo" else "") + step_label(attempt.path, attempt.index)
        notes = [f"attempt {attempt.attempt}" if attempt.attempt > 1 else "", attempt.error]
        said = one_line(": ".join(filter(None, notes)), None if self._full else 120)
        return (
            moment(attempt.started_at),
            state_text(attempt.state),
            self._text(name),
            duration(attempt.duration),
            said,
        )

    def _failures(self, result: FlowResult, history: Sequence[Attempt]) -> Iterator[Line]:
        shown = self._first(result.failures, 3)
        for failure in shown:
            where = step_label(failure.path, failure.index) or result.flow
            yield from self._traceback(f"Failed in {where}", traceback_text(failure.exception))
        yield from _more(len(result.failures) - len(shown), "failure")
        last = history[-1] if history else None
        if not result.state.is_final and last is not None and last.traceback:  # it is between attempts
            yield from self._traceback(f"Last error, in {step_label(last.path, last.index)}", last.traceback)

    def _traceback(self, title: str, text: str) -> Iterator[Line]:
        yield from _heading(self._text(title))
        lines = block(text if self._full else without_our_frames(text)).rstrip().split("\n")
        if not self._full and len(lines) > 50:
            lines[20:-29] = [f"… {counted(len(lines) - 49, 'more line')}"]
        yield from (f"  {self._text(line.expandtabs())}" for line in lines)

    def _values(self, title: str, values: Mapping[Any, Any], always: bool = False) -> Iterator[Line]:
        def row(key: Any) -> Row:
            return one_line(key if isinstance(key, str) else preview(key), self._width and 80), self._value(
                values[key]
            )

        yield from self._table(title, list(values), 40, row) if values or not always else _heading(title)

    def _table(
        self, title: str, entries: Sequence[T], most: int, row_of: Callable[[T], Row]
    ) -> Iterator[Line]:
        if entries:
            yield from _heading(title)
            shown = self._first(entries, most)
            yield from columns([row_of(entry) for entry in shown], indent="  ")
            yield from _more(len(entries) - len(shown), "row")

    def _first(self, entries: Sequence[T], most: int) -> list[T]:
        return list(islice(entries, sys.maxsize if self._full else most))

    def _text(self, text: str) -> str:
        return one_line(text, self._width)

    def _value(self, value: Any) -> str:
        return pretty(value, WHOLE).replace("\n", "\n    ") if self._full else preview(value, 200)


def _items_together(history: Sequence[Attempt]) -> Iterator[list[Attempt]]:
    """Each attempt alone, but for stretches of a `ForEachStep`'s items that completed, without their sub-steps."""
    blocks = {attempt.path[:-1] for attempt in history if attempt.index is not None}

    def block_of(attempt: Attempt) -> tuple[str, ...] | None:
        if attempt.state is not ExecuteState.COMPLETE or attempt.kind == "undo":
            return None
        above = (attempt.path[:depth] for depth in range(len(attempt.path)))
        return next((path for path in above if path in blocks), None)

    for each, stretch in groupby(history, block_of):
        attempts = list(stretch)
        items = [attempt for attempt in attempts if attempt.path[:-1] == each]
        yield from [items] if len(items) > 3 else ([attempt] for attempt in attempts)


def _paused_workflows(detail: RunDetail) -> "list[Paused]":
    places = [place for place in detail.places if place.kind == "workflow"]
    if not places:
        return []
    from flowengine.workflows import Paused  # late: it loads the compiler

    return list(filter(None, map(Paused.of, places)))


def _heading(title: str) -> Iterator[Line]:
    yield ""
    yield Text(title, "bold")


def _more(number: int, noun: str) -> Iterator[Line]:
    if number:
        yield Text(f"  … {counted(number, f'more {noun}')}; --full shows all", "dim")
