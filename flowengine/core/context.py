"""The data that the steps of one run share."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from threading import RLock
from typing import Any, TypeVar

from flowengine.core.errors import FlowError

T = TypeVar("T")
_MISSING: Any = object()


class FlowContext(MutableMapping[Any, Any]):
    """A thread-safe mapping. Each method is atomic; `context[key] += 1` is two, so siblings use `modify`."""

    __slots__ = ("__weakref__", "_data", "_lock")

    def __init__(self, data: Mapping[Any, Any] | None = None) -> None:
        self._data: dict[Any, Any] = {} if data is None else dict(data)
        self._lock = RLock()

    def __getitem__(self, key: Any) -> Any:
        return self._data[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        try:  # `with` takes twice as long, which shows in a short step
            self._lock.acquire()
            self._data[key] = value
        finally:
            try:  # noqa: SIM105
                self._lock.release()
            except RuntimeError:  # Ctrl-C came while it waited for the lock
                pass

    def __delitem__(self, key: Any) -> None:
        with self._lock:
            del self._data[key]

    def __contains__(self, key: object) -> bool:
        return key in self._data

    def __iter__(self) -> Iterator[Any]:
        with self._lock:
            return iter(list(self._data))

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        return f"FlowContext({self._data.copy()!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return FlowContext, (self.copy(),)

    def copy(self) -> dict[Any, Any]:
        """A shallow snapshot, as a plain dict."""
        with self._lock:
            return {key: self[key] for key in self._data}

    def items(self) -> Any:
        return self.copy().items()

    def values(self) -> Any:
        return self.copy().values()

    def pop(self, key: Any, *default: Any) -> Any:
        with self._lock:
            return super().pop(key, *default)

    def popitem(self) -> tuple[Any, Any]:
        with self._lock:
            if not self._data:
                raise KeyError("the context is empty")
            key = next(reversed(self._data))
            return key, self.pop(key)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        with self._lock:
            return super().setdefault(key, default)

    def update(self, other: Any = (), /, **values: Any) -> None:
        changes = dict(other, **values)
        with self._lock:
            super().update(changes)

    def clear(self) -> None:
        with self._lock:
            super().clear()

    def get_parameter(self, key: Any, default: Any = None) -> Any:
        """The value at `key`, or `default`."""
        return self.get(key, default)

    def set_parameter(self, key: Any, value: Any) -> None:
        """Sets `key`; unlike an assignment, this fits in a lambda."""
        self[key] = value

    def modify(self, key: Any, fn: Callable[[Any], T], default: Any = _MISSING) -> T:
        """Replaces the value with `fn(value)` in one move, and gives the new one."""
        with self._lock:
            value = self[key] = fn(self[key] if default is _MISSING else self.get(key, default))
            return value

    def atomic(self, fn: Callable[["FlowContext"], T]) -> T:
        """Calls `fn(context)` under the lock: no other write, `atomic` or snapshot comes in between."""
        with self._lock:
            return fn(self)


_UNCHANGING = frozenset({int, float, str, bytes, bool, type(None)})


class ContextView(FlowContext):
    """One attempt's window on the context: it notes what may have changed, and can be shut."""

    __slots__ = ("_on_touch", "_shut_for")

    def __init__(self, context: FlowContext, on_touch: Callable[[Any], None] | None = None) -> None:
        self._data = context._data
        self._lock = context._lock
        self._on_touch = on_touch
        self._shut_for: str | None = None

    def __getitem__(self, key: Any) -> Any:
        with self._lock:
            value = self._data[key]
            # Whoever reads a list may append to it.
            if type(value) not in _UNCHANGING and self._on_touch is not None:
                self._on_touch(key)
            return value

    def __setitem__(self, key: Any, value: Any) -> None:
        with self._lock:
            self._admit(key)
            self._data[key] = value

    def __delitem__(self, key: Any) -> None:
        with self._lock:
            self._admit(key)
            del self._data[key]

    def modify(self, key: Any, fn: Callable[[Any], T], default: Any = _MISSING) -> T:
        with self._lock:
            self._admit(key)  # before `fn`, which may change the value in place
            return super().modify(key, fn, default)

    def shut(self, step_name: str) -> None:
        """Refuses every later assignment."""
        with self._lock:
            self._shut_for = step_name
            self._on_touch = None

    def _admit(self, key: Any) -> None:
        if self._shut_for is not None:
            raise FlowError(
                f"step {self._shut_for!r} cannot set {key!r}: this attempt timed out or was cancelled. "
                "Check `cancelled` and return."
            )
        if self._on_touch is not None:
            self._on_touch(key)
