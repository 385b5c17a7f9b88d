"""Read: find a function's syntax tree, and make sure that it is the code which Python loaded.

Before: a function object, whose file may have been edited since the import.
After:  its `def` as a tree, with the file's own line and column numbers; or a `DefinitionError`.
"""

import __future__

import ast
import builtins
import inspect
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from tokenize import TokenError
from types import CodeType, FunctionType, ModuleType
from typing import Any

from flowengine.core.errors import DefinitionError
from flowengine.core.mentions import cells_of, contents_of
from flowengine.workflows.compiler.scopes import Names
from flowengine.workflows.compiler.syntax import parameters

UNKNOWN: Any = object()


class Source:
    """One function's tree, and the surroundings that give its names a meaning."""

    def __init__(self, function: FunctionType, flow_name: str) -> None:
        self.function = function
        self.flow_name = flow_name
        self.owner: type | None = None
        self.is_final = False  # Whether the module has been run to its end, so that every name is defined.
        code = function.__code__
        self.file = code.co_filename
        self.future_flags = code.co_flags & __future__.annotations.compiler_flag
        self.class_name = _enclosing_class(code.co_qualname)
        self.cells = cells_of(function)
        """The variables of enclosing functions. Like globals, they belong to the process and are not saved."""
        self.cells.pop("__class__", None)
        linecache.checkcache(self.file)
        self.lines = linecache.getlines(self.file, function.__globals__)
        self._text = self._read()
        self.parse()

    def parse(self) -> None:
        """Make a fresh tree: the passes change it in place."""
        with warnings.catch_warnings(action="ignore"):
            top: Any = ast.parse(self._text, self.file).body[0]
        self.tree: ast.FunctionDef | ast.AsyncFunctionDef = top if hasattr(top, "args") else top.body[0]
        self.is_async = isinstance(self.tree, ast.AsyncFunctionDef)
        self.parameters = parameters(self.tree)
        self.names = Names(self.tree.body)
        self.outer = self.names.globals | self.names.nonlocals | self.cells.keys()
        self.locals = {*self.parameters, *self.names.bound} - self.outer

    def refuse(self, where: ast.AST | SyntaxError | None, problem: str, remedy: str) -> DefinitionError:
        """The error for code that cannot be a workflow."""
        return refusal(self.function, problem, remedy, getattr(where, "lineno", None))

    def mangle(self, name: str) -> str:
        """The name as Python stores it: inside `class Order`, `__total` is `_Order__total`."""
        stem = (self.class_name or "").lstrip("_")
        return f"_{stem}{name}" if stem and name.startswith("__") and not name.endswith("__") else name

    def resolve(self, path: tuple[str, ...] | None) -> Any:
        """What a dotted name means today, or `UNKNOWN`. Runs none of the user's properties."""
        if not path:
            return UNKNOWN
        root, *rest = map(self.mangle, path)
        if self.owner and rest and self.parameters[:1] == [path[0]]:
            value: Any = self.owner
        elif path[0] in self.locals:
            return UNKNOWN
        elif root in self.cells:
            value = contents_of(self.cells[root], UNKNOWN)
        else:
            value = self.function.__globals__.get(root, getattr(builtins, root, UNKNOWN))
        for name in rest:
            look_up: Any = getattr if isinstance(value, ModuleType) else inspect.getattr_static
            value = look_up(value, name, UNKNOWN)
        return value

    def _read(self) -> str:
        loaded, lines = self.function.__code__, self.lines
        if not lines:
            raise self.refuse(None, "its source cannot be found", "Define it in a .py file that is deployed.")
        try:
            text = "".join(inspect.getblock(lines[loaded.co_firstlineno - 1 :]))
            indented = text[:1].isspace()
            header = f"class {self.class_name}:\n" if self.class_name else "if True:\n"
            text = "\n" * (loaded.co_firstlineno - 1 - indented) + header * indented + text
            if any(_same_code(loaded, fresh) for fresh in self._compilations(text, lines)):
                return text
        except (SyntaxError, IndexError, TokenError):
            pass
        raise self.refuse(
            None, "its file was edited after it was imported", "Restart the program or reload the module."
        )

    def _compilations(self, text: str, lines: list[str]) -> Iterator[CodeType]:
        """Today's code for the function. Bytecode depends on the file's imports, so guess those first."""
        loaded, known = self.function.__code__, self.function.__globals__
        names = filter(str.isidentifier, loaded.co_names)  # pytest adds some that are not.
        imports = "".join(f"\nimport {name}" for name in names if isinstance(known.get(name), ModuleType))
        alone = () if self.cells else (text + imports, text)
        for candidate in (*alone, "".join(lines)):
            for code in _compile_all(candidate, self.future_flags):
                if (code.co_name, code.co_firstlineno) == (loaded.co_name, loaded.co_firstlineno):
                    yield code


def refusal(function: FunctionType, problem: str, remedy: str, line: int | None = None) -> DefinitionError:
    """A `DefinitionError` with the file, the line and the remedy."""
    code = function.__code__
    place = f"{code.co_filename}:{line or code.co_firstlineno}"
    return DefinitionError(f"{place}: {function.__name__}() cannot be a workflow: {problem}. {remedy}")


def _enclosing_class(qualname: str) -> str | None:
    parts = qualname.split(".")
    classes = [part for part, inner in pairwise(parts) if "<locals>" not in (part, inner)]
    return classes[-1] if classes else None


@lru_cache(maxsize=4)
def _compile_all(text: str, flags: int) -> list[CodeType]:
    with warnings.catch_warnings(action="ignore"):  # The import has already shown them.
        codes = [compile(text, "<check>", "exec", flags, dont_inherit=True)]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return codes


def _same_code(loaded: CodeType, fresh: CodeType) -> bool:
    if _has_rewritten_asserts(loaded):  # By pytest, which only adds.
        return set(fresh.co_names) <= set(loaded.co_names)
    return _fingerprint(loaded) == _fingerprint(fresh)


def _has_rewritten_asserts(code: CodeType) -> bool:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return "@pytest_ar" in code.co_names or any(map(_has_rewritten_asserts, nested))


def _fingerprint(value: object) -> object:
    if isinstance(value, CodeType):
        constants = [_fingerprint(constant) for constant in value.co_consts]
        return value.co_code, value.co_names, value.co_varnames, value.co_exceptiontable, constants
    return value if isinstance(value, frozenset) else repr(value)  # `repr` tells 1 from 1.0 and True.
