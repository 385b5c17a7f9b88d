"""Finding a run."""

import pytest

from flowengine import Engine
from tests.ui.scenes import fulfil, hold, order, review
from tests.ui.support import Page


def listed(client, **query):
    return Page(client.get("/", params=query))


def test_an_empty_store_says_so(client):
    assert "No runs yet" in listed(client).text


def test_counts_filters_and_reasons(engine, client, store_url, clock):
    engine.execute(fulfil(outage=[True]), order(), id="failed")
    engine.execute(review("plan"), id="waiting")
    with Engine(store_url, [hold(engine, "held")], clock=clock) as deployed:
        deployed.signal("held", "confirm")
        deployed.work(until_idle=True)

    page = listed(client)
    assert page.run_ids == ["held", "waiting", "failed"]
    assert "All runs 3 Held 1 Failed 1 Waiting 1 Running 0" in page.text
    assert "charge ConnectionError: the card network did not answer" in page.text
    assert "at verdict" in page.text and "'confirm' of 'signup' is gone" in page.text
    assert Page(client.get(page.link("Failed"))).run_ids == ["failed"]
    of_flow = listed(client, flow="review")
    assert of_flow.run_ids == ["waiting"] and "All runs 1 Held 0" in of_flow.text
    assert "No runs match" in Page(client.get(of_flow.link("Held"))).text


def test_a_due_run_that_no_worker_takes_is_flagged(engine, client, clock):
    engine.start(fulfil(), order())
    assert "due now" in listed(client).text and "Overdue" not in listed(client).text
    clock.advance(minutes=1)
    assert "Overdue" in listed(client).text


@pytest.mark.parametrize("sort", ["", "oldest"])
@pytest.mark.parametrize(
    ("search", "on", "back"), [("", "Older", "Newer"), ("a-", "Lower ids", "Higher ids")]
)
def test_paging_keeps_the_filters_and_goes_both_ways(engine, client, store_url, sort, search, on, back):
    ids = [f"a-{n} &é" for n in range(120)]
    engine.start_many(fulfil(), {id: {} for id in ids})
    engine.start(review("plan"), id="a-5")
    ids, (on, back) = sorted(ids) if search else ids, (back, on) if sort else (on, back)
    pages = [listed(client, q=search, flow="fulfil", state="idle", order=sort)]
    while address := pages[-1].link(on):
        pages.append(Page(client.get(address)))
    assert [id for page in pages for id in page.run_ids] == (ids if sort else ids[::-1])

    second = Page(client.get(pages[2].link(back)))
    first = Page(client.get(second.link(back)))
    assert (first.run_ids, second.run_ids) == (pages[0].run_ids, pages[1].run_ids)
    assert first.link(back) is None and first.link(on) == pages[0].link(on)


def test_a_pasted_id_comes_first_whatever_the_filters(engine, client):
    engine.start_many(fulfil(), {id: {} for id in ["order-1", *(f"order-1{n}" for n in range(60))]})
    assert listed(client, q=" order-1\n").run_ids[:2] == ["order-1", "order-19"]
    assert listed(client, q="order-1", state="FAIL").run_ids == ["order-1"]


def test_a_search_has_no_wildcards(engine, client):
    engine.start_many(fulfil(), {"100%": {}, "1000": {}, "a_b": {}, "axb": {}})
    assert listed(client, q="100%").run_ids == ["100%"]
    assert listed(client, q="a_").run_ids == ["a_b"]
    assert listed(client, q="' OR 1=1 --").run_ids == []


@pytest.mark.parametrize(
    ("address", "status", "message"),
    [
        ("/?state=stuck", 400, "is not a state"),
        ("/?before=x", 400, "must be a whole number"),
        ("/?before=" + "9" * 30, 400, "must be a whole number"),
        ("/?before=1&after=1", 400, "not both"),
        ("/?q=%00", 400, "no NUL"),
        ("/run", 400, "lacks the id"),
        ("/run?id=nope", 404, "no run with the id 'nope'"),
        ("/run?id=%00", 404, "no NUL"),
        ("/attempts?id=nope", 404, "no run with the id"),
        ("/attempts?id=a&skip=-1", 400, "must be a whole number"),
        ("/value?id=a&at=[", 400, "not valid JSON"),
        ("/value?id=a&at=[[]]", 404, "no such value"),
        ('/value?id=a&at=["context","total",0]', 404, "no such value"),
        ("/static/app.py", 404, "Not found"),
        ("/elsewhere", 404, "Not found"),
    ],
)
def test_a_bad_address_gets_a_clear_page(engine, client, address, status, message):
    engine.start(fulfil(), order(), id="a")
    assert message in Page(client.get(address), status).text


def test_a_store_that_cannot_be_read_gets_a_clear_page(reader, client):
    reader.close()
    assert "The store is unavailable" in Page(client.get("/"), 503).text
