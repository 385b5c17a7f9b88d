"""Checks of what the functions here are given."""

from flowengine.core.errors import DefinitionError
from flowengine.core.events import FlowEvents
from flowengine.core.outline import Outline
from flowengine.core.service import FlowSource
from flowengine.core.step import FlowStepBase

Drawable = Outline | FlowStepBase | FlowSource


def check_source(source: object, call: str) -> None:
    """`call` names the function that is about to subscribe to the source's events."""
    if not isinstance(source, FlowEvents):
        advice = "; call a @workflow to get its flow" if hasattr(source, "as_flow") else ""
        raise DefinitionError(f"{call} needs a flow or an Engine, not {source!r:.80}{advice}")


def outline_of(given: Drawable) -> Outline:
    if isinstance(given, Outline):
        return given
    if isinstance(given, FlowStepBase):
        return given.outline()
    if isinstance(given, type) or not hasattr(given, "as_flow"):
        raise DefinitionError(f"a diagram needs a flow, a @workflow or an outline, not {given!r:.80}")
    return given.as_flow().outline()
