import anyio
import pytest

from flowengine import (
    Commit,
    FlowStepBase,
    ForEachStep,
    ParallelStep,
    Retry,
    SequenceStep,
    StaticFlowService,
    StepTimeout,
)
from tests.core.support import (
    CANCEL,
    COMPLETE,
    FAIL,
    Step,
    ends,
    failing,
    flow_of,
    forever,
    kinds,
    listen,
    mark,
    messages,
    note,
    raising,
    trail,
    undoable,
)


def undone(result):
    return [word[1:] for word in trail(result) if word.startswith("-")]


def test_nothing_is_undone_when_the_flow_completes(run):
    assert undone(run(undoable("a"), failing("b", optional=True))) == []


@pytest.mark.parametrize(("end", "state"), [(raising(OSError()), FAIL), (lambda step: step.cancel(), CANCEL)])
def test_steps_are_undone_newest_first_sub_steps_included(run, end, state):
    block = SequenceStep("s", undoable("b"), ForEachStep("e", lambda _: list("cd"), undoable))
    block = block.with_options(undo=lambda visit: note(visit, "-s"))
    result = run(undoable("a"), block, undoable("end", end), undoable("never"))
    assert (result.state, undone(result)) == (state, ["s", "d", "c", "b", "a"])


def test_only_steps_that_did_their_work_are_undone(run):
    result = run(
        undoable("skipped itself", lambda step: step.jump()),
        undoable("not wanted", when=lambda _: False),
        undoable("optional", raising(OSError()), optional=True),
        undoable("replaced", raising(OSError()), on_error=undoable("handler")),
        undoable("jumped", lambda step: step.jump("end")),
        undoable("passed over"),
        failing("end"),
    )
    assert undone(result) == ["jumped", "handler"]


def test_the_siblings_of_a_failed_step_are_undone(run):
    assert sorted(undone(run(ParallelStep("p", undoable("a"), failing("b"), undoable("c"))))) == ["a", "c"]


@pytest.mark.parametrize(
    ("body", "options"),
    [(raising(OSError()), {}), (forever, {"timeout": 0.3}), (lambda step: step.cancel(), {})],
)
def test_undo_on_failure_also_undoes_the_step_that_went_wrong(run, body, options):
    result = run(undoable("a", body, undo_on_failure=True, **options), undoable("b", undo_on_failure=True))
    assert undone(result) == ["a"]


def test_an_undo_sees_the_result_and_notes_under_a_key_of_its_own(run):
    class Book(FlowStepBase):
        def do_execute(self):
            self.saved["key"] = self.idempotency_key
            return "ticket"

        async def do_undo(self):
            await anyio.sleep(0)
            self.context["seen"] = self.result, self.saved["key"] != self.idempotency_key, self.cancelled

    assert run(Book(), Step("stop", lambda step: step.cancel())).context["seen"] == ("ticket", True, False)


def test_a_failing_undo_is_added_and_the_others_still_run(run):
    flow = flow_of(undoable("a"), mark("b", undo=raising(OSError("stuck"))), failing("c"))
    undos, completions = listen(flow.step_undone), listen(flow.step_complete)
    result = run(flow)
    assert (messages(result), undone(result), result.failures[1].path) == (["c", "stuck"], ["a"], ("b",))
    assert ends(undos) == [("b", FAIL), ("a", COMPLETE)]
    assert ends(completions) == [("a", COMPLETE), ("b", COMPLETE), ("c", FAIL)]


def test_an_undo_has_its_steps_retry_rule(run, clock):
    def undo(visit):
        note(visit, (visit.attempt, visit.result))
        assert visit.attempt == 3

    result = run(Step("a", lambda _: "r", undo=undo, retry=Retry(delay=10)), failing("b"), clock=clock)
    assert (messages(result), trail(result)) == (["b"], [(1, "r"), (2, "r"), (3, "r")])


def test_an_undo_has_its_steps_timeout(run):
    async def quick(_):
        pass

    assert kinds(run(Step("a", quick, undo=forever, timeout=0.3), failing("b"))) == [ValueError, StepTimeout]


def test_a_cancel_does_not_cut_an_undo_short(run):
    async def undo(visit):
        flow.cancel()
        await anyio.sleep(0.005)
        note(visit, "-b")

    flow = flow_of(undoable("a"), mark("b", undo=undo), failing("c"))
    result = run(flow, data=None)
    assert (result.state, undone(result)) == (FAIL, ["b", "a"])


def test_commit_is_the_point_of_no_return(run):
    assert undone(run(undoable("a"), SequenceStep("s", Commit("paid")), undoable("b"), failing("c"))) == ["b"]


def test_a_step_that_is_retried_with_its_block_is_undone_once(run):
    step = undoable("b", raising(OSError()), undo_on_failure=True)
    assert undone(run(SequenceStep("s", undoable("a"), step, retry=Retry(delay=0)))) == ["b", "a"]


def test_a_flows_own_undo_works_on_the_run_being_undone(run):
    class Inner(StaticFlowService):
        def do_undo(self):
            self.context["undone"] = True

    inner = Inner()
    assert (run(inner, failing("b")).context, inner.context) == ({"undone": True}, {})
