"""A real server for an ASGI app, and pages read as a person would."""

import socket
import threading
from contextlib import contextmanager
from html.parser import HTMLParser

import httpx
import uvicorn


@contextmanager
def serving(app):
    """Gives a client of the app, which is served on a free loopback port."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        options = {"follow_redirects": True, "trust_env": False, "verify": False, "timeout": 60}
        try:
            with httpx.Client(base_url=address, **options) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


class Page(HTMLParser):
    """`text` is what the page says; `elements` are its tags, each with its attributes and its text."""

    def __init__(self, response, status=200):
        super().__init__()
        assert response.status_code == status, response.text[-2000:]
        self.size, self.elements, self._open, self._text = len(response.content), [], [], []
        self.feed(response.text)
        self.text = " ".join("".join(self._text).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, "text": "", **dict(attributes)})
        if tag in ("a", "textarea", "pre"):
            self._open.append(self.elements[-1])

    def handle_endtag(self, tag):
        if self._open and self._open[-1]["tag"] == tag:
            self._open.pop()

    def handle_data(self, data):
        self._text.append(data)
        for element in self._open:
            element["text"] += data

    def all(self, tag, **attributes):
        return [one for one in self.elements if one["tag"] == tag and attributes.items() <= one.items()]

    def link(self, text):
        return next((one["href"] for one in self.all("a") if text in one["text"]), None)

    @property
    def run_ids(self):
        return [one["text"] for one in self.all("a") if "/run?" in one["href"]]

    @property
    def marks(self):
        """The classes of each step in the diagram, by path."""
        return {one["data-path"]: one["class"].split() for one in self.all("g") if "data-path" in one}


def run_page(client, id):
    return Page(client.get("/run", params={"id": id}))


def post(client, action, id, **fields):
    return client.post(f"/{action}", params={"id": id}, data=fields)
