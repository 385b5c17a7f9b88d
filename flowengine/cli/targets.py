"""Finds what the command line names: a flow, an engine, a tree, its actions, or a store."""

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import TYPE_CHECKING, Any

import flowengine
from flowengine import FlowService, StoreError
from flowengine.cli.exits import BadInput
from flowengine.cli.options import STORE_VARIABLE
from flowengine.observe.text import counted, error_line

if TYPE_CHECKING:
    from flowengine import Engine

_PLUMBING = (contextlib.__file__, importlib.__file__)


def existing_store(store: str | None) -> "Engine":
    """An engine with no flows, on a store that it will not create."""
    if store is None:
        raise BadInput(f"which store? Give --store FILE_OR_URL, or set {STORE_VARIABLE}")
    return flowengine.Engine(store, create=False)


def find_engine(target: str) -> "Engine":
    engine: Engine = _find(target, "an Engine", "app:engine", lambda one: isinstance(one, flowengine.Engine))
    return engine


def find_flow(
    target: str, actions: Mapping[str, Any] | None, entry: str | None, subroutines: Sequence[str]
) -> FlowService:
    """`target` is `module:name`, or the path of a tree."""
    if is_tree(target):
        return _load_tree(target, actions or {}, entry, subroutines)
    if actions is not None or entry is not None or subroutines:
        raise BadInput(f"--actions, --entry and --subroutines are for a tree's file, which {target!r} is not")
    found = _find(target, "a flow or a @workflow", "app:flow", _is_flow)
    with _users_code(f"cannot make the flow {target!r}"):
        flow: FlowService = found() if isinstance(found, type) else found
        flow = flow if isinstance(flow, FlowService) else found.as_flow()
        flow.steps  # noqa: B018 - `create_steps` may fail
    return flow


def is_tree(target: str) -> bool:
    suffix = os.path.splitext(target)[1].lower()
    if os.path.isdir(target):
        return not os.path.exists(os.path.join(target, "__init__.py"))
    return suffix in (".json", ".json5", ".jsonc") or (suffix != ".py" and os.path.exists(target))


def _is_flow(value: object) -> bool:
    if isinstance(value, type):
        return issubclass(value, FlowService) and not value.__module__.startswith("flowengine.")
    return isinstance(value, FlowService) or hasattr(type(value), "as_flow")


def _load_tree(
    path: str, actions: Mapping[str, Any], entry: str | None, subroutines: Sequence[str]
) -> FlowService:
    from flowengine.trees import InvalidTree, TreeFlow

    try:
        return TreeFlow.load(path, actions=actions, entry=entry, subroutines=subroutines)
    except InvalidTree as error:
        fatal = [problem for problem in error.problems if problem.fatal]
        if not fatal:
            raise BadInput(str(error).replace("`entry=`", "--entry")) from error
        more = f" (`flowengine validate` lists {counted(len(fatal) - 1, 'more error')})" if fatal[1:] else ""
        raise BadInput(str(fatal[0]).replace("error: ", "", 1) + more) from error


def find_actions(target: str | None) -> Mapping[str, Any] | None:
    """The mapping named, or a module's `actions` or `ACTIONS`, or else its own public functions."""
    if target is None:
        return None
    if _split(target)[1]:
        named: Mapping[str, Any] = _find(target, "a mapping", "app:actions", lambda v: isinstance(v, Mapping))
        return named
    module = _import(target)
    members = vars(module)
    for mapping in members.get("actions"), members.get("ACTIONS"):
        if isinstance(mapping, Mapping):
            return mapping
    # What a module merely imports, such as `system`, must not become something that a tree can call.
    own = (name for name, value in members.items() if getattr(value, "__module__", None) == module.__name__)
    functions = {
        name: members[name]
        for name in members.get("__all__", own)
        if not name.startswith("_") and callable(members.get(name)) and not isinstance(members[name], type)
    }
    if not functions:
        raise BadInput(f"module {target!r} has no actions: define functions in it, or a dict named `actions`")
    return {_pascal_case(name): function for name, function in functions.items()} | functions


def _pascal_case(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in name.split("_"))


def _split(target: str) -> tuple[str, str]:
    module, colon, name = target.rpartition(":")
    is_name = all(part.isidentifier() for part in name.removesuffix("()").split("."))
    return (module, name) if colon and is_name else (target, "")


def _find(target: str, wanted: str, example: str, fits: Callable[[object], bool]) -> Any:
    """`module:name`, where the name may be dotted, and may end in `()` to be called."""
    source, name = _split(target)
    if not source or (not name and ":" in target):
        raise BadInput(f"{target!r} does not name {wanted}; write module:name, as in {example}")
    found: Any = _import(source)
    fitting = [f"{source}:{key}" for key, value in list(vars(found).items()) if fits(value)]
    advice = f"; try {', '.join(fitting[:10])}" if fitting else ""
    if not name:
        raise BadInput(
            f"{target!r} does not name {wanted}{advice or f'; write module:name, as in {example}'}"
        )
    for part in name.removesuffix("()").split("."):
        with _users_code(f"cannot read {target!r}"):
            is_there = hasattr(found, part)
        if not is_there:
            raise BadInput(f"module {source!r} has no {name!r}{advice}")
        found = getattr(found, part)
    if name.endswith("()"):
        with _users_code(f"cannot call {target!r}"):
            found = found()
    if not fits(found):
        advice = f"; if it makes one, write '{target}()'" if callable(found) and not advice else advice
        raise BadInput(f"{target!r} is of type {type(found).__name__}, not {wanted}{advice}")
    return found


def _import(source: str) -> ModuleType:
    """A module's name, looked for in the current folder first, or the path of a `.py` file."""
    folders, name = [os.getcwd()], source
    if source.lower().endswith(".py"):
        path = Path(source).absolute()
        if not path.is_file():
            raise BadInput(f"there is no file {source!r}")
        # A file in the current folder's packages keeps the name by which saved values know its classes.
        in_package = path.with_name("__init__.py").exists() and path.is_relative_to(folders[0])
        name = ".".join(path.relative_to(folders[0]).with_suffix("").parts) if in_package else path.stem
        folders = folders if in_package else [str(path.parent), *folders]
    sys.path[:0] = folders
    with _users_code(f"cannot import {source!r}"):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if f"{name}.".startswith(f"{error.name}."):
                raise BadInput(
                    f"there is no module {source!r}, in the current folder or installed"
                ) from error
            raise


@contextlib.contextmanager
def _users_code(problem: str) -> Iterator[None]:
    """Turns what it raises into one line."""
    try:
        yield
    except (BadInput, StoreError):
        raise
    except (Exception, SystemExit) as error:
        ours = os.path.dirname(flowengine.__file__)
        frames = [
            f for f in extract_tb(error.__traceback__) if not f.filename.startswith((ours, "<", *_PLUMBING))
        ]
        has_place = frames and not isinstance(error, SyntaxError)  # which gives its own
        place = f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if has_place else ""
        raise BadInput(f"{problem}: {error_line(error)}{place}") from error
