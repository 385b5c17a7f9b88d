"""A decision tree as a flow."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from flowengine.core.errors import DefinitionError
from flowengine.core.frame import Frame
from flowengine.core.outline import Outline
from flowengine.core.result import Key
from flowengine.core.service import FlowService
from flowengine.core.step import FlowStepBase
from flowengine.trees.actions import ActionFunction, HostAction
from flowengine.trees.callbacks import find_callbacks
from flowengine.trees.errors import InvalidTree
from flowengine.trees.host import Host, Types, by_name, check_arguments
from flowengine.trees.library import Library
from flowengine.trees.limits import MAX_VISITS
from flowengine.trees.loading import Shelf, Sources, each_source, raise_if_fatal
from flowengine.trees.model import DEFAULT_TREE
from flowengine.trees.problems import Problem, suggest
from flowengine.trees.reading import Source
from flowengine.trees.rules import Rules
from flowengine.trees.session import Tally
from flowengine.trees.tree_input import starting_data
from flowengine.trees.walk import TreeWalk


class TreeFlow(FlowService):
    """Make one with `load`. Its result is the walk's last response; `TreeOutcome.of` gives the rest."""

    step_kind = "tree"

    def __init__(self, walk: TreeWalk, name: str, start: str, problems: Iterable[Problem]) -> None:
        super().__init__(name)
        self._walk, self._start = walk, start
        self.problems = tuple(problems)
        """What validation found that did not stop the tree from loading."""

    @classmethod
    def load(
        cls,
        source: Source,
        *,
        actions: Mapping[str, ActionFunction],
        user_context: Any = None,
        entry: str | None = None,
        callbacks: object = None,
        executors: Mapping[str, Callable[..., Any]] | None = None,
        types: Types = (),
        name: str | None = None,
        start: str | None = None,
        subroutines: Sources | Callable[..., Any] = (),
        rules: Sources = (),
        max_visits: int = MAX_VISITS,
    ) -> Self:
        """Reads a file, a folder or a mapping. Raises `InvalidTree`, which lists every problem.

        `entry` picks the tree and `start` its first node. `subroutines` is more files, folders or mappings, or
        a function from a tree's name (and, if it takes one, the `TreeFilePath`) to one of those or a `TreeFlow`.
        `rules` are JSON Schemas that each tree must also meet.
        """
        check_arguments(actions, executors, max_visits)
        host = Host(actions, dict(executors or {}), by_name(types) or {})
        library = Library(
            host,
            Rules(each_source(rules)),
            {key: HostAction(key, function, user_context) for key, function in actions.items()},
            user_context,
            *find_callbacks(callbacks),
            supplier=subroutines if callable(subroutines) else None,
            max_visits=max_visits,
        )
        shelf = Shelf(host, library.rules)
        names = shelf.add(source, entry or DEFAULT_TREE)
        for each in () if callable(subroutines) else each_source(subroutines):
            shelf.add(each)
        first = _entry_among(names, entry)
        if start is not None and first in names:
            shelf.allow_start_at(first, start)
        problems = library.take(shelf)
        _require_entry(first, names, problems)
        walk = library.walks[first]
        return cls(
            walk,
            name or _name_for(source, entry, first),
            walk.tree.root if start is None else start,
            problems,
        )

    @staticmethod
    def outline_of(source: Source, *, entry: str | None = None) -> Outline:
        """A tree's shape, for a diagram, with none of the actions, types or subroutines that `load` needs."""
        shelf = Shelf(Host(), Rules(()))
        names = shelf.add(source, entry or DEFAULT_TREE)
        first, problems = _entry_among(names, entry), shelf.check("allow")
        raise_if_fatal(problems)
        _require_entry(first, names, problems)
        library = Library(Host(), Rules(()), {}, None, None, None, None, MAX_VISITS)
        return TreeWalk(shelf.trees[first], library).outline()._replace(name=_name_for(source, entry, first))

    def node(self, key: str) -> "TreeFlow":
        """A flow that runs one node's actions and selectors, without callbacks. Its result is the next key."""
        nodes = self._walk.tree.nodes
        if key not in nodes:
            raise DefinitionError(
                f"tree {self.name!r} has no node {key!r}. {suggest(key, nodes, '')}".strip()
            )
        return _LoneNode(self._walk, f"{self.name}/{key}", key, self.problems)

    def create_steps(self) -> Iterable[FlowStepBase]:
        return ()

    async def drive(self, frame: Frame) -> Any:
        with starting_data(frame, self._walk.tree.reads_input) as given:
            return await self._go(frame, given)

    async def _go(self, frame: Frame, given: Any) -> Any:
        return await self._walk.walk(frame, given, Tally(), 0, self._start)

    def child(self, key: Key, memo: Any) -> FlowStepBase:
        return self._walk.child(key, memo)

    def check(self, frame: Frame) -> None:
        self._walk.check(frame)

    def repair(self, frame: Frame, from_step: str | None, values: Mapping[str, Any]) -> bool:
        return self._walk.repair(frame, from_step, values)

    def outline(self) -> Outline:
        graph = self._walk.outline(self._start)
        return super().outline()._replace(children=graph.children, edges=graph.edges)


class _LoneNode(TreeFlow):
    async def _go(self, frame: Frame, given: Any) -> str | None:
        return await self._walk.visit_alone(frame, given, self._start)


def _entry_among(names: list[str], entry: str | None) -> str:
    return entry or (names[0] if len(names) == 1 else DEFAULT_TREE)


def _require_entry(first: str, names: list[str], problems: list[Problem]) -> None:
    if first not in names:
        advice = suggest(first, names, f"Pick one with `entry=`: {', '.join(map(repr, names[:30]))}.")
        raise InvalidTree(f"there is no tree called {first!r}. {advice}", problems)


def _name_for(source: Source, entry: str | None, first: str) -> str:
    stem = None if isinstance(source, Mapping) else Path(os.path.abspath(source)).stem
    return entry or stem or first
