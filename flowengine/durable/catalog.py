"""The flows that an engine knows, by name, and their shapes as the store keeps them."""

import json
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

from flowengine.core.errors import DefinitionError
from flowengine.core.outline import Edge, Outline
from flowengine.core.service import FlowService, FlowSource
from flowengine.core.waits import checked_topic

Runnable = FlowService | FlowSource


class Shape(NamedTuple):
    """A flow's outline as JSON, and the digest under which it is stored."""

    digest: str
    data: bytes


class Catalog:
    def __init__(self, flows: Iterable[Runnable], limits: Mapping[str, int]) -> None:
        self.flows: dict[str, FlowService] = {}
        if not isinstance(flows, Iterable) or isinstance(flows, str):
            raise DefinitionError(f"flows must be a list of flows, such as [flow], not {flows!r:.80}")
        for source in flows:
            flow = _flow_of(source)
            if isinstance(source, FlowService) and (options := source.starting_options()):
                flow = flow.with_options(**options)
            if self.flows.setdefault(flow.name, flow) is not flow:
                raise _two_named(flow)
        self.limits = dict(limits)
        for name, limit in self.limits.items():
            if not isinstance(name, str) or type(limit) is not int or limit < 1:
                raise DefinitionError(f"limits maps flows' names to 1 or more, not {name!r} to {limit!r}")

    def register(self, source: Runnable) -> FlowService:
        """Gives the flow to drive. One that is built anew for each run takes the place of the last."""
        flow = _flow_of(source)
        known = self.flows.get(flow.name)
        if known is not None and (serving := known._flow_serving(source)) is not None:
            return serving
        if known is not flow:
            if known is not None:
                if shape_of(known).digest != shape_of(flow).digest:
                    raise _two_named(flow)
                flow._flow_replace(known)
            self.flows[flow.name] = flow
        return flow._flow_serving(source) or flow

    def named(self, name: str) -> FlowService:
        if name not in self.flows:
            known = ", ".join(map(repr, self.flows)) or "none"
            raise DefinitionError(
                f"this Engine has no flow named {name!r} (it has {known}); add it to flows="
            )
        return self.flows[name]


def _flow_of(source: Any) -> FlowService:
    flow = source.as_flow() if hasattr(source, "as_flow") and not isinstance(source, type) else source
    if not isinstance(flow, FlowService):
        raise DefinitionError(
            f"{source!r:.80} is not a flow or a @workflow; put a step in StaticFlowService(step, name=...)"
        )
    flow._flow_check(None)
    checked_topic(flow.name, "a durable flow's name")
    return flow


def _two_named(flow: FlowService) -> DefinitionError:
    return DefinitionError(
        f"two different flows are named {flow.name!r}, and stored runs find their flow by name; give each its "
        "own name=..."
    )


def shape_of(flow: FlowService) -> Shape:
    # A copy of a flow has another spec, and `add_step` changes the count.
    version = (flow._flow_spec, len(flow._flow_steps().steps))
    known: tuple[object, Shape] | None = flow.__dict__.get("_flow_shape")
    if known is None or known[0] != version:
        data = json.dumps(flow.outline(), separators=(",", ":")).encode()
        known = flow.__dict__["_flow_shape"] = version, Shape(blake2b(data, digest_size=16).hexdigest(), data)
    return known[1]


def outline_from(data: bytes) -> Outline:
    def outline(
        name: str, kind: str, children: list[Any], edges: list[Any], detail: str, other: Any
    ) -> Outline:
        inner = tuple(outline(*child) for child in children)
        return Outline(
            name, kind, inner, tuple(Edge(*edge) for edge in edges), detail, other and outline(*other)
        )

    return outline(*json.loads(data))
