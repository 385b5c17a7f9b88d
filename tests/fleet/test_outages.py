"""A store that goes away for longer than a lease."""

from flowengine import Engine, ExecuteState, StaticFlowService, StaticFlowStep, StoreUnavailable
from flowengine.durable.stores.sqlite import SqliteStore
from tests.fleet.jobs import wait_until
from tests.fleet.support import Gate, workers
from tests.stores.support import sql


class Unreliable(SqliteStore):
    """Counts the times that a worker looked for due runs, and those that it could not."""

    is_down = False
    looks = failed_looks = 0

    def _check_usable(self):
        if self.is_down:
            raise StoreUnavailable("down")

    def next_due(self, flows):
        self.failed_looks += self.is_down
        due = super().next_due(flows)
        self.looks += 1
        return due


def test_a_worker_that_is_back_first_leaves_the_others_time_to_renew(sqlite_url, clock):
    def ownership():
        return sql(sqlite_url, "SELECT token, due_at FROM flowengine.runs")[0]

    gate = Gate()
    flow = StaticFlowService(StaticFlowStep("long", gate.step), name="long")
    owner, rival = Unreliable(sqlite_url), Unreliable(sqlite_url)
    with Engine(sqlite_url, clock=clock) as client, workers(1, owner, [flow], clock=clock):
        client.start(flow)
        wait_until(lambda: gate.inside)
        token, lease_end = ownership()
        with workers(1, rival, [flow], clock=clock):
            wait_until(lambda: rival.looks)
            owner.is_down = rival.is_down = True
            wait_until(lambda: rival.failed_looks and owner.failed_looks)
            clock.advance(minutes=5)
            rival.looks, rival.is_down = 0, False
            wait_until(lambda: rival.looks)
            owner.is_down = False
            wait_until(lambda: ownership()[1] > lease_end)
            owner_afterwards, _ = ownership()
            gate.opened.set()
            wait_until(lambda: client.counts() == {ExecuteState.COMPLETE: 1})
    assert owner_afterwards == token
