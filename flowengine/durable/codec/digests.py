"""A fingerprint that ignores sharing and the order of dicts and sets. It is stored, so must not change."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from flowengine.durable.codec import names
from flowengine.durable.codec.graph import knots
from flowengine.durable.codec.wire import pack, unpack
from flowengine.durable.codec.writer import SHORT, Limits, flatten, is_flat

_UNORDERED = {"set": (0, 1), "frozenset": (0, 1), "dict": (0, 2), "Counter": (0, 2), "defaultdict": (1, 2)}
"""For a list of parts: where the entries start, and the length of each."""


def _entry_order(entry: tuple[Any, Any]) -> tuple[bool, Any]:
    return type(entry[0]) is str, entry[0]


def _canonical(term: Any, links: Iterator[bytes]) -> Any:
    if type(term) is not list:
        return term
    if not term:
        return [next(links)]
    kind, parts, *name = term
    if kind == "class":
        parts, name = [], parts
    if type(parts) is dict:
        entries = [
            (key, _canonical(part, links) if type(part) is list else part) for key, part in parts.items()
        ]
        parts = dict(sorted(entries, key=_entry_order))
        if kind == "exception":
            del parts[":stack"], parts[":bases"]
    else:
        parts = [_canonical(part, links) if type(part) is list else part for part in parts]
        if kind in _UNORDERED:
            start, width = _UNORDERED[kind]
            parts[start:] = sorted(pack(parts[at : at + width]) for at in range(start, len(parts), width))
    # A class has one name whether its file is run or imported, and in every process.
    return [kind, parts, *(names.parse(each)[1:] for each in name)]


def fingerprint(value: object, limits: Limits) -> bytes:
    """Raises `Refusal`."""
    # Only for speed, since every run's starting data comes here: the rest gives the same.
    if type(value) is dict and len(value) <= SHORT and is_flat(copy := value.copy()):
        return sha256(pack(("dict", dict(sorted(copy.items()))))).digest()
    term, nodes = flatten(value, limits, {})
    digests: dict[int, bytes] = {}

    def of(body: bytes, links: tuple[int, ...], _: object = None) -> bytes:
        return sha256(pack(_canonical(unpack(body), map(digests.__getitem__, links)))).digest()

    if not nodes:
        return of(pack(term), ())
    waiting = {}
    for key, node in reversed(list(nodes.items())):
        if all(map(digests.__contains__, node[1])):
            digests[key] = of(*node)
        else:
            waiting[key] = node
    for knot, is_cycle in knots(waiting, lambda key: nodes[key][1]) if waiting else ():
        if not is_cycle:
            digests[knot[0]] = of(*nodes[knot[0]])
            continue
        # No member of a cycle comes first, so refine them together until that tells no more of them apart.
        digests.update(dict.fromkeys(knot, b""))
        distinct: set[bytes] = set()
        before = -1
        while len(distinct) > before:
            before = len(distinct)
            digests.update({key: of(*nodes[key]) for key in knot})
            distinct = {digests[key] for key in knot}
        whole = sha256(b"".join(sorted(distinct))).digest()
        digests.update({key: sha256(digests[key] + whole).digest() for key in knot})
    return digests[next(iter(nodes))]
