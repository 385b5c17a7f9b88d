"""Who is answered. Other callers and sites are only ever named in a request; none is contacted."""

import asyncio
import re
import signal
import socket
import subprocess
import sys
import time

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from flowengine import DefinitionError, FlowError
from flowengine.ui import create_app, serve
from tests.ui.scenes import fulfil, order
from tests.ui.support import Page, post, serving

TOKEN = "correct-horse-é"
PAGES = ["/", "/run?id=a", "/attempts?id=a", "/value?id=a"]


@pytest.fixture(autouse=True)
def waiting(engine):
    engine.execute(fulfil(), order(), id="a")


def status_for(app, caller, address="http://localhost/", **headers):
    """Calls the app in this process, as a server would for that caller."""

    async def ask():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app, client=caller)) as client:
            return (await client.get(address, headers=headers)).status_code

    return asyncio.run(ask())


def test_only_a_loopback_name_is_answered(client):
    for host in ("localhost:1", "LOCALHOST", "127.0.0.1", "[::1]:80", "flows.localhost"):
        assert client.get("/", headers={"host": host}).status_code == 200
    for host in ("example.test", "localhost.example.test", "127.0.0.1.example.test", "x@localhost", "[", ""):
        assert {client.get(page, headers={"host": host}).status_code for page in PAGES} == {403}


def test_by_default_no_other_machine_is_answered_even_through_a_proxy(reader, client):
    app = create_app(reader)
    assert status_for(app, ("::ffff:127.0.0.1", 1)) == status_for(app, ("::1", 1)) == 200
    assert status_for(app, ("192.0.2.7", 1)) == status_for(app, None) == 403
    for header in ("x-forwarded-for", "forwarded", "x-real-ip"):
        assert client.get("/", headers={header: "127.0.0.1"}).status_code == 403
    with socket.create_connection((client.base_url.host, client.base_url.port)) as like_nginx:
        like_nginx.sendall(b"GET / HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        assert b" 403 " in like_nginx.recv(100)


def test_an_application_can_test_its_mounted_dashboard(reader, client):
    app = FastAPI()
    app.mount("/flows", create_app(reader))
    assert Page(TestClient(app).get("/flows/")).run_ids == ["a"]
    assert client.get("/", headers={"host": "testserver"}).status_code == 403
    assert TestClient(app).get("/flows/", headers={"host": "example.test"}).status_code == 403


def test_another_sites_form_or_script_is_refused(engine, client):
    own = str(client.base_url)
    for headers in (
        {"origin": "http://example.test"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": f"{own}.example.test"},
        {"origin": own, "sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site"},
    ):
        assert client.post("/cancel?id=a", headers=headers).status_code == 403
    assert not engine.inspect("a").cancel_requested
    assert client.get("/", headers={"origin": "http://example.test"}).status_code == 403
    assert client.get("/", headers={"sec-fetch-site": "cross-site"}).status_code == 200  # a link
    assert client.post("/cancel?id=a", headers={"origin": own}).status_code == 200


def test_pages_are_neither_framed_nor_cached(client):
    for page in (*PAGES, "/missing"):
        headers = client.get(page).headers
        assert "frame-ancestors 'none'" in headers["content-security-policy"]
        assert headers["cache-control"] == "no-store"


def test_a_token_guards_every_page_and_form(engine, reader):
    with serving(create_app(reader, token=TOKEN)) as client:
        for page in (*PAGES, "/static/%2e%2e/run?id=a"):
            response = client.get(page)
            assert response.status_code in (401, 404) and "fulfil" not in response.text
        for action in ("signal", "cancel", "retry"):
            assert post(client, action, "a", topic="approval", from_step="ship").status_code == 401
        assert client.get("/", headers={"authorization": "Bearer wrong"}).status_code == 401
        assert client.get("/", headers={"authorization": f"Bearer {TOKEN}".encode()}).status_code == 200
        assert "not the token" in Page(client.post("/sign-in", data={"token": "wrong"}), 401).text
    assert not engine.inspect("a").cancel_requested and not engine.inspect("a").signals


def test_signing_in_leads_to_the_page_asked_for_and_lasts_half_a_day(reader, monkeypatch):
    with serving(create_app(reader, token=TOKEN)) as client:
        [wanted] = Page(client.get("/run?id=a"), 401).all("input", name="next")
        response = client.post("/sign-in", data={"token": f"{TOKEN}\n", "next": wanted["value"]})
        assert "Waiting for a signal" in Page(response).text
        cookie = response.history[0].headers["set-cookie"]
        assert "HttpOnly" in cookie and "horse" not in cookie
        for elsewhere in ("/example.test", "//example.test", "\\example.test", "http://example.test"):
            response = client.post(
                "/sign-in", data={"token": TOKEN, "next": elsewhere}, follow_redirects=False
            )
            assert response.headers["location"] == "/"

        session = {"cookie": cookie.partition(";")[0]}
        prolonged = {"cookie": session["cookie"].replace("=", "=9", 1)}
        assert client.get("/", headers=session).status_code == 200
        assert client.get("/", headers=prolonged).status_code == 401
        later = time.time() + 13 * 3600
        monkeypatch.setattr(time, "time", lambda: later)
        assert client.get("/", headers=session).status_code == 401


def test_with_a_token_any_machine_may_ask(reader):
    app = create_app(reader, token="secret")
    assert status_for(app, ("192.0.2.7", 1), "http://ops.test/", authorization="Bearer secret") == 200


def is_staff(request):
    return request.headers.get("user") == "staff"


async def is_staff_async(request):
    return is_staff(request)


@pytest.mark.parametrize("authorize", [is_staff, is_staff_async])
def test_the_application_may_decide_who_is_let_in(reader, authorize):
    app = create_app(reader, authorize=authorize)
    assert status_for(app, ("192.0.2.7", 1), "http://ops.test/", user="staff") == 200
    assert status_for(app, ("127.0.0.1", 1), user="guest") == 403


@pytest.mark.parametrize("token", [None, TOKEN])
@pytest.mark.parametrize("prefix", ["/ops/flows", "/run", "/fl ows"])
def test_mounted_under_a_prefix_every_address_stays_under_it(engine, reader, prefix, token):
    app = FastAPI()
    app.mount(prefix, create_app(reader, token=token))
    with serving(app) as client:
        if token:
            [form] = Page(client.get(f"{prefix}/"), 401).all("form")
            client.post(form["action"], data={"token": token})
        assert Page(client.get(prefix)).run_ids == ["a"]
        page = Page(client.get(f"{prefix}/run?id=a"))
        addresses = {one[name] for one in page.elements for name in ("href", "src") if name in one}
        assert all(address.startswith(prefix.replace(" ", "%20") + "/") for address in addresses)
        assert {client.get(address).status_code for address in addresses} == {200}
        assert "Cancel requested." in Page(client.post(page.all("form", id="cancel")[0]["action"])).text


def test_wrong_arguments_are_refused_before_anything_listens(reader, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it tried to listen"))
    for host in ("0.0.0.0", "::", "", "192.0.2.7", "example.test"):
        with pytest.raises(DefinitionError, match="without a token"):
            serve(reader, host)
    for token in ("", " ", b"bytes"):
        with pytest.raises(DefinitionError, match="token must be"):
            serve(reader, "0.0.0.0", token=token)
    with pytest.raises(DefinitionError, match="needs an Engine"):
        create_app("runs.db")
    with pytest.raises(DefinitionError, match="function of the request"):
        create_app(reader, authorize=True)


def test_a_port_that_cannot_be_used_is_one_line(reader, client):
    with pytest.raises(FlowError, match=r"cannot listen on '127.0.0.1', port \d+: Address already in use$"):
        serve(reader, port=client.base_url.port)
    with pytest.raises(FlowError, match="port 70000"):
        serve(reader, port=70000)


def test_serve_needs_only_the_store_and_stops_quietly(store):
    code = "import sys, flowengine.ui; flowengine.ui.serve(flowengine.Engine(sys.argv[1]), port=0)"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code, store], **pipes) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
            page = Page(httpx.get(f"{address}run?id=a", trust_env=False, timeout=60))
        finally:
            server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.communicate(timeout=60)[1] and server.returncode == 0
    assert '"$type": "tests.ui.scenes.Customer", "name": "Acme Ltd"' in page.text
