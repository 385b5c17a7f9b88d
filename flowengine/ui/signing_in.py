"""Exchanging the token for a session."""

import re

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from flowengine.ui import asking
from flowengine.ui.access import Access
from flowengine.ui.rendering import link, render

_OWN_PAGE = re.compile(r"(run|attempts|value|)(\?[!-~]*)?")


def challenge(request: Request, access: Access) -> Response | None:
    """The sign-in page, unless the request may go on."""
    page = request.scope["path"].removeprefix(request.scope.get("root_path", "")).removeprefix("/")
    if page == "sign-in" or page.startswith("static/") or access.is_signed_in(request):
        return None
    query = request.scope["query_string"].decode("latin-1")
    if request.method == "POST":
        page = "run"  # each form is on the page of the run that its query names
    return _form(request, f"{page}?{query}" if query else page, is_wrong=False)


async def submit(request: Request) -> Response:
    access: Access = request.app.state.access
    if not access.has_token:
        raise HTTPException(404)
    fields = await asking.form(request)
    wanted = fields.get("next", "")
    if not access.is_token(fields.get("token", "").encode()):
        return _form(request, wanted, is_wrong=True)
    home = link(request, "")
    response = RedirectResponse(home + wanted if _OWN_PAGE.fullmatch(wanted) else home, 303)
    access.open_session(request, response, home)
    return response


def _form(request: Request, wanted: str, is_wrong: bool) -> Response:
    response = render(request, "sign_in", 401, next=wanted, is_wrong=is_wrong)
    response.headers["www-authenticate"] = "Bearer"
    return response
