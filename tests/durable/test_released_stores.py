"""A store made by any released format opens, and each of its runs goes on from where it stood."""

import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from flowengine import Delivery, Engine, ExecuteState, Failure, TreeOutcome
from flowengine.testing import FakeClock
from tests.durable import released_flows
from tests.durable.released_flows import FLOWS, Line

STORES = {path.stem: path for path in sorted(Path(__file__).with_name("stores").glob("*.db"))}


@pytest.fixture(params=["today", *STORES])
def path(request, tmp_path, monkeypatch):
    monkeypatch.setattr(released_flows, "healthy", [])
    if request.param == "today":
        released_flows.make(tmp_path / "runs.db")
    else:
        shutil.copy(STORES[request.param], tmp_path / "runs.db")
    monkeypatch.setattr(released_flows, "healthy", [True])
    monkeypatch.setattr(released_flows, "calls", [])
    return tmp_path / "runs.db"


def test_a_store_is_checked_in():
    assert "format_1" in STORES


def test_every_run_resumes_without_repeating_a_step(path):
    clock = FakeClock()
    with Engine(path, FLOWS, clock=clock) as engine:
        assert engine.check() == []
        assert engine.signal("signal", "go", key="early") is Delivery.DUPLICATE
        assert engine.broadcast("go", "yes") == 4
        engine.signal("each", "go pen")
        engine.signal("publish", "go 0", "no")
        engine.signal("publish", "go 1", "yes")
        clock.advance(days=2)
        engine.work(until_idle=True)
        runs = {name: engine.get(name) for name in engine.flows}
        history = [(attempt.attempt, attempt.error) for attempt in engine.history("back-off")]

    unusual = {name: run.state.name for name, run in runs.items() if run.state is not ExecuteState.COMPLETE}
    assert unusual == {"undo": "FAIL", "undoing": "FAIL", "cancelled": "CANCEL"}
    assert sorted(released_flows.calls) == [
        *("ask ink 1", "book", "count 2", "first", "flaky", "flaky", "mended", "pack pen", "refund"),
        *("ticked", "tidy", "undo BOOK", "undo BOOK", "woke"),
    ]
    assert runs["signal"].result == Line("pen", Decimal("1.25"))
    assert runs["any"].result == ("deadline", None)
    assert runs["back-off"].result == (2, True)
    assert history == [(1, "ConnectionError: no answer"), (2, None)]
    both = runs["parallel"].result
    assert (both["done"], both["go"], type(both["spare"])) == ((1, 2), "yes", Failure)
    assert [str(error) for error in runs["undoing"].exceptions] == ["refused"]
    assert runs["publish"].result == (["no", "yes"], True)
    assert TreeOutcome.of(runs["tree"]).node == "End"
    context = runs["each"].context
    assert context["first"] is context["lines"][0]
    assert ([line.packed for line in context["lines"]], context[7]) == ([True, True], {1, 2})
