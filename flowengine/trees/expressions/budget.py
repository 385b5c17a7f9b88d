"""Operations that can grow a value, each bounded before it runs."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from flowengine.trees.limits import MAX_INTEGER_BITS, MAX_LOOP_SECONDS, MAX_MADE_ITEMS
from flowengine.trees.problems import describe

T = TypeVar("T")

_COLLECTIONS = (list, tuple, set, frozenset)
_SEQUENCES = (str, bytes, list, tuple)
_NUMBERS = frozenset({int, float})


class Budget:
    """What one evaluation may still create. A limit per operation would let a loop multiply it."""

    left = MAX_MADE_ITEMS
    _deadline = 0.0

    def spend(self, amount: int) -> None:
        self.left -= amount
        if self.left < 0:
            raise OverflowError(
                f"the expression handles more than {MAX_MADE_ITEMS:,} characters or items; "
                "move this work to a method on the user context"
            )

    def made(self, value: T) -> T:
        """Pay for a fresh string or collection, whose items exist already."""
        if isinstance(value, (str, bytes, dict, *_COLLECTIONS)):
            self.spend(len(value))
        return value

    def whole(self, value: T, times: int = 1) -> T:
        """Pay for all that printing or comparing `value` would visit, however much of it is shared."""
        pending: list[Any] = [value]
        while pending:
            item = pending.pop()
            if isinstance(item, str | bytes):
                self.spend(len(item) * times)
            elif isinstance(item, int):
                self.spend(item.bit_length() // 64 * times)
            elif isinstance(item, (Mapping, *_COLLECTIONS)):
                self.spend(len(item) * times)
                pending.extend(item.items() if isinstance(item, Mapping) else item)
        return value

    def loop(self, items: Iterable[T]) -> Iterator[T]:
        # One pass may search a big value without creating anything, so passes alone do not bound time.
        self._deadline = self._deadline or time.thread_time() + MAX_LOOP_SECONDS
        for item in items:
            self.spend(1)
            if time.thread_time() > self._deadline:
                raise OverflowError(f"the expression loops for more than {MAX_LOOP_SECONDS:g} s")
            yield item


def add(budget: Budget, left: Any, right: Any) -> Any:
    return left + right if type(left) in _NUMBERS else budget.made(left + right)


def multiply(budget: Budget, left: Any, right: Any) -> Any:
    if hasattr(left, "__len__") or hasattr(right, "__len__"):
        repeated, times = (left, right) if hasattr(left, "__len__") else (right, left)
        if not isinstance(repeated, _SEQUENCES) or not isinstance(times, int):
            raise TypeError(f"cannot multiply {describe(left)} by {describe(right)}")
        budget.whole(repeated, max(times, 0))
    return multiply_numbers(left, right)


def multiply_numbers(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        _check_bits(left.bit_length() + right.bit_length())
    return left * right


def power(base: Any, exponent: Any) -> Any:
    if type(base) not in _NUMBERS or type(exponent) not in _NUMBERS:
        raise TypeError(f"cannot raise {describe(base)} to {describe(exponent)}")
    if isinstance(base, int) and isinstance(exponent, int):
        _check_bits(max(base.bit_length() - 1, 0) * exponent)
    return base**exponent


def modulo(left: Any, right: Any) -> Any:
    if isinstance(left, str | bytes):
        raise TypeError("% does not format strings here; write an f-string")
    return left % right


def _check_bits(bits: int) -> None:
    if bits > MAX_INTEGER_BITS:
        raise OverflowError(f"the result would have more than {MAX_INTEGER_BITS:,} bits")
