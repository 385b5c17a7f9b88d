"""Reading what a request asks for."""

from collections.abc import Collection
from urllib.parse import parse_qsl, unquote

from starlette.exceptions import HTTPException
from starlette.requests import Request

from flowengine import Engine
from flowengine.observe.text import one_line

LARGEST_FORM = 4 * 1024 * 1024


def engine_of(request: Request) -> Engine:
    engine: Engine = request.app.state.engine
    return engine


def run_id(request: Request) -> str:
    """A form gives it quoted, since a browser would change any line break in it."""
    if id := request.query_params.get("id") or unquote(request.query_params.get("quoted-id", "")):
        return id
    raise HTTPException(400, "The address lacks the id of a run.")


def meant(given: str, known: Collection[str]) -> str | None:
    """The name that a field stands for. It was shown, and so comes back, with its controls spelt out."""
    return given if given in known else next((name for name in known if one_line(name) == given), None)


def number(request: Request, name: str) -> int | None:
    """A whole number from the query, if it is there."""
    text = request.query_params.get(name)
    if text and not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise HTTPException(400, f"{name} must be a whole number, not {text!r:.40}.")
    return int(text) if text else None


async def form(request: Request) -> dict[str, str]:
    """The fields of a posted form. Any other kind of body is refused, lest it be taken for an empty form."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_FORM:
            raise HTTPException(413, f"A form may hold at most {LARGEST_FORM // 2**20} MiB.")
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if body and kind != "application/x-www-form-urlencoded":
        raise HTTPException(415, "Send the form as application/x-www-form-urlencoded.")
    try:
        return dict(parse_qsl(body.decode(), errors="strict", max_num_fields=20))
    except ValueError:
        raise HTTPException(400, "The form is not UTF-8, or has too many fields.") from None
