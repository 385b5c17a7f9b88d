"""What every store must do with signals and cancel requests."""

from concurrent.futures import ThreadPoolExecutor

from flowengine.core.state import CANCEL, COMPLETE, FAIL, HELD, RUNNING, WAITING
from flowengine.durable.store import (
    Delivery,
    Letter,
    Mail,
    Release,
    Store,
)
from flowengine.testing.store_contract.moves import OWNER, T0, claim, leave, load, own, write


class MailContract:
    def test_letters_wait_in_order_and_are_consumed_once(self, store: Store) -> None:
        number = own(store, "a")
        for index, key in enumerate("xyz"):
            assert store.signal("a", "topic", key.encode(), key, T0 + index) is Delivery.ACCEPTED
        first, second, third = load(store, "a").letters
        assert [(each.payload, each.sent_at) for each in (first, third)] == [(b"x", T0), (b"z", T0 + 2)]
        assert first.number < second.number < third.number
        mail = write(store, number, now=T0 + 9, consumed=[second.number], read_mail=True)
        assert mail == Mail(3, False, [first, third], T0 + 9)
        assert store.signal("a", "topic", b"again", "y", T0) is Delivery.DUPLICATE
        assert store.peek({number: OWNER}) == {number: 3}

    def test_a_signal_says_what_became_of_it(self, store: Store) -> None:
        for state in (COMPLETE, CANCEL, FAIL, HELD):
            leave(store, state.name, Release(state))
        ids = ["COMPLETE", "CANCEL", "FAIL", "HELD", "none"]
        outcomes = [Delivery.TOO_LATE] * 2 + [Delivery.ACCEPTED] * 2 + [None]
        assert [store.signal(id, "topic", b"", "key", T0) for id in ids] == outcomes
        assert (load(store, "COMPLETE").mail, store.next_due(["flow"])) == (0, None)

    def test_only_a_topic_listened_on_wakes_a_run(self, store: Store) -> None:
        number = own(store, "a")
        write(store, number, 1, listen=["dropped", "kept"])
        write(
            store, number, 2, unlisten=["dropped", "kept"], listen=["kept"], release=Release(WAITING, T0 + 99)
        )
        store.signal("a", "dropped", b"", "1", T0 + 1)
        assert store.next_due(["flow"]) == T0 + 99
        store.signal("a", "kept", b"", "2", T0 + 2)
        assert store.next_due(["flow"]) == T0 + 2
        assert store.broadcast("kept", b"", "3", T0) == 0

    def test_mail_that_came_meanwhile_stops_a_release(self, store: Store) -> None:
        number = own(store, "a")
        store.signal("a", "topic", b"x", "key", T0)
        for _ in range(2):
            mail = write(store, number, rows={"key": b""}, release=Release(WAITING, if_mail=0))
            assert mail == Mail(1, False, [Letter(1, "topic", b"x", T0)], T0)
        run = load(store, "a")
        assert (run.summary.state, run.head, run.rows) == (RUNNING, b"v1", {"key": b""})
        assert write(store, number, 2, release=Release(WAITING, if_mail=1)) is True

    def test_a_signal_racing_a_release_is_never_slept_through(self, store: Store) -> None:
        with ThreadPoolExecutor(1) as pool:
            for id in map(str, range(40)):
                number = own(store, id)
                sending = pool.submit(store.signal, id, "topic", b"", "key", T0)
                receipt = write(store, number, listen=["topic"], release=Release(WAITING, if_mail=0))
                assert sending.result() is Delivery.ACCEPTED
                assert claim(store) == ([id] if receipt is True else [])

    def test_a_broadcast_reaches_each_listener_once(self, store: Store) -> None:
        leave(store, "waiting", Release(WAITING), listen=["topic"])
        leave(store, "deaf", Release(WAITING), listen=["other"])
        leave(store, "ended", Release(COMPLETE), listen=["topic"])
        running = own(store, "running")
        write(store, running, 1, listen=["topic"])
        assert store.broadcast("topic", b"x", "key", T0) == 2
        assert (claim(store), store.peek({running: OWNER})) == (["waiting"], {running: 1})
        write(store, running, 2, listen=["topic"])
        assert store.broadcast("topic", b"x", "key", T0) == 0
        assert store.broadcast("topic", b"y", "other key", T0) == 1
        assert [letter.payload for letter in load(store, "running").letters] == [b"x", b"y"]

    def test_a_cancel_request_flags_a_run_that_has_not_ended(self, store: Store) -> None:
        owned = own(store, "owned")
        leave(store, "parked", Release(WAITING))
        leave(store, "failed", Release(FAIL))
        states = [store.request_cancel(id, T0) for id in ("owned", "parked", "failed", "none")]
        assert states == [RUNNING, WAITING, FAIL, None]
        assert (claim(store), load(store, "failed").cancel_requested) == (["parked"], False)
        assert write(store, owned, release=Release(WAITING, if_mail=0)) == Mail(1, True, [], T0)
        write(store, owned, 2, release=Release(CANCEL, clear_cancel=True))
        assert [load(store, id).cancel_requested for id in ("owned", "parked")] == [False, True]
