"""The tests that every `Store` must pass."""

import secrets
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from flowengine.core.errors import StoreError
from flowengine.core.state import CANCEL, COMPLETE, FAIL, HELD, IDLE, RUNNING, WAITING, ExecuteState
from flowengine.durable.store import (
    Claim,
    Create,
    Delivery,
    Letter,
    Mail,
    Receipt,
    Release,
    RunFilter,
    RunSummary,
    Store,
    StoredRun,
    Write,
)

T0 = 1_000_000.0
LEASE = 30.0
OWNER = "owner"
ODD_TEXT = "nul\0 lone\ud800 quote'\" back\\slash :name %s $1 é😀"


def _create(id: str, flow: str = "flow", **fields: Any) -> Create:
    fields = {"nonce": secrets.token_hex(8), "head": b"head", "rows": {}, **fields}
    return Create(id, flow, b"digest", outline="outline", **fields)


def _add(store: Store, id: str, flow: str = "flow", now: float | None = T0, **fields: Any) -> int:
    [number] = store.commit([_create(id, flow, **fields)], now)
    assert type(number) is int
    return number


def _own(store: Store, id: str, flow: str = "flow", **fields: Any) -> int:
    return _add(store, id, flow, token=OWNER, lease=LEASE, **fields)


def _write(store: Store, number: int, version: int = 1, now: float | None = T0, **fields: Any) -> Receipt:
    fields = {"token": OWNER, "head": b"v%d" % version, **fields}
    return store.commit([Write(number, version=version, **fields)], now)[0]


def _leave(store: Store, id: str, release: Release, flow: str = "flow", **fields: Any) -> int:
    number = _own(store, id, flow)
    assert _write(store, number, release=release, **fields) is True
    return number


def _claim(
    store: Store, now: float | None = T0, flows: Mapping[str, int | None] | None = None, **fields: Any
) -> list[str]:
    fields = {"token": secrets.token_hex(8), "count": 100, **fields}
    claim = Claim(lease=LEASE, flows=flows or {"flow": None}, **fields)
    return [run.summary.id for run in store.claim(claim, now)]


def _load(store: Store, id: str) -> StoredRun:
    run = store.load(id)
    assert run is not None
    return run


def _find(store: Store, **where: Any) -> list[str]:
    return [run.id for run in store.find(RunFilter(**where))]


class StoreContract:
    """Subclass this as `TestMyStore`, with a pytest fixture `store` that gives an open, empty store."""

    def test_a_new_store_is_empty(self, store: Store) -> None:
        assert (store.load("a"), store.summary("a"), store.history("a")) == (None, None, None)
        assert (_find(store), store.counts(), store.next_due(["flow"]), _claim(store)) == ([], {}, None, [])
        assert (store.commit([], None), store.peek({}), store.next_due([]), store.prune(T0)) == (
            [],
            {},
            None,
            0,
        )

    def test_a_created_run_reads_back(self, store: Store) -> None:
        number = _add(store, "a", rows={"key": b"\0\xff"}, priority=-3, now=T0 + 0.123456)
        summary = RunSummary("a", "flow", IDLE, *[T0 + 0.123456] * 3, -3, (), None, number)
        assert store.summary("a") == summary
        assert store.load("a") == StoredRun(
            summary, b"digest", "outline", b"head", {"key": b"\0\xff"}, 0, 0, 0, False, []
        )

    def test_a_taken_id_is_refused_but_a_repeat_is_not(self, store: Store) -> None:
        first, rival = _create("a", rows={"mine": b"1"}), _create("a", rows={"theirs": b"2"})
        number, refused = store.commit([first, rival], T0)
        assert refused is False
        assert store.commit([rival, first], T0) == [False, number]
        assert _load(store, "a").rows == {"mine": b"1"}
        assert store.counts() == {("flow", IDLE): 1}

    def test_a_late_repeat_of_a_create_restores_nothing(self, store: Store) -> None:
        create = _create("a", rows={"key": b"1"}, token=OWNER, lease=LEASE)
        store.commit([create], T0)
        _write(store, _load(store, "a").summary.number, rows={"key": None})
        store.commit([create], T0)
        assert (_load(store, "a").rows, _load(store, "a").head) == ({}, b"v1")

    def test_a_write_replaces_the_head_and_changes_rows(self, store: Store) -> None:
        number = _own(store, "a", rows={"kept": b"1", "changed": b"2", "gone": b"3"})
        assert _write(store, number, 1) is True
        assert (
            _write(store, number, 2, rows={"changed": b"4", "gone": None, "new": b"", "never": None}) is True
        )
        run = _load(store, "a")
        assert (run.head, run.version, run.rows) == (b"v2", 2, {"kept": b"1", "changed": b"4", "new": b""})

    def test_a_write_applies_once_and_in_order(self, store: Store) -> None:
        number = _own(store, "a")
        for _ in range(2):
            assert _write(store, number, 1, history=b"page") is True
        assert _write(store, number, 1, head=b"other") is True
        assert _write(store, number, 3) is False
        assert store.history("a") == ([b"page"], b"v1")

    def test_a_replaced_owner_changes_nothing(self, store: Store) -> None:
        number = _own(store, "a", rows={"key": b"1"})
        store.signal("a", "topic", b"", "key", T0)
        assert _claim(store, T0 + LEASE) == ["a"]
        before = store.load("a")
        everything = {"rows": {"key": None, "new": b""}, "history": b"", "consumed": [1], "listen": ["topic"]}
        assert _write(store, number) is False
        assert _write(store, number, release=Release(COMPLETE), read_mail=True, **everything) is False
        store.renew({number: OWNER}, 1000, T0 + LEASE)
        assert (store.load("a"), store.history("a"), store.peek({number: OWNER})) == (
            before,
            ([], b"head"),
            {},
        )
        assert store.broadcast("topic", b"", "other", T0) == 0

    def test_a_batch_gives_each_change_its_own_receipt(self, store: Store) -> None:
        a, b, c = (_own(store, id) for id in "abc")
        changes: list[Create | Write] = [
            Write(c, OWNER, 1, b"", release=Release(COMPLETE)),
            _create("a"),
            Write(b, "stale", 1, b""),
            Write(c + 1000, OWNER, 1, b""),
            Write(a, OWNER, 1, b"", read_mail=True),
            _create("d"),
        ]
        receipts = store.commit(changes, T0)
        assert receipts == [
            True,
            False,
            False,
            False,
            Mail(0, False, [], T0),
            _load(store, "d").summary.number,
        ]

    def test_a_release_ends_ownership_and_can_be_repeated(self, store: Store) -> None:
        number = _own(store, "a")
        release = Release(WAITING, T0 + 5, ("x", "y"), "why")
        assert _write(store, number, now=T0 + 1, release=release) is True
        assert store.summary("a") == RunSummary(
            "a", "flow", WAITING, T0, T0 + 1, T0 + 5, 0, ("x", "y"), "why", number
        )
        assert _write(store, number, 2) is False
        assert _claim(store, T0 + 5) == ["a"]
        assert _write(store, number, now=T0 + 6, release=release) is True
        run = _load(store, "a")
        assert (run.summary.state, run.summary.waiting_for, run.summary.reason) == (RUNNING, (), None)
        assert run.crashes == 0

    def test_any_text_and_any_bytes_come_back(self, store: Store) -> None:
        name = "quote'\" back\\slash :name %s $1 é😀"
        rows = {ODD_TEXT: bytes(range(256)) * 8000, secrets.token_hex(8000): b"long name", "": b""}
        _leave(store, name, Release(HELD, None, (ODD_TEXT, ""), ODD_TEXT), name, rows=rows, listen=[name])
        assert store.signal(name, name, b"\0", ODD_TEXT + secrets.token_hex(8000), T0) is Delivery.ACCEPTED
        run = _load(store, name)
        assert (run.rows, run.summary.waiting_for, run.summary.reason) == (rows, (ODD_TEXT, ""), ODD_TEXT)
        assert (run.summary.flow, run.letters) == (name, [Letter(1, name, b"\0", T0)])
        assert (_find(store, flow=name, id_prefix=name[:-1]), _find(store, id_prefix=ODD_TEXT)) == (
            [name],
            [],
        )

    def test_claims_go_by_priority_and_then_by_time(self, store: Store) -> None:
        _add(store, "late", at=T0 - 1)
        _add(store, "early", "other", at=T0 - 2)
        _add(store, "low", at=T0 - 9, priority=-1)
        _add(store, "high", priority=5)
        _add(store, "future", at=T0 + 1, priority=9)
        _add(store, "unserved", "third", priority=9)
        flows = {"flow": None, "other": None}
        assert store.next_due(flows) == T0 - 9
        assert _claim(store, flows=flows, count=2) == ["high", "early"]
        assert _claim(store, flows=flows) == ["late", "low"]
        assert store.next_due(flows) == T0 + 1

    def test_a_lease_runs_out_unless_it_is_renewed(self, store: Store) -> None:
        number = _own(store, "a")
        store.renew({number: OWNER}, LEASE, T0 + 10)
        assert (_claim(store, T0 + LEASE), store.next_due(["flow"])) == ([], T0 + 10 + LEASE)
        assert _claim(store, T0 + 10 + LEASE, token="next") == ["a"]
        _write(store, number, 1, token="next", progress=False)
        assert _load(store, "a").crashes == 1
        _write(store, number, 2, token="next")
        assert _load(store, "a").crashes == 0

    def test_a_claim_by_id_takes_only_that_run(self, store: Store) -> None:
        _add(store, "a")
        _add(store, "b")
        _leave(store, "failed", Release(FAIL))
        assert (_claim(store, id="b"), _claim(store, id="failed"), _claim(store, id="none")) == (
            ["b"],
            [],
            [],
        )
        assert _claim(store, id="failed", force=True, flows={"flow": 1}) == ["failed"]
        assert _claim(store, id="b", force=True) == []
        assert _claim(store, T0 + LEASE, id="b", force=True) == ["b"]

    def test_a_limit_counts_the_leases_of_all_claims(self, store: Store) -> None:
        numbers = {id: _add(store, id, at=T0 - 9 + index) for index, id in enumerate("abcd")}
        _add(store, "free", "other")
        flows = {"flow": 2, "other": None}
        assert _claim(store, flows=flows, count=1, token=OWNER) == ["a"]
        assert _claim(store, flows=flows) == ["b", "free"]
        assert (_claim(store, flows=flows), _claim(store, flows=flows, id="c")) == ([], [])
        _write(store, numbers["a"], release=Release(COMPLETE))
        assert _claim(store, flows=flows) == ["c"]
        assert sorted(_claim(store, T0 + LEASE, flows={"flow": 2})) == ["b", "c"]

    def test_rival_claims_never_share_a_run_or_pass_a_limit(self, store: Store) -> None:
        store.commit([_create(f"{flow}{n}", flow) for flow in ("free", "limited") for n in range(60)], T0)
        flows = {"free": None, "limited": 7}
        with ThreadPoolExecutor(6) as pool:
            claims = pool.map(lambda _: _claim(store, flows=flows, count=3), range(40))
            taken = [id for ids in claims for id in ids]
        taken += _claim(store, flows=flows)
        assert len(taken) == len(set(taken)) == 67

    def test_letters_wait_in_order_and_are_consumed_once(self, store: Store) -> None:
        number = _own(store, "a")
        for index, key in enumerate("xyz"):
            assert store.signal("a", "topic", key.encode(), key, T0 + index) is Delivery.ACCEPTED
        first, second, third = _load(store, "a").letters
        assert [(each.payload, each.sent_at) for each in (first, third)] == [(b"x", T0), (b"z", T0 + 2)]
        assert first.number < second.number < third.number
        mail = _write(store, number, now=T0 + 9, consumed=[second.number], read_mail=True)
        assert mail == Mail(3, False, [first, third], T0 + 9)
        assert store.signal("a", "topic", b"again", "y", T0) is Delivery.DUPLICATE
        assert store.peek({number: OWNER}) == {number: 3}

    def test_a_signal_says_what_became_of_it(self, store: Store) -> None:
        for state in (COMPLETE, CANCEL, FAIL, HELD):
            _leave(store, state.name, Release(state))
        ids = ["COMPLETE", "CANCEL", "FAIL", "HELD", "none"]
        outcomes = [Delivery.TOO_LATE] * 2 + [Delivery.ACCEPTED] * 2 + [None]
        assert [store.signal(id, "topic", b"", "key", T0) for id in ids] == outcomes
        assert (_load(store, "COMPLETE").mail, store.next_due(["flow"])) == (0, None)

    def test_only_a_topic_listened_on_wakes_a_run(self, store: Store) -> None:
        number = _own(store, "a")
        _write(store, number, 1, listen=["dropped", "kept"])
        _write(
            store, number, 2, unlisten=["dropped", "kept"], listen=["kept"], release=Release(WAITING, T0 + 99)
        )
        store.signal("a", "dropped", b"", "1", T0 + 1)
        assert store.next_due(["flow"]) == T0 + 99
        store.signal("a", "kept", b"", "2", T0 + 2)
        assert store.next_due(["flow"]) == T0 + 2
        assert store.broadcast("kept", b"", "3", T0) == 0

    def test_mail_that_came_meanwhile_stops_a_release(self, store: Store) -> None:
        number = _own(store, "a")
        store.signal("a", "topic", b"x", "key", T0)
        for _ in range(2):
            mail = _write(store, number, rows={"key": b""}, release=Release(WAITING, if_mail=0))
            assert mail == Mail(1, False, [Letter(1, "topic", b"x", T0)], T0)
        run = _load(store, "a")
        assert (run.summary.state, run.head, run.rows) == (RUNNING, b"v1", {"key": b""})
        assert _write(store, number, 2, release=Release(WAITING, if_mail=1)) is True

    def test_a_signal_racing_a_release_is_never_slept_through(self, store: Store) -> None:
        with ThreadPoolExecutor(1) as pool:
            for id in map(str, range(40)):
                number = _own(store, id)
                sending = pool.submit(store.signal, id, "topic", b"", "key", T0)
                receipt = _write(store, number, listen=["topic"], release=Release(WAITING, if_mail=0))
                assert sending.result() is Delivery.ACCEPTED
                assert _claim(store) == ([id] if receipt is True else [])

    def test_a_broadcast_reaches_each_listener_once(self, store: Store) -> None:
        _leave(store, "waiting", Release(WAITING), listen=["topic"])
        _leave(store, "deaf", Release(WAITING), listen=["other"])
        _leave(store, "ended", Release(COMPLETE), listen=["topic"])
        running = _own(store, "running")
        _write(store, running, 1, listen=["topic"])
        assert store.broadcast("topic", b"x", "key", T0) == 2
        assert (_claim(store), store.peek({running: OWNER})) == (["waiting"], {running: 1})
        _write(store, running, 2, listen=["topic"])
        assert store.broadcast("topic", b"x", "key", T0) == 0
        assert store.broadcast("topic", b"y", "other key", T0) == 1
        assert [letter.payload for letter in _load(store, "running").letters] == [b"x", b"y"]

    def test_a_cancel_request_flags_a_run_that_has_not_ended(self, store: Store) -> None:
        owned = _own(store, "owned")
        _leave(store, "parked", Release(WAITING))
        _leave(store, "failed", Release(FAIL))
        states = [store.request_cancel(id, T0) for id in ("owned", "parked", "failed", "none")]
        assert states == [RUNNING, WAITING, FAIL, None]
        assert (_claim(store), _load(store, "failed").cancel_requested) == (["parked"], False)
        assert _write(store, owned, release=Release(WAITING, if_mail=0)) == Mail(1, True, [], T0)
        _write(store, owned, 2, release=Release(CANCEL, clear_cancel=True))
        assert [_load(store, id).cancel_requested for id in ("owned", "parked")] == [False, True]

    def test_held_runs_wake_unless_they_keep_crashing(self, store: Store) -> None:
        number = _own(store, "poison")
        _claim(store, T0 + LEASE, token="next")
        _write(store, number, token="next", progress=False, release=Release(HELD))
        _leave(store, "held", Release(HELD))
        _leave(store, "unserved", Release(HELD), "other")
        _leave(store, "waiting", Release(WAITING))
        store.wake_held(["flow"], 1, T0)
        assert _claim(store, flows={"flow": None, "other": None}) == ["held"]

    def test_find_filters_and_pages_newest_first(self, store: Store) -> None:
        states = [COMPLETE, WAITING, FAIL]
        runs = [(f"r{n}", "ab"[n % 2], states[n % 3]) for n in range(400)]
        numbers = store.commit([_create(id, flow, token=OWNER) for id, flow, _ in runs], T0)
        ends = {number: run[2] for number, run in zip(numbers, runs, strict=True) if isinstance(number, int)}
        store.commit([Write(number, OWNER, 1, b"", release=Release(end)) for number, end in ends.items()], T0)
        wanted: list[list[ExecuteState]] = [[], [FAIL], [COMPLETE, WAITING], [HELD]]
        for flow, among, prefix in (
            (f, s, p) for f in (None, "a") for s in wanted for p in ("", "r1", "r7", "R")
        ):
            passing = [
                id
                for id, own, state in reversed(runs)
                if flow in (None, own) and state in (among or states) and id.startswith(prefix)
            ]
            where = {"flow": flow, "states": among, "id_prefix": prefix}
            assert _find(store, limit=2, **where) == passing[:2]
            before = _load(store, passing[:2][-1]).summary.number if passing else 0
            assert _find(store, limit=50, before=before, **where) == passing[2:52]

    def test_counts_follow_every_change_of_state(self, store: Store) -> None:
        _add(store, "idle", "other")
        _add(store, "claimed")
        _leave(store, "done", Release(COMPLETE))
        _claim(store)
        assert store.counts() == {("other", IDLE): 1, ("flow", RUNNING): 1, ("flow", COMPLETE): 1}
        store.prune(T0 + 1)
        assert store.counts() == {("other", IDLE): 1, ("flow", RUNNING): 1}

    def test_prune_drops_ended_runs_and_old_history(self, store: Store) -> None:
        live, recent, old = (_own(store, id) for id in ("live", "recent", "old"))
        _write(store, live, 1, history=b"old")
        _write(store, live, 2, T0 + 20, history=b"new")
        _write(store, recent, now=T0 + 20, release=Release(COMPLETE))
        store.signal("old", "topic", b"", "key", T0)
        _write(store, old, rows={"key": b""}, history=b"", listen=["topic"], release=Release(FAIL))
        assert store.prune(T0 + 10) == 1
        assert (_find(store), store.history("live")) == (["recent", "live"], ([b"new"], b"v2"))
        assert _add(store, "old") > old
        assert (_load(store, "old").rows, store.history("old")) == ({}, ([], b"head"))
        assert store.signal("old", "topic", b"", "key", T0) is Delivery.ACCEPTED

    def test_an_outline_is_kept_once(self, store: Store) -> None:
        store.put_outline("digest", b"first")
        store.put_outline("digest", b"second")
        assert (store.outline("digest"), store.outline("other")) == (b"first", None)

    def test_no_time_given_means_the_database_s_own(self, store: Store) -> None:
        start = store.now()
        number = _add(store, "a", now=None)
        assert _claim(store, None, token=OWNER) == ["a"]
        store.signal("a", "topic", b"", "key", None)
        mail = _write(store, number, now=None, read_mail=True)
        summary = _load(store, "a").summary
        assert isinstance(mail, Mail) and summary.due_at is not None
        assert start <= summary.created_at <= mail.letters[0].sent_at <= mail.now <= store.now()
        assert summary.due_at >= start + LEASE

    def test_a_quiet_store_soon_reports_no_change(self, store: Store) -> None:
        assert not all(store.await_change(0.01) for _ in range(5))

    def test_a_closed_store_says_so(self, store: Store) -> None:
        number = _own(store, "a")
        store.close()
        store.close()
        for use in (lambda: store.summary("a"), lambda: _write(store, number), lambda: _claim(store)):
            try:
                use()
            except StoreError:
                continue
            raise AssertionError("A closed store went on working.")
