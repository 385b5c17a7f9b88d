"""Signalling, cancelling and retrying through the forms."""

import pytest

from flowengine import Engine, ExecuteState, Signal, workflow
from flowengine.ui import create_app
from tests.ui.scenes import fulfil, hold, order
from tests.ui.support import Page, post, run_page, serving


def worked(engine, id="a"):
    engine.work(until_idle=True)
    return engine.get(id)


@pytest.fixture
def waiting(engine):
    engine.execute(fulfil(), order(), id="a")


def test_a_signal_resumes_the_run(engine, client, waiting, store_url):
    assert run_page(client, "a").all("input", name="topic")[0]["value"] == "approval"
    assert "Signal sent." in Page(post(client, "signal", "a", topic="approval", payload='{"ok": true}')).text
    assert worked(engine).context["approval"] == {"ok": True}
    assert "has ended" in Page(post(client, "signal", "a", topic="approval"), 409).text


@pytest.mark.parametrize(
    ("payload", "value"), [("", None), (" \r\n", None), ('\ufeff{\r\n "é": [1.5]\r\n}\r\n', {"é": [1.5]})]
)
def test_a_payload_may_be_empty_or_pasted_from_a_file(engine, client, waiting, payload, value):
    Page(post(client, "signal", "a", topic=" approval ", payload=payload))
    assert worked(engine).context["approval"] == value


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        ("yes", "Text goes in double quotes"),
        ("{'ok': true}</textarea>", "line 1, column 2"),
        ("NaN", "not a finite number"),
        ("1e999", "not a finite number"),
        ('{"ok": true, "ok": false}', "given twice"),
        ("[" * 100_000, "nested too deeply"),
        ("9" * 5_000, "not valid JSON"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_payload_is_refused_and_stays_in_the_form(engine, client, waiting, payload, message):
    page = Page(post(client, "signal", "a", topic="approval", payload=payload), 400)
    assert message in page.text and page.all("textarea", name="payload")[0]["text"] == payload
    assert engine.inspect("a").signals == ()


def test_a_bad_request_sends_nothing(engine, client, waiting):
    assert "a topic" in Page(post(client, "signal", "a"), 400).text
    assert "1 to 500 bytes" in Page(post(client, "signal", "a", topic="x" * 501), 400).text
    assert "at most 4 MiB" in Page(post(client, "signal", "a", topic="t", payload="1" * 2**22), 413).text
    assert "urlencoded" in Page(client.post("/retry?id=a", json={"from_step": "ship"}), 415).text
    form = {"content-type": "application/x-www-form-urlencoded"}
    assert "UTF-8" in Page(client.post("/signal?id=a", content="topic=%ff", headers=form), 400).text
    assert "no run" in Page(post(client, "signal", "b", topic="approval"), 404).text
    assert engine.inspect("a").signals == ()


def test_a_form_sent_twice_signals_once_and_a_wrong_topic_is_pointed_out(engine, client, waiting):
    key = run_page(client, "a").all("input", name="key")[0]["value"]
    assert "not waiting on that topic" in Page(post(client, "signal", "a", topic="aproval", key=key)).text
    assert "not sent again" in Page(post(client, "signal", "a", topic="aproval", key=key)).text
    assert "Signal sent." in Page(post(client, "signal", "a", topic="approval", key=key)).text
    assert [signal.topic for signal in engine.inspect("a").signals] == ["aproval", "approval"]


def test_cancel(engine, client, waiting, store_url):
    page = Page(post(client, "cancel", "a"))
    assert "A cancel was requested" in page.text and not page.all("form", id="cancel")
    assert worked(engine).state is ExecuteState.CANCEL
    assert not run_page(client, "a").all("form", method="post")
    assert "already ended" in Page(post(client, "cancel", "a"), 409).text


def test_retry(engine, client, store_url):
    outage = [True]
    engine.execute(fulfil(outage), order(), id="a")
    outage.clear()
    assert "Retry requested." in Page(post(client, "retry", "a", from_step="")).text
    assert worked(engine).waiting_for == ("approval",)
    assert "is WAITING" in Page(post(client, "retry", "a"), 409).text
    Page(post(client, "retry", "a", from_step="ship"))
    assert worked(engine).state is ExecuteState.COMPLETE


def test_a_held_run_is_moved_to_a_step_of_the_new_code_even_after_a_slip(engine, client, store, clock):
    with Engine(store, [hold(engine, "a")], clock=clock) as deployed:
        deployed.signal("a", "confirm")
        deployed.work(until_idle=True)
        assert "Held at confirm" in run_page(client, "a").text
        Page(post(client, "retry", "a", from_step="confrimation"))
        assert worked(deployed).state is ExecuteState.HELD and "confrimation" in run_page(client, "a").text
        Page(post(client, "retry", "a", from_step="confirmation"))
        assert worked(deployed).waiting_for == ("confirmation",)


def test_a_misspelt_step_is_refused_unless_it_is_said_to_be_new(engine, client):
    engine.execute(fulfil(), order(), id="a")
    refused = Page(post(client, "retry", "a", from_step="shipp"), 409)
    assert "did you mean 'ship'?" in refused.text and refused.all("input", name="new_step")
    assert engine.info("a").state is ExecuteState.WAITING
    assert "Retry requested." in Page(post(client, "retry", "a", from_step="shipp", new_step="on")).text


@workflow
def bill(price):
    yield Signal("paid")
    return price


def test_retry_sets_a_workflows_locals(engine, client):
    engine.execute(bill(40), id="a")
    assert "JSON object" in Page(post(client, "retry", "a", from_step="paid", values="[1]"), 400).text
    Page(post(client, "retry", "a", from_step="paid", values='{"price": 45}'))
    engine.signal("a", "paid")
    assert worked(engine).result == 45


@pytest.mark.parametrize("action", ["signal", "cancel", "retry"])
def test_only_a_post_to_a_writable_dashboard_changes_a_run(engine, reader, client, waiting, action):
    before, fields = engine.inspect("a"), {"topic": "approval", "from_step": "ship"}
    for method in ("GET", "HEAD", "PUT"):
        assert client.request(method, f"/{action}", params={"id": "a", **fields}).status_code == 405
    with serving(create_app(reader, read_only=True)) as viewer:
        assert not run_page(viewer, "a").all("form", method="post")
        assert "read-only" in Page(post(viewer, action, "a", **fields), 403).text
    after = engine.inspect("a")
    assert (after.info, after.signals, after.cancel_requested) == (before.info, (), False)
