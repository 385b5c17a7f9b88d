"""Shapes for users' classes. Instances are restored by setting attributes: `__init__` never runs."""

import dataclasses
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, Flag
from functools import partial
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any

import attrs

from flowengine.core.errors import CannotResume
from flowengine.durable.codec.shapes import Parts, Refusal, Shape, bare

Default = Callable[[Any], Any]
"""Gives a field's default, from the instance so far."""

_ATTRS_HASH = "_attrs_cached_hash"  # Hashes of text differ between processes.
_NOT_STATE = frozenset({_ATTRS_HASH, "__orig_class__", "__weakref__", "__dict__"})
_UNSET = ":unset"


def slots_of(cls: type) -> dict[str, Any]:
    """The descriptors of the attributes that live outside `__dict__`."""
    return {
        name: member
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType and name not in _NOT_STATE
    }


def native_base(cls: type) -> Any:
    """The nearest ancestor that is not written in Python."""
    return next(base for base in cls.__mro__ if type(vars(base).get("__new__")) is BuiltinFunctionType)


def attributes_of(instance: Any, slots: dict[str, Any]) -> dict[str, Any]:
    state: dict[str, Any] = instance.__dict__.copy() if type(instance).__dictoffset__ else {}
    if not _NOT_STATE.isdisjoint(state):
        state = {name: value for name, value in state.items() if name not in _NOT_STATE}
    for name, slot in slots.items():
        try:
            state[name] = slot.__get__(instance)
        except AttributeError:
            continue
    return state


def overwrite(target: Any, source: Any) -> None:
    """Gives a container or an instance the contents of another of its type."""
    if isinstance(target, list | bytearray | deque):
        target.clear()
        target.extend(source)
    elif isinstance(target, dict | set):
        target.clear()
        target.update(source)
    elif not isinstance(target, tuple | frozenset | slice):
        if type(target).__dictoffset__:
            vars(target).clear()
            vars(target).update(vars(source))
        for slot in slots_of(type(target)).values():
            with suppress(AttributeError):  # Unset, or read-only.
                slot.__delete__(target)
            with suppress(AttributeError):
                slot.__set__(target, slot.__get__(source))


def is_subclass_of(cls: type, module: str, name: str) -> bool:
    """Asks about a class of an optional library without importing it."""
    return getattr(sys.modules.get(module), name, None) in cls.__mro__


def _constant(value: Any) -> Default:
    return lambda _: value


def _calling(factory: Callable[[], Any]) -> Default:
    return lambda _: factory()


def _dataclass_default(field: dataclasses.Field[Any]) -> Default | None:
    if field.default_factory is not dataclasses.MISSING:
        return _calling(field.default_factory)
    return None if field.default is dataclasses.MISSING else _constant(field.default)


def _attrs_default(field: Any) -> Default | None:
    default, converter = field.default, field.converter
    if default is attrs.NOTHING:
        return None

    def produce(instance: Any) -> Any:
        value = default
        if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
            value = default.factory(instance) if default.takes_self else default.factory()
        if isinstance(converter, attrs.Converter):
            full: Any = converter
            return full.converter(value, *[instance] * full.takes_self, *[field] * full.takes_field)
        return converter(value) if converter else value

    return produce


def _pydantic_default(field: Any) -> Default | None:
    if field.is_required():
        return None
    if getattr(field, "default_factory_takes_validated_data", False):
        return lambda model: field.default_factory(vars(model))
    return _calling(partial(field.get_default, call_default_factory=True))


def declared_fields(cls: Any) -> dict[str, Default | None] | None:
    """The fields of a dataclass, attrs class or pydantic model, with their defaults."""
    if is_subclass_of(cls, "pydantic.main", "BaseModel"):
        return {name: _pydantic_default(field) for name, field in cls.model_fields.items()}
    if hasattr(cls, "__pydantic_fields__") and dataclasses.is_dataclass(cls):
        declared: Any = cls
        return {name: _pydantic_default(field) for name, field in declared.__pydantic_fields__.items()}
    if attrs.has(cls):
        return {field.name: _attrs_default(field) for field in attrs.fields(cls)}
    if dataclasses.is_dataclass(cls):
        return {field.name: _dataclass_default(field) for field in dataclasses.fields(cls)}
    return None


def _no_default(cls: type, field: str) -> CannotResume:
    return CannotResume(
        f"{cls.__qualname__} has a field {field!r} that its saved instances lack. Give the field a default."
    )


def object_shape(cls: Any, name: str, fields: dict[str, Default | None]) -> Shape:
    slots = slots_of(cls)
    has_dict = bool(cls.__dictoffset__)
    wanted = frozenset(fields)
    is_model = is_subclass_of(cls, "pydantic.main", "BaseModel")
    caches_hash = _ATTRS_HASH in getattr(getattr(cls.__hash__, "__code__", None), "co_names", ())

    def split(instance: Any) -> Parts:
        state = attributes_of(instance, slots)
        if not state.keys() >= wanted:
            # On loading, these must not be taken for new fields.
            state[_UNSET] = " ".join(sorted(wanted - state.keys()))
        return state

    def put(instance: Any, field: str, value: Any) -> None:
        if field in slots:
            slots[field].__set__(instance, value)
        elif has_dict and (field in wanted or not is_model):
            instance.__dict__[field] = value

    def fill(instance: Any, state: dict[str, Any]) -> None:
        unset = state.pop(_UNSET, "")
        if has_dict and not slots:
            instance.__dict__.update(state)
        else:
            for field, value in state.items():
                put(instance, field, value)
        if caches_hash:
            object.__setattr__(instance, _ATTRS_HASH, None)
        if not state.keys() >= wanted:
            for field, default in fields.items():
                if field not in state and field not in unset.split():
                    if default is None:
                        raise _no_default(cls, field)
                    put(instance, field, default(instance))
        if is_model:
            _complete_model(instance)

    return Shape("object", split, new=partial(object.__new__, cls), fill=fill, name=name)


def _complete_model(model: Any) -> None:
    """Adds what pydantic expects of a model that was saved by an earlier form of its class."""
    cls = type(model)
    empty: dict[str, Any] = {
        "__pydantic_fields_set__": set(cls.model_fields),
        "__pydantic_extra__": {} if cls.model_config.get("extra") == "allow" else None,
        "__pydantic_private__": {} if cls.__private_attributes__ else None,
    }
    for slot, value in empty.items():
        if getattr(model, slot, None) is None and (value is not None or not hasattr(model, slot)):
            object.__setattr__(model, slot, value)
    for name, private in cls.__private_attributes__.items():
        if name not in model.__pydantic_private__:
            default = private.default_factory() if private.default_factory else private.get_default()
            if default is not sys.modules["pydantic_core"].PydanticUndefined:
                model.__pydantic_private__[name] = default


def named_tuple_shape(cls: Any, name: str) -> Shape:
    def make(saved: dict[str, Any]) -> Any:
        values = getattr(cls, "_field_defaults", {}) | saved
        for field in cls._fields:
            if field not in values:
                raise _no_default(cls, field)
        return tuple.__new__(cls, [values[field] for field in cls._fields])

    def split(value: Any) -> Parts:
        return dict(zip(cls._fields, tuple.__iter__(bare(value)), strict=True))

    return Shape("namedtuple", split, make, name=name)


def enum_shape(cls: type[Enum], name: str) -> Shape:
    members = cls.__members__

    def split(member: Enum) -> Parts:
        if isinstance(member, Flag):
            return {"value": member._value_}
        if members.get(member._name_) is not member:
            raise Refusal(f"is not a declared member of {cls.__qualname__}. Save its value.")
        return {"name": member._name_}

    def make(saved: dict[str, Any]) -> Enum:
        if issubclass(cls, Flag):
            return cls(saved["value"])
        if saved["name"] not in members:
            raise CannotResume(
                f"{cls.__qualname__} no longer has the saved member {saved['name']}. Keep it as an alias."
            )
        return members[saved["name"]]

    return Shape("enum", split, make, name=name, inline=True)
