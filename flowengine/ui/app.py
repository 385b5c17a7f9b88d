"""The ASGI application: its routes, and the gate that every request passes."""

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flowengine import DefinitionError, Engine, FlowError
from flowengine.ui import actions, rendering, run_list, run_page, signing_in, timeline, values
from flowengine.ui.access import Access, Authorize

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def create_app(
    engine: Engine, *, token: str | None = None, authorize: Authorize | None = None, read_only: bool = False
) -> ASGIApp:
    """The dashboard, to serve or to mount under any prefix. The engine needs no flows, and stays yours to close.

    It admits those who give `token`, and for whom `authorize(request)`, sync or async, is true. With
    neither, it answers only this machine. `read_only` removes the forms and refuses every change.
    """
    if not isinstance(engine, Engine):
        raise DefinitionError(f"the dashboard needs an Engine, such as Engine('runs.db'), not {engine!r:.80}")
    access = Access(token, authorize)
    # A run's id goes in the query, since a path cannot carry every id, such as "..".
    routes = [
        Route("/", run_list.page),
        Route("/run", run_page.page),
        Route("/attempts", timeline.page),
        Route("/value", values.page),
        Route("/static/{name}", rendering.static_file),
        Route("/sign-in", signing_in.submit, methods=["POST"]),
        Route("/signal", actions.signal, methods=["POST"]),
        Route("/cancel", actions.cancel, methods=["POST"]),
        Route("/retry", actions.retry, methods=["POST"]),
    ]
    app = Starlette(
        routes=routes,
        middleware=[Middleware(_Gate, access=access)],
        exception_handlers={FlowError: rendering.error_page, HTTPException: rendering.error_page},
    )
    app.router.redirect_slashes = False
    app.state.engine, app.state.access, app.state.read_only = engine, access, read_only
    return app


class _Gate:
    """Stands before the router, so that no route can forget it."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        instead = await self._stop(Request(scope)) if scope["type"] == "http" else None
        await (instead or self._app)(scope, receive, send_with_headers)

    async def _stop(self, request: Request) -> Response | None:
        try:
            await self._access.check_caller(request)
        except HTTPException as refusal:
            return PlainTextResponse(refusal.detail, refusal.status_code, refusal.headers)
        return signing_in.challenge(request, self._access)
