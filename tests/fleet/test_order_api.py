"""The FastAPI sample, with its worker."""

import pytest

from tests.databases import unavailable
from tests.fleet.jobs import wait_until

LAMP = {"item": "lamp", "total": "240.00"}


@pytest.fixture
def shop(store_url, monkeypatch):
    """Starts a copy of the app for the length of a `with` block."""
    try:
        from fastapi.testclient import TestClient
    except ImportError:
        unavailable("FastAPI is not installed")
    from samples.order_api import app

    monkeypatch.setenv("FLOWENGINE_STORE", store_url)
    return lambda: TestClient(app)


def once(state, client, id):
    wait_until(lambda: client.get(f"/orders/{id}").json()["state"] == state)
    return client.get(f"/orders/{id}").json()


def test_an_order_waits_for_approval_across_a_restart(shop, capsys):
    with shop() as client:
        assert [client.put("/orders/17", json=LAMP).status_code for _ in range(2)] == [202, 202]
        assert once("WAITING", client, 17)["waiting_for"] == ["approval"]
    with shop() as client:
        answers = [client.post("/orders/17/approval", json={"approved": ok}).json() for ok in (True, False)]
        assert answers == [{"delivery": "ACCEPTED"}, {"delivery": "DUPLICATE"}]
        assert once("COMPLETE", client, 17)["result"] == "shipped"
    assert capsys.readouterr().out.count("Charged 240.00") == 1


def test_small_rejected_unknown_and_conflicting_orders(shop):
    with shop() as client:
        client.put("/orders/small", json={"item": "bulb", "total": 3})
        client.put("/orders/large", json=LAMP)
        client.post("/orders/large/approval", json={"approved": False})
        assert [once("COMPLETE", client, id)["result"] for id in ("small", "large")] == [
            "shipped",
            "rejected",
        ]
        refusals = [
            client.post("/orders/none/approval", json={"approved": True}),
            client.post("/orders/small/approval", json={"approved": True}),
            client.put("/orders/small", json=LAMP),
            client.put("/orders/a%00b", json=LAMP),
        ]
        assert [refusal.status_code for refusal in refusals] == [404, 409, 409, 422]
