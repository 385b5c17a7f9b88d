"""Code that changes while runs are stored."""

import sys
from dataclasses import make_dataclass

import pytest

from flowengine import ExecuteState, ForEachStep, ParallelStep, RunConflict, SequenceStep, Signal, Sleep
from flowengine.durable import Unloaded
from tests.durable.support import Cut, cut_off, fail, flow_of, raising, settled, step

COMPLETE, HELD, CANCEL, WAITING = (ExecuteState[name] for name in ("COMPLETE", "HELD", "CANCEL", "WAITING"))
HOMES = {
    "flow": flow_of,
    "sequence": lambda *steps: flow_of(SequenceStep("block", *steps)),
    "item": lambda *steps: flow_of(ForEachStep("each", lambda context: [0], lambda _: flow_of(*steps))),
}


@pytest.fixture(params=HOMES)
def spelt(request, log):
    """Makes a flow from letters. A capital waits for the signal "go"."""
    return lambda letters: HOMES[request.param](
        *(Signal(letter, "go") if letter.isupper() else log.step(letter) for letter in letters)
    )


def test_other_steps_may_be_added_removed_and_moved(reopen, spelt, log):
    edits = {
        "xabWcd": "cd",
        "abWxcdy": "xcdy",
        "Wd": "d",
        "aWbcd": "cd",
        "abcWd": "cd",
        "baWdc": "dc",
        "W": "",
    }
    for edit, rest in edits.items():
        reopen().execute(spelt("abWcd"), id=edit)
        log.clear()
        engine = reopen(spelt(edit))
        assert engine.check() == []
        engine.signal(edit, "go")
        assert (edit, settled(engine, edit).state, "".join(log)) == (edit, COMPLETE, rest)


def test_a_renamed_step_holds_the_run_until_a_worker_has_it_again(reopen, spelt, log):
    reopen().execute(spelt("aWb"), {"n": 1}, id="run")
    engine = reopen(spelt("aVb"))
    [problem] = engine.check()
    assert (problem.id, engine.get("run").state) == ("run", WAITING)
    engine.signal("run", "go")
    held = settled(engine)
    assert (held.state, held.reason, dict(held.context)) == (HELD, problem.reason, {"n": 1})
    assert "'W'" in held.reason and engine.wait("run", 0).state is HELD
    assert (settled(reopen(spelt("aWb"))).state, log) == (COMPLETE, ["a", "b"])


def test_a_held_run_can_be_moved_to_the_new_name(reopen, spelt, log):
    reopen().execute(spelt("aWb"), id="run")
    engine = reopen(spelt("aVb"))
    engine.signal("run", "go")
    assert settled(engine).state is HELD
    engine.retry("run", from_step="V")
    assert (settled(engine).state, log) == (COMPLETE, ["a", "b"])


@pytest.mark.parametrize("home", HOMES.values(), ids=HOMES)
@pytest.mark.parametrize("earlier", [[], ["a"]])
def test_renaming_the_step_that_was_cut_off_never_ends_the_run_in_silence(reopen, log, home, earlier):
    cut_off(reopen(), home(*map(step, earlier), step("ship", raising(Cut))))
    run = settled(reopen(home(*map(step, earlier), log.step("send"))))
    assert (run.state, log) in [(HELD, []), (COMPLETE, ["send"])]
    assert run.state is HELD or not earlier


def test_a_wrong_from_step_given_without_the_code_can_be_put_right(reopen, log):
    reopen().execute(flow_of(log.step("a"), step("b", fail), log.step("c")), id="run")
    flow = flow_of(log.step("a"), log.step("c"))
    reopen().retry("run", "b")
    assert "no step 'b'" in settled(reopen(flow)).reason
    reopen().retry("run", "c")
    assert (settled(reopen(flow)).state, log) == (COMPLETE, ["a", "c"])


def test_a_step_of_another_kind_under_the_same_name_holds_the_run(reopen, log):
    reopen().execute(flow_of(Signal("w")), id="run")
    engine = reopen(flow_of(log.step("w")))
    engine.signal("run", "w")
    assert ("kind 'wait'" in settled(engine).reason, log) == (True, [])


def test_a_parallel_block_runs_an_added_branch_and_misses_a_waiting_one(reopen, log):
    reopen().execute(flow_of(ParallelStep("p", log.step("a"), Signal("w"))), id="run")
    assert "'w'" in reopen(flow_of(ParallelStep("p", log.step("a")))).check()[0].reason
    engine = reopen(flow_of(ParallelStep("p", Signal("w"), log.step("b"))))
    engine.signal("run", "w")
    assert (set(settled(engine).result), log) == ({"a", "b", "w"}, ["a", "b"])


def test_a_wait_keeps_the_time_and_topic_that_it_began_with(reopen, clock):
    reopen().execute(flow_of(ParallelStep("p", Sleep("nap", 100), Signal("w", "old"))), id="run")
    engine = reopen(flow_of(ParallelStep("p", Sleep("nap", 9999), Signal("w", "new"))))
    engine.signal("run", "old")
    clock.advance(seconds=100)
    assert settled(engine).state is COMPLETE


@pytest.mark.parametrize("ending", ["FAIL", "CANCEL"])
@pytest.mark.parametrize("with_undo", [True, False])
def test_a_step_that_is_to_be_undone_holds_the_run_until_it_is_back(reopen, log, ending, with_undo):
    rest = Signal("w"), step("z", fail)
    reopen().execute(flow_of(log.undoable("a"), *rest), id="run")
    engine = reopen(flow_of(*rest))
    assert engine.check() == []
    engine.signal("run", "w") if ending == "FAIL" else engine.cancel("run")
    held = settled(engine)
    assert "'a'" in held.reason and [problem.reason for problem in engine.check()] == [held.reason]
    run = settled(reopen(flow_of(log.undoable("a") if with_undo else step("a"), *rest)))
    assert (run.state.name, log) == (ending, ["a", "undo a"] if with_undo else ["a"])


def test_a_retired_step_still_serves_the_runs_that_reached_it(reopen, log):
    reopen().execute(flow_of(log.undoable("a"), Signal("w"), step("z", fail)), id="run")
    retired = {"when": lambda context: False}
    engine = reopen(flow_of(log.undoable("a", **retired), Signal("w", into="w", **retired), step("z", fail)))
    engine.signal("run", "w", "yes")
    assert (settled(engine).context["w"], log) == ("yes", ["a", "undo a"])


def test_a_held_run_can_be_cancelled_and_is_undone(reopen, log):
    reopen().execute(flow_of(log.undoable("a"), Signal("w")), id="run")
    engine = reopen(flow_of(log.undoable("a"), Signal("v")))
    engine.signal("run", "w")
    assert settled(engine).state is HELD
    engine.cancel("run")
    assert (settled(engine).state, log) == (CANCEL, ["a", "undo a"])


def test_check_names_runs_whose_flow_is_gone_and_ignores_finished_ones(reopen):
    reopen().execute(flow_of(Signal("w")), id="run")
    reopen().execute(flow_of(step("a"), name="done"))
    assert [(one.id, one.reason) for one in reopen().check()] == [
        ("run", "no flow named 'flow' is registered")
    ]


@pytest.fixture
def define(monkeypatch):
    """Makes this module's class `Parcel`, as one version of the code has it."""

    def define(*fields):
        parcel = make_dataclass("Parcel", fields)
        parcel.__module__ = __name__
        monkeypatch.setattr(sys.modules[__name__], "Parcel", parcel, raising=False)
        return parcel

    return define


@pytest.mark.parametrize("place", ["context", "signal"])
def test_a_missing_class_holds_the_run_and_a_new_field_takes_its_default(reopen, define, place):
    flow, parcel = flow_of(Signal("w", into="signal")), define("weight")(2)
    engine = reopen(flow)
    engine.execute(flow, {"context": parcel if place == "context" else None}, id="run")
    engine.signal("run", "w", parcel if place == "signal" else None)
    type(parcel).__qualname__ = "Gone"
    sys.modules[__name__].Parcel = None
    engine = reopen(flow)
    assert "Parcel" in engine.check()[0].reason
    assert "Parcel" in settled(engine).reason
    detail = engine.inspect("run")
    unloaded = detail.result.context["context"] or detail.signals[0].payload
    assert (type(unloaded), unloaded.fields) == (Unloaded, {"weight": 2})
    newer = define("weight", ("fragile", bool, False))
    assert settled(reopen(flow)).context[place] == newer(2, False)


def test_a_run_in_flight_cannot_be_moved(engine):
    def meddle(visit):
        with pytest.raises(RunConflict, match="is RUNNING"):
            engine.retry("run", "a")

    assert engine.execute(flow_of(step("a", meddle)), id="run").state is COMPLETE
