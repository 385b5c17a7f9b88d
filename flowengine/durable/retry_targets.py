"""Which steps a run can go on from, as far as can be told without its flow's code."""

from collections.abc import Iterator

from flowengine.core.errors import RunConflict
from flowengine.core.options import suggest
from flowengine.core.outline import Outline
from flowengine.core.state import HELD
from flowengine.durable.views import RunDetail

Path = tuple[str, ...]

_NOT_ENTERED = frozenset({"step", "wait", "any", "each", "node", "action"})
"""Kinds of step whose own children a retry cannot go to."""
_MOST_OFFERED = 2_000


def retry_targets(detail: RunDetail) -> list[str]:
    """The names for `Engine.retry(id, from_step)` in the stored outline: of the flow, and of the blocks it is in."""
    inside = {(), *(place.path for place in detail.places)}
    blocks = (block for path, block in _blocks(detail.outline, ()) if path in inside)
    return list(dict.fromkeys(child.name for block in blocks for child in block.children))


def check_target(detail: RunDetail, name: str) -> None:
    """Raises `RunConflict` for a name that would only get the run held."""
    blocks = dict(_blocks(detail.outline, ()))
    # A held run most likely has newer code than its outline, and a wrong name leaves it as it is.
    if detail.info.state is HELD or not blocks:
        return
    if any(place.kind not in _NOT_ENTERED and place.path not in blocks for place in detail.places):
        return  # it is in a block that was made at run time, such as a subroutine
    targets = retry_targets(detail)
    is_tree = any(block.kind == "tree" for block in blocks.values())
    if name not in targets and not (is_tree and name.partition("/")[2] in targets):
        advice = suggest(name[:200], dict.fromkeys(targets[:_MOST_OFFERED]))
        raise RunConflict(
            f"run {detail.info.id!r} has no step {name!r:.200} that it can go on from; {advice:.400} "
            "(if only newer code has it, mark it as a new step: --new-step, or new_step=True)"
        )


def _blocks(outline: Outline | None, path: Path) -> Iterator[tuple[Path, Outline]]:
    if outline is None:
        return
    if outline.children and outline.kind not in _NOT_ENTERED:
        yield path, outline
        for child in outline.children:
            yield from _blocks(child, (*path, child.name))
    if outline.on_error is not None:
        yield from _blocks(outline.on_error, (*path[:-1], outline.on_error.name))
