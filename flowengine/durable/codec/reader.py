"""From records back to objects."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from flowengine.core.errors import CannotResume
from flowengine.durable.codec import names
from flowengine.durable.codec.catalog import BY_KIND, stored_shape
from flowengine.durable.codec.graph import HOLE, Record, knots
from flowengine.durable.codec.shapes import Parts, Shape, Unloaded
from flowengine.durable.codec.wire import unpack

_NO_LINKS: Iterator[Any] = iter(())


def _fill_unloaded(unloaded: Unloaded, parts: Parts) -> None:
    fields = parts if isinstance(parts, dict) else {"data": parts[0]}
    unloaded.fields.update(
        {name: value for name, value in fields.items() if not name.startswith((":", "__"))}
    )
    extra = fields.get("__pydantic_extra__")
    unloaded.fields.update(extra if isinstance(extra, dict) else {})


class Reader:
    """Loads values. Any error may come out of damaged data; callers turn it into `CannotResume`."""

    def __init__(self, lenient: bool = False) -> None:
        self._lenient = lenient
        self._found: dict[tuple[str, str], Shape] = {}

    def value(self, term: Any, links: Iterator[Any] = _NO_LINKS) -> Any:
        """Loads a term, filling its holes from `links`."""
        if type(term) is not list:
            return term
        if not term:
            return next(links)
        return self._whole(self._shape(term), term, self._parts(term[1], links))

    def document(self, items: list[Any]) -> tuple[Any, dict[int, Record], dict[int, Any]]:
        """Loads a term and the bodies and links after it. Also gives those records, and their objects."""
        records = dict(enumerate(zip(items[1::2], items[2::2], strict=True)))
        objects = self.objects(records)
        return objects[0] if items[0] == HOLE else self.value(items[0]), records, objects

    def objects(self, records: Mapping[int, Record]) -> dict[int, Any]:
        """Loads records, which link only to each other."""
        objects: dict[int, Any] = {}
        waiting: dict[int, Record] = {}
        # Parents are written before children, so from the end nearly every record finds its links made.
        for key in reversed(list(records)):
            body, links = record = records[key]
            if not links:
                objects[key] = self.value(unpack(body))
            elif all(map(objects.__contains__, links)):
                objects[key] = self.value(unpack(body), map(objects.__getitem__, links))
            else:
                waiting[key] = record
        if waiting:
            for knot, is_cycle in knots(waiting, lambda key: waiting[key][1]):
                if is_cycle:
                    self._tie({key: waiting[key] for key in reversed(knot)}, objects)
                else:
                    body, links = waiting[knot[0]]
                    objects[knot[0]] = self.value(unpack(body), map(objects.__getitem__, links))
        return objects

    def _tie(self, knot: dict[int, Record], objects: dict[int, Any]) -> None:
        """Loads a cycle: empty objects first, and last those that hash their parts."""
        pending = {}
        for key, (body, _) in knot.items():
            term = unpack(body)
            shape = self._shape(term)
            if shape.kind == "custom":
                raise CannotResume(f"the data of a registered {names.dotted(term[2])} leads back to itself")
            if shape.new:
                objects[key] = shape.new()
            hashes = shape.inspects and type(term[1]) is list
            pending[key] = (hashes + (hashes and key in objects), shape, term)
        hashing = [key for key, (turn, _, _) in pending.items() if turn]
        while pending:
            ready = [key for key in pending if all(map(objects.__contains__, knot[key][1]))]
            if not ready:
                self._start_groups(knot, pending, objects)
                continue
            first = min(pending[key][0] for key in ready)
            for key in ready:
                if pending[key][0] == first:
                    _, shape, term = pending.pop(key)
                    parts = self._parts(term[1], map(objects.__getitem__, knot[key][1]))
                    objects[key] = self._whole(shape, term, parts, objects.get(key))
        if not self._lenient and not all(item in objects[key] for key in hashing for item in objects[key]):
            raise CannotResume("the hash of a key depends on the set or dict that holds it")

    def _start_groups(
        self, knot: dict[int, Record], pending: dict[int, Any], objects: dict[int, Any]
    ) -> None:
        """Makes the exception groups whose members exist, without the causes that do not. They are filled later."""
        count = len(objects)
        for key, (_, shape, term) in pending.items():
            if shape.fill and key not in objects:
                with suppress(ValueError):
                    objects[key] = shape.make(self._parts(term[1], map(objects.get, knot[key][1])))
        if len(objects) == count:
            raise CannotResume("immutable values hold each other")

    def _shape(self, term: list[Any]) -> Shape:
        if len(term) == 2:
            return BY_KIND[term[0]]
        kind, parts, name = term
        shape = self._found.get((kind, name))
        if shape is None:
            try:
                shape = stored_shape(kind, name, parts)
            except CannotResume:
                if not self._lenient:
                    raise
                label = names.dotted(name)
                shape = Shape("unloaded", list, new=lambda: Unloaded(label, {}), fill=_fill_unloaded)
            self._found[kind, name] = shape
        return shape

    def _parts(self, parts: Any, links: Iterator[Any]) -> Any:
        value = self.value
        if type(parts) is dict:
            if list in map(type, parts.values()):
                return {
                    key: value(term, links) if type(term) is list else term for key, term in parts.items()
                }
        elif list in map(type, parts):
            return [value(term, links) if type(term) is list else term for term in parts]
        return parts

    def _whole(self, shape: Any, term: list[Any], parts: Parts, empty: Any = None) -> Any:
        try:
            if shape.make and empty is None:
                return shape.make(parts)
            made = shape.new() if empty is None else empty
            shape.fill(made, parts)
            return made
        except Exception as error:
            label = names.dotted(term[2]) if len(term) > 2 else term[0]
            if self._lenient:
                unloaded = Unloaded(label, {})
                _fill_unloaded(unloaded, parts if shape.name else [parts])
                return unloaded
            if isinstance(error, CannotResume):
                raise
            raise CannotResume(
                f"A saved {label} cannot be restored: {type(error).__name__}: {error}"
            ) from error
