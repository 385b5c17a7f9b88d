"""Classes that users have told us how to save. The durable codec reads this; nothing here saves."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import attrs

from flowengine.core.errors import DefinitionError

T = TypeVar("T")

_BUILT_IN = (type(None), bool, int, float, str, bytes, tuple, list, dict, set, frozenset)


@attrs.frozen
class Registration:
    """What `register_type` was told about one class."""

    to_data: Callable[[Any], Any] | None
    from_data: Callable[[Any], Any] | None
    name: str | None


registrations: dict[type, Registration] = {}
classes_by_name: dict[str, type] = {}
on_register: list[Callable[[], None]] = []
"""Called after each registration, to drop whatever was worked out from the earlier ones."""


def register_type(
    cls: type[T],
    to_data: Callable[[T], Any] | None = None,
    from_data: Callable[[Any], T] | None = None,
    *,
    name: str | None = None,
    old_names: str | Iterable[str] = (),
) -> type[T]:
    """Lets durable runs save instances of exactly this class. Gives the class, so it can decorate one.

    `to_data` turns an instance into any savable value, and `from_data` turns that back. Without them an
    instance is saved by its attributes, and restored without a call to `__init__`.

    `name` is stored in place of the class's module and name, so that it can move freely. `old_names` are
    those it was saved under before, such as `"shop.models.Order"`.
    """
    if not isinstance(cls, type):
        raise DefinitionError(f"register_type takes a class, not {cls!r}.")
    label = f"register_type({cls.__qualname__})"
    if cls in _BUILT_IN:
        raise DefinitionError(f"{label}: that type is saved already, and its form cannot be changed.")
    if (to_data, from_data) != (None, None) and not (callable(to_data) and callable(from_data)):
        raise DefinitionError(f"{label} needs functions for both to_data and from_data, or neither.")
    names = [old_names] if isinstance(old_names, str) else list(old_names)
    if name is not None:
        names.append(name)
    for each in names:
        if not isinstance(each, str) or not each or {":", "#"} & set(each):
            raise DefinitionError(f"{label}: {each!r} is not a name such as 'shop.models.Order'.")
        holder = classes_by_name.get(each, cls)
        # A reloaded module registers its new class over its old one.
        if (holder.__module__, holder.__qualname__) != (cls.__module__, cls.__qualname__):
            raise DefinitionError(
                f"{label}: the name {each!r} belongs to {holder.__module__}.{holder.__qualname__}."
            )
    earlier = registrations.get(cls, Registration(None, None, None))
    registrations[cls] = Registration(
        to_data or earlier.to_data, from_data or earlier.from_data, name or earlier.name
    )
    classes_by_name.update(dict.fromkeys(names, cls))
    for forget in on_register:
        forget()
    return cls
