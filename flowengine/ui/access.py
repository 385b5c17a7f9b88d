"""Who may use the dashboard, and from where."""

import hmac
import inspect
import ipaddress
import re
import time
from collections.abc import Awaitable, Callable

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from flowengine import DefinitionError

Authorize = Callable[[Request], bool | Awaitable[bool]]

_SESSION_SECONDS = 12 * 3600
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")
_TEST_CLIENT, _TEST_HOST = (
    "testclient",
    "testserver",
)  # what Starlette's own gives; no socket has that address


class Access:
    """Admits those who have the token and whom `authorize` accepts; with neither, this machine only."""

    def __init__(self, token: str | None, authorize: Authorize | None) -> None:
        if token is not None and not (isinstance(token, str) and token.strip() and token.isprintable()):
            raise DefinitionError(
                "the token must be printable text, and not empty; use secrets.token_urlsafe()"
            )
        if authorize is not None and not callable(authorize):
            raise DefinitionError(f"authorize must be a function of the request, not {authorize!r:.80}")
        self._token = None if token is None else token.strip().encode()
        self._authorize = authorize
        self.has_token = token is not None

    async def check_caller(self, request: Request) -> None:
        """Every check but that of the token."""
        _check_origin(request)
        if self._authorize is not None:
            verdict = await run_in_threadpool(self._authorize, request)
            if not (await verdict if inspect.isawaitable(verdict) else verdict):
                raise HTTPException(403, "You may not do that here.")
        elif self._token is None:
            _check_local(request)

    def is_signed_in(self, request: Request) -> bool:
        if self._token is None:
            return True
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        return (
            scheme.lower() == "bearer" and self.is_token(credentials.encode("latin-1"))
        ) or self._has_session(request)

    def is_token(self, given: bytes) -> bool:
        return self._token is not None and hmac.compare_digest(given.strip(), self._token)

    def open_session(self, request: Request, response: Response, path: str) -> None:
        """The cookie is a signed expiry time: it does not give the token away, and any process can check it."""
        expiry = str(int(time.time()) + _SESSION_SECONDS)
        response.set_cookie(
            _cookie_name(request),
            f"{expiry}.{self._signature(expiry)}",
            max_age=_SESSION_SECONDS,
            path=path,
            secure=request.scope["scheme"] == "https",
            httponly=True,
            samesite="lax",  # so that a link in an alert opens the run
        )

    def _has_session(self, request: Request) -> bool:
        expiry, _, signature = request.cookies.get(_cookie_name(request), "").partition(".")
        is_ours = hmac.compare_digest(signature.encode(), self._signature(expiry).encode())
        return is_ours and time.time() < int(expiry)

    def _signature(self, expiry: str) -> str:
        assert self._token is not None
        return hmac.new(self._token, f"flowengine session until {expiry}".encode(), "sha256").hexdigest()


def is_loopback(host: str) -> bool:
    """Whether the name or address can only mean this machine. Asks no name server, whose answer may change."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost" or host.lower().endswith(".localhost")
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _check_local(request: Request) -> None:
    # Another site can point its own name at this machine, but then that name is the Host.
    host = re.fullmatch(r"(?:\[([\da-fA-F:.]+)\]|([\w.-]+))(?::\d+)?", request.headers.get("host", ""))
    caller = request.client.host if request.client else ""
    if not (host and (is_loopback(host[1] or host[2]) or (caller, host[2]) == (_TEST_CLIENT, _TEST_HOST))):
        raise HTTPException(403, "Without a token, the dashboard answers only as localhost or 127.0.0.1.")
    # A proxy on this machine makes the whole world look local. A bare nginx adds no header, but speaks HTTP/1.0.
    is_relayed = request.scope.get("http_version") == "1.0" or any(
        h in request.headers for h in _PROXY_HEADERS
    )
    if is_relayed or not (is_loopback(caller) or caller == _TEST_CLIENT):
        raise HTTPException(403, "Without a token, the dashboard answers only this machine, and no proxy.")


def _check_origin(request: Request) -> None:
    """A link from anywhere may be followed, but no other site's form or script gets an answer."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if origin is None:
        is_own = request.method in ("GET", "HEAD") or site in (None, "same-origin", "none")
    elif site is not None:
        is_own = site == "same-origin"  # the browser's own verdict holds behind a proxy that rewrites Host
    else:
        is_own = origin.partition("://")[2].lower() == request.headers.get("host", "").lower() != ""
    if not is_own:
        raise HTTPException(403, "That request came from another site.")


def _cookie_name(request: Request) -> str:
    """Cookies ignore ports, and two dashboards on one machine must not sign each other out."""
    port = re.search(r":(\d+)$", request.headers.get("host", ""))
    return f"flowengine-{port[1]}" if port else "flowengine"
