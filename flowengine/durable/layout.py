"""Which cells hold a run, and which of them a checkpoint must write. docs/format.md lists their names."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any

from flowengine.core.frame import Frame
from flowengine.core.result import Outcome
from flowengine.core.run import Run
from flowengine.core.state import CANCEL, FAIL, IDLE, RUNNING
from flowengine.core.undo import UndoEntry, identity
from flowengine.core.visit import Visit
from flowengine.durable import records
from flowengine.durable.heap import Loan
from flowengine.durable.ledger import (
    FALLBACK,
    KEPT,
    SLOT,
    Ledger,
    escaped,
    ledger_above,
    open_ledger,
    part_for,
    unescaped,
)

TEXT_KEY, OTHER_KEY, FLOW, ASIDE, UNDO, REDO, MEMO, FATE, HEADERS, OPTIONS = "kKvaurmfho"
"""The first letter of a cell's name."""

_ABSENT: Any = object()


class Draft:
    """The cells to write for some visits. Nothing is taken as saved until `Layout.accept`."""

    __slots__ = ("cells", "ledgers", "loans", "removed", "visits")

    def __init__(self) -> None:
        self.cells: dict[str, Any] = {}
        self.removed: list[str] = []
        self.loans: list[Loan] = []
        self.ledgers: list[Ledger] = []
        """Those whose keys or loan are in the draft."""
        self.visits: list[tuple[Visit, Any, list[str]]] = []
        """Those recorded, each with its position and the cells directly under it that go."""


class Layout:
    """Maps one run to cells. The caller holds the context's lock."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._data = run.context._data
        self._cells_of_keys: dict[Any, str] = {}
        self.keys: dict[str, Any] = {}
        """The context key of each cell that holds one."""
        self._memos: dict[str, Any] = {}
        self._fate: object = (False, None)
        run.top._ledger = Ledger("", FLOW)
        run.aside._ledger = Ledger("", ASIDE)
        run.aside._ledger.keys = run.top._ledger.keys

    def cell_of(self, key: Any) -> str:
        cell = self._cells_of_keys.get(key)
        if cell is None:
            if type(key) is str:
                cell = TEXT_KEY + key
            else:
                cell = next(c for n in count(len(self.keys)) if (c := f"{OTHER_KEY}{n}") not in self.keys)
            self._cells_of_keys[key], self.keys[cell] = cell, key
        return cell

    def describe_key(self, cell: str) -> str:
        return "the run's options" if cell == OPTIONS else f"the context key {self.keys[cell]!r}"

    # Saving

    def context_cells(self) -> dict[str, Any]:
        """The cells of a new run."""
        draft, everything = Draft(), Ledger("", "")
        everything.keys = self._data
        self._add_touched(draft, everything)
        if self._run.headers:
            draft.cells[HEADERS] = self._run.headers
        if self._run.options:
            draft.cells[OPTIONS] = self._run.options
        return draft.cells

    def draft(self, visits: Iterable[Visit]) -> Draft:
        """Takes each visit, the frames round it that have moved on, and all that they touched."""
        draft = Draft()
        for visit in visits:
            ledger = visit._ledger
            if ledger.cell:
                self._add_visit(draft, visit, with_children=visit.state is IDLE)
            frame: Any = visit
            while True:
                if ledger.keys or ledger.loan:
                    self._add_touched(draft, ledger)
                if not ledger.cell:
                    break
                frame = frame._parent
                ledger = frame._ledger
                if ledger.cell and (
                    frame.position is not ledger.position
                    or frame.attempt != ledger.attempt
                    or frame._deadline != ledger.deadline
                    or frame._unsaved
                    or frame._undo_ids
                    or frame._letters
                ):
                    self._add_visit(draft, frame, with_children=False)
        run = self._run
        if (run.cancelled, run.ending) != self._fate:
            draft.cells[FATE] = records.fate_record(run)
        return draft

    def draft_repaired(self, saved_cells: Iterable[str]) -> Draft:
        """Takes all that an operator's retry can change."""
        run, draft = self._run, Draft()
        if run.top.last is not None:
            self._add_visit(draft, run.top.last, with_children=True)
        if run.aside.last is None:
            draft.removed += run.aside._ledger.descendants()
            run.aside._ledger.below.clear()
        self._add_undo_entries(draft, [cell[1:] for cell in saved_cells if cell[0] in (UNDO, REDO)])
        draft.cells[FATE] = records.fate_record(run)
        return draft

    def _add_touched(self, draft: Draft, ledger: Ledger) -> None:
        draft.ledgers.append(ledger)
        if ledger.loan:
            draft.loans.append(ledger.loan)
        for key in ledger.keys:
            cell = self._cells_of_keys.get(key) or self.cell_of(key)
            value = self._data.get(key, _ABSENT)
            if value is _ABSENT:
                draft.removed.append(cell)
            else:
                draft.cells[cell] = value if cell[0] == TEXT_KEY else (self.keys[cell], value)

    def _add_visit(self, draft: Draft, visit: Visit, with_children: bool) -> None:
        """`with_children` also takes the unfinished visits under it, none of which may be running."""
        ledger = visit._ledger
        earlier = ledger_above(visit).below.get(ledger.cell)
        if earlier is not None and earlier is not ledger and earlier.below:
            draft.removed += earlier.descendants()
        is_frame = isinstance(visit, Frame)
        is_spent = (is_frame or ledger.below) and ledger.cell != FLOW and _is_spent(visit)
        record = draft.cells[ledger.cell] = records.visit_record(visit, is_frame and not is_spent)
        gone: list[str] = []
        if is_spent:
            gone += ledger.below
        elif is_frame or ledger.below:
            gone += self._add_parts(draft, visit, with_children)
        for cell in gone:
            below = ledger.below[cell]
            draft.removed += [cell, *below.descendants()] if below else [cell]
        if visit._undo_ids:
            self._add_undo_entries(draft, visit._undo_ids)
        draft.visits.append((visit, record[-2], gone))

    def _add_parts(self, draft: Draft, visit: Visit, with_children: bool) -> list[str]:
        """Gives the cells under the visit that it no longer has."""
        ledger = visit._ledger
        absent = [] if visit._fallback is not None else [ledger.prefix + FALLBACK]
        if isinstance(visit, Frame):
            if visit.last is None:
                absent.append(ledger.prefix + SLOT)
            for name in visit._unsaved or ():
                cell = ledger.prefix + KEPT + escaped(name)
                if name in visit.kept:
                    draft.cells[cell] = visit.kept[name]
                else:
                    absent.append(cell)
        if with_children:
            children = {ledger.prefix + part: child for part, child in children_of(visit)}
            kept = ledger.prefix + KEPT
            absent += [cell for cell in ledger.below if cell not in children and not cell.startswith(kept)]
            for child in children.values():
                if isinstance(child, Visit) and child._ledger is not None and not child.ended:
                    self._add_visit(draft, child, with_children)
        return [cell for cell in dict.fromkeys(absent) if cell in ledger.below]

    def _add_undo_entries(self, draft: Draft, names: Iterable[str]) -> None:
        log = self._run.undo_log
        for name in names:
            for letter, entries in ((UNDO, log.entries), (REDO, log.redo)):
                entry = entries.get(name)
                if entry is None:
                    draft.removed.append(letter + name)
                    continue
                draft.cells[letter + name] = records.undo_record(entry)
                for level, cell in _memo_cells(entry):
                    if entry.links[level].memo is not self._memos.get(cell):
                        draft.cells[cell] = entry.links[level].memo
        if not log.entries and not log.redo:
            draft.removed += self._memos

    def accept(self, draft: Draft) -> None:
        """Takes the draft as saved."""
        cells = draft.cells
        for ledger in draft.ledgers:
            ledger.keys.clear()
            ledger.loan = None
        for visit, position, gone in draft.visits:
            ledger = visit._ledger
            for cell in gone:
                ledger.below.pop(cell, None)
            if isinstance(visit, Frame):
                self._accept_frame(visit, position, cells)
            # A block may have a great many children, and needs nothing more of one that has ended.
            is_over = visit._apart and not ledger.below and _is_spent(visit)
            ledger_above(visit).below[ledger.cell] = None if is_over else ledger
            if visit._undo_ids:
                visit._undo_ids = ()
                self._memos.update((cell, memo) for cell, memo in cells.items() if cell[0] == MEMO)
        for cell in draft.removed:
            if cell in self.keys:
                del self._cells_of_keys[self.keys.pop(cell)]
            self._memos.pop(cell, None)
        if FATE in cells:
            self._fate = (cells[FATE][0], self._run.ending)

    def _accept_frame(self, frame: Frame, position: Any, cells: Mapping[str, Any]) -> None:
        ledger = frame._ledger
        ledger.position, ledger.deadline = position, frame._deadline
        ledger.attempt = frame.attempt if frame.state is RUNNING else -1
        if frame._unsaved:
            for name in frame._unsaved:
                if (cell := ledger.prefix + KEPT + escaped(name)) in cells:
                    ledger.below[cell] = None
            frame._unsaved.clear()

    # Loading

    def restore(self, values: Mapping[str, Any]) -> None:
        """Fills a new run from its cells' values."""
        run = self._run
        places: list[str] = []
        entries: list[tuple[UndoEntry, str]] = []
        for cell, value in values.items():
            letter = cell[0]
            if letter in (TEXT_KEY, OTHER_KEY):
                key, value = (cell[1:], value) if letter == TEXT_KEY else value
                self._data[key], self._cells_of_keys[key], self.keys[cell] = value, cell, key
            elif letter in (FLOW, ASIDE):
                places.append(cell)
            elif letter in (UNDO, REDO):
                entries.append((records.undo_from(value), cell))
            elif letter == MEMO:
                self._memos[cell] = value
            elif letter == HEADERS:
                run.headers = value
            elif letter == OPTIONS:
                run.options = value
            else:
                records.restore_fate(run, value)
                self._fate = (run.cancelled, run.ending)
        for entry, cell in sorted(entries, key=lambda pair: pair[0].serial):
            links = list(entry.links)
            for level, memo_cell in _memo_cells(entry):
                links[level] = links[level]._replace(memo=self._memos.get(memo_cell))
            entry.links, run.undo_log.serial = tuple(links), entry.serial
            (run.undo_log.entries if cell[0] == UNDO else run.undo_log.redo)[cell[1:]] = entry
        self._restore_visits(sorted(places, key=lambda cell: cell.count("/")), values)

    def _restore_visits(self, cells: list[str], values: Mapping[str, Any]) -> None:
        run = self._run
        visits: dict[str, Any] = {}
        for cell in cells:
            upper, _, part = cell.rpartition("/")
            owner: Any = visits[upper] if upper else run.top if cell == FLOW else run.aside
            owner._ledger.below[cell] = None
            if part.startswith(KEPT):
                owner.kept[unescaped(part[1:])] = values[cell]
                continue
            visit, name = records.visit_from(values[cell])
            visit.context = run.context
            if part == FALLBACK:
                visit._parent, visit._replaces = owner._parent, owner
            else:
                visit._parent, visit._apart = owner, bool(upper and part)
            visit._parent._seat(visit)
            if name:
                ledger = owner._ledger.below[cell] = open_ledger(visit)
                ledger.name = name
                visits[cell] = visit
        for visit in reversed(visits.values()):
            if visit.state is FAIL and visit._retry_at is not None:
                visit._again()


def children_of(visit: Visit) -> Iterator[tuple[str, Outcome]]:
    """The visits directly under this one, each with the last part of its cell's name."""
    if isinstance(visit, Frame):
        yield from ((part_for(key), outcome) for key, outcome in visit.outcomes.items())
        if visit.last is not None:
            yield SLOT, visit.last
    if visit._fallback is not None:
        yield FALLBACK, visit._fallback


def _is_spent(visit: Visit) -> bool:
    """Whether it has ended in a way that no retry goes back into."""
    return visit.ended and not visit.failed and visit.state is not CANCEL


def _memo_cells(entry: UndoEntry) -> Iterator[tuple[int, str]]:
    return ((level, MEMO + identity(entry.links[: level + 1])) for level in range(len(entry.links) - 1))
