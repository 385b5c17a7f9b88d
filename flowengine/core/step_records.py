"""Steps that were made at run time, and the code that they hold, as savable data and back.

    record = record_step(step, Mentions(function))
    step = restore_step(record, Mentions(function))

A step is saved by its attributes; a function, class or module-level object by a name that `function`
mentions. Restoring looks only among those names, and never imports or calls what a record names.
Whatever holds no code is left as it is, so it stays shared with the rest of the run.
"""

import dataclasses
from collections.abc import Mapping
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType
from typing import Any

import attrs

from flowengine.core import blocks, service, steps, waits
from flowengine.core.errors import CannotResume, DefinitionError, UnsavableValue
from flowengine.core.lazy import lazy
from flowengine.core.mentions import Mentions
from flowengine.core.options import NO_OPTIONS
from flowengine.core.registry import register_type
from flowengine.core.rewriting import ATOMS, OTHER, VALUE, Rewriter, all_atoms, sort_of
from flowengine.core.step import FlowStepBase
from flowengine.core.step_list import StepList


@attrs.frozen
class Named:
    """Stands for what the function calls `name`."""

    name: str


@attrs.frozen(eq=False)
class Method:
    """Stands for `receiver.name`. `owner` names the class it was taken from, after `super()`."""

    receiver: Any
    name: str
    owner: str | None = None


@attrs.frozen(eq=False)
class Partial:
    """Stands for a `functools.partial`."""

    function: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any]


@attrs.define(eq=False)
class StepRecord:
    """Stands for a step. `kind` is a built-in one, or the name of a class or of a step that was copied.

    Beside its attributes, `state` has its options as `:retry` and so on, and its sub-steps as `:steps`.
    """

    kind: str
    state: dict[str, Any]


class _LiveRecord:
    """Stands for a step that may change its own attributes: each save takes them afresh."""

    def __init__(self, step: FlowStepBase, packer: "Packer") -> None:
        self.record = partial(packer.record, step)
        step.__dict__["_flow_record"] = self  # So that a journal saves it again when the step has run.


for _kind in (Named, Method, Partial, StepRecord):
    register_type(_kind, name=f"flowengine.{_kind.__name__}")
register_type(_LiveRecord, lambda live: live.record(), lambda record: record, name="flowengine.LiveStep")

_KINDS: dict[str, type[FlowStepBase]] = {}
_KIND_NAMES: dict[type, str] = {}
_METHODS: set[type] = {MethodType, BuiltinMethodType, MethodWrapperType}


def add_step_kind(cls: type[FlowStepBase]) -> None:
    """Lets a step class of ours be saved without being mentioned. Its instances must not change."""
    _KINDS[f"flowengine.{cls.__name__}"] = cls
    _KIND_NAMES[cls] = f"flowengine.{cls.__name__}"


def add_method_kind(cls: type) -> None:
    """Lets another kind of bound method, with `__self__` and `__func__`, be saved."""
    _METHODS.add(cls)


for _step in (
    *(steps.Call, steps.StaticFlowStep, steps.Commit, service.StaticFlowService),
    *(blocks.SequenceStep, blocks.ParallelStep, blocks.ForEachStep),
    *(waits.Sleep, waits.Until, waits.Cron, waits.Signal, waits.AnyOf),
):
    add_step_kind(_step)


def record_step(step: FlowStepBase, mentions: Mentions) -> Any:
    """The step as savable data, to keep on a frame and to give as its `memo`. Raises `UnsavableValue`."""
    return Packer(mentions).pack(step)


def flat_call(step: FlowStepBase, mentions: Mentions) -> tuple[Any, ...] | None:
    """The commonest step, a plain `Call` on atoms, as `(name, function's name, *args)`: far quicker to save."""
    if type(step) is steps.Call and step._flow_options is NO_OPTIONS and not step.kwargs:
        name = mentions.global_name(step.fn)
        if name is not None and all_atoms(map(type, step.args)):
            return (step.step_name, name, *step.args)
    return None


def restore_step(record: Any, mentions: Mentions) -> FlowStepBase:
    """The step of a record, loaded or not. Raises `CannotResume`."""
    return Unpacker(mentions).unpack_step(record)


def _state(step: FlowStepBase) -> dict[str, Any]:
    own = step.__dict__
    state = {name: value for name, value in own.items() if not name.startswith("_flow_")}
    if isinstance(step, service.FlowService):
        state.pop("context", None)
    if "_flow_name" in own:
        state[":name"] = own["_flow_name"]
    if isinstance(step, blocks.NamedBlock | service.StaticFlowService):
        state[":steps"] = step.steps
    if step._flow_options is not NO_OPTIONS:
        state.update((f":{name}", value) for name, value in step._flow_options.given().items())
    return state


class Packer(Rewriter):
    """Replaces the code in the values of one save."""

    def __init__(self, mentions: Mentions) -> None:
        super().__init__()
        self._mentions = mentions
        self._copies: list[Any] = []
        self._lent: set[int] = set()

    @lazy
    def _values(self) -> dict[str, Any]:
        return self._mentions.values()

    @lazy
    def _names(self) -> dict[int, str]:
        """The first name wins, so that `send` is preferred to `(self).send`."""
        return dict(zip(map(id, reversed(self._values.values())), reversed(self._values), strict=True))

    def pack_step(self, step: FlowStepBase) -> Any:
        """`pack` for the step that is about to run. Call it first: later values are checked against it."""
        record = self.pack(step)
        for original in self._copies:
            del self.seen[id(original)]
            if not isinstance(original, tuple | frozenset) and not _is_frozen(original):
                self._lent.add(id(original))
        return record

    def pack(self, value: Any) -> Any:
        """A savable form of the value. A module-level object stays that very object, so goes by its name."""
        cls = type(value)
        if cls in ATOMS:
            return value
        name = self._shared_name(value)
        if name is not None and sort_of(cls) != VALUE and cls not in (tuple, frozenset):
            return Named(name)
        try:
            return self.rewrite(value)
        except RecursionError:  # Far deeper than code is kept. The codec has no such limit.
            return value

    def name_all(self, objects: Mapping[str, Any]) -> None:
        """From here on, saves these objects by these names. The `Mentions` must be able to find them."""
        for name, value in objects.items():
            self.seen[id(value)] = (value, Named(name))

    def _shared_name(self, value: Any) -> str | None:
        name = self._names.get(id(value))
        if name is None or name in self._mentions.arguments:
            return None
        is_data = sort_of(type(value)) != OTHER
        return None if is_data and self._mentions.is_variable(name, value) else name

    def copied(self, original: Any) -> None:
        if id(original) in self._lent:  # What the step did to it would be missing from the copy.
            raise UnsavableValue(
                f"it shares with the step a {type(original).__name__} that holds functions or steps; "
                "pass the step a tuple or a copy"
            )
        self._copies.append(original)

    def swap(self, value: Any, sort: int) -> Any:
        if sort != OTHER:  # Inside another value, data is saved as data unless the code asks `is` of it.
            name = self._shared_name(value)
            return Named(name) if name and name in self._mentions.compared else value
        if isinstance(value, type) and (sort_of(value) != OTHER or issubclass(value, BaseException)):
            return value
        if name := self._names.get(id(value)):
            return Named(name)
        if type(value) in _METHODS and (method := self._method(value)):
            return method
        if type(value) is partial:
            return Partial(
                self.pack(value.func), tuple(map(self.pack, value.args)), self._pack_each(value.keywords)
            )
        try:
            if isinstance(value, FlowStepBase):
                record = self.record(value)
                return record if type(value) in _KIND_NAMES else _LiveRecord(value, self)
            if callable(value):
                raise self._unmentioned(value)
        except UnsavableValue:
            for name, member in self._mentions.members().items():
                if member is value:
                    return Named(name)
            raise
        return value

    def record(self, step: FlowStepBase) -> StepRecord:
        """The step by its attributes, or by how it differs from the mentioned step that it is a copy of."""
        state, cls = _state(step), type(step)
        kind = _KIND_NAMES.get(cls) or self._names.get(id(cls))
        if step._flow_options is not NO_OPTIONS:
            for name, other in self._values.items():
                if type(other) is cls and (changes := _changes(_state(other), state)) is not None:
                    kind, state = name, changes
                    break
        if kind is None:
            raise self._unmentioned(cls)
        if cls is steps.Call and "args" in state:
            args, kwargs = state.pop("args"), state.pop("kwargs")
            state = self._pack_each(state)
            state["args"] = tuple(map(self.pack, args))
            state["kwargs"] = self._pack_each(kwargs)
            return StepRecord(kind, state)
        return StepRecord(kind, self._pack_each(state))

    def _pack_each(self, values: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(values, map(self.pack, values.values()), strict=True))

    def _method(self, method: Any) -> Method | Named | None:
        for name, value in self._values.items():
            if type(value) is type(method) and value == method:
                return Named(name)
        receiver = method.__self__
        for name in sorted(self._mentions.attributes):
            for depth, (owner, bound) in enumerate(_definitions(receiver, name)):
                if bound == method:
                    return Method(self.pack(receiver), name, owner.__qualname__ if depth else None)
        return None

    def _unmentioned(self, code: Any) -> UnsavableValue:
        name = getattr(code, "__qualname__", None) or repr(code)
        if isinstance(code, FunctionType) and "<" in name:
            return UnsavableValue(f"{name} is a lambda or nested function; define it at module level")
        return UnsavableValue(
            f"{name} is code, which is saved by name, and {self._mentions.label}() does not mention it; "
            "write its name there, or keep it in a module-level dict that is mentioned there"
        )


def _is_frozen(value: object) -> bool:
    return type(value).__setattr__.__name__ == "_frozen_setattrs" or getattr(
        getattr(value, "__dataclass_params__", None), "frozen", False
    )


def _changes(original: dict[str, Any], state: dict[str, Any]) -> dict[str, Any] | None:
    """What `with_options` changed, or None if more than that differs."""
    changes = {
        name: value
        for name, value in state.items()
        if name not in original
        or (value != original[name] if name == ":steps" else value is not original[name])
    }
    only_options = all(name == "step_name" or (name[0] == ":" and name != ":steps") for name in changes)
    return changes if only_options and original.keys() <= state.keys() else None


def _definitions(receiver: object, name: str) -> list[tuple[type, Any]]:
    """The receiver's methods of that name, nearest class first. No property is run."""
    cls = receiver if isinstance(receiver, type) else type(receiver)
    members: Any = ((owner, vars(owner).get(name)) for owner in cls.__mro__)
    return [
        (owner, member.__get__(None if receiver is cls else receiver, cls))
        for owner, member in members
        if hasattr(member, "__get__") and (callable(member) or type(member) is classmethod)
    ]


class Unpacker(Rewriter):
    """Puts the code back into the values of one save. Changes none of them."""

    def __init__(self, mentions: Mentions) -> None:
        super().__init__()
        self._mentions = mentions

    def unpack(self, value: Any) -> Any:
        """What `Packer.pack` was given. Raises `CannotResume`."""
        try:
            return self.rewrite(value)
        except RecursionError:
            return value

    def unpack_step(self, record: Any) -> FlowStepBase:
        """What `Packer.pack_step` or `flat_call` was given. Raises `CannotResume`."""
        if type(record) is tuple:
            state = {"step_name": record[0], "fn": Named(record[1]), "args": record[2:], "kwargs": {}}
            record = StepRecord(_KIND_NAMES[steps.Call], state)
        step = self.unpack(record)
        if not isinstance(step, FlowStepBase):
            raise CannotResume(
                f"a saved step of {self._mentions.label}() is now {step!r:.80}; restore its definition"
            )
        return step

    def swap(self, value: Any, sort: int) -> Any:
        cls = type(value)
        if cls is Named:
            return self._mentions.find(value.name)
        if cls is Method:
            return self._method(value)
        if cls is Partial:
            return partial(
                self.rewrite(value.function), *self.rewrite(value.args), **self.rewrite(value.keywords)
            )
        if cls is _LiveRecord:
            return self._step(value.record())
        return self._step(value) if cls is StepRecord else value

    def _method(self, method: Method) -> Any:
        receiver = self.rewrite(method.receiver)
        if method.name in self._mentions.attributes:
            for owner, bound in _definitions(receiver, method.name):
                if method.owner in (None, owner.__qualname__):
                    return bound
        raise CannotResume(
            f"the saved run needs the method {method.name!r} of a {type(receiver).__name__}, which is gone or "
            f"which {self._mentions.label}() no longer mentions; restore it"
        )

    def _step(self, record: StepRecord) -> FlowStepBase:
        origin = _KINDS.get(record.kind) or self._mentions.find(record.kind)
        state = dict(self.rewrite(record.state))
        if isinstance(origin, FlowStepBase):
            step = origin.with_options()
        elif isinstance(origin, type) and issubclass(origin, FlowStepBase):
            step = object.__new__(origin)
        else:
            raise CannotResume(f"{record.kind!r} was saved as a step, and is no longer one; restore it")
        own = step.__dict__
        own.pop("_flow_spec", None)
        own.update((name, state.pop(name)) for name in list(state) if name[0] != ":")
        if ":name" in state:
            own["_flow_name"] = state.pop(":name")
        try:
            if ":steps" in state:
                own["_flow_list"] = StepList(step.step_name, state.pop(":steps"))
            if state:
                options = {name[1:]: value for name, value in state.items()}
                own["_flow_options"] = step._flow_options.updated(step.step_name, options)
            _add_new_fields(step)
            step._flow_spec  # noqa: B018 - checks the step now
        except DefinitionError as error:
            raise CannotResume(f"the saved step {step.step_name!r} is no longer sound: {error}") from error
        return step


def _add_new_fields(step: FlowStepBase) -> None:
    """A field that the class has gained takes its default, as with any other saved value."""
    own = step.__dict__
    for field in getattr(step, "__attrs_attrs__", ()):
        if field.name not in own and (default := field.default) is not attrs.NOTHING:
            is_factory = isinstance(default, attrs.Factory)  # type: ignore[arg-type]
            own[field.name] = default.factory(*[step] * default.takes_self) if is_factory else default
    for field in dataclasses.fields(step) if dataclasses.is_dataclass(step) else ():
        if field.name not in own and field.default_factory is not dataclasses.MISSING:
            own[field.name] = field.default_factory()
