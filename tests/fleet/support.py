"""Workers on threads, and a step that holds them up."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from flowengine import Engine
from tests.fleet.jobs import wait_until


@contextmanager
def workers(count, url, flows, **options):
    """Engines of their own, each working on a thread."""
    with ExitStack() as stack:
        engines = [stack.enter_context(Engine(url, flows, **options)) for _ in range(count)]
        threads = stack.enter_context(ThreadPoolExecutor(count))
        working = [threads.submit(engine.work, concurrency=4) for engine in engines]
        try:
            yield engines
        finally:
            for engine, work in zip(engines, working, strict=True):
                wait_until(lambda engine=engine, work=work: engine.stop_work() or work.done())
                work.result()


class Gate:
    """A step that blocks until it is opened, and knows the most that were ever inside."""

    def __init__(self):
        self.opened, self.inside, self.most = threading.Event(), set(), 0

    def step(self, visit):
        self.inside.add(visit.run_id)
        self.most = max(self.most, len(self.inside))
        assert self.opened.wait(90)
        self.inside.discard(visit.run_id)
