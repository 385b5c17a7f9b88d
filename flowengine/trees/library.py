"""The trees, actions and settings of one `TreeFlow`, and finding a subroutine among them."""

import inspect
import logging
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import attrs

from flowengine.core.errors import DefinitionError
from flowengine.core.frame import Frame
from flowengine.trees.actions import HostAction
from flowengine.trees.callbacks import Callback
from flowengine.trees.errors import TreeError
from flowengine.trees.expressions.access import awaited
from flowengine.trees.host import Host, with_optional_second
from flowengine.trees.loading import Shelf, raise_if_fatal
from flowengine.trees.problems import Problem, describe, suggest
from flowengine.trees.rules import Rules
from flowengine.trees.walk import TreeWalk

_MOST_PROBLEMS_LOGGED = 20


@attrs.define(eq=False)
class Library:
    host: Host
    rules: Rules
    actions: Mapping[str, HostAction]
    user_context: Any
    before: Callback | None
    after: Callback | None
    supplier: Callable[..., Any] | None
    max_visits: int
    walks: dict[str, TreeWalk] = attrs.Factory(dict)

    def take(self, shelf: Shelf) -> list[Problem]:
        """Checks a shelf's trees and adds them. Raises `InvalidTree`; logs what does not stop loading."""
        problems = shelf.check("refuse" if self.supplier is None else "allow", also_known=self.walks)
        raise_if_fatal(problems)
        for problem in problems[:_MOST_PROBLEMS_LOGGED]:
            logging.getLogger("flowengine").warning("%s", problem)
        self.walks |= {name: TreeWalk(tree, self) for name, tree in shelf.trees.items()}
        return problems

    async def find_walk(self, frame: Frame, name: str, file_path: str | None) -> TreeWalk:
        if self.supplier is None or name in self.walks:
            return self._own_walk(name)
        supplied = await frame.call(with_optional_second(self.supplier, name), file_path)
        walk: TreeWalk = await frame.call(self._supplied_walk, name, supplied)
        return walk

    def find_walk_now(self, name: str, file_path: str | None) -> TreeWalk:
        """`find_walk` for a run that is not being driven, so has no event loop to lend."""
        if self.supplier is None or name in self.walks:
            return self._own_walk(name)
        supplied = with_optional_second(self.supplier, name)(file_path)
        if inspect.isawaitable(supplied):
            import anyio  # late, since a sync host never needs it

            with ThreadPoolExecutor(1) as apart:  # this thread may be running a loop already
                supplied = apart.submit(anyio.run, awaited, supplied).result()
        return self._supplied_walk(name, supplied)

    def _own_walk(self, name: str) -> TreeWalk:
        if name not in self.walks:
            advice = suggest(name, self.walks, "Supply it with `subroutines=`.")
            raise TreeError(f"there is no tree called {name!r}. {advice}")
        return self.walks[name]

    def _supplied_walk(self, name: str, supplied: Any) -> TreeWalk:
        if isinstance(walk := getattr(supplied, "_walk", None), TreeWalk):
            return walk
        if not isinstance(supplied, str | os.PathLike | Mapping):
            raise DefinitionError(
                f"`subroutines` gave {describe(supplied)} for {name!r}; give a path, a mapping or a TreeFlow"
            )
        # A library of its own, so that no walk sees what was supplied to another.
        library, shelf = attrs.evolve(self, walks=dict(self.walks)), Shelf(self.host, self.rules)
        shelf.add(supplied, name)
        library.take(shelf)
        return library._own_walk(name)
