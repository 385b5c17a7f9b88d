"""A visit, an undo entry and a run's fate as savable values, and back. docs/format.md describes them."""

from typing import Any

from flowengine.core import errors
from flowengine.core.frame import Frame
from flowengine.core.registry import register_type
from flowengine.core.result import Failure
from flowengine.core.retry import Retry
from flowengine.core.run import Run
from flowengine.core.state import COMPLETE, ExecuteState
from flowengine.core.undo import UndoEntry
from flowengine.core.visit import Link, Visit

# Our own classes are stored under their public names, so that their modules are free to move.
for _kind in (Failure, Retry, *(kind for kind in vars(errors).values() if isinstance(kind, type))):
    register_type(_kind, name=f"flowengine.{_kind.__name__}")

_RARE = {
    "jump_to": "jump_to",
    "skips_next": "skips_next",
    "finishes": "finishes",
    "handled": "handled",
    "_falling_back": "falling_back",
    "_retry_at": "retry_at",
    "_deadline": "deadline",
    "saved": "saved",
}
"""Attributes that are stored only when set, and their stored names."""


def visit_record(visit: Visit, with_progress: bool) -> tuple[Any, ...]:
    """`with_progress` is for a frame whose position may be needed again."""
    own = visit.__dict__
    if visit.state is COMPLETE and not (visit.detours or with_progress or own.get("saved")):
        return visit.key, visit._turn, visit.result
    rare = {name: own[attribute] for attribute, name in _RARE.items() if own.get(attribute)}
    if visit.failures:
        rare["failures"] = _failure_records(visit.failures)
    return (
        visit.key,
        visit._turn,
        visit.result if visit.state.is_final else None,
        visit._ledger.name,
        visit.state._name_,
        visit.attempt,
        visit._began,
        visit._attempt_began,
        own["_kind"] if with_progress else None,
        own.get("position") if with_progress else None,
        rare or None,
    )


def visit_from(record: tuple[Any, ...]) -> tuple[Visit, str]:
    """Gives the visit, not yet in its place, and its step's name."""
    if len(record) == 3:
        visit = Visit()
        visit.key, visit._turn, visit.result = record
        visit.state = COMPLETE
        return visit, ""
    key, turn, result, name, state, attempt, began, attempt_began, kind, position, rare = record
    if kind is None:
        visit = Visit()
    else:
        visit = Frame()
        visit._kind, visit.position, visit._unsaved = kind, position, {}
    visit.key, visit._turn, visit.result, visit.state = key, turn, result, ExecuteState[state]
    visit.attempt, visit._began, visit._attempt_began = attempt, began, attempt_began
    if rare:
        vars(visit).update({attribute: rare[name] for attribute, name in _RARE.items() if name in rare})
        visit.failures = _failures_from(rare.get("failures", ()))
    asks_for_more = visit.jump_to is not None or visit.skips_next or visit.finishes
    visit.detours = visit.state.is_final and (visit.state is not COMPLETE or asks_for_more)
    return visit, name


def undo_record(entry: UndoEntry) -> tuple[Any, ...]:
    """The memos of the enclosing steps are left out: many entries share them."""
    return (
        entry.serial,
        tuple(link[:4] for link in entry.links),
        entry.links[-1].memo if entry.links else None,
        entry.result,
        entry.saved or None,
        entry.did_its_work,
        entry.failures and _failure_records(entry.failures),
    )


def undo_from(record: tuple[Any, ...]) -> UndoEntry:
    serial, places, memo, result, saved, did_its_work, failures = record
    links = [Link._make((*place, None)) for place in places]
    if links:
        links[-1] = links[-1]._replace(memo=memo)
    failures = failures and _failures_from(failures)
    return UndoEntry(serial, tuple(links), result, saved or {}, did_its_work, failures)


def fate_record(run: Run) -> tuple[Any, ...]:
    ending = run.ending and run.ending.name
    return run.cancelled, ending, _failure_records(run.failures), dict(run.undo_log.epochs)


def restore_fate(run: Run, record: tuple[Any, ...]) -> None:
    run.cancelled, ending, failures, epochs = record
    run.ending, run.failures = ending and ExecuteState[ending], _failures_from(failures)
    run.undo_log.epochs = dict(epochs)


def _failure_records(failures: tuple[Failure, ...]) -> tuple[Any, ...]:
    return tuple((failure.path, failure.exception, failure.index) for failure in failures)


def _failures_from(records: tuple[Any, ...]) -> tuple[Failure, ...]:
    return tuple(Failure(*record) for record in records)
