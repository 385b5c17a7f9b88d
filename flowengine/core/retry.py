"""When to try a step again."""

import inspect
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs

from flowengine.core.clock import Duration, to_seconds
from flowengine.core.errors import DefinitionError

ExceptionFilter = type[BaseException] | tuple[type[BaseException], ...] | Callable[[Any], object]


def _delay(value: Duration) -> float:
    return to_seconds(value, "Retry's delay")


def _max_delay(value: Duration | None) -> float | None:
    return None if value is None else to_seconds(value, "Retry's max_delay")


def _filter(on: ExceptionFilter | list[type[BaseException]]) -> ExceptionFilter:
    if inspect.iscoroutinefunction(on):
        raise DefinitionError(f"Retry's `on` cannot be async, as {on!r} is")
    if callable(on) and not isinstance(on, type):
        return on
    types = tuple(on) if isinstance(on, list | tuple | set) else (on,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in types):
        raise DefinitionError(f"Retry's `on` must be exception types or a predicate, not {on!r}")
    return on if isinstance(on, type) else types


@attrs.frozen
class Retry:
    """Tries again after `delay` seconds, then `factor` times longer each time, up to `max_delay`."""

    attempts: int | None = 3
    """Counts the first. None never gives up."""
    delay: float = attrs.field(default=0.1, converter=_delay)
    factor: float = 2
    max_delay: float | None = attrs.field(default=60, converter=_max_delay)
    jitter: float = 0.1
    """Each wait is shortened by a random share of itself, up to this, so that runs do not retry in step."""
    on: ExceptionFilter = attrs.field(default=Exception, converter=_filter)
    """Exception types, or a predicate of the exception."""

    if not TYPE_CHECKING:  # hidden, so that a type checker still sees the fields

        def __new__(cls, *_, **given):
            if cls is Retry and (wrong := given.keys() - cls.__match_args__):
                raise DefinitionError(
                    f"Retry has no option {min(wrong)!r}; choose from {', '.join(cls.__match_args__)}"
                )
            return object.__new__(cls)

    def __attrs_post_init__(self) -> None:
        if self.attempts is not None and (type(self.attempts) is not int or self.attempts < 1):
            raise DefinitionError(
                f"Retry's attempts counts the first, so is 1 or more, not {self.attempts!r}"
            )
        if not isinstance(self.factor, int | float) or not 1 <= self.factor < math.inf:
            raise DefinitionError(f"Retry's factor must be a number from 1 up, not {self.factor!r}")
        if not isinstance(self.jitter, int | float) or not 0 <= self.jitter <= 1:
            raise DefinitionError(f"Retry's jitter must be a share from 0 to 1, not {self.jitter!r}")

    def wait_after(self, attempt: int, exception: BaseException) -> float | None:
        """Seconds to wait after that attempt failed, or None to give up. Override it for another policy."""
        if self.attempts is not None and attempt >= self.attempts:
            return None
        on = self.on
        if not (isinstance(exception, on) if isinstance(on, type | tuple) else on(exception)):
            return None
        doublings = min((attempt - 1) * math.log2(self.factor), 64)  # a huge attempt must not overflow
        wait: float = self.delay * 2.0**doublings
        if self.max_delay is not None:
            wait = min(wait, self.max_delay)
        if self.jitter:
            import random  # late, to keep `import flowengine` quick

            wait *= 1 - self.jitter * random.SystemRandom().random()
        return wait
