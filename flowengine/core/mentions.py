"""The names that a function's own code mentions: the only ones by which a saved run may refer to code."""

import builtins
import dis
import inspect
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from flowengine.core.errors import CannotResume
from flowengine.core.step import FlowStepBase

_MISSING: Any = object()
_MAX_MEMBERS = 1000  # A larger container is data, not a table of handlers.


class _Words(NamedTuple):
    roots: tuple[str, ...]
    paths: tuple[tuple[str, str], ...]
    """Each `a.b` and `a.b.c` as its owner and its last word, owners first."""
    attributes: frozenset[str]
    compared: frozenset[str]
    """The names that stand beside `is`."""
    assigned: frozenset[str]
    """The globals, enclosing variables and attributes that the code itself sets."""


@lru_cache(maxsize=1024)
def _words(code: CodeType) -> _Words:
    paths: dict[tuple[str, ...], None] = {}
    attributes: set[str] = set()
    compared: set[str] = set()
    assigned: set[str] = set()
    codes = [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
        path: tuple[str, ...] = ()
        on_line: list[str] = []
        line = None
        for instruction in dis.get_instructions(each):
            operation, name = instruction.opname, instruction.argval
            if instruction.positions and instruction.positions.lineno != line:
                line, on_line = instruction.positions.lineno, on_line[-2:]
            if operation in ("LOAD_GLOBAL", "LOAD_NAME") or (
                operation == "LOAD_DEREF" and name in code.co_freevars
            ):
                path = (name,)
            elif operation in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
                attributes.add(name)
                path = path and (*path, name)
            elif "LOAD_FAST" in operation or operation == "LOAD_DEREF":
                path = (f"({name if isinstance(name, str) else name[-1]})",)
            elif operation != "EXTENDED_ARG":
                if operation in ("STORE_GLOBAL", "STORE_DEREF"):
                    assigned.add(name)
                elif operation == "STORE_ATTR":
                    assigned.add(".".join((*path, name)))
                path = ()
                if operation == "IS_OP":
                    compared.update(on_line)
            if path:
                paths[path] = None
                on_line.append(".".join(path))
    roots = tuple(path[0] for path in paths if len(path) == 1 and path[0].isidentifier())
    longer = tuple((".".join(path[:-1]), path[-1]) for path in paths if len(path) > 1)
    return _Words(roots, longer, frozenset(attributes), frozenset(compared), frozenset(assigned))


class Mentions:
    """What a function's code can reach by name: `send`, `mail.send`, `HANDLERS['sms']`.

    `given` adds locals whose values come from code in every process, such as `self`. They are written in
    brackets: `(self).client`. `renamed` maps names in old runs to today's.
    """

    def __init__(
        self,
        function: Any,
        given: Mapping[str, object] | None = None,
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        self.given = {f"({name})": value for name, value in (given or {}).items()}
        self._renamed = renamed or {}
        function, receiver = _unwrap(function)
        self.label = getattr(function, "__qualname__", type(function).__name__)
        if not isinstance(function, FunctionType):
            function = _unwrap  # Written in C, so it mentions nothing of the user's.
            self._words = _Words((), (), frozenset(), frozenset(), frozenset())
        else:
            self._words = _words(function.__code__)
            if receiver is not _MISSING and function.__code__.co_argcount:
                self.given[f"({function.__code__.co_varnames[0]})"] = receiver
        self.arguments = frozenset(self.given)
        """Data among these belongs to the run, so is saved and not named."""
        self._globals = function.__globals__
        self._cells = cells_of(function)
        self.attributes = self._words.attributes
        self.compared = self._words.compared
        self._at_first: dict[str, Any] = {}

    def values(self) -> dict[str, Any]:
        """Each name with its value at this moment, since a global may be rebound."""
        known, built_in = self._globals, vars(builtins)
        found = {name: known[name] if name in known else built_in.get(name) for name in self._words.roots}
        for name, cell in self._cells.items():
            found[name] = contents_of(cell, None)
        found.update(self.given)
        for owner, name in self._words.paths:
            if owner in found and (value := _attribute(found[owner], name)) is not _MISSING:
                found[f"{owner}.{name}"] = value
        return found

    def note_values(self) -> None:
        """Call it before the function runs, so that `is_variable` can see what has been rebound since."""
        self._at_first = self.values()

    def is_variable(self, name: str, value: object) -> bool:
        """Whether the name only holds this data for now, as `LAST` does after `LAST = order`."""
        return name in self._words.assigned or self._at_first.get(name, value) is not value

    def global_name(self, function: object) -> str | None:
        """A quick look for a plain function under its own name."""
        if type(function) is FunctionType and self._globals.get(name := function.__name__) is function:
            return name if name in self._words.roots and name not in self._cells else None
        return None

    def members(self) -> dict[str, Any]:
        """The functions and steps inside mentioned containers. Never named by position, which an edit moves."""
        found: dict[str, Any] = {}
        for name, container in self.values().items():
            for key, member in _code_in(container):
                label = f"{name}[{key}]"
                found[label] = member if found.get(label, member) is member else _MISSING
        return {label: member for label, member in found.items() if member is not _MISSING}

    def find(self, name: str) -> Any:
        """The value of a saved name. Raises `CannotResume`; imports and calls nothing."""
        name = self._renamed.get(name, name)
        value = (self.members() if name.endswith("]") else self.values()).get(name)
        if value is None:
            raise CannotResume(
                f"the saved run needs {name!r}, which {self.label}() no longer mentions; restore it"
            )
        return value


def cells_of(function: FunctionType) -> dict[str, CellType]:
    """The variables of enclosing functions that it uses, by name."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def contents_of(cell: CellType, default: object) -> Any:
    """The value of an enclosing function's variable, which may not have one yet."""
    try:
        return cell.cell_contents
    except ValueError:
        return default


def _unwrap(function: Any) -> tuple[Any, Any]:
    """The plain function behind any callable, and the `self` that it is given."""
    receiver = _MISSING
    while True:
        if isinstance(function, partial):
            function = function.func
        elif isinstance(function, MethodType):
            function, receiver = function.__func__, function.__self__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif isinstance(call := getattr(type(function), "__call__", None), FunctionType):  # noqa: B004
            function, receiver = call, function
        else:
            return function, receiver


def _attribute(owner: object, name: str) -> Any:
    """An attribute that is stored, not computed: no property of the user's runs."""
    if isinstance(owner, ModuleType):
        return getattr(owner, name, _MISSING)
    if type(owner).__module__ == "builtins" and not isinstance(owner, type):
        return _MISSING
    value = inspect.getattr_static(owner, name, _MISSING)
    if isinstance(value, MemberDescriptorType) and not isinstance(owner, type):
        return getattr(owner, name, _MISSING)
    return value.__func__ if isinstance(value, staticmethod) else value


def _code_in(container: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(container, dict | list | tuple | set | frozenset) or len(container) > _MAX_MEMBERS:
        return
    keyed = isinstance(container, dict)
    for entry in list(container.items() if isinstance(container, dict) else container):
        for member in entry if isinstance(entry, tuple) else [entry]:
            if isinstance(member, FlowStepBase):
                yield repr(entry[0]) if keyed else member.step_name, member
            elif callable(member):
                yield repr(entry[0]) if keyed else getattr(member, "__qualname__", ""), member
