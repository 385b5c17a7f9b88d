"""The dashboard in headless Chromium. Without one these tests skip, or fail if FLOWENGINE_TEST_REQUIRE=1."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from starlette.responses import HTMLResponse

from flowengine import ExecuteState
from flowengine.ui import create_app
from tests.databases import unavailable
from tests.ui.scenes import HOSTILE, batch, fulfil, hostile, order, repair, review
from tests.ui.support import serving

# Chromium is to reach nothing but the test's own server.
FLAGS = ["--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")  # no wider, since Playwright leaves an event loop running on this thread
def browser():
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        unavailable("playwright is not installed")
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        unavailable("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def page(browser, client):
    """Fails the test on a script error, a breach of the page's own policy, or a request to another origin."""
    home, problems = str(client.base_url), []
    with browser.new_context(base_url=home) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.on("request", lambda request: request.url.startswith(home) or problems.append(request.url))
        yield page
    assert problems == []


def aside(call, *arguments, **options):
    """Drives flows off the thread of Playwright's event loop."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call, *arguments, **options).result()


def sees(page, selector, text):
    page.locator(selector, has_text=text).wait_for()


def test_an_operator_finds_a_failed_run_retries_it_and_approves_it(engine, page):
    outage = []
    flow = fulfil(outage)
    aside(engine.execute, flow, order(), id="fine")
    outage.append(True)
    aside(engine.execute, flow, order(), id="stuck")
    outage.clear()

    page.goto("/")
    page.get_by_role("link", name="Failed 1").click()
    page.get_by_role("link", name="stuck").click()
    sees(page, "#why pre", "raise ConnectionError")
    page.get_by_role("button", name="Retry the run").click()
    sees(page, ".notice", "Retry requested")
    aside(engine.work, until_idle=True)

    sees(page, "#why", "Waiting for a signal")  # from here on, with no reload
    sees(page, ".fe-waiting", "approval")
    page.get_by_label("Payload").fill('{"ok": true}')
    page.get_by_role("button", name="Send the signal").dblclick()
    sees(page, "#why", "Due now")
    assert len(engine.inspect("stuck").signals) == 1
    aside(engine.work, until_idle=True)
    sees(page, "#heading", "Complete")
    assert engine.get("stuck").context["approval"] == {"ok": True}
    assert page.title().startswith("stuck · Complete") and page.url.endswith("/run?id=stuck")


def test_the_list_follows_the_store_and_says_when_it_cannot(engine, reader, page, clock):
    page.goto("/")
    sees(page, "#runs", "No runs yet")
    engine.start(fulfil(), order(), id="new")
    clock.advance(minutes=5)
    sees(page, "#runs", "Overdue due 5 min ago")
    sees(page, "#counts", "Idle 1")
    reader.close()
    sees(page, "#connection", "Store unavailable")


def test_an_update_keeps_what_is_typed_and_what_is_open(engine, page):
    aside(engine.execute, review("plan " * 50), id="a")
    page.goto("/run?id=a")
    page.locator("#context summary").click()
    page.get_by_label("Payload").fill('{"half')
    page.locator("h1").click()
    engine.signal("a", "verdict-1", {"ok": False, "comment": "too long"})
    aside(engine.work, until_idle=True)
    sees(page, "#values", 'comments ["too long"]')
    assert page.get_by_label("Payload").input_value() == '{"half'
    assert page.locator("#context pre").is_visible()


def test_hostile_names_stay_text_and_still_work_in_every_form(engine, page):
    aside(engine.execute, hostile(), {HOSTILE: HOSTILE, "other": 1}, id=HOSTILE)
    engine.start(fulfil(), order())
    page.goto("/")
    with page.expect_navigation():
        page.get_by_label("Flow").select_option(index=1)
    page.locator(".runs a").click()
    sees(page, "h1", "onerror=")
    page.get_by_role("link", name="All attempts").click()
    with page.expect_navigation():
        page.get_by_label("Outcome").select_option("failed")
    sees(page, ".error summary", "ValueError: <img")
    page.locator(".crumbs a").last.click()
    page.get_by_role("button", name="Send the signal").click()
    sees(page, ".notice", "Signal sent.")
    assert page.locator("main img").count() == 0 and page.title() != "hacked"
    aside(engine.work, until_idle=True)
    assert engine.get(HOSTILE).state is ExecuteState.COMPLETE


def test_signing_in_and_cancelling_need_no_script(engine, reader, browser):
    aside(engine.execute, fulfil(), order(), id="a")
    with (
        serving(create_app(reader, token="secret")) as client,
        browser.new_context(java_script_enabled=False) as context,
    ):
        page = context.new_page()
        page.goto(f"{client.base_url}/run?id=a")
        page.get_by_label("Token").fill("secret")
        page.keyboard.press("Enter")
        page.get_by_text("Cancel", exact=True).click()
        page.get_by_role("button", name="Cancel the run").click()
        sees(page, ".notice", "Cancel requested")
    assert engine.inspect("a").cancel_requested


def test_a_form_on_another_origin_changes_nothing(engine, client, browser):
    async def other_site(scope, receive, send):
        form = f'<form method="post" action="{client.base_url}/cancel?id=a"><button>Win</button></form>'
        await HTMLResponse(form)(scope, receive, send)

    aside(engine.execute, fulfil(), order(), id="a")
    with serving(other_site) as other, browser.new_context() as context:
        page = context.new_page()
        page.goto(str(other.base_url))
        page.get_by_role("button").click()
        sees(page, "body", "came from another site")
    assert not engine.inspect("a").cancel_requested


def test_no_page_overflows_a_phone_and_each_follows_the_colour_scheme(engine, page):
    long_id = HOSTILE + "x" * 300
    aside(engine.execute, hostile(), {"k" * 300: "v" * 300}, id=long_id)
    aside(engine.execute, batch(bad={3}), {"count": 20}, id="batch")
    aside(engine.execute, repair(), {"hung": True, "cured": False}, id="tree")
    runs = [f"/{name}?{urlencode({'id': long_id})}" for name in ("run", "attempts", "value")]
    page.set_viewport_size({"width": 360, "height": 700})
    for address in ["/", *runs, "/run?id=batch", "/run?id=tree", "/run?id=" + "y" * 400]:
        page.goto(address)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360, address
        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("() => getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2
