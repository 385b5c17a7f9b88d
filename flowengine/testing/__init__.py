"""Help for testing flows and stores."""

from flowengine.testing.clock import FakeClock

__all__ = ["FakeClock"]
