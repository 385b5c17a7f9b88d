"""Reading what a request asks for."""

from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request

from flowengine import Engine

LARGEST_FORM = 4 * 1024 * 1024


def engine_of(request: Request) -> Engine:
    engine: Engine = request.app.state.engine
    return engine


def run_id(request: Request) -> str:
    if id := request.query_params.get("id"):
        return id
    raise HTTPException(400, "The address lacks the id of a run.")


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
