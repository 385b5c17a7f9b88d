"""A run's values: folded on its page, and opened one level at a time on a page of their own.

An address is a list: a section's name, then for each level a text key, or else a position.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import attrs
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from flowengine import ExecuteState, TreeOutcome
from flowengine.durable import Place, RunDetail
from flowengine.observe.values import Fold, from_json, parts_of, pretty, preview
from flowengine.trees import ActionResponse
from flowengine.ui import asking
from flowengine.ui.rendering import link, render
from flowengine.workflows import Paused

ENTRIES = 25
PAGE = 100
TEXT_PAGE = 20_000
_MOST_WORKFLOWS = 5
_LINE = 100
_OPENED = Fold(items=12, text=200, depth=4, total=40)

Address = list[str | int]


class Entry(NamedTuple):
    """One key or item."""

    name: str
    line: str
    opened: str | None
    """A longer form, if the line does not show the whole."""
    address: str


class Section(NamedTuple):
    """A context, a workflow's locals, or the like."""

    name: str
    title: str
    values: Mapping[Any, Any]
    place: Place | None = None
    paused: Paused | None = None

    @property
    def address(self) -> str:
        return json.dumps([self.name])

    @property
    def entries(self) -> list[Entry]:
        """The first few."""
        return [_entry([self.name], *item) for item in islice(_items(self.values), ENTRIES)]


def sections(detail: RunDetail) -> list[Section]:
    found = []
    if detail.info.state is ExecuteState.COMPLETE and detail.result.result is not None:
        found.append(Section("result", "Result", {"result": detail.result.result}))
    pauses = ((place, paused) for place in detail.places if (paused := Paused.of(place)))
    for number, (place, paused) in enumerate(islice(pauses, _MOST_WORKFLOWS)):
        found.append(Section(f"locals-{number}", "Locals", paused.locals, place, paused))
    if walk := walk_of(detail):
        responses = {key: _set_fields(response) for key, response in walk.responses.items()}
        found.append(Section("responses", "Responses", responses))
    if detail.signals:
        unread = {f"{at}. {signal.topic}": signal.payload for at, signal in enumerate(detail.signals, 1)}
        found.append(Section("signals", "Unread signals", unread))
    return [*found, Section("context", "Context", dict(detail.result.context))]


def walk_of(detail: RunDetail) -> TreeOutcome | None:
    """None unless the run is that of a tree, and has begun."""
    has_begun = detail.places and detail.places[0].kind == "tree" and detail.places[0].position
    return TreeOutcome.of(detail.result) if has_begun else None


def page(request: Request) -> Response:
    engine, id = asking.engine_of(request), asking.run_id(request)
    at, search = request.query_params.get("at", '["context"]'), request.query_params.get("q", "").strip()
    skip, address = asking.number(request, "skip") or 0, from_json(at, "the address")
    detail = engine.inspect(id)
    value, crumbs = _follow(detail, address)
    parts = None if isinstance(value, str) else parts_of(value)[1]
    entries, text = [], None
    if parts is None:
        whole = (
            value if isinstance(value, str) else value.hex() if isinstance(value, bytes) else pretty(value)
        )
        size, total, text = TEXT_PAGE, len(whole), whole[skip : skip + TEXT_PAGE]
    else:
        items = [item for item in _items(parts) if search in _name(item[1])] if search else _items(parts)
        size, total = PAGE, len(items if isinstance(items, list) else parts)
        entries = [_entry(address, *item) for item in islice(items, skip, skip + PAGE)]
    here = partial(link, request, "value", id=id, at=at, q=search)
    return render(
        request,
        "value",
        run=detail.info,
        crumbs=crumbs,
        at=at,
        search=search,
        is_searchable=isinstance(parts, Mapping),
        entries=entries,
        text=text,
        first=min(skip + 1, total),
        last=min(skip + size, total),
        total=total,
        previous=here(skip=max(skip - size, 0) or None) if skip else None,
        following=here(skip=skip + size) if skip + size < total else None,
    )


def _set_fields(response: ActionResponse) -> dict[str, Any]:
    return attrs.asdict(response, recurse=False, filter=lambda field, value: value is not field.default)


def _follow(detail: RunDetail, address: Any) -> tuple[Any, list[tuple[str, str]]]:
    """The value at an address, and the name and address of each level down to it."""
    roots = {section.name: section for section in sections(detail)}
    gone = HTTPException(404, "The run has no such value now. It may have moved on.")
    if not (isinstance(address, list) and address and isinstance(address[0], str) and address[0] in roots):
        raise gone
    section = roots[address[0]]
    value: Any = section.values
    crumbs = [(section.title, section.address)]
    for depth, wanted in enumerate(address[1:], 2):
        found = next((item for item in _items(parts_of(value)[1] or ()) if item[0] == wanted), None)
        if found is None or depth > 200:
            raise gone
        _, key, value = found
        crumbs.append((_name(key), json.dumps(address[:depth])))
    return value, crumbs


def _items(parts: Collection[Any]) -> Iterator[tuple[str | int, Any, Any]]:
    """Each item's part of an address, its key and its value."""
    for position, (key, value) in enumerate(
        parts.items() if isinstance(parts, Mapping) else enumerate(parts)
    ):
        yield key if type(key) is str and len(key) <= _LINE else position, key, value


def _name(key: Any) -> str:
    return key if isinstance(key, str) else preview(key)


def _entry(above: Address, part: str | int, key: Any, value: Any) -> Entry:
    line = preview(value, _LINE)
    opened = pretty(value, _OPENED) if "…" in line else None
    return Entry(_name(key), line, opened, json.dumps([*above, part]))
