"""Short ways to put a store in a state and to look at it."""

import secrets
from collections.abc import Mapping
from typing import Any

from flowengine.durable.store import (
    Claim,
    Create,
    Receipt,
    Release,
    RunFilter,
    Store,
    StoredRun,
    Write,
)

T0 = 1_000_000.0
LEASE = 30.0
OWNER = "owner"
ODD_TEXT = "nul\0 lone\ud800 quote'\" back\\slash :name %s $1 é😀"


def new_run(id: str, flow: str = "flow", **fields: Any) -> Create:
    fields = {"nonce": secrets.token_hex(8), "head": b"head", "rows": {}, **fields}
    return Create(id, flow, b"digest", outline="outline", **fields)


def add(store: Store, id: str, flow: str = "flow", now: float | None = T0, **fields: Any) -> int:
    [number] = store.commit([new_run(id, flow, **fields)], now)
    assert type(number) is int
    return number


def own(store: Store, id: str, flow: str = "flow", **fields: Any) -> int:
    return add(store, id, flow, token=OWNER, lease=LEASE, **fields)


def write(store: Store, number: int, version: int = 1, now: float | None = T0, **fields: Any) -> Receipt:
    fields = {"token": OWNER, "head": b"v%d" % version, **fields}
    return store.commit([Write(number, version=version, **fields)], now)[0]


def leave(store: Store, id: str, release: Release, flow: str = "flow", **fields: Any) -> int:
    number = own(store, id, flow)
    assert write(store, number, release=release, **fields) is True
    return number


def claim(
    store: Store, now: float | None = T0, flows: Mapping[str, int | None] | None = None, **fields: Any
) -> list[str]:
    fields = {"token": secrets.token_hex(8), "count": 100, **fields}
    request = Claim(lease=LEASE, flows=flows or {"flow": None}, **fields)
    return [run.summary.id for run in store.claim(request, now)]


def load(store: Store, id: str) -> StoredRun:
    run = store.load(id)
    assert run is not None
    return run


def find(store: Store, **where: Any) -> list[str]:
    return [run.id for run in store.find(RunFilter(**where))]
