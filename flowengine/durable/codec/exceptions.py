"""Exceptions, which must be saved and loaded whatever is wrong with them: they report another fault."""

import json
import sys
import traceback
from contextlib import suppress
from functools import lru_cache
from typing import Any

from flowengine.durable.codec import names
from flowengine.durable.codec.instances import attributes_of, is_subclass_of, native_base, slots_of
from flowengine.durable.codec.shapes import Parts, Shape

_RECORD = "__flowengine_saved__"
"""The attribute of a restored exception that holds its stack and message as text."""
STANDS_FOR = "__flowengine_stands_for__"
"""The attribute of a stand-in class that holds the stored names of the real class and of its ancestors."""


_stacks: dict[object, str] = {}
"""Formatting a stack costs several checkpoints, and a failing step tends to fail in the same place."""
_MOST_STACKS = 256


def _stack(error: BaseException) -> str:
    """The frames it has passed through, including those before it was saved."""
    earlier: str = vars(error).get(_RECORD, ("", ""))[0]
    places, at = [], error.__traceback__
    while at is not None:
        places.append((at.tb_frame.f_code, at.tb_frame.f_code.co_filename, at.tb_lasti, at.tb_lineno))
        at = at.tb_next
    text = _stacks.get(key := tuple(places))
    if text is None:
        if len(_stacks) >= _MOST_STACKS:
            _stacks.clear()
        text = _stacks[key] = "".join(traceback.format_tb(error.__traceback__))
    return text + earlier


def _message(error: BaseException) -> str:
    try:
        return str.__str__(vars(error)[_RECORD][1] if _RECORD in vars(error) else str(error))
    except Exception:
        return "<exception str() failed>"


class _TextStack(traceback.StackSummary):
    def format(self, *args: Any, **options: Any) -> list[str]:
        return list(map(str, self))


def traceback_text(error: BaseException) -> str:
    """What Python would print for an exception, with its causes, whether it is live or was restored."""
    report = traceback.TracebackException.from_exception(error, limit=0, compact=True)
    pending: list[tuple[Any, Any]] = [(report, error)]
    while pending:
        entry, each = pending.pop()
        if entry is not None and each is not None:
            entry.stack = _TextStack(_stack(each).splitlines(keepends=True))  # type: ignore[arg-type]
            entry._str = _message(each)
            pending += [(entry.__cause__, each.__cause__), (entry.__context__, each.__context__)]
            if entry.exceptions:
                pending += zip(entry.exceptions, each.exceptions, strict=True)
    return "".join(report.format())


def as_text(part: object, room: int) -> str:
    """What is kept of an argument or attribute that cannot be saved."""
    room = min(room, 10_000) // 4
    try:
        text = part if type(part) is str else str.__str__(repr(part))
    except Exception:
        text = f"<{type(part).__qualname__}>"
    return text if len(text) <= room else f"{text[: room // 2]}...{text[len(text) - room // 2 :]}"


def _numbered(parts: dict[str, Any], prefix: str) -> list[Any]:
    values: list[Any] = []
    while (key := f"{prefix}{len(values)}") in parts:
        values.append(parts.pop(key))
    return values


def _as_exception(part: object) -> BaseException | None:
    return part if part is None or isinstance(part, BaseException) else Exception(part)


def _is_validation_error(cls: type) -> bool:
    return is_subclass_of(cls, "pydantic_core", "ValidationError")


def _validation_error(cls: Any, title: str, errors: object) -> Any:
    """Pydantic's error keeps its state out of reach, but can be made from a list of what was wrong."""
    custom = sys.modules["pydantic_core"].PydanticCustomError
    details = [
        {
            "type": custom(each["type"], each["msg"], each.get("ctx")),
            "loc": tuple(each["loc"]),
            "input": each["input"],
        }
        for each in (errors if isinstance(errors, list) else ())
    ]
    return cls.from_exception_data(title, details)


def exception_shape(cls: type[BaseException], name: str) -> Shape:
    slots = slots_of(cls)
    is_group = issubclass(cls, BaseExceptionGroup)
    is_validation = _is_validation_error(cls)
    if is_group:
        del slots["message"], slots["exceptions"]
    if issubclass(cls, AttributeError):
        del slots["obj"]  # Whatever lacked the attribute: no part of the failure, and of any size.
    native_slots = slots_of(native_base(cls)).keys() | slots_of(OSError).keys()
    ancestors = [base for base in cls.__mro__[1:] if issubclass(base, BaseException)]
    name, bases = vars(cls).get(STANDS_FOR) or (name, "\n".join(map(names.name_of, ancestors)))

    def split(error: Any) -> Parts:
        # A built-in slot that was never set reads as None, yet setting it to None changes str(error).
        parts = {
            key: value
            for key, value in attributes_of(error, slots).items()
            if type(key) is str
            and key != _RECORD
            and not (value is None and key in slots.keys() & native_slots)
        }
        parts |= {":bases": bases, ":message": _message(error), ":stack": _stack(error)}
        parts |= {":cause": error.__cause__, ":context": error.__context__}
        parts |= {f":arg{index}": arg for index, arg in enumerate(_ARGS.__get__(error))}
        if is_group:
            parts[":title"] = str.__str__(error.message)
            parts |= {f":member{index}": member for index, member in enumerate(error.exceptions)}
        elif is_validation:
            parts |= {":title": error.title, ":errors": None}
            with suppress(Exception):
                parts[":errors"] = json.loads(error.json(include_url=False))
        return parts

    def fill(error: BaseException, parts: dict[str, Any]) -> BaseException:
        # Through the descriptors, since a frozen class refuses assignment.
        _ARGS.__set__(error, _numbered(parts, ":arg"))
        _CAUSE.__set__(error, _as_exception(parts[":cause"]))
        _CONTEXT.__set__(error, _as_exception(parts[":context"]))
        vars(error)[_RECORD] = (str(parts[":stack"]), str(parts[":message"]))
        for key, value in parts.items():
            if key in slots:
                with suppress(AttributeError, TypeError):  # An extension's slot may be read-only.
                    slots[key].__set__(error, value)
            elif not key.startswith(":"):
                vars(error)[key] = value
        return error

    def make(parts: dict[str, Any]) -> BaseException:
        if is_group:
            members: Any = [_as_exception(member) for member in _numbered(parts, ":member")]
            return fill(BaseExceptionGroup.__new__(cls, parts[":title"], members), parts)  # type: ignore[type-var]
        return fill(_validation_error(cls, parts[":title"], parts[":errors"]), parts)

    if is_group or is_validation:
        return Shape("exception", split, make, fill=fill, name=name, inspects=True)
    return Shape("exception", split, new=lambda: _allocate(cls), fill=fill, name=name)


_ARGS, _CAUSE, _CONTEXT = (vars(BaseException)[name] for name in ("args", "__cause__", "__context__"))


def _allocate(cls: Any) -> Any:
    # With several bases, only the line that fixes the layout may allocate.
    base = cls
    while native_base(base) is not base and base.__module__ != "builtins":
        base = base.__base__
    return base.__new__(cls)


def can_restore(cls: type) -> bool:
    """False for an extension's exception that keeps its state where we cannot reach it."""
    if not issubclass(cls, BaseException):
        return False
    try:
        return issubclass(cls, BaseExceptionGroup) or _is_validation_error(cls) or type(_allocate(cls)) is cls
    except Exception:
        return False


@lru_cache(maxsize=256)
def stand_in(name: str, bases: str, known: tuple[type, ...]) -> type:
    """A class to take the place of one that is not here: same name and message, and its known ancestors."""
    module, _, qualname = names.parse(name)
    members = {
        "__module__": module or "builtins",
        "__qualname__": qualname,
        "__str__": lambda error: vars(error).get(_RECORD, ("", BaseException.__str__(error)))[1],
        STANDS_FOR: (name, bases),
    }
    # Deriving from a user's class runs its __init_subclass__, which may object.
    for parents in (known, tuple(base for base in known if base.__module__ == "builtins")):
        with suppress(Exception):
            return type(qualname.rpartition(".")[2], parents or (Exception,), members)
    return type("Exception", (Exception,), members)
