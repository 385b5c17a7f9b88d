"""A compiled workflow, and one call of it from pause to pause."""

from collections.abc import Collection
from types import CellType, CodeType, FunctionType
from typing import Any

import attrs

from flowengine.core.mentions import cells_of
from flowengine.workflows import support
from flowengine.workflows.errors import WorkflowStopped


@attrs.frozen(eq=False)
class Site:
    """One pause in the source."""

    number: int
    name: str
    line: int
    within: tuple[str, ...]  # The enclosing loops, handlers and `finally` blocks, outermost first.
    handling: tuple[
        str, ...
    ]  # The variables that hold what those handlers and `finally` blocks have in hand.
    live: tuple[str, ...]
    makes_step_from: frozenset[str]
    next: tuple[str, ...]  # The pauses that may follow.
    helpers: frozenset[str]  # Imports and `def`s that have certainly run by here.
    is_quiet: bool  # Whether the code up to the next pause only computes.
    span: tuple[int, int]  # The statements that may run just before or after: its outermost loop, if any.
    reads: tuple[frozenset[str], ...]  # The names that each statement of the function reads.
    _read_until: dict[int, frozenset[str]] = attrs.field(factory=dict, init=False)

    def read_until(self, following: "Site") -> frozenset[str]:
        """Every name that the code from this pause to `following` may have read, and so changed in place."""
        if following.number not in self._read_until:
            between = self.reads[self.span[0] : following.span[1]]
            self._read_until[following.number] = frozenset().union(*between)
        return self._read_until[following.number]


@attrs.frozen(eq=False)
class Program:
    """A function that can be entered at any of its pauses."""

    function: Any
    code: CodeType
    helper_code: CodeType
    helpers: frozenset[str]
    sites: tuple[Site, ...]
    names: frozenset[str]  # Of the user's locals.
    provisional: bool  # Compile again before use: a pause was named before its callee was defined.

    def site_named(self, name: str | None) -> Site | None:
        """The pause of that name, if there is one."""
        return next((site for site in self.sites if site.name == name), None)


class Activation:
    """One call of a program: its locals, and the pause where it stands."""

    def __init__(self, program: Program, values: dict[str, Any], site: Site | None = None) -> None:
        self.program = program
        self.site = site
        self.step: Any = None
        self.values = values
        self.returned = False
        self.result: Any = None
        self.stopped_by: WorkflowStopped | None = None
        self._outer = cells_of(program.function)
        self._cells = {name: CellType() for name in program.code.co_freevars if name not in self._outer}
        self._function = self._bind(program.code)
        self.assign(values)

    def _bind(self, code: CodeType) -> FunctionType:
        closure = tuple(self._outer.get(name) or self._cells[name] for name in code.co_freevars)
        return FunctionType(code, self.program.function.__globals__, closure=closure)

    def assign(self, values: dict[str, Any]) -> None:
        """Set locals from outside."""
        self.values.update(values)
        for name in self._cells.keys() & values.keys():
            self._cells[name].cell_contents = values[name]

    def run_helpers(self, names: Collection[str]) -> None:
        """Run imports and `def`s again, for a call that was saved."""
        if names:
            made = self._bind(self.program.helper_code)(names, support)
            self.values.update((name, made[name]) for name in names)

    def exception_in_hand(self) -> BaseException | None:
        """What the outermost `except` or `finally` round the pause is dealing with."""
        assert self.site is not None
        for name in self.site.handling:
            state = self.values.get(name)
            if isinstance(state, BaseException):
                return state
            if state is not None and state[0] == "raise":
                return state[1]  # type: ignore[no-any-return]
        return None

    def advance(self, sent: Any = None, thrown: BaseException | None = None) -> None:
        """Run to the next pause or to the end. What the function raises passes through."""
        try:
            self.finish(self._enter(sent, thrown))
        except support.Suspension as suspension:
            self._stop(suspension)
        except WorkflowStopped as stop:
            self.returned, self.stopped_by = True, stop
        except StopIteration as error:
            raise RuntimeError("generator raised StopIteration") from error

    async def advance_async(self, sent: Any = None, thrown: BaseException | None = None) -> None:
        """`advance` for an `async def`."""
        try:
            self.finish(await self._enter(sent, thrown))
        except support.Suspension as suspension:
            self._stop(suspension)
        except WorkflowStopped as stop:
            self.returned, self.stopped_by = True, stop

    def _enter(self, sent: Any, thrown: BaseException | None) -> Any:
        return self._function(self.site.number if self.site else 0, self.values, sent, thrown, support)

    def finish(self, result: Any) -> None:
        """Ends the call."""
        self.returned, self.result = True, result

    def _stop(self, suspension: support.Suspension) -> None:
        number, self.step, values = suspension.args
        # Each of these would keep the call before alive, and so every call ever made.
        suspension.__traceback__ = suspension.__context__ = None
        del values["<values>"], values["<sent>"], values["<thrown>"]
        self.values, self.site = values, self.program.sites[number - 1]
