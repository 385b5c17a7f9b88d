"""What every store must do with runs: keep, lease, list and prune them."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from flowengine.core.errors import StoreError
from flowengine.core.state import COMPLETE, FAIL, HELD, IDLE, RUNNING, WAITING, ExecuteState
from flowengine.durable.store import (
    Create,
    Delivery,
    Letter,
    Mail,
    Release,
    RunSummary,
    Store,
    StoredRun,
    Write,
)
from flowengine.testing.store_contract.moves import (
    LEASE,
    ODD_TEXT,
    OWNER,
    T0,
    add,
    claim,
    find,
    leave,
    load,
    new_run,
    own,
    write,
)


class RunContract:
    def test_a_new_store_is_empty(self, store: Store) -> None:
        assert (store.load("a"), store.summary("a"), store.history("a")) == (None, None, None)
        assert (find(store), store.counts(), store.next_due(["flow"]), claim(store)) == ([], {}, None, [])
        assert (store.commit([], None), store.peek({}), store.next_due([]), store.prune(T0)) == (
            [],
            {},
            None,
            0,
        )

    def test_a_created_run_reads_back(self, store: Store) -> None:
        now = T0 + 0.123456
        number = add(store, "a", rows={"key": b"\0\xff"}, priority=-3, now=now)
        summary = RunSummary("a", "flow", IDLE, now, now, now, -3, (), None, number)
        assert store.summary("a") == summary
        assert store.load("a") == StoredRun(
            summary, b"digest", "outline", b"head", {"key": b"\0\xff"}, 0, 0, 0, False, []
        )

    def test_a_taken_id_is_refused_but_a_repeat_is_not(self, store: Store) -> None:
        first, rival = new_run("a", rows={"mine": b"1"}), new_run("a", rows={"theirs": b"2"})
        number, refused = store.commit([first, rival], T0)
        assert refused is False
        assert store.commit([rival, first], T0) == [False, number]
        assert load(store, "a").rows == {"mine": b"1"}
        assert store.counts() == {("flow", IDLE): 1}

    def test_a_late_repeat_of_a_create_restores_nothing(self, store: Store) -> None:
        create = new_run("a", rows={"key": b"1"}, token=OWNER, lease=LEASE)
        store.commit([create], T0)
        write(store, load(store, "a").summary.number, rows={"key": None})
        store.commit([create], T0)
        assert (load(store, "a").rows, load(store, "a").head) == ({}, b"v1")

    def test_a_write_replaces_the_head_and_changes_rows(self, store: Store) -> None:
        number = own(store, "a", rows={"kept": b"1", "changed": b"2", "gone": b"3"})
        assert write(store, number, 1) is True
        assert (
            write(store, number, 2, rows={"changed": b"4", "gone": None, "new": b"", "never": None}) is True
        )
        run = load(store, "a")
        assert (run.head, run.version, run.rows) == (b"v2", 2, {"kept": b"1", "changed": b"4", "new": b""})

    def test_a_write_applies_once_and_in_order(self, store: Store) -> None:
        number = own(store, "a")
        for _ in range(2):
            assert write(store, number, 1, history=b"page") is True
        assert write(store, number, 1, head=b"other") is True
        assert write(store, number, 3) is False
        assert store.history("a") == ([b"page"], b"v1")

    def test_history_can_be_read_from_its_end(self, store: Store) -> None:
        number = own(store, "a")
        for version in (1, 2, 3):
            write(store, number, version, history=b"%d" % version)
        assert store.history("a", 2) == ([b"2", b"3"], b"v3")
        assert store.history("a", 4) == store.history("a") == ([b"1", b"2", b"3"], b"v3")

    def test_a_replaced_owner_changes_nothing(self, store: Store) -> None:
        number = own(store, "a", rows={"key": b"1"})
        store.signal("a", "topic", b"", "key", T0)
        assert claim(store, T0 + LEASE) == ["a"]
        before = store.load("a")
        everything: dict[str, Any] = {
            "rows": {"key": None, "new": b""},
            "history": b"",
            "consumed": [1],
            "listen": ["topic"],
        }
        assert write(store, number) is False
        assert write(store, number, release=Release(COMPLETE), read_mail=True, **everything) is False
        store.renew({number: OWNER}, 1000, T0 + LEASE)
        assert (store.load("a"), store.history("a"), store.peek({number: OWNER})) == (
            before,
            ([], b"head"),
            {},
        )
        assert store.broadcast("topic", b"", "other", T0) == 0

    def test_a_batch_gives_each_change_its_own_receipt(self, store: Store) -> None:
        a, b, c = (own(store, id) for id in "abc")
        changes: list[Create | Write] = [
            Write(c, OWNER, 1, b"", release=Release(COMPLETE)),
            new_run("a"),
            Write(b, "stale", 1, b""),
            Write(c + 1000, OWNER, 1, b""),
            Write(a, OWNER, 1, b"", read_mail=True),
            new_run("d"),
        ]
        receipts = store.commit(changes, T0)
        assert receipts == [
            True,
            False,
            False,
            False,
            Mail(0, False, [], T0),
            load(store, "d").summary.number,
        ]

    def test_a_release_ends_ownership_and_can_be_repeated(self, store: Store) -> None:
        number = own(store, "a")
        release = Release(WAITING, T0 + 5, ("x", "y"), "why")
        assert write(store, number, now=T0 + 1, release=release) is True
        assert store.summary("a") == RunSummary(
            "a", "flow", WAITING, T0, T0 + 1, T0 + 5, 0, ("x", "y"), "why", number
        )
        assert write(store, number, 2) is False
        assert claim(store, T0 + 5) == ["a"]
        assert write(store, number, now=T0 + 6, release=release) is True
        run = load(store, "a")
        assert (run.summary.state, run.summary.waiting_for, run.summary.reason) == (RUNNING, (), None)
        assert run.crashes == 0

    def test_any_text_and_any_bytes_come_back(self, store: Store) -> None:
        name = "quote'\" back\\slash :name %s $1 é😀"
        rows = {ODD_TEXT: bytes(range(256)) * 8000, secrets.token_hex(8000): b"long name", "": b""}
        leave(store, name, Release(HELD, None, (ODD_TEXT, ""), ODD_TEXT), name, rows=rows, listen=[name])
        assert store.signal(name, name, b"\0", ODD_TEXT + secrets.token_hex(8000), T0) is Delivery.ACCEPTED
        run = load(store, name)
        assert (run.rows, run.summary.waiting_for, run.summary.reason) == (rows, (ODD_TEXT, ""), ODD_TEXT)
        assert (run.summary.flow, run.letters) == (name, [Letter(1, name, b"\0", T0)])
        assert (find(store, flow=name, id_prefix=name[:-1]), find(store, id_prefix=ODD_TEXT)) == (
            [name],
            [],
        )

    def test_claims_go_by_priority_and_then_by_time(self, store: Store) -> None:
        add(store, "late", at=T0 - 1)
        add(store, "early", "other", at=T0 - 2)
        add(store, "low", at=T0 - 9, priority=-1)
        add(store, "high", priority=5)
        add(store, "future", at=T0 + 1, priority=9)
        add(store, "unserved", "third", priority=9)
        flows = {"flow": None, "other": None}
        assert store.next_due(flows) == T0 - 9
        assert claim(store, flows=flows, count=2) == ["high", "early"]
        assert claim(store, flows=flows) == ["late", "low"]
        assert store.next_due(flows) == T0 + 1

    def test_a_lease_runs_out_unless_it_is_renewed(self, store: Store) -> None:
        number = own(store, "a")
        store.renew({number: OWNER}, LEASE, T0 + 10)
        assert (claim(store, T0 + LEASE), store.next_due(["flow"])) == ([], T0 + 10 + LEASE)
        assert claim(store, T0 + 10 + LEASE, token="next") == ["a"]
        write(store, number, 1, token="next", progress=False)
        assert load(store, "a").crashes == 1
        write(store, number, 2, token="next")
        assert load(store, "a").crashes == 0

    def test_a_claim_by_id_takes_only_that_run(self, store: Store) -> None:
        add(store, "a")
        add(store, "b")
        leave(store, "failed", Release(FAIL))
        assert (claim(store, id="b"), claim(store, id="failed"), claim(store, id="none")) == (
            ["b"],
            [],
            [],
        )
        assert claim(store, id="failed", force=True, flows={"flow": 1}) == ["failed"]
        assert claim(store, id="b", force=True) == []
        assert claim(store, T0 + LEASE, id="b", force=True) == ["b"]

    def test_a_limit_counts_the_leases_of_all_claims(self, store: Store) -> None:
        numbers = {id: add(store, id, at=T0 - 9 + index) for index, id in enumerate("abcd")}
        add(store, "free", "other")
        flows = {"flow": 2, "other": None}
        assert claim(store, flows=flows, count=1, token=OWNER) == ["a"]
        assert claim(store, flows=flows) == ["b", "free"]
        assert (claim(store, flows=flows), claim(store, flows=flows, id="c")) == ([], [])
        write(store, numbers["a"], release=Release(COMPLETE))
        assert claim(store, flows=flows) == ["c"]
        assert sorted(claim(store, T0 + LEASE, flows={"flow": 2})) == ["b", "c"]

    def test_a_claim_by_id_respects_the_flows_the_time_and_the_limit(self, store: Store) -> None:
        own(store, "lapsing")
        add(store, "due")
        add(store, "later", at=T0 + 1)
        assert (claim(store, id="later"), claim(store, id="due", flows={"other": None})) == ([], [])
        assert claim(store, T0 + LEASE, id="due", flows={"flow": 1}) == []
        assert claim(store, T0 + LEASE, id="lapsing", flows={"flow": 1}) == ["lapsing"]
        assert claim(store, T0 + LEASE, id="due", flows={"flow": 2}) == ["due"]

    def test_rival_claims_never_share_a_run_or_pass_a_limit(self, store: Store) -> None:
        store.commit([new_run(f"{flow}{n}", flow) for flow in ("free", "limited") for n in range(60)], T0)
        flows = {"free": None, "limited": 7}
        with ThreadPoolExecutor(6) as pool:
            claims = pool.map(lambda _: claim(store, flows=flows, count=3), range(40))
            taken = [id for ids in claims for id in ids]
        taken += claim(store, flows=flows)
        assert len(taken) == len(set(taken)) == 67

    def test_held_runs_wake_unless_they_keep_crashing(self, store: Store) -> None:
        number = own(store, "poison")
        claim(store, T0 + LEASE, token="next")
        write(store, number, token="next", progress=False, release=Release(HELD))
        leave(store, "held", Release(HELD))
        leave(store, "unserved", Release(HELD), "other")
        leave(store, "waiting", Release(WAITING))
        store.wake_held(["flow"], 1, T0)
        assert claim(store, flows={"flow": None, "other": None}) == ["held"]

    def test_find_filters_and_pages_from_either_end(self, store: Store) -> None:
        states = [COMPLETE, WAITING, FAIL]
        runs = [(f"r{n}", "ab"[n % 2], states[n % 3]) for n in range(400)]
        numbers = store.commit([new_run(id, flow, token=OWNER) for id, flow, _ in runs], T0)
        ends = {number: run[2] for number, run in zip(numbers, runs, strict=True) if isinstance(number, int)}
        store.commit([Write(number, OWNER, 1, b"", release=Release(end)) for number, end in ends.items()], T0)
        wanted: list[list[ExecuteState]] = [[], [FAIL], [COMPLETE, WAITING], [HELD]]
        for flow, among, prefix in (
            (f, s, p) for f in (None, "a") for s in wanted for p in ("", "r1", "r7", "R")
        ):
            passing = [
                id
                for id, its_flow, state in (sorted(runs) if prefix else runs)
                if flow in (None, its_flow) and state in (among or states) and id.startswith(prefix)
            ]
            where = {"flow": flow, "states": among, "id_prefix": prefix}
            for side, start, ids in (
                ("before", None, passing[::-1]),
                ("after", "" if prefix else 0, passing),
            ):
                assert find(store, limit=2, **where, **{side: start}) == ids[:2]
                if ids:
                    last = load(store, ids[:2][-1]).summary
                    cursor = last.id if prefix else last.number
                    assert find(store, limit=50, **where, **{side: cursor}) == ids[2:52]

    def test_find_by_id_needs_no_run_at_its_cursor_and_reaches_a_rare_flow(self, store: Store) -> None:
        ids = sorted(f"r{mark}{n}" for mark in ("", "Z", "a", "é", "\uffff", "😀") for n in range(20))
        rare = [ids[0], ids[3], ids[60], ids[-4], ids[-1]]
        store.commit([new_run(id, "rare" if id in rare else "flow") for id in [*ids[1::2], *ids[::2]]], T0)
        assert find(store, id_prefix="r", after="rZ", limit=200) == ids[20:]
        assert find(store, id_prefix="r", before="s", limit=200) == ids[::-1]
        assert find(store, id_prefix="r", flow="rare", after="", limit=4) == rare[:4]
        assert find(store, id_prefix="r", flow="rare", limit=4) == rare[:0:-1]

    def test_counts_follow_every_change_of_state(self, store: Store) -> None:
        add(store, "idle", "other")
        add(store, "claimed")
        leave(store, "done", Release(COMPLETE))
        claim(store)
        assert store.counts() == {("other", IDLE): 1, ("flow", RUNNING): 1, ("flow", COMPLETE): 1}
        store.prune(T0 + 1)
        assert store.counts() == {("other", IDLE): 1, ("flow", RUNNING): 1}

    def test_prune_drops_ended_runs_and_old_history(self, store: Store) -> None:
        live, recent, old = (own(store, id) for id in ("live", "recent", "old"))
        write(store, live, 1, history=b"old")
        write(store, live, 2, T0 + 20, history=b"new")
        write(store, recent, now=T0 + 20, release=Release(COMPLETE))
        store.signal("old", "topic", b"", "key", T0)
        write(store, old, rows={"key": b""}, history=b"", listen=["topic"], release=Release(FAIL))
        assert store.prune(T0 + 10) == 1
        assert (find(store), store.history("live")) == (["recent", "live"], ([b"new"], b"v2"))
        assert add(store, "old") > old
        assert (load(store, "old").rows, store.history("old")) == ({}, ([], b"head"))
        assert store.signal("old", "topic", b"", "key", T0) is Delivery.ACCEPTED

    def test_an_outline_is_kept_once(self, store: Store) -> None:
        store.put_outline("digest", b"first")
        store.put_outline("digest", b"second")
        assert (store.outline("digest"), store.outline("other")) == (b"first", None)

    def test_no_time_given_means_the_database_s_own(self, store: Store) -> None:
        start = store.now()
        number = add(store, "a", now=None)
        assert claim(store, None, token=OWNER) == ["a"]
        store.signal("a", "topic", b"", "key", None)
        mail = write(store, number, now=None, read_mail=True)
        summary = load(store, "a").summary
        assert isinstance(mail, Mail) and summary.due_at is not None
        assert start <= summary.created_at <= mail.letters[0].sent_at <= mail.now <= store.now()
        assert summary.due_at >= start + LEASE

    def test_a_quiet_store_soon_reports_no_change(self, store: Store) -> None:
        assert not all(store.await_change(0.01) for _ in range(5))

    def test_a_closed_store_says_so(self, store: Store) -> None:
        number = own(store, "a")
        store.close()
        store.close()
        for use in (lambda: store.summary("a"), lambda: write(store, number), lambda: claim(store)):
            try:
                use()
            except StoreError:
                continue
            raise AssertionError("A closed store went on working.")
