"""Downloads a list of pictures in order through a callback API, with no chain of nested callbacks.

The pictures come from a server that this program starts on the loopback interface.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from flowengine import FlowStepBase, ForEachStep, Retry, StaticFlowService, StepEvent

PICTURES = {
    f"{colour}.svg": f'<svg><circle r="9" fill="{colour}"/></svg>'.encode()
    for colour in ("red", "green", "blue")
}


def download(
    port: int, name: str, on_data: Callable[[bytes], None], on_error: Callable[[Exception], None]
) -> None:
    """Stands for any API that returns at once and calls back from another thread."""

    def work() -> None:
        try:
            with closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
                connection.request("GET", f"/{name}")
                response = connection.getresponse()
                if response.status != 200:
                    raise HTTPException(f"{name}: {response.status} {response.reason}")
                data = response.read()
        except (OSError, HTTPException) as error:
            on_error(error)
        else:
            on_data(data)

    Thread(target=work).start()


class Download(FlowStepBase):
    def do_execute(self) -> None:
        self.defer()  # the step goes on after this method returns, until one of the callbacks reports
        download(self.context["port"], self.step_name, on_data=self.complete, on_error=self.fail)


gallery = StaticFlowService(
    Download("index.txt", into="index", timeout=30),
    ForEachStep(
        "pictures",
        lambda context: context["index"].decode().split(),
        lambda name: Download(name, timeout=30, retry=Retry(on=OSError)),
    ),
    name="gallery",
)


@gallery.step_complete.subscribe
def show_progress(event: StepEvent) -> None:
    if event.index is not None:
        print(f"{event.index + 1}/{event.total} {event.step_name} {event.state.name}")


@contextmanager
def serving(files: dict[str, bytes]) -> Iterator[int]:
    """Serves the files, and gives the port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response_only(200 if self.path[1:] in files else 404)
            self.end_headers()
            self.wfile.write(files.get(self.path[1:], b""))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


if __name__ == "__main__":
    with serving({"index.txt": "\n".join(PICTURES).encode(), **PICTURES}) as port:
        pictures = gallery.execute({"port": port}).raise_for_state().result
    print(f"Downloaded {len(pictures)} pictures, {sum(map(len, pictures))} bytes")
