"""The progress display, as a pipe sees it. tests/cli has it on a terminal."""

import re

from flowengine import (
    Call,
    Engine,
    ForEachStep,
    ParallelStep,
    Retry,
    SequenceStep,
    Signal,
    StaticFlowService,
    StaticFlowStep,
    show_progress,
)


def lines(capsys):
    """Without times, or the lines that only keep a slow run from seeming silent."""
    out, err = capsys.readouterr()
    assert out == ""
    timeless = re.sub(r" +[\d.]+ (ms|s)\b", "", err)
    return [" ".join(line.split()) for line in timeless.splitlines() if not line.startswith("running")]


def test_each_ending_gets_a_line(capsys):
    flow = StaticFlowService(
        StaticFlowStep("[b]book", lambda step: step.jump("pay"), undo=id),
        StaticFlowStep("extra", id),
        Call("pay", {}.pop, 7, retry=Retry(2, delay=0)),
    )
    show_progress(flow)
    flow.execute()
    assert lines(capsys) == [
        "jumped [b]book",
        "skipped extra",
        "retrying pay KeyError: 7",
        "failed pay attempt 2 KeyError: 7",
        "undone [b]book",
    ]


def test_items_are_counted_and_only_their_failures_shown(capsys):
    def item(text):
        return SequenceStep("item", Call("parse", {"1": 1}.__getitem__, text), optional=True)

    flow = StaticFlowService(ForEachStep("each", lambda _: list("11x1"), item))
    show_progress(flow)
    flow.execute()
    assert lines(capsys) == [
        "failed each/item/parse KeyError: 'x'",
        "failed each/item[2] KeyError: 'x'",
        "done each 4/4, 1 failed",
    ]


def test_a_wide_block_is_folded(capsys):
    flow = StaticFlowService(ParallelStep("all", *(Call(f"s{n}", abs, n, inline=True) for n in range(2_000))))
    show_progress(flow)
    flow.execute()
    shown = lines(capsys)
    hidden = [int(line.split()[1].replace(",", "")) for line in shown if "more step" in line]
    assert len(shown) < 60 and len(shown) - len(hidden) + sum(hidden) == 2_001


def test_a_resumed_batch_counts_what_was_done_before(capsys, tmp_path):
    each = ForEachStep("each", lambda _: range(4), lambda n: Signal("go") if n == 2 else Call("item", abs, n))
    with Engine(tmp_path / "runs.db") as engine:
        show_progress(engine)
        engine.execute(StaticFlowService(each), id="r")
        engine.signal("r", "go")
        engine.work(until_idle=True)
    assert lines(capsys) == ["paused each 2/4", "done each 4/4"]


def test_a_nested_flow_can_be_shown_alone(capsys):
    inner = StaticFlowService(
        ForEachStep("each", lambda _: list("ab"), lambda _: Call("item", abs, 1)), name="inner"
    )
    show_progress(inner)
    StaticFlowService(Call("before", abs, 1), inner).execute()
    assert lines(capsys) == ["done inner/each 2/2"]
