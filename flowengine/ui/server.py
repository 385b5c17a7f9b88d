"""The dashboard as a program of its own."""

import socket
from contextlib import suppress

import uvicorn

from flowengine import DefinitionError, Engine, FlowError
from flowengine.ui.access import is_loopback
from flowengine.ui.app import create_app


def serve(
    engine: Engine,
    host: str = "127.0.0.1",
    port: int = 8765,
    token: str | None = None,
    *,
    read_only: bool = False,
) -> None:
    """Prints the dashboard's address, then serves it until Ctrl-C or SIGTERM. Port 0 takes any free one.

    Raises `FlowError` for an address that cannot be used, or that is not loopback and has no `token`.
    """
    app = create_app(engine, token=token, read_only=read_only)
    if token is None and not is_loopback(host):
        raise DefinitionError(
            f"will not serve {host!r} without a token, since anyone who can reach it could read and change "
            "runs. Give a token, or use 127.0.0.1"
        )
    with _listening(host, port) as listener, suppress(KeyboardInterrupt):
        shown = f"[{host}]" if ":" in host else host or "0.0.0.0"
        print(f"Dashboard at http://{shown}:{listener.getsockname()[1]}/ (Ctrl-C stops it)", flush=True)
        # With no configuration of its own, uvicorn leaves the application's logging as it is.
        config = uvicorn.Config(
            app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=5
        )
        uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    """Bound here, since uvicorn answers a busy port by ending the process."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise FlowError(f"cannot listen on {host!r}, port {port!r}: {cause}") from None
    # Connections inherit this. asyncio sets it only on sockets of its own, and without it each reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
