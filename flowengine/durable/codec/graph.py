"""Objects as a flat graph, so that no depth or cycle needs recursion."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

Record = tuple[bytes, Sequence[int]]
"""An object's body, and the objects that fill the holes in it, in order."""
Node = tuple[bytes, tuple[int, ...], Any]
"""A record whose links are `id`s, and the object itself, which keeps its `id` from being reused."""
Links = Callable[[int], Iterable[int]]

HOLE: list[Any] = []


def reachable(roots: Iterable[int], links: Links) -> dict[int, None]:
    """The roots and all that they lead to, nearest first."""
    found = dict.fromkeys(roots)
    queue = list(found)
    for key in queue:
        for link in links(key):
            if link not in found:
                found[link] = None
                queue.append(link)
    return found


def knots(keys: Collection[int], links: Links) -> Iterator[tuple[list[int], bool]]:
    """The strongly connected components among `keys`, each after those it links to, and if it is a cycle."""
    position: dict[int, int] = {}
    finished: set[int] = set()
    open_keys: list[int] = []
    starts: list[int] = []
    path: list[tuple[int | None, Iterator[int]]] = [(None, iter(keys))]
    while path:
        key, rest = path[-1]
        for link in rest:
            if link in finished or link not in keys:
                continue
            if link in position:
                while starts[-1] > position[link]:
                    starts.pop()
                continue
            position[link] = len(open_keys)
            starts.append(len(open_keys))
            open_keys.append(link)
            path.append((link, iter(links(link))))
            break
        else:
            path.pop()
            if key is not None and starts[-1] == position[key]:
                knot = open_keys[starts.pop() :]
                del open_keys[-len(knot) :]
                finished.update(knot)
                yield knot, len(knot) > 1 or key in links(key)
