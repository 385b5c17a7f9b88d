"""Trees that the command line names by their path, and their actions."""

import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import flowengine
from flowengine import FlowService, Outline
from flowengine.cli.exits import BadInput
from flowengine.cli.targets import find_module, find_named, split_target
from flowengine.observe.text import counted


def is_tree(target: str, *tree_options: object) -> bool:
    """Whether it is a tree's path, not `module:name`. If it is not, options that suit only trees are refused."""
    suffix = os.path.splitext(target)[1].lower()
    if os.path.isdir(target):
        is_path = not os.path.exists(os.path.join(target, "__init__.py"))
    else:
        is_path = suffix in (".json", ".json5", ".jsonc") or (suffix != ".py" and os.path.exists(target))
    if not is_path and any(tree_options):
        raise BadInput(f"--actions, --entry and --subroutines are for a tree's file, which {target!r} is not")
    return is_path


def load_tree(path: str, actions: str | None, entry: str | None, subroutines: Sequence[str]) -> FlowService:
    if actions is None and (needed := next(_actions_in(tree_outline(path, entry)), None)):
        raise BadInput(f"the tree uses the action {needed!r}; name the module that has it with --actions")
    with _first_problem_only():
        found = find_actions(actions) or {}
        return flowengine.TreeFlow.load(path, actions=found, entry=entry, subroutines=subroutines)


def tree_outline(path: str, entry: str | None) -> Outline:
    with _first_problem_only():
        return flowengine.TreeFlow.outline_of(path, entry=entry)


def _actions_in(tree: Outline) -> Iterator[str]:
    names = (action.detail for node in tree.children for action in node.children)
    return (name for name in names if not name.startswith("SubroutineAction"))


@contextmanager
def _first_problem_only() -> Iterator[None]:
    from flowengine.trees import InvalidTree

    try:
        yield
    except InvalidTree as error:
        fatal = [problem for problem in error.problems if problem.fatal]
        message = str(fatal[0]).replace("error: ", "", 1) if fatal else str(error)
        more = f" (`flowengine validate` lists {counted(len(fatal) - 1, 'more error')})" if fatal[1:] else ""
        raise BadInput(as_options(message) + more) from error


def as_options(message: str) -> str:
    """A message of the library's, naming our options in place of its arguments."""
    for name in ("actions", "entry", "subroutines"):
        message = message.replace(f"`{name}=`", f"--{name}")
    return message


def find_actions(target: str | None) -> Mapping[str, Any] | None:
    """The mapping named, or a module's `actions` or `ACTIONS`, or else its own public functions."""
    if target is None:
        return None
    if split_target(target)[1]:
        named: Mapping[str, Any] = find_named(target, "a mapping", "app:actions", _is_mapping)
        return named
    module = find_module(target)
    members = vars(module)
    for mapping in filter(_is_mapping, [members.get("actions"), members.get("ACTIONS")]):
        return dict(mapping or {})
    # What a module merely imports, such as `system`, must not become something that a tree can call.
    own = (name for name, value in members.items() if getattr(value, "__module__", None) == module.__name__)
    public = (name for name in members.get("__all__", own) if not name.startswith("_"))
    functions = {name: members[name] for name in public if _can_be_an_action(members.get(name))}
    if not functions:
        raise BadInput(
            f"module {target!r} has no actions: define functions of one argument in it, or a dict named `actions`"
        )
    return {_pascal_case(name): function for name, function in functions.items()} | functions


def _is_mapping(value: object) -> bool:
    return isinstance(value, Mapping)


def _can_be_an_action(value: Any) -> bool:
    try:
        inspect.signature(value).bind(None)
    except (TypeError, ValueError):
        return False
    return not isinstance(value, type)


def _pascal_case(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in name.split("_"))
