"""Turns SIGTERM and SIGINT into a worker's orderly stop."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread
from typing import Any

_USUAL = (signal.SIG_DFL, signal.default_int_handler)


@contextmanager
def stopping_on_signals(
    stop: Callable[[], None], abandon: Callable[[], None], *, pass_on: bool
) -> Iterator[None]:
    """The first signal calls `stop`, and a second `abandon`.

    Afterwards the signal is raised again if the program has its own handler, or if `pass_on` says that
    returning would be mistaken for having finished.
    """
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        stop() if len(received) == 1 else abandon()

    earlier: dict[int, Any] = {}
    if current_thread() is main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                earlier[number] = signal.signal(number, handle)
    try:
        yield
    finally:
        for kind, handler in earlier.items():
            if signal.getsignal(kind) is handle:
                signal.signal(kind, handler)
    if received and (pass_on or earlier[received[0]] not in _USUAL):
        signal.raise_signal(received[0])
