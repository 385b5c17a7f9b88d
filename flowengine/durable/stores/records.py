"""Turns the stores' rows into the engine's values. A damaged row gives a value too, so it fails alone."""

import json
from collections import defaultdict
from typing import Any

from flowengine.core.state import HELD, ExecuteState
from flowengine.durable.store import Letter, RunSummary, StoredRun
from flowengine.durable.stores.statements import Rows

_STATES = {state.value: state for state in ExecuteState}
_SUMMARY_COLUMNS = 10


def state_of(name: str) -> ExecuteState:
    return _STATES.get(name, HELD)


def encode_name(name: str) -> bytes:
    """Names of rows may hold NUL and lone surrogates, which a text column cannot."""
    return name.encode("utf-8", "surrogatepass")


def _decode_name(name: bytes) -> str:
    try:
        return name.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return name.decode("utf-8", "replace")


def encode_note(note: str | tuple[str, ...] | None) -> str | None:
    """`reason` and `waiting_for` are kept as ASCII JSON: any text fits, and an operator can read it."""
    return None if note in (None, ()) else json.dumps(note)


def summary_of(row: tuple[Any, ...]) -> RunSummary:
    number, id, flow, state, created_at, updated_at, due_at, priority, waiting_for, reason = row
    try:
        waiting_for = tuple(map(str, json.loads(waiting_for))) if waiting_for else ()
        reason = str(json.loads(reason)) if reason else None
    except (ValueError, TypeError):
        waiting_for, reason = (), "The stored note of why this run stopped is damaged."
    if state not in _STATES:
        reason = f"The stored state of this run, {state!r}, is damaged."
    return RunSummary(
        id, flow, state_of(state), created_at, updated_at, due_at, priority, waiting_for, reason, number
    )


def letters_by_run(letters: Rows) -> defaultdict[int, list[Letter]]:
    mailboxes = defaultdict(list)
    for run, *letter in sorted(letters):
        mailboxes[run].append(Letter(*letter))
    return mailboxes


def stored_runs(runs: Rows, rows: Rows, letters: Rows) -> list[StoredRun]:
    mailboxes = letters_by_run(letters)
    saved: defaultdict[int, dict[str, bytes]] = defaultdict(dict)
    for number, name, value in rows:
        saved[number][_decode_name(name)] = value
    found = []
    for run in runs:
        summary = summary_of(run[:_SUMMARY_COLUMNS])
        digest, outline, head, version, crashes, mail, cancel = run[_SUMMARY_COLUMNS:]
        own_rows, mailbox = saved[summary.number], mailboxes[summary.number]
        found.append(
            StoredRun(summary, digest, outline, head, own_rows, version, crashes, mail, bool(cancel), mailbox)
        )
    return found
