"""What belongs to one call of a workflow: its arguments, options and handlers."""

from dataclasses import dataclass
from functools import partial

import pytest

from flowengine import (
    Call,
    DefinitionError,
    Engine,
    ExecuteState,
    ForEachStep,
    ParallelStep,
    Retry,
    Signal,
    Sleep,
    StepTimeout,
    workflow,
)
from flowengine.testing import execute_with_crashes


@workflow
def approval(doc):
    yield Signal("go")
    return doc


def states_a_day_later(engine, clock, *ids):
    clock.advance(days=1)
    engine.work(until_idle=True)
    return [engine.get(id).state.name for id in ids]


@pytest.mark.parametrize("how", ["execute", "start"])
def test_options_stay_with_their_own_run_in_any_process(how, engine, sqlite_url, clock):
    launch = getattr(engine, how)
    launch(approval(1), id="before")
    launch(approval(2).with_options(timeout=60, retry=Retry(on=KeyError)), id="hasty")
    launch(approval(3), id="after")
    with Engine(sqlite_url, flows=[approval], clock=clock) as other:
        other.work(until_idle=True)
        assert states_a_day_later(other, clock, "before", "hasty", "after") == ["WAITING", "FAIL", "WAITING"]
        assert isinstance(other.get("hasty").exceptions[0], StepTimeout)


def test_a_call_leaves_the_registered_options_and_handlers_in_force(sqlite_url, clock):
    registered, call, heard = approval.as_flow().with_options(timeout=60), approval(1), []
    registered.step_started += lambda event: heard.append("flow")
    call.step_started += lambda event: heard.append("call")
    with Engine(sqlite_url, flows=[registered], clock=clock) as engine:
        engine.execute(call, id="first")
        engine.execute(approval, {"doc": 2}, id="second")
        assert heard == ["flow", "call", "flow"]
        assert states_a_day_later(engine, clock, "first", "second") == ["FAIL", "FAIL"]


@pytest.mark.parametrize("options", [{"when": bool}, {"retry": Retry(on=lambda error: True)}])
def test_an_option_that_holds_code_is_refused(options, engine):
    with pytest.raises(DefinitionError, match=r"holds code.*@workflow\("):
        engine.start(approval(1).with_options(**options))
    assert not engine.list()


@dataclass
class Order:
    number: int

    @workflow
    def ship(self):
        yield Call("pack", abs, 1)
        return self.number


def test_each_run_of_a_method_keeps_its_own_object(engine):
    ids = [engine.start(Order(number).ship).id for number in range(2)]
    engine.work(until_idle=True)
    assert [engine.get(id).result for id in ids] == [0, 1]


def test_the_arguments_are_in_the_context_however_it_runs(run):
    @workflow
    def job(numbers):
        return (yield ForEachStep("each", "numbers", partial(Call, "abs", abs)))

    result = run(job([-1, -2])).raise_for_state()
    assert (result.result, dict(result.context)) == ([1, 2], {"numbers": [-1, -2]})


@workflow
def mark(row):
    yield Sleep("nap", 60)
    row["done"] = True


@workflow
def mark_all():
    rows = {name: {} for name in "abc"}
    yield ForEachStep("each", rows.values(), mark, limit=2)
    return rows


def test_for_each_goes_over_a_local(run):
    expected = {name: {"done": True} for name in "abc"}
    assert run(mark_all()).raise_for_state().result == expected
    assert execute_with_crashes(mark_all()).result == expected


@workflow
def tally(name, totals, waits):
    for turn in range(3):
        totals["sum"] += 1
        totals["log"].append((name, turn))
        yield Call("work", abs, turn)
        totals[name] = totals.get(name, 0) + 1
        if waits:
            yield Sleep("nap", 60)


@workflow
def side_by_side(kind, waits):
    totals = {"sum": 0, "log": []}
    if kind == "parallel":
        yield ParallelStep("all", *(tally(name, totals, waits).with_options(name=name) for name in "abc"))
    else:
        yield ForEachStep("each", list("abc"), partial(tally, totals=totals, waits=waits), limit=3)
    return {**totals, "log": sorted(totals["log"])}


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("kind", ["parallel", "each"])
def test_nested_workflows_change_a_shared_argument_once_whatever_crashes(kind, waits):
    result = execute_with_crashes(side_by_side(kind, waits))
    assert result.state is ExecuteState.COMPLETE
    log = [(name, turn) for name in "abc" for turn in range(3)]
    assert result.result == {"sum": 9, "log": log, "a": 3, "b": 3, "c": 3}


def test_a_workflow_that_handles_a_flows_failure_has_its_own_arguments(run):
    @workflow
    def handler(number):
        yield Sleep("nap", 60)
        return number

    @workflow(on_error=handler(2))
    def job(number):
        yield Call("parse", int, "x")

    result = run(job(1)).raise_for_state()
    assert (result.result, dict(result.context)) == (2, {"number": 1})


class Desk:
    @workflow
    def review(self):
        yield Signal("go")
        return self


def test_a_run_whose_service_is_not_supplied_says_how_to(engine, sqlite_url):
    engine.execute(Desk().review())
    with Engine(sqlite_url, flows=[Desk.review]) as other:
        (problem,) = other.check()
    assert "flows=[desk.review]" in problem.reason
