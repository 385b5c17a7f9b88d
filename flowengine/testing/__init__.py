"""Help for testing flows and stores."""

from typing import TYPE_CHECKING, Any

from flowengine.testing.clock import FakeClock

if TYPE_CHECKING:
    from flowengine.testing.crashes import execute_with_crashes
    from flowengine.testing.store_contract import StoreContract

__all__ = ["FakeClock", "StoreContract", "execute_with_crashes"]

# Loaded on first use, so that tests of flows in memory load no database code.
_HOMES = {"StoreContract": "store_contract", "execute_with_crashes": "crashes"}

if not TYPE_CHECKING:  # hidden, so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'flowengine.testing' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
