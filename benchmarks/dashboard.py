"""Each page of the dashboard, through its ASGI app: on a large store against a small one, and on large runs."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks._filled import FLOWS, filled_store
from benchmarks.harness import Side, case, compare
from flowengine import Call, Engine, ForEachStep, Signal, StaticFlowService

SMALL, LARGE = 1_000, 1_000_000


def _fetching(engine: Engine, address: str, says: str, **options) -> Side:
    """A side that gives the response's status, and whether the page has that text."""
    from flowengine.ui import create_app

    app = create_app(engine)
    path, _, query = address.partition("?")
    scope = {"type": "http", "method": "GET", "scheme": "http", "path": path, "query_string": query.encode()}
    scope |= {"headers": [(b"host", b"localhost")], "client": ("127.0.0.1", 1)}

    async def fetch():
        messages = []

        async def send(message):
            messages.append(message)

        await app(dict(scope), None, send)
        return messages[0]["status"], says.encode() in messages[1]["body"]

    return Side(fetch, **options)


def _pages(engine: Engine, runs: int) -> dict[str, tuple[str, str]]:
    """The address of each page, and a text that it must hold. Both stores give pages of the same length."""
    [waiting] = engine.list(state="WAITING", before=runs // 2, limit=1)
    [failed] = engine.list(state="FAIL", before=runs // 2, limit=1)
    tenth = f"run-{runs // 2}"[:-2]  # as the start of an id, it matches a hundred-odd runs in either store
    return {
        "newest runs": ("/", f"run-{runs - 1}<"),
        "a page half-way": (f"/?before={runs // 2}", f"run-{runs // 2 - 2}<"),
        "failed runs": ("/?state=FAIL", "the card was declined"),
        "oldest waiting runs of a flow": (f"/?state=WAITING&flow={FLOWS[0]}&order=oldest", "approval"),
        "a state with no runs": ("/?state=HELD", "No runs match"),
        "search for one id": (f"/?q={waiting.id}", f"{waiting.id}<"),
        "search with 111 matches": (f"/?q={tenth}", f">{tenth}<"),
        "search that matches all": ("/?q=run-", "run-999"),
        "search that matches a ninth": ("/?q=run-1", "run-199"),
        "search among waiting runs": ("/?q=run-&state=WAITING", "run-99"),
        "a waiting run": (f"/run?id={waiting.id}", "Waiting for a signal"),
        "a failed run": (f"/run?id={failed.id}", "the card was declined"),
        "attempts": (f"/attempts?id={failed.id}", "the card was declined"),
        "a value": (f"/value?id={waiting.id}", "R-1042"),
    }


@case
def pages():
    with ExitStack() as stack:
        large, small = (stack.enter_context(Engine(filled_store(n), create=False)) for n in (LARGE, SMALL))
        small_pages = _pages(small, SMALL)
        for name, page in _pages(large, LARGE).items():
            ours = _fetching(large, *page, repeat=10)
            floor = _fetching(small, *small_pages[name], repeat=10, name=f"{SMALL:,} runs", within=2)
            yield from compare(f"dashboard, {LARGE:,} runs: {name}", ours, floor, expect=(200, True))


@case
def large_runs():
    block = ForEachStep("items", lambda _: range(10_000), lambda item: Call("item", abs, item), limit=64)
    rows = [{"number": number, "name": f"row {number}"} for number in range(50_000)]
    with tempfile.TemporaryDirectory() as folder, Engine(Path(folder, "runs.db")) as engine:
        engine.execute(StaticFlowService(block, Signal("go"), name="block"), {}, id="block")
        engine.execute(StaticFlowService(Signal("go"), name="rows"), {"rows": rows}, id="rows")
        for title, address, says in (
            ("a run with a 10,000-item block", "/run?id=block", "10,000 complete"),
            ("its latest attempts", "/attempts?id=block", "Earlier"),
            ("a run with 50,000 rows in its context", "/run?id=rows", "row 1"),
        ):
            yield from compare(f"dashboard: {title}", _fetching(engine, address, says), expect=(200, True))
