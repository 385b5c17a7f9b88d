"""One `Store.commit`: which statements its changes need, and what each change's receipt is.

Every statement carries its own fence (the nonce, or the token and the version before), and receipts are
read off the runs afterwards. So a repeat of a batch changes nothing and gets the same receipts.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from flowengine.durable.store import Create, Mail, Receipt, Release, Write
from flowengine.durable.stores.records import encode_name, encode_note
from flowengine.durable.stores.statements import Rows, Transaction, Values

# `release` and `advance` move the version on, which shuts the fence of the others, so they come last.
_ORDER = (
    "lock",
    "create",
    "create_row",
    "put_row",
    "delete_row",
    "append_history",
    "consume",
    "unlisten",
    "listen",
    "release",
    "advance",
)

_Batches = defaultdict[str, list[Values]]


def apply(changes: Sequence[Create | Write], transaction: Transaction) -> tuple[Rows, Rows]:
    """Runs the changes, and gives the rows from which `receipts` works."""
    batches: _Batches = defaultdict(list)
    for change in changes:
        if isinstance(change, Write):
            _add_write(batches, change, transaction.now)
        else:
            _add_create(batches, change, transaction.now)
    for name in _ORDER:
        if name in batches:
            transaction.each(name, batches[name])
    return transaction.each("created", batches["create"]), transaction.each("written", batches["lock"])


def _add_create(batches: _Batches, create: Create, now: float | None) -> None:
    batches["create"].append(
        {
            "id": create.id,
            "nonce": create.nonce,
            "flow": create.flow,
            "state": "IDLE" if create.token is None else "RUNNING",
            "priority": create.priority,
            "token": create.token,
            "at": create.at if create.token is None else None,
            "lease": 0.0 if create.token is None else create.lease,
            "digest": create.digest,
            "outline": create.outline,
            "head": create.head,
            "now": now,
        }
    )
    for name, value in create.rows.items():
        batches["create_row"].append(
            {"id": create.id, "nonce": create.nonce, "name": encode_name(name), "value": value}
        )


def _add_write(batches: _Batches, write: Write, now: float | None) -> None:
    # One mapping serves every statement, each of which takes the names that it needs.
    checkpoint = {
        "number": write.number,
        "token": write.token,
        "version": write.version,
        "head": write.head,
        "progress": write.progress,
        "now": now,
    }
    batches["lock"].append(checkpoint)
    if write.rows:
        for name, value in write.rows.items():
            row = {**checkpoint, "name": encode_name(name), "value": value}
            batches["delete_row" if value is None else "put_row"].append(row)
    if write.history is not None:
        batches["append_history"].append({**checkpoint, "page": write.history})
    for letter in write.consumed:
        batches["consume"].append({**checkpoint, "letter": letter})
    for topic in write.unlisten:
        batches["unlisten"].append({**checkpoint, "topic": topic})
    for topic in write.listen:
        batches["listen"].append({**checkpoint, "topic": topic})
    release = write.release
    if release is not None:
        batches["release"].append(checkpoint | _release_values(write, release))
    if release is None or release.if_mail is not None:
        batches["advance"].append(checkpoint)


def _release_values(write: Write, release: Release) -> dict[str, Any]:
    return {
        "state": release.state.name,
        "due_at": release.due_at,
        "waiting_for": encode_note(release.waiting_for),
        "reason": encode_note(release.reason),
        "if_mail": release.if_mail,
        "clear_cancel": release.clear_cancel,
        "released_by": _signature(write),
    }


def _signature(write: Write) -> str:
    return f"{write.token}:{write.version}"


def receipts(changes: Sequence[Create | Write], created: Rows, written: Rows) -> list[Receipt]:
    """The receipts, each `Mail` still without its letters."""
    numbers = {(id, nonce): number for id, nonce, number in created}
    runs = {run[0]: run for run in written}
    return [
        _write_receipt(change, runs.get(change.number))
        if isinstance(change, Write)
        else numbers.get((change.id, change.nonce), False)
        for change in changes
    ]


def _write_receipt(write: Write, run: tuple[Any, ...] | None) -> Receipt:
    if run is None:
        return False
    _, token, version, released_by, mail, cancel_requested, now = run
    if token == write.token and version == write.version:
        wants_mail = write.read_mail or write.release is not None
    elif released_by == _signature(write):
        wants_mail = write.read_mail
    else:
        return False
    return Mail(mail, bool(cancel_requested), [], now) if wants_mail else True
