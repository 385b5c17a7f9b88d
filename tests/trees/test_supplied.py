"""What the host supplies and is never saved: subroutines from a function, and the user context."""

import asyncio
from dataclasses import dataclass

import pytest

from flowengine import Call, ExecuteState
from tests.trees.hosting import ACTIONS, BROKEN, LOG
from tests.trees.support import act, call, goto, tree

CALLER = tree(Root=act({"sub": call("Inner")}))


def inner(waits_at="ask"):
    return tree(
        Root=act({"held": "Reserve"}, goto("Wait")),
        Wait=act({waits_at: "Ask"}, goto("Last")),
        Last=act({"last": "Note"}),
    )


@pytest.fixture(params=["sync", "async", "gives an awaitable"])
def supplying(request):
    def supplying(source):
        async def find(name):
            await asyncio.sleep(0)
            return source

        return {"sync": lambda name: source, "async": find}.get(request.param, lambda name: find(name))

    return supplying


def test_undo_and_redo_after_a_restart(host, supplying):
    BROKEN.add("last")
    host.start(CALLER, subroutines=supplying(inner()))
    assert host.signal("ask").state is ExecuteState.FAIL
    BROKEN.clear()
    assert host.retry().status == "RanToCompletion"
    assert LOG == ["do held", "ask", "last", "undo held", "do held", "last"]


def test_a_worker_asks_on_its_own_loop(host):
    loops = []

    async def find(name):
        loops.append(asyncio.get_running_loop())
        return inner()

    async def cancel():
        with host.engine() as engine:
            await engine.cancel_async("run")
            await engine.work_async(until_idle=True)
        return asyncio.get_running_loop()

    host.start(CALLER, subroutines=find)
    loops.clear()
    assert {asyncio.run(cancel())} == set(loops)
    assert LOG[-1] == "undo held"


def test_an_edit_is_seen_by_check_and_holds_the_run(host, supplying):
    host.start(CALLER, subroutines=supplying(inner()))
    assert host.check() == []
    host.options["subroutines"] = supplying(inner(waits_at="renamed"))
    [reason] = host.check()
    held = host.signal("ask")
    assert "action 'ask' of node 'Wait' is gone" in reason
    assert (held.state, held.result.reason, LOG) == (ExecuteState.HELD, reason, ["do held", "ask"])


def test_going_to_one_of_its_nodes(host, supplying):
    host.start(CALLER, subroutines=supplying(inner()))
    assert (host.retry("Last").status, LOG) == ("RanToCompletion", ["do held", "ask", "last"])


class Client:
    def release(self, visit):
        LOG.append(f"released {visit.result}")


@dataclass
class Fleet:
    token: str
    client: Client

    def drain(self):
        return f"with a token of {len(self.token)}"


def drain(action):
    fleet = action.user_context
    return Call("drain", fleet.drain, undo=fleet.client.release)


def test_a_returned_step_may_use_the_user_context_which_stays_unsaved(host, tmp_path):
    host.url = tmp_path / "runs.db"
    source = tree(Root=act({"a": "Drain"}, goto("Wait")), Wait=act({"b": "Ask"}))
    host.start(source, actions=ACTIONS | {"Drain": drain}, user_context=Fleet("a-secret", Client()))
    assert not any(b"a-secret" in file.read_bytes() for file in tmp_path.glob("runs.db*"))
    with host.engine() as engine:
        engine.cancel("run")
    assert (host.work().status, LOG) == ("Cancelled", ["b", "released with a token of 8"])
