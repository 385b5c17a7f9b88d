"""Lets a store, which works on a thread, use the caller's async connection."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from flowengine.core.errors import StoreError
from flowengine.durable.errand import on_this_loop

T = TypeVar("T")


class LentConnection:
    """What a store gets as `connection` from `start_async` and `signal_async`."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.is_returned = False

    def run(self, method: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Awaits a method of the connection, or of its cursor, on the caller's loop."""
        import anyio.from_thread

        async def unless_returned() -> T:
            # A cancelled caller may have rolled back, and a later statement would land outside its transaction.
            if self.is_returned:
                raise StoreError("The call that was given this connection has been cancelled.")
            return await method(*args)

        return anyio.from_thread.run(unless_returned)


async def call_lending(connection: Any, call: Callable[..., T], *args: Any, **options: Any) -> T:
    """Makes a blocking call on a thread, with the connection, if there is one, as its `connection`."""
    lent = LentConnection(connection)
    try:
        return await on_this_loop().call(
            partial(call, *args, **options, connection=None if connection is None else lent)
        )
    finally:
        lent.is_returned = True
