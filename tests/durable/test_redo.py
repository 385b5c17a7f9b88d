"""What a retry redoes, in which order, and who sees the new results."""

from itertools import count

import pytest

from flowengine import ExecuteState, ForEachStep, ParallelStep, Retry, SequenceStep
from tests.durable.support import Cut, cut_off, fail, flow_of, raising, settled, step


def charge(receipts, then=lambda visit: None, **options):
    return step("charge", lambda visit: then(visit) or next(receipts), undo=lambda visit: None, **options)


def each(make, **options):
    return ForEachStep("each", [0, 1], lambda _: make(), **options)


def reading(then):
    return step("read", lambda visit: then(visit) or visit.context["receipts"])


BLOCKS = {
    "each": (lambda make: each(make, into="receipts"), [2, 3]),
    "sequence": (lambda make: SequenceStep("s", make(), into="receipts"), {"charge": 1}),
    "parallel": (lambda make: ParallelStep("p", make(), into="receipts"), {"charge": 1}),
    "flow": (lambda make: flow_of(make(), name="in").with_options(into="receipts"), 1),
    "on_error": (lambda make: step("first", fail, on_error=make(), into="receipts"), 1),
    "nested": (
        lambda make: each(lambda: SequenceStep("s", make()), into="receipts"),
        [{"charge": 2}, {"charge": 3}],
    ),
}


@pytest.mark.parametrize("kind", BLOCKS)
def test_a_completed_block_gets_the_results_of_its_redone_steps(engine, kind):
    (block, expected), receipts = BLOCKS[kind], count()
    engine.execute(flow_of(block(lambda: charge(receipts)), reading(raising(ValueError))), id="run")
    engine.retry("run")
    run = settled(engine)
    assert run.result == run.context["receipts"] == expected


def test_a_block_inside_an_unfinished_one_gets_them_too(engine):
    receipts = count()
    block = SequenceStep("s", each(lambda: charge(receipts)), step("ship", raising(ValueError)))
    engine.execute(flow_of(block), id="run")
    engine.retry("run")
    assert settled(engine).result == {"each": [2, 3], "ship": None}


def test_a_later_redone_step_reads_the_new_results(engine):
    receipts = count()
    book = step("book", lambda visit: sum(visit.context["receipts"]), undo=lambda visit: None, into="sum")
    flow = flow_of(each(lambda: charge(receipts), into="receipts"), book, reading(raising(ValueError)))
    engine.execute(flow, id="run")
    engine.retry("run")
    assert settled(engine).context["sum"] == 2 + 3


def test_what_replaced_a_blocks_result_is_left_alone(engine):
    receipts = count()
    replace = step("replace", lambda visit: ["mine"], into="receipts")
    flow = flow_of(each(lambda: charge(receipts), into="receipts"), replace, reading(raising(ValueError)))
    engine.execute(flow, id="run")
    engine.retry("run")
    assert settled(engine).result == ["mine"]


@pytest.mark.parametrize("trouble", [Cut, ConnectionError])
def test_new_results_outlive_a_crash_or_a_back_off_among_the_redos(engine, clock, trouble):
    receipts, then = count(), raising(None, None, None, trouble)
    block = each(lambda: charge(receipts, then, retry=Retry(delay=60)), into="receipts")
    flow = flow_of(block, reading(raising(ValueError)))
    engine.execute(flow, id="run")
    engine.retry("run")
    if trouble is Cut:
        cut_off(engine, flow)
    else:
        engine.work(until_idle=True)
    clock.advance(days=1)
    assert settled(engine).result == [2, 3]


@pytest.mark.parametrize("undo_on_failure", [False, True])
def test_a_failed_redo_is_still_owed_and_keeps_its_turn(engine, log, undo_on_failure):
    flaky = log.undoable("charge", raising(None, ValueError), undo_on_failure=undo_on_failure)
    flow = flow_of(
        log.undoable("reserve"), flaky, log.undoable("book"), log.step("ship", raising(ValueError))
    )
    engine.execute(flow, id="run")
    engine.retry("run")
    assert settled(engine).state is ExecuteState.FAIL
    log.clear()
    engine.retry("run")
    assert settled(engine).state is ExecuteState.COMPLETE
    assert log == ["reserve", "charge", "book", "ship"]


def test_a_step_whose_undo_failed_is_not_repeated_by_the_redo_of_its_block(engine, log):
    charged = log.step("charge", lambda visit: "receipt", undo=fail)
    block = SequenceStep("s", charged, log.undoable("book"), undo=lambda visit: None, into="receipts")
    engine.execute(flow_of(block, reading(raising(ValueError))), id="run")
    engine.retry("run")
    assert settled(engine).result == {"charge": "receipt", "book": None}
    assert log == ["charge", "book", "undo book", "book"]
