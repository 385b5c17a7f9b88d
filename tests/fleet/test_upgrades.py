"""Old and new workers on one store, as in a rolling upgrade."""

from flowengine import Engine, ExecuteState, Signal, StaticFlowService, StaticFlowStep


def order_flow(ran, *added):
    return StaticFlowService(StaticFlowStep("charge", ran.append), *added, Signal("shipped"), name="order")


def test_an_old_worker_holds_a_run_at_a_new_step_until_a_new_worker_starts(store_url):
    ran = []
    with (
        Engine(store_url, [order_flow(ran)]) as old,
        Engine(store_url, [order_flow(ran, Signal("audit"))]) as new,
    ):
        new.execute("order", id="a")
        for topic in ("audit", "shipped"):
            new.signal("a", topic)
        old.work(until_idle=True)
        assert old.get("a").state is ExecuteState.HELD and "audit" in old.get("a").reason
        new.work(until_idle=True)
        assert (new.get("a").state, len(ran)) == (ExecuteState.COMPLETE, 1)
