"""How a frame records the pause that it stands at, and how to read that without the workflow's code.

The frame's position is the pause's name. The rest is kept as flat tuples, which are the quickest to save.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self

import attrs

from flowengine.core.frame import Frame

# Kept names in angle brackets are ours; the others are the user's locals.
PLACE, FILE = "<place>", "<file>"


class Place(NamedTuple):
    pause: str
    turn: int
    """Tells this visit to the pause from all others, so that each has its own idempotency key."""
    last_turn: int
    """Higher than `turn` after a retry has gone back."""
    line: int
    within: tuple[str, ...]

    @classmethod
    def of(cls, frame: Frame) -> Self:
        kept = frame.kept[PLACE]
        return cls(frame.position, *kept[:3], kept[3:])  # type: ignore[call-arg]


def put_place(
    frame: Frame, pause: str, turn: int, last_turn: int, line: int, within: tuple[str, ...]
) -> None:
    """Takes the fields of a `Place`, since making one at every pause would cost more than keeping it."""
    frame.position = pause
    frame.keep(PLACE, (turn, last_turn, line, *within))


class _Saved(Protocol):
    @property
    def position(self) -> Any: ...
    @property
    def kept(self) -> Mapping[str, Any]: ...


@attrs.frozen
class Paused:
    """A paused workflow as it was saved. `line` is that of the code at the time."""

    name: str
    file: str
    line: int
    locals: Mapping[str, Any]

    @classmethod
    def of(cls, place: _Saved) -> Self | None:
        """Reads one of `engine.inspect(id).places`. None unless it is a workflow at a pause."""
        kept = place.kept
        if PLACE not in kept or place.position is None:
            return None
        own = {name: value for name, value in kept.items() if not name.startswith("<")}
        return cls(place.position, kept.get(FILE, ""), kept[PLACE][2], own)
