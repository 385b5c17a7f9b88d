"""Help for testing flows and stores."""

from typing import TYPE_CHECKING, Any

from flowengine.testing.clock import FakeClock

if TYPE_CHECKING:
    from flowengine.testing.store_contract import StoreContract

__all__ = ["FakeClock", "StoreContract"]

if not TYPE_CHECKING:  # hidden, so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> Any:
        # Loaded on first use, so that tests of flows in memory load no database code.
        if name != "StoreContract":
            raise AttributeError(f"module 'flowengine.testing' has no attribute {name!r}")
        from flowengine.testing.store_contract import StoreContract

        return StoreContract
