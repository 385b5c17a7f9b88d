"""Templates, static files and error pages. Whatever a template prints is escaped, and its controls spelt out."""

import hashlib
from datetime import datetime
from functools import partial
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup, escape
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from flowengine import CannotResume, ExecuteState, RunConflict, RunNotFound, StoreError
from flowengine.observe import svg, text
from flowengine.ui import tracebacks

_LONGEST_LINE = 2_000

STATE_NAMES = {
    ExecuteState.HELD: "Held",
    ExecuteState.FAIL: "Failed",
    ExecuteState.WAITING: "Waiting",
    ExecuteState.RUNNING: "Running",
    ExecuteState.IDLE: "Idle",
    ExecuteState.COMPLETE: "Complete",
    ExecuteState.CANCEL: "Cancelled",
}
"""The states of a run, those that need an operator first."""

_STATUSES = {RunNotFound: 404, RunConflict: 409, StoreError: 503, CannotResume: 500}
_HEADINGS = {
    404: "Not found",
    403: "Not allowed",
    500: "Saved data is damaged",
    503: "The store is unavailable",
}


def _packaged(name: str) -> str:
    return (files("flowengine.ui") / "static" / name).read_text(encoding="utf-8")


_STATIC = {
    "dashboard.css": (svg.STYLE + _packaged("base.css") + _packaged("pages.css"), "text/css"),
    "dashboard.js": (_packaged("live.js"), "text/javascript"),
    "icon.svg": (_packaged("icon.svg"), "image/svg+xml"),
}
_STATIC_VERSION = hashlib.sha256(repr(_STATIC).encode()).hexdigest()[:12]


def link(request: Request, page: str, /, **query: object) -> str:
    """The address of a page, under the prefix at which the dashboard is mounted. Empty values are left out."""
    given = urlencode({name: value for name, value in query.items() if value is not None and value != ""})
    return f"{quote(request.scope.get('root_path', '').rstrip('/'))}/{page}{'?' if given else ''}{given}"


def _printable(value: object) -> object:
    is_plain = isinstance(value, str) and not isinstance(value, Markup)
    return text.one_line(str(value), _LONGEST_LINE) if is_plain else value


def _time(moment: datetime) -> Markup:
    """In UTC, so that the page changes only when a run does. The script rewrites it as `5 min ago`."""
    stamp = moment.isoformat(" ", "seconds")[:19]
    return Markup(f'<time datetime="{stamp[:10]}T{stamp[11:]}Z" title="{stamp} UTC">{stamp} UTC</time>')


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("flowengine.ui"),
    autoescape=True,
    finalize=_printable,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "lines": lambda given: escape(text.block(given)),
    "shortened": tracebacks.shortened,
    "cut": text.one_line,
    "counted": text.counted,
    "number": "{:,}".format,
    "path": " / ".join,
    "time": _time,
    "duration": text.duration,
}
_templates.globals |= {"STATE_NAMES": STATE_NAMES, "STATIC_VERSION": _STATIC_VERSION}


def render(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    shared = {"link": partial(link, request), "read_only": request.app.state.read_only}
    return HTMLResponse(_templates.get_template(f"{template}.html").render(shared | context), status)


async def static_file(request: Request) -> Response:
    if request.path_params["name"] not in _STATIC:
        raise HTTPException(404)
    content, kind = _STATIC[request.path_params["name"]]
    return Response(
        content, media_type=kind, headers={"cache-control": "private, max-age=31536000, immutable"}
    )


def status_of(error: Exception) -> int:
    if isinstance(error, HTTPException):
        return error.status_code
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)


def sentence(error: Exception) -> str:
    message = error.detail if isinstance(error, HTTPException) else str(error)
    return f"{message[:1].upper()}{message[1:].removesuffix('.')}."


async def error_page(request: Request, error: Exception) -> Response:
    status = status_of(error)
    heading = _HEADINGS.get(status, "That cannot be done")
    response = render(request, "error", status, heading=heading, message=sentence(error))
    response.headers.update(getattr(error, "headers", None) or {})
    return response
