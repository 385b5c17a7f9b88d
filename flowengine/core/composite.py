"""The protocol of every step that runs other steps or waits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from flowengine.core.errors import CannotResume
from flowengine.core.frame import Frame
from flowengine.core.options import Options
from flowengine.core.outline import Outline
from flowengine.core.result import Key
from flowengine.core.scope import MANAGED
from flowengine.core.spec import Spec
from flowengine.core.step import FlowStepBase


class Composite(FlowStepBase, ABC):
    """Write `drive`, and the step has retries, timeouts, undo, events and saving, sync and async.

    One instance serves every run, so whatever belongs to a run goes on the `Frame`.
    """

    step_kind: ClassVar[str] = "composite"
    """Names the layout of the saved position. A run is held if its step has since become another kind."""

    @abstractmethod
    async def drive(self, frame: Frame) -> Any:
        """Does the work, and returns the result, raises, or reports on the frame.

        Called again from the top after a pause, a crash or a retry, with the frame as it was left. It may
        await only the frame's methods, must not block, and must let `BaseException` pass.
        """

    def child(self, key: Key, memo: Any) -> FlowStepBase:
        """Finds again a child that ended in an earlier process, to undo or redo it.

        `memo` is what `Frame.run` was given. Raises `CannotResume` if the child is gone.
        """
        raise CannotResume(f"step {self.step_name!r} has no sub-step {key!r}")

    async def find_child(self, frame: Frame, key: Key, memo: Any) -> FlowStepBase:
        """`child`, as the undoing or redoing begins. Override it if the search needs `await frame.call(...)`."""
        return self.child(key, memo)

    def check(self, frame: Frame) -> None:
        """Raises `CannotResume` unless today's code can go on from this saved frame. Runs no step."""
        for child in frame.children:
            if not child.ended:
                frame.check_child(child.key, self.child(child.key, None))

    def repair(self, frame: Frame, from_step: str | None, values: Mapping[str, Any]) -> bool:
        """Applies `Engine.retry(id, from_step, values=...)`, here or further down; False if it fits nowhere."""
        return any(
            frame.repair_child(child.key, self.child(child.key, None), from_step, values)
            for child in frame.children
            if not child.ended
        )

    def outline(self) -> Outline:
        return super().outline()._replace(kind=self.step_kind)

    def _flow_describe(self, name: str, options: Options) -> Spec:
        spec = Spec(name, options, type(self).drive, 0)
        spec.style, spec.visit_type, spec.bare = MANAGED, Frame, False
        return spec

    def _flow_revised(self, result: Any, key: Key, revise: Callable[[Any], Any]) -> Any:
        """This step's result, with `revise` applied to the part that is that child's."""
        return result

    async def _flow_ended_inside(self, frame: Frame) -> None:
        """Called when this step has ended as a part of some flow."""
