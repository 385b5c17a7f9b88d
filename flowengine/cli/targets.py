"""Finds what the command line names: a module, a flow, an engine or a store."""

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import TYPE_CHECKING, Any

import flowengine
from flowengine import FlowService, StoreError
from flowengine.cli.exits import BadInput
from flowengine.cli.options import STORE_VARIABLE
from flowengine.observe.text import error_line

if TYPE_CHECKING:
    from flowengine import Engine

_PLUMBING = (contextlib.__file__, importlib.__file__)


def existing_store(store: str | None) -> "Engine":
    """An engine with no flows, on a store that it will not create."""
    if store is None:
        raise BadInput(f"which store? Give --store FILE_OR_URL, or set {STORE_VARIABLE}")
    return flowengine.Engine(store, create=False)


def find_engine(target: str) -> "Engine":
    engine: Engine = find_named(
        target, "an Engine", "app:engine", lambda one: isinstance(one, flowengine.Engine)
    )
    return engine


def find_flow(target: str) -> FlowService:
    found = find_named(target, "a flow or a @workflow", "app:flow", _is_flow)
    with _users_code(f"cannot make the flow {target!r}"):
        flow: FlowService = found() if isinstance(found, type) else found
        flow = flow if isinstance(flow, FlowService) else found.as_flow()
        flow.steps  # noqa: B018 - `create_steps` may fail
    return flow


def _is_flow(value: object) -> bool:
    if isinstance(value, type):
        return issubclass(value, FlowService) and not value.__module__.startswith("flowengine.")
    return isinstance(value, FlowService) or hasattr(type(value), "as_flow")


def split_target(target: str) -> tuple[str, str]:
    module, colon, name = target.rpartition(":")
    is_name = all(part.isidentifier() for part in name.removesuffix("()").split("."))
    return (module, name) if colon and is_name else (target, "")


def find_named(target: str, wanted: str, example: str, fits: Callable[[object], bool]) -> Any:
    """`module:name`, where the name may be dotted, and may end in `()` to be called."""
    source, name = split_target(target)
    if not source or (not name and ":" in target):
        raise BadInput(f"{target!r} does not name {wanted}; write module:name, as in {example}")
    found: Any = find_module(source)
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


def find_module(source: str) -> ModuleType:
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
