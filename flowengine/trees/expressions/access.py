"""The only ways in which an expression reaches into a value.

It may read data, and call what the host's own code defines. The methods that a value inherits from Python
or pydantic stay shut (`str.format`, `list.clear`, `Path.unlink`, `BaseModel.parse_raw`): `library` has
the harmless ones.
"""

import functools
import inspect
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

from flowengine.trees.conversions import snake_case
from flowengine.trees.expressions.budget import Budget
from flowengine.trees.expressions.library import METHODS
from flowengine.trees.problems import describe, suggest

MISSING: Any = object()

INTERPRETER_TYPES = (
    types.AsyncGeneratorType,
    types.BuiltinFunctionType,
    types.CodeType,
    types.CoroutineType,
    types.FrameType,
    types.FunctionType,
    types.GeneratorType,
    types.GenericAlias,
    types.MethodType,
    types.ModuleType,
    types.TracebackType,
    functools.partial,
)
_DATA_DESCRIPTORS = (
    property,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.DynamicClassAttribute,
)
_MOST_REMEMBERED_TYPES = 32


class Delegate(functools.partial[Any]):
    """An expression's lambda. Only the host may call it: each call has a budget of its own."""


class SessionView:
    """`Session` as a value, as when it is passed to the host. The session itself could move the walk."""

    __slots__ = ("_session",)

    def __init__(self, session: Any) -> None:
        self._session = session

    def get_output(self, action_key: str) -> Any:
        return self._session.responses.get(action_key)

    def get_last_action_response(self) -> Any:
        return self._session.last_response

    def get_current_node_skip_action_context(self) -> Any:
        return self._session.skip_reason


@functools.lru_cache(maxsize=4096)
def reader(name: str) -> Callable[[Any], Any]:
    """The function that gives `value.name`."""
    alias = snake_case(name)
    open_types: set[type] = set()

    def read(owner: Any) -> Any:
        kind = type(owner)
        if kind is dict:
            return owner[name] if name in owner else owner.get(alias)
        if kind in open_types:
            value = getattr(owner, name, MISSING)
            if value is MISSING:
                value = getattr(owner, alias, MISSING)
        else:
            value = find(owner, name)
            if len(open_types) < _MOST_REMEMBERED_TYPES and _is_open(owner, name, alias):
                open_types.add(kind)
        if value is not MISSING:
            return value
        if isinstance(owner, Mapping):
            return None
        raise no_such_member(owner, name)

    return read


@functools.lru_cache(maxsize=4096)
def caller(name: str, may_be_pending: bool) -> Callable[..., Any]:
    """The function that gives `value.name(...)`, from the budget, the value and the arguments."""
    alias = snake_case(name)
    owner_types, built_in = METHODS.get(name, ((), MISSING))
    open_types: set[type] = set()

    def call(budget: Budget, owner: Any, /, *args: Any, **keywords: Any) -> Any:
        kind = type(owner)
        if kind is owner_types:
            return built_in(budget, owner, *args, **keywords)
        if kind in open_types:
            method = getattr(owner, name, None) or getattr(owner, alias, MISSING)
        else:
            method = find(owner, name)
            if len(open_types) < _MOST_REMEMBERED_TYPES and _is_open(owner, name, alias):
                open_types.add(kind)
        if callable(method) and not isinstance(method, (type, Delegate)):
            return method(*args, **keywords) if may_be_pending else finished(method(*args, **keywords))
        if isinstance(owner, owner_types):
            return built_in(budget, owner, *args, **keywords)
        if method is MISSING:
            raise no_such_member(owner, name)
        what = "a lambda, which only the host may call" if type(method) is Delegate else describe(method)
        raise TypeError(f"{name!r} is not a method, but {what}")

    return call


def plain_spelling(owner: Any, name: str) -> str | None:
    """The attribute that `name` means for this value, if plain `getattr` is right for all of its type."""
    alias = snake_case(name)
    if type(owner) is types.SimpleNamespace and name != alias:
        return None  # each has attributes of its own
    if owner is None or not _is_open(owner, name, alias):
        return None
    return next(
        (key for key in (name, alias) if inspect.getattr_static(owner, key, MISSING) is not MISSING), None
    )


def find(owner: Any, name: str) -> Any:
    """The key or attribute called `name`, or its snake-case form, or else `MISSING`."""
    if owner is None:
        raise TypeError(f"cannot read {name!r} of null")
    if isinstance(owner, INTERPRETER_TYPES):
        raise TypeError(f"expressions cannot look inside {describe(owner)}")
    spellings = (name, snake_case(name))
    if isinstance(owner, Mapping):
        for key in spellings:
            if key in owner:
                return owner[key]
    for key in spellings:
        if not _is_shut(owner, key) and (value := getattr(owner, key, MISSING)) is not MISSING:
            return value
    return MISSING


def static_member(registered: Any, name: str) -> Any:
    """A member of something in `types=`. Registering a class or a module opens what it defines itself."""
    if isinstance(registered, type | types.ModuleType):
        for key in (name, snake_case(name)):
            if key in vars(registered):
                return getattr(registered, key)
    value = MISSING if isinstance(registered, types.ModuleType) else find(registered, name)
    if value is MISSING:
        raise no_such_member(registered, name)
    return value


def item(budget: Budget, owner: Any, key: Any) -> Any:
    if isinstance(owner, Mapping):
        if key not in owner:  # asked first, so that a defaultdict does not grow
            raise LookupError(f"there is no key {key!r}; `.get(key)` gives null instead")
    elif owner is None or isinstance(owner, (type, *INTERPRETER_TYPES)):
        raise TypeError(f"cannot index {describe(owner)}")
    return budget.made(owner[key]) if type(key) is slice else owner[key]


def finished(value: Any) -> Any:
    """The result of a call that is not awaited. A coroutine would quietly compare unequal to everything."""
    if type(value) is types.CoroutineType:
        value.close()
        raise TypeError(f"{value.__name__}() is asynchronous: write `await` before the call")
    return value


async def awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def call_later(function: Callable[[Any], Any], scope: Any) -> Any:
    return await awaited(function(scope))


def no_such_member(owner: Any, name: str) -> Exception:
    label = getattr(owner, "__name__", None) if isinstance(owner, type | types.ModuleType) else None
    label = label or type(owner).__name__
    if any(_is_shut(owner, key) for key in (name, snake_case(name))):
        return TypeError(f"{label}.{name} is not open to expressions; use a method on the user context")
    known = [key for key in dir(owner) if not key.startswith("_") and not _is_shut(owner, key)]
    return AttributeError(f"{label} has no member {name!r}. {suggest(snake_case(name), known, '')}".strip())


def _is_open(owner: Any, name: str, alias: str) -> bool:
    """Whether plain `getattr` is right for every value of this type."""
    special = isinstance(owner, (type, Mapping, *INTERPRETER_TYPES))
    return not (special or _is_shut(owner, name) or _is_shut(owner, alias))


def _is_shut(owner: Any, name: str) -> bool:
    classes = (*owner.__mro__, type) if isinstance(owner, type) else type(owner).__mro__
    for cls in classes:
        if name in vars(cls):
            module = str(cls.__module__)
            package = module.partition(".")[0]
            if package in ("pydantic", "pydantic_core") or module.startswith("flowengine.core"):
                return True
            attribute = vars(cls)[name]
            is_method = hasattr(attribute, "__get__") or callable(attribute)
            is_data = isinstance(attribute, _DATA_DESCRIPTORS) or not is_method
            return not is_data and is_standard(package)
    return False


@functools.cache
def is_standard(package: str) -> bool:
    # A class built by `type()` or `make_dataclass` may claim one of these modules, yet is the host's own.
    return package in sys.stdlib_module_names and package not in ("types", "abc")
