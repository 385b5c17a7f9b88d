"""Steps made of sub-steps: in order, side by side, or one for each item."""

from collections.abc import AsyncIterable, Awaitable, Callable, Collection, Iterable, Mapping, MappingView
from typing import Any, Unpack

from flowengine.core.composite import Composite
from flowengine.core.context import FlowContext
from flowengine.core.errors import CannotResume, DefinitionError
from flowengine.core.frame import Frame
from flowengine.core.options import StepOptions
from flowengine.core.outline import Outline
from flowengine.core.result import Failure, Key, Outcome
from flowengine.core.spec import checked_name, refuse_async
from flowengine.core.state import COMPLETE
from flowengine.core.step import FlowStepBase, spec_of
from flowengine.core.step_list import StepList, Walk

Items = Iterable[Any] | AsyncIterable[Any]


def _checked_limit(name: str, limit: int | None) -> int | None:
    if limit is not None and (type(limit) is not int or limit < 1):
        raise DefinitionError(f"step {name!r}: limit must be 1 or more, or None for no limit, not {limit!r}")
    return limit


def _value(outcome: Outcome) -> Any:
    """What a block's result holds for one child."""
    if not outcome.handled:
        return outcome.result
    first = outcome.failures[0]
    assert outcome.exception is not None
    return Failure(first.path, outcome.exception, first.index)


async def _collect(items: AsyncIterable[Any]) -> list[Any]:
    return [item async for item in items]


class NamedBlock(Composite):
    """A composite with a fixed list of sub-steps."""

    def __init__(self, name: str, steps: Iterable[FlowStepBase], options: StepOptions) -> None:
        super().__init__(checked_name(name), **options)
        self._flow_list = StepList(name, steps)

    @property
    def steps(self) -> tuple[FlowStepBase, ...]:
        """The sub-steps."""
        return tuple(self._flow_list.steps)

    def child(self, key: Key, memo: Any) -> FlowStepBase:
        return self._flow_list.named(key)

    def outline(self) -> Outline:
        return super().outline()._replace(children=tuple(step.outline() for step in self.steps))

    def _flow_children(self) -> Iterable[FlowStepBase]:
        return (*super()._flow_children(), *self._flow_list.steps)

    def _flow_revised(self, result: Any, key: Key, revise: Callable[[Any], Any]) -> Any:
        if isinstance(result, dict) and key in result:
            result[key] = revise(result[key])
        return result

    def _results(self, frame: Frame) -> dict[Key, Any]:
        ended = frame.outcomes
        names = [*(name for name in ended if name not in self._flow_list.index), *self._flow_list.index]
        return {
            name: _value(ended[name])
            for name in names
            if name in ended and (ended[name].state is COMPLETE or ended[name].handled)
        }


class SequenceStep(NamedBlock):
    """Runs sub-steps in order. Its result is a dict by name. With `keep_going` it fails only at the end."""

    step_kind = "sequence"

    def __init__(
        self, name: str, *steps: FlowStepBase, keep_going: bool = False, **options: Unpack[StepOptions]
    ) -> None:
        super().__init__(name, steps, options)
        self.keep_going = keep_going

    async def drive(self, frame: Frame) -> dict[Key, Any]:
        early = await Walk(self._flow_list, frame, apart=True).run(self.keep_going)
        failed = [one for one in frame.outcomes.values() if one.failures and one is not early]
        frame.adopt(*failed, *([] if early is None else [early]))
        return self._results(frame)

    def check(self, frame: Frame) -> None:
        Walk(self._flow_list, frame, apart=True).check()

    def repair(self, frame: Frame, from_step: str | None, values: Mapping[str, Any]) -> bool:
        return Walk(self._flow_list, frame, apart=True).repair(from_step, values)


class ParallelStep(NamedBlock):
    """Runs sub-steps side by side, `limit` at a time. Its result is a dict by name.

    All of them finish and every exception is collected, unless `fail_fast` cancels the rest at the first.
    """

    step_kind = "parallel"

    def __init__(
        self,
        name: str,
        *steps: FlowStepBase,
        limit: int | None = None,
        fail_fast: bool = False,
        **options: Unpack[StepOptions],
    ) -> None:
        super().__init__(name, steps, options)
        self.limit = _checked_limit(name, limit)
        self.fail_fast = fail_fast

    async def drive(self, frame: Frame) -> dict[Key, Any]:
        steps = self._flow_list
        removed = [key for key in frame.outcomes if key not in steps.index]  # their failures still count
        await frame.run_all([*steps.index, *removed], steps.named, limit=self.limit, fail_fast=self.fail_fast)
        return self._results(frame)

    def repair(self, frame: Frame, from_step: str | None, values: Mapping[str, Any]) -> bool:
        if from_step not in self._flow_list.index or values:
            return super().repair(frame, from_step, values)
        gone = [one.key for one in frame.children if not one.ended and one.key not in self._flow_list.index]
        frame.restart([from_step, *gone])
        return True


class ForEachStep(Composite):
    """Runs `make_step(item)` for each item, `limit` at a time. Its result is a list in item order.

    `items` is a context key, a function of the context or a collection, and is listed once.
    """

    step_kind = "each"

    def __init__(
        self,
        name: str,
        items: str | Callable[[FlowContext], Items | Awaitable[Items]] | Collection[Any],
        make_step: Callable[[Any], FlowStepBase],
        *,
        limit: int | None = 1,
        fail_fast: bool = False,
        **options: Unpack[StepOptions],
    ) -> None:
        super().__init__(checked_name(name), **options)
        if isinstance(items, MappingView):  # which a workflow could not save
            items = list(items)
        if not isinstance(items, Collection) and not callable(items):
            raise DefinitionError(
                f"step {name!r}: items must be a context key, a function of the context or a collection, not "
                f"a {type(items).__name__}"
            )
        if not callable(make_step):
            raise DefinitionError(f"step {name!r}: make_step must be a function from an item to a step")
        refuse_async(make_step, f"step {name!r}: make_step")
        self.items = items
        self.make_step = make_step
        self.limit = _checked_limit(name, limit)
        self.fail_fast = fail_fast

    async def drive(self, frame: Frame) -> list[Any]:
        if "items" not in frame.kept:
            frame.keep("items", await self._list_items(frame))
            await frame.save()
        items = frame.kept["items"]
        indexes = range(len(items))
        await frame.run_all(
            indexes,
            lambda index: self._make(items[index]),
            limit=self.limit,
            fail_fast=self.fail_fast,
            items=items,
        )
        ended = frame.outcomes
        return [_value(ended[index]) if index in ended else None for index in indexes]

    async def _list_items(self, frame: Frame) -> list[Any]:
        if isinstance(self.items, str):
            if self.items not in frame.context:
                raise DefinitionError(f"step {self.step_name!r}: the context has no items at {self.items!r}")
            found = frame.context[self.items]
        elif isinstance(self.items, Collection):
            found = self.items
        else:
            found = await frame.call(self.items, frame.context)
        if isinstance(found, AsyncIterable) and not isinstance(found, Iterable):
            found = await frame.call(_collect, found)
        if isinstance(found, str | bytes) or not isinstance(found, Iterable):
            raise DefinitionError(f"step {self.step_name!r}: items must be a collection, not {found!r:.80}")
        # A generator may do its slow work only now.
        listed: list[Any] = await frame.call(list, found, inline=isinstance(found, list | tuple | range))
        return listed

    def _make(self, item: Any) -> FlowStepBase:
        step = self.make_step(item)
        if not isinstance(step, FlowStepBase) or "_flow_spec" not in step.__dict__:
            spec_of(step, f"make_step of {self.step_name!r}")
        return step

    def child(self, key: Key, memo: Any) -> FlowStepBase:
        try:
            return self._make(memo)
        except Exception as error:
            raise CannotResume(f"step {self.step_name!r} cannot make item {key} again: {error!r}") from error

    def _flow_revised(self, result: Any, key: Key, revise: Callable[[Any], Any]) -> Any:
        if isinstance(result, list) and isinstance(key, int) and key < len(result):
            result[key] = revise(result[key])
        return result

    def _unfinished(self, frame: Frame) -> Iterable[tuple[Key, FlowStepBase]]:
        keys = [one.key for one in frame.children if not one.ended]
        return ((key, self.child(key, frame.kept["items"][key])) for key in keys)

    def check(self, frame: Frame) -> None:
        for key, step in self._unfinished(frame):
            frame.check_child(key, step)

    def repair(self, frame: Frame, from_step: str | None, values: Mapping[str, Any]) -> bool:
        repaired = [frame.repair_child(key, step, from_step, values) for key, step in self._unfinished(frame)]
        return any(repaired)
