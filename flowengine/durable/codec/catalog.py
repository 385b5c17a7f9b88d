"""Which shape a class has when it is saved, and which a stored kind and name mean when it is loaded."""

from contextlib import suppress
from enum import Enum
from typing import Any

from flowengine.core.errors import CannotResume
from flowengine.core.registry import on_register, registrations
from flowengine.durable.codec import exceptions, instances, names
from flowengine.durable.codec.shapes import PYDANTIC_ZONE, STANDARD, Parts, Refusal, Shape, Unloaded
from flowengine.durable.codec.wire import ATOMS

_MAX_CACHED = 4096  # A program may make classes without end.


class _Shapes(dict[type, Shape | None]):
    def __missing__(self, cls: type) -> Shape | None:
        if len(self) > _MAX_CACHED:
            self.clear()
        shape = self[cls] = _custom_shape(cls) or _natural_shape(cls)
        return shape


shapes = _Shapes()
"""By exact type. None: it cannot be saved."""
on_register.append(shapes.clear)


def _custom_shape(cls: type) -> Shape | None:
    registration = registrations.get(cls)
    if not (registration and registration.to_data and registration.from_data):
        return None
    to_data, from_data = registration.to_data, registration.from_data
    return Shape(
        "custom",
        lambda value: [to_data(value)],
        lambda parts: from_data(*parts),
        name=names.name_of(cls),
        inspects=True,
    )


def _natural_shape(cls: type) -> Shape | None:
    if cls in STANDARD:
        return STANDARD[cls]
    if issubclass(cls, type):
        return _CLASS
    if issubclass(cls, BaseException):
        return exceptions.exception_shape(cls, names.name_of(cls))
    if issubclass(cls, Enum):
        return instances.enum_shape(cls, names.name_of(cls))
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return instances.named_tuple_shape(cls, names.name_of(cls))
    if instances.is_subclass_of(cls, "pydantic_core", "TzInfo"):
        return PYDANTIC_ZONE
    if instances.is_subclass_of(cls, "pydantic.networks", "AnyUrl"):
        return Shape(
            "url", lambda url: [str(url)], lambda parts: cls(*parts), name=names.name_of(cls), inline=True
        )
    fields = instances.declared_fields(cls)
    if (
        cls is Unloaded
        or instances.native_base(cls) is not object
        or (fields is None and cls not in registrations)
    ):
        return None
    return instances.object_shape(cls, names.name_of(cls), fields or {})


def _is_savable(cls: type) -> bool:
    # Not through the cache, which would keep a dead class alive.
    return exceptions.STANDS_FOR not in vars(cls) and bool(
        cls in ATOMS or _custom_shape(cls) or _natural_shape(cls)
    )


def _split_class(cls: type) -> Parts:
    if cls not in ATOMS and shapes[cls] in (None, _CLASS):
        raise Refusal(f"is the class {cls.__qualname__}, whose instances cannot be saved. Save its name.")
    return [vars(cls).get(exceptions.STANDS_FOR, [names.name_of(cls)])[0]]


def _make_class(parts: list[str]) -> type:
    cls = names.find_class(parts[0], _is_savable)
    _split_class(cls)
    return cls


_CLASS = Shape("class", _split_class, _make_class, inline=True)
BY_KIND = {shape.kind: shape for shape in (*STANDARD.values(), PYDANTIC_ZONE, _CLASS)}


def refusal_for(value: object) -> Refusal:
    """Says why a value has no shape, and what to do."""
    cls = type(value)
    name = cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}"
    if cls is Unloaded:
        return Refusal("is an Unloaded, which only stands for a value. Import its class and read it again.")
    if name in ("function", "method", "builtin_function_or_method", "functools.partial", "module"):
        return Refusal(f"is a {name}, and code is never saved. Save a name to look it up by.")
    if hasattr(cls, "__next__") and not hasattr(cls, "read"):
        return Refusal(f"is an iterator ({name}). Save a list of its items.")
    if instances.native_base(cls) is object and cls.__dictoffset__:
        how = f"make it a dataclass or call register_type({cls.__name__})"
    else:
        how = f"call register_type({cls.__name__}, to_data, from_data)"
    return Refusal(
        f"is of type {name}. If it is data, {how}; if it is a connection, lock or the like, "
        "keep it out of the run's state."
    )


def stored_shape(kind: str, name: str, parts: Any) -> Shape:
    """The shape that loads a stored instance. Only classes that we would save this way are ever built."""
    if kind == "exception":
        return _exception_shape(name, parts[":bases"])
    cls = names.find_class(name, _is_savable)
    shape = shapes[cls]
    if shape is not None and shape.kind != kind:
        shape = _natural_shape(cls)  # Saved before it was registered.
    if shape is None or shape.kind != kind:
        raise CannotResume(
            f"{names.dotted(name)} was saved as {kind!r}, and is no longer that kind of class. "
            "Restore its definition, or its register_type call."
        )
    return shape


def _exception_shape(name: str, bases: str) -> Shape:
    known = []
    for each in (name, *bases.split("\n")):
        with suppress(CannotResume):
            cls = names.find_class(each, _is_savable)
            if exceptions.can_restore(cls):
                known.append(cls)
                if each is name:
                    break
    else:
        cls = exceptions.stand_in(name, bases, tuple(known))
    shape = shapes[cls]
    return shape if shape and shape.kind == "exception" else exceptions.exception_shape(cls, name)
