"""What the host offers to trees, and checks of how it does so."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from flowengine.core.errors import DefinitionError
from flowengine.trees.model import SUBROUTINE, SUMMARY

Types = Iterable[Any] | Mapping[str, Any]


@attrs.frozen
class Host:
    """What the host offers to trees. None means not known, as when a file is validated on its own."""

    actions: Mapping[str, Any] | None = None
    executors: Mapping[str, Callable[..., Any]] | None = None
    types: Mapping[str, Any] | None = None


def check_arguments(actions: object, executors: object, max_visits: object) -> None:
    if not isinstance(actions, Mapping):
        raise DefinitionError('`actions` maps names to functions, such as {"Reboot": reboot}')
    for built_in in sorted({SUBROUTINE, SUMMARY}.intersection(actions)):
        raise DefinitionError(f"{built_in} is built in; give your action another name")
    if not isinstance(executors, Mapping | None):
        raise DefinitionError('`executors` maps prefixes to functions, such as {"Env|": os.getenv}')
    for prefix, executor in (executors or {}).items():
        if (
            not isinstance(prefix, str)
            or not prefix
            or prefix.startswith(("C#", "Py|"))
            or not callable(executor)
        ):
            raise DefinitionError(
                f"executor {prefix!r} needs a prefix of its own, such as 'Env|', and a function"
            )
    if type(max_visits) is not int or max_visits < 1:
        raise DefinitionError(f"`max_visits` must be 1 or more, not {max_visits!r}")


def by_name(types: Types | None) -> dict[str, Any] | None:
    if types is None or isinstance(types, Mapping):
        return None if types is None else dict(types)
    try:
        listed: list[Any] = list(types)
        return {each.__name__: each for each in listed}
    except (AttributeError, TypeError):
        raise DefinitionError("`types` is a list of classes, or a mapping from name to value") from None


def with_optional_second(function: Callable[..., Any], first: Any) -> Callable[[Any], Any]:
    """`function(first, ...)` as a function of its second argument, which the host may leave out."""
    try:
        inspect.signature(function).bind(first)
    except TypeError:
        return functools.partial(function, first)
    except ValueError:  # some built-ins have no signature
        pass

    async def call_async(_: Any) -> Any:
        return await function(first)

    return call_async if inspect.iscoroutinefunction(function) else lambda _: function(first)
