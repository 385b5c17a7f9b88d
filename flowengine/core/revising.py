"""Gives a redone step's new result to the blocks round it, whose results still hold the undone one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from flowengine.core.composite import Composite
from flowengine.core.context import FlowContext
from flowengine.core.frame import Frame
from flowengine.core.step import FlowStepBase
from flowengine.core.visit import Link, Visit


class Revision(NamedTuple):
    """One redone step. `levels` has, for the flow and each link, its step and any `on_error` steps in its place."""

    links: tuple[Link, ...]
    levels: Sequence[Sequence[FlowStepBase]]
    old: Any
    new: Any

    def is_readable_by(self, links: tuple[Link, ...]) -> bool:
        """Whether the step there is outside a block that put this result into the context."""
        return any(
            step._flow_spec.options.into is not None
            and [link[:4] for link in links[:level]] != [link[:4] for link in self.links[:level]]
            for level, steps in enumerate(self.levels)
            for step in (steps[:-1] if level == len(self.links) else steps)
        )

    def apply(self, top: Frame, context: FlowContext) -> Iterator[Visit]:
        """Gives the ended visit that it changed, if the run still holds one."""
        for level, steps in enumerate(self.levels):
            for step in steps:
                into = step._flow_spec.options.into
                if into is not None and into in context:
                    context[into] = self._revised(level, context[into])
        at: Any = top.last
        for level, link in enumerate(self.links, 1):
            if not isinstance(at, Frame):
                return
            parent = at
            at = at.last if at.last and at.last.key == link.key else at.outcomes.get(link.key)
            if not isinstance(at, Visit) or at._turn != link.turn:
                return
            if at.ended:
                at.result = self.new if level == len(self.links) else self._revised(level, at.result)
                at._parent, at._scope = parent, top._scope
                yield at
                return

    def _revised(self, level: int, result: Any) -> Any:
        """Whatever a later step has put in the old result's place is left alone."""
        if level == len(self.links):
            return self.new if _same(result, self.old) else result
        block = self.levels[level][-1]
        assert isinstance(block, Composite)
        return block._flow_revised(result, self.links[level].key, partial(self._revised, level + 1))


def _same(one: Any, other: Any) -> bool:
    with suppress(Exception):  # an array's == gives no single answer
        return one is other or (type(one) is type(other) and bool(one == other))
    return False
