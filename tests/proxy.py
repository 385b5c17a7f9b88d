"""A loopback relay to a test's PostgreSQL server that can cut a connection at the worst moment."""

import selectors
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from tests.databases import need_psycopg

# Every write is one message, and only a write's sets this.
WRITE = b"lock_timeout"


class CuttingProxy:
    """`cut(count)` drops the connections of the next writes: after the server commits, or before it hears."""

    def __init__(self, direct_url):
        with need_psycopg().connect(direct_url) as connection:
            self.host, self.port = connection.info.host, connection.info.port
        self.listener = socket.create_server(("127.0.0.1", 0))
        url = urlsplit(direct_url)
        place = f"{url.netloc.rpartition('@')[0]}@127.0.0.1:{self.listener.getsockname()[1]}"
        self.url = url._replace(netloc=place, query="sslmode=disable&gssencmode=disable").geturl()
        self.pending = []
        self.made = []
        self.open = True

    def __enter__(self):
        self.listener.settimeout(0.1)
        self.acceptor = threading.Thread(target=self._accept, daemon=True)
        self.acceptor.start()
        return self

    def __exit__(self, *_):
        self.open = False
        self.acceptor.join()
        self.listener.close()

    def cut(self, count=1, when="after"):
        self.pending += [when] * count

    def _accept(self):
        while self.open:
            with suppress(TimeoutError):
                threading.Thread(target=self._relay, args=self.listener.accept()[:1], daemon=True).start()

    def _next_cut(self):
        with suppress(IndexError):
            return self.pending.pop()

    def _relay(self, client):
        with (
            client,
            suppress(OSError),
            socket.create_connection((self.host, self.port)) as server,
            selectors.DefaultSelector() as selector,
        ):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(end, selectors.EVENT_READ)
            cut = None
            while True:
                for key, _ in selector.select():
                    if not (data := key.fileobj.recv(1 << 16)):
                        return
                    if key.fileobj is client and WRITE in data:
                        cut = self._next_cut()
                    if cut == ("before" if key.fileobj is client else "after"):
                        self.made.append(cut)
                        return
                    (server if key.fileobj is client else client).sendall(data)
