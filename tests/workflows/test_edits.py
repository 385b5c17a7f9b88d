"""A run that is paused while its workflow is edited either resumes, or is held until it is repaired."""

import re

import pytest

from flowengine import Engine, ExecuteState, RunConflict

BEFORE = """
def fee(item):
    return 1

@workflow
def job(items, user="ann"):
    total, spare = 0, 5
    for item in items:
        total += yield Signal("pay", topic=f"pay-{item}")
        total += yield Call("fee", fee, item)
    return total
"""
PAY = """        total += yield Signal("pay", topic=f"pay-{item}")\n"""


@pytest.fixture
def edit(deploy, sqlite_url, clock):
    """Parks a run in its second pass. Gives an engine that has the code as edited."""
    engines = []

    def edit(*changes, before=BEFORE):
        if not engines:
            with Engine(sqlite_url, clock=clock) as first:
                first.start(deploy(before).job("ab"), id="run")
                first.signal("run", "pay-a", 10)
                first.work(until_idle=True)
                assert first.get("run").state is ExecuteState.WAITING
        for old, new in changes:
            assert old in before
            before = before.replace(old, new)
        engines.append(Engine(sqlite_url, flows=[deploy(before).job], clock=clock))
        return engines[-1]

    yield edit
    for engine in engines:
        engine.close()


def pay(engine):
    engine.signal("run", "pay-b", 20, key="once")
    engine.work(until_idle=True)
    return engine.get("run")


def retry(engine, *args, **kwargs):
    engine.retry("run", *args, **kwargs)
    return pay(engine).raise_for_state().result


SAFE = {
    "reformatted": ([(PAY, f"\n        # why\n{PAY}".replace('"', "'").replace(", ", ",\n "))], 32),
    "new pause before": ([(PAY, f"        yield Call('new', abs, 1)\n{PAY}")], 32),
    "new pause after": ([("return total", "return total + (yield Call('new', abs, 100))")], 132),
    "new arguments": ([("pay-{item}", "other-{item}"), ("fee, item", "abs, 2")], 33),
    "new if": ([(PAY, f"        if item == 'z':\n    {PAY}")], 32),
    "new try": ([(PAY, f"        try:\n    {PAY}        finally:\n            total += 100\n")], 132),
    "parameter now used": ([("return total", "return total, user, items")], (32, "ann", "ab")),
    "local no longer used": ([("total += yield", "total = yield")], 1),
    "new iterable": ([("in items", "in 'xyz'")], 32),
    "renamed, declared": ([('"pay"', '"bill"'), ("@workflow", "@workflow(renamed={'pay': 'bill'})")], 32),
    "assumed": (
        [("return total", "return total + spare"), ("@workflow", "@workflow(assume={'spare': 7})")],
        39,
    ),
}


@pytest.mark.parametrize(("changes", "result"), SAFE.values(), ids=SAFE)
def test_a_safe_edit_resumes(changes, result, edit):
    engine = edit(*changes)
    assert engine.check() == []
    assert pay(engine).raise_for_state().result == result


RENAME = ('"pay"', '"bill"')
NEED = ("return total", "return total + spare")
UNSAFE = {
    "renamed": (RENAME, "'pay', which is gone.*'bill'"),
    "removed": ((PAY, ""), "'pay', which is gone"),
    "local now used": (NEED, "now needs 'spare' after 'pay'"),
    "local renamed": (("total", "amount"), "now needs 'amount'"),
    "loop added": (
        (PAY, f"        while total:\n    {PAY}"),
        "was in `for item` and is now in `for item > while`",
    ),
    "loop removed": (("for item in items", "if item := 'a'"), "is now in `no loop`"),
}


@pytest.mark.parametrize(("change", "reason"), UNSAFE.values(), ids=UNSAFE)
def test_an_unsafe_edit_shows_in_check_holds_the_run_and_loses_nothing(change, reason, edit):
    engine = edit(change)
    (problem,) = engine.check()
    assert (problem.id, problem.flow) == ("run", "job") and re.search(reason, problem.reason)
    assert engine.get("run").state is ExecuteState.WAITING
    held = pay(engine)
    assert (held.state, held.reason) == (ExecuteState.HELD, problem.reason)
    assert pay(edit()).raise_for_state().result == 32


def test_retry_moves_a_held_run_to_the_renamed_pause(edit):
    engine = edit(RENAME)
    assert pay(engine).state is ExecuteState.HELD
    assert retry(engine, from_step="bill") == 32


def test_retry_gives_a_held_run_a_value(edit):
    engine = edit(NEED)
    assert pay(engine).state is ExecuteState.HELD
    assert retry(engine, values={"spare": 8}) == 40


def test_retry_moves_a_run_into_a_new_loop(edit):
    engine = edit(("for item in items", "for item, _ in zip(items, items)"))
    assert pay(engine).state is ExecuteState.HELD
    with pytest.raises(RunConflict, match="needs values for 'for item, _'"):
        engine.retry("run", from_step="pay")
    engine.signal("run", "pay-c", 100)
    assert retry(engine, from_step="pay", values={"for item, _": [("c", 0)]}) == 133


@pytest.mark.parametrize("request_", [{"from_step": "typo"}, {"values": {"typo": 1}}])
def test_a_repair_that_fits_nothing_changes_nothing(request_, edit):
    engine = edit(RENAME)
    pay(engine)
    with pytest.raises(RunConflict, match="typo"):
        engine.retry("run", **request_)
    assert engine.get("run").state is ExecuteState.HELD
    assert pay(edit()).result == 32


NESTED = (
    BEFORE.replace("def job(", "def inner(")
    + """
@workflow
def job(items):
    bonus = 1000
    total = yield inner(items)
    return total * 2
"""
)


def test_every_frame_is_checked_before_any_code_runs(edit, trace):
    change = ("return total\n", "return note('ran', total)\n")
    engine = edit(change, ("total * 2", "total + bonus"), before=NESTED)
    assert "'job' now needs 'bonus'" in pay(engine).reason
    assert trace == []
    assert retry(engine, values={"bonus": 100}) == 132


def test_a_nested_workflow_is_repaired_through_its_caller(edit):
    engine = edit(RENAME, before=NESTED)
    assert "workflow 'inner' is paused at 'pay'" in engine.check()[0].reason
    pay(engine)
    assert retry(engine, from_step="bill") == 64


def test_a_renamed_callee_keeps_its_progress(edit):
    engine = edit(("inner", "settle"), before=NESTED)
    assert pay(engine).state is ExecuteState.HELD
    assert retry(engine, from_step="settle") == 64


def test_a_renamed_callee_can_be_declared(edit):
    declared = ("@workflow\ndef job", "@workflow(renamed={'inner': 'settle'})\ndef job")
    assert pay(edit(("inner", "settle"), declared, before=NESTED)).raise_for_state().result == 64


def test_a_saved_function_that_is_no_longer_mentioned_holds_the_run(edit):
    before = BEFORE.replace('{item}")', '{item}", undo=fee)')
    engine = edit(("fee(", "charge("), ("undo=fee", "undo=charge"), ("fee, item", "abs, 1"), before=before)
    assert "needs 'fee', which job() no longer mentions" in pay(engine).reason


def test_a_run_that_failed_in_its_code_is_retried_with_the_fix(edit):
    assert pay(edit(("return total", "return total / 0"))).state is ExecuteState.FAIL
    assert retry(edit()) == 32


def test_a_run_that_failed_in_a_step_is_retried_with_the_fixed_arguments(edit):
    assert pay(edit(("fee, item", "fee, item, 'extra'"))).state is ExecuteState.FAIL
    engine = edit()
    with pytest.raises(RunConflict, match="needs values for 'item'"):
        engine.retry("run", from_step="fee")
    assert retry(engine, from_step="fee", values={"item": "b"}) == 32


def test_an_edited_operand_left_of_a_pause_holds_the_run(edit):
    before = BEFORE.replace("+= yield Signal", "= fee(total) + total + (yield Signal").replace(
        '}")\n', '}"))\n'
    )
    engine = edit(("fee(total) +", "fee(0) +"), before=before)
    assert "fee(0)" in pay(engine).reason
