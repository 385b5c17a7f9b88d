"""Takes one call of a workflow from pause to pause: run the code, save, run the step, hand back its outcome."""

from collections.abc import Callable
from datetime import timedelta
from inspect import iscoroutinefunction
from typing import Any

from flowengine.core.errors import DefinitionError, JumpError, UnsavableValue
from flowengine.core.frame import Frame
from flowengine.core.result import Outcome
from flowengine.core.state import CANCEL
from flowengine.core.step import FlowStepBase, spec_of
from flowengine.workflows.bookmark import RESULT, Bookmark
from flowengine.workflows.errors import NotAStep, WorkflowStopped, without_our_frames
from flowengine.workflows.program import Activation
from flowengine.workflows.support import AFRESH


class Driver:
    """Lives for one call of `drive`. What must outlast that is on the bookmark."""

    _call: Activation

    def __init__(self, frame: Frame, bookmark: Bookmark) -> None:
        self._frame = frame
        self._bookmark = bookmark
        self._is_async = iscoroutinefunction(bookmark.definition.function)

    async def run(self, parameters: Callable[[], dict[str, Any]]) -> Any:
        """Starts or resumes the call, and ends as it does."""
        frame, bookmark = self._frame, self._bookmark
        is_new = frame.position is None
        call = self._call = bookmark.open(parameters() if is_new else None)
        try:
            if is_new or bookmark.is_repaired:
                await self._advance(None, None if is_new else AFRESH)
            elif RESULT in frame.kept:
                await self._advance(frame.kept[RESULT], None)
            while not call.returned:
                outcome: Outcome | None = frame.last
                if outcome is None or not outcome.ended:
                    run = frame.run if bookmark.leaving is None else frame.run_shielded
                    outcome = await run(call.step, bookmark.key, bookmark.turn, bookmark.memo)
                if outcome.detours:
                    await self._advance(None, self._exception_for(outcome))
                else:
                    await self._advance(outcome.result, None)
        except Exception as error:
            bookmark.rewind(error)
            raise
        return await self._end()

    def _exception_for(self, outcome: Outcome) -> BaseException | None:
        """What to raise at the pause, if anything, for a step that did not simply complete."""
        if outcome.state is CANCEL:
            if outcome.failures:
                self._frame.adopt(outcome)
            return self._stop()
        if outcome.failed and outcome.exception is not None:
            return without_our_frames(outcome.exception)
        if outcome.finishes:
            return self._leave("finish", outcome.result)
        if outcome.jump_to is not None:
            return self._leave("jump", outcome.jump_to)
        if outcome.skips_next:
            return JumpError(
                f"step {self._bookmark.key!r} cannot skip_next() in a workflow; use an `if` there"
            )
        return None

    def _stop(self) -> WorkflowStopped:
        """Leaves as cancelled. If that was ordered from outside, notes a moment just after the order."""
        return self._leave(
            "cancel", self._frame.now() + timedelta.resolution if self._frame.cancelled else None
        )

    def _fail(self, error: UnsavableValue) -> WorkflowStopped:
        """Leaves through the `finally` blocks, since an `except Exception` must not hide this error."""
        if self._bookmark.leaving is None or self._bookmark.leaving[0] != "fail":
            self._bookmark.leaving = ("fail", error)
        return WorkflowStopped(str(error))

    def _leave(self, how: str, detail: Any) -> WorkflowStopped:
        if self._bookmark.leaving is None:
            self._bookmark.leaving = (how, detail)
        return WorkflowStopped(how)

    async def _advance(self, sent: Any, thrown: BaseException | None) -> None:
        """Runs the code up to a pause whose step is to run, and saves there; or to its end."""
        frame, bookmark, call = self._frame, self._bookmark, self._call
        first_sent, first_thrown, passed = sent, thrown, set()
        while True:
            advance = call.advance_async if self._is_async else call.advance
            is_quiet = thrown is None and call.site is not None and call.site.is_quiet
            await frame.call(advance, sent, thrown, unseen=is_quiet)
            if call.returned:
                if call.stopped_by is not None and bookmark.leaving is None:
                    self._stop()
                return
            site = call.site
            assert site is not None
            if "finally" in site.within and frame.cancelled:
                self._stop()  # It came while the code ran. The clean-up still has to happen.
            sent, thrown = None, self._refusal()
            if thrown is None:
                try:
                    return await bookmark.save(first_sent, first_thrown)
                except UnsavableValue as error:
                    thrown = self._fail(error)
            if site in passed:  # The code swallows what we raise, and comes back for more.
                if isinstance(thrown, Exception):
                    raise thrown
                return call.finish(None)
            passed.add(site)

    def _refusal(self) -> BaseException | None:
        """Why the step at this pause must not run, if there is a reason."""
        call, leaving = self._call, self._bookmark.leaving
        assert call.site is not None
        if leaving is not None and not call.site.handling:
            return WorkflowStopped(leaving[0])
        if isinstance(call.step, FlowStepBase) and "_flow_spec" in call.step.__dict__:
            return None  # It was checked as it was made.
        try:
            spec_of(call.step, f"pause {call.site.name!r} of workflow {self._bookmark.definition.name!r}")
        except DefinitionError as error:
            return NotAStep(*error.args)
        return None

    async def _end(self) -> Any:
        frame, bookmark = self._frame, self._bookmark
        how, detail = bookmark.leaving or ("return", self._call.result)
        if how == "fail":
            bookmark.rewind(self._call.stopped_by)
            raise detail
        if how == "cancel":
            bookmark.rewind(self._call.stopped_by)  # A timeout may be followed by a retry.
            if not frame.cancelled:
                if detail is not None:
                    # The clean-up outlived a process. A wait finds the missed deadline again.
                    await frame.wait(until=detail)
                frame.cancel()
            return None
        bookmark.close()
        if how == "jump":
            frame.jump(detail)
        return detail
