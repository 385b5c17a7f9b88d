"""Durable runs: the engine, and what it gives back. `store` has the interface to a database."""

from flowengine.durable.codec import Limits, Unloaded, traceback_text
from flowengine.durable.engine import Engine
from flowengine.durable.history import Attempt
from flowengine.durable.retry_targets import retry_targets
from flowengine.durable.store import Delivery, Store
from flowengine.durable.views import PendingSignal, Place, RunDetail, RunInfo, Unresumable

__all__ = [
    "Attempt",
    "Delivery",
    "Engine",
    "Limits",
    "PendingSignal",
    "Place",
    "RunDetail",
    "RunInfo",
    "Store",
    "Unloaded",
    "Unresumable",
    "retry_targets",
    "traceback_text",
]
