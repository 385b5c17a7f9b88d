"""The stored names of classes, and finding a class again among those that are already imported.

A name is one given to `register_type`, or `module:qualname`. The main script's module is written
`__main__/stem`, since a worker may import that file under its own name. A class that its module does not
show, such as one defined in a function, has `#token` added, which tells it from others of its name.
"""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import PurePath
from types import ModuleType
from weakref import WeakKeyDictionary, WeakValueDictionary

from flowengine.core.errors import CannotResume
from flowengine.core.registry import classes_by_name, registrations

_MAIN = ("__main__", "__mp_main__")
_hidden_names: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_hidden_classes: WeakValueDictionary[str, type] = WeakValueDictionary()


def name_of(cls: type) -> str:
    registration = registrations.get(cls)
    if registration and registration.name:
        return registration.name
    module = f"__main__/{_stem(cls.__module__)}" if cls.__module__ in _MAIN else cls.__module__
    name = f"{module}:{cls.__qualname__}"
    if _shown_by(cls.__module__, cls.__qualname__) is cls:
        return name
    name = _hidden_names.setdefault(cls, f"{name}#{os.urandom(6).hex()}")
    _hidden_classes[name] = cls
    return name


@lru_cache(maxsize=1024)
def parse(name: str) -> tuple[str, str, str]:
    """Gives the module (empty for a registered name), the last word of its file's name, and the qualname."""
    place, _, qualname = name.partition("#")[0].rpartition(":")
    module, _, stem = place.partition("/")
    return module, stem or module.rpartition(".")[2], qualname


def dotted(name: str) -> str:
    """The name as people write it."""
    module, _, qualname = parse(name)
    return f"{module}.{qualname}" if module else qualname


def find_class(name: str, is_savable: Callable[[type], bool]) -> type:
    """Raises `CannotResume` unless exactly one class fits. Imports nothing."""
    module, stem, qualname = parse(name)
    known = _hidden_classes.get(name) if "#" in name else None
    if known is None and classes_by_name:
        known = classes_by_name.get(dotted(name))
    if known is None and module == "__main__":
        known = classes_by_name.get(f"{stem}.{qualname}")
    if known is not None:
        return known
    for candidate in _modules_for(module, stem):
        found = _hidden_in(candidate, qualname, is_savable) if "#" in name else _shown_by(candidate, qualname)
        if found is not None:
            return found
    raise CannotResume(
        f"The saved class {dotted(name)} is not imported, or is gone. Import its module, or if it has moved, "
        f"call register_type(TheClass, old_names=[{dotted(name)!r}])."
    )


@lru_cache
def _file_stem(path: str) -> str:
    return PurePath(path).stem


def _stem(module: str) -> str:
    if module in _MAIN:
        return _file_stem(getattr(sys.modules.get(module), "__file__", None) or "")
    return module.rpartition(".")[2]


def _modules_for(module: str, stem: str) -> Iterator[str]:
    """The names that a module may go by here, likeliest first."""
    if module and module != "__main__":
        yield module
    mains = [main for main in _MAIN if main in sys.modules]
    yield from (main for main in mains if _stem(main) == stem)
    if module == "__main__":
        yield from sorted((name for name in list(sys.modules) if name.rpartition(".")[2] == stem), key=len)
        yield from mains


def _shown_by(module: str, qualname: str) -> type | None:
    found: object = sys.modules.get(module)
    for word in qualname.split("."):
        # Plain attribute access could run a module's __getattr__ or wake a lazy import.
        if issubclass(type(found), ModuleType):
            found = object.__getattribute__(found, "__dict__").get(word)
        elif issubclass(type(found), type):
            found = vars(found).get(word)
        else:
            return None
    return found if issubclass(type(found), type) else None  # type: ignore[return-value]


def _live_classes(module: str, qualname: str) -> list[type]:
    seen: dict[int, type] = {}
    pending: list[type] = [object]
    while pending:
        children: list[type] = type.__subclasses__(pending.pop())
        for cls in children:
            if id(cls) not in seen:
                seen[id(cls)] = cls
                pending.append(cls)
    named = [cls for cls in seen.values() if cls.__qualname__ == qualname and cls.__module__ == module]
    # dataclass(slots=True) makes a second class, and the first may live on.
    replaced = [vars(cls).get("__dataclass_fields__", ()) for cls in named if "__slots__" in vars(cls)]
    return [
        cls
        for cls in named
        if "__slots__" in vars(cls) or not any(vars(cls).get("__dataclass_fields__") is f for f in replaced)
    ]


def _hidden_in(module: str, qualname: str, is_savable: Callable[[type], bool]) -> type | None:
    found = list(filter(is_savable, _live_classes(module, qualname)))
    if len(found) > 1:
        found.clear()
        gc.collect()  # Classes outlive their last use until a collection.
        found = list(filter(is_savable, _live_classes(module, qualname)))
    if len(found) > 1:
        raise CannotResume(
            f"{len(found)} classes are named {module}.{qualname}. "
            "Define the saved one at the top level of its module."
        )
    return found[0] if found else None
