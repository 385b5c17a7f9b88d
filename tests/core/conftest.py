import threading

import pytest

from tests.core.support import PATIENCE, Executor, own_threads


@pytest.fixture(params=["sync", "asyncio", "trio"])
def run(request):
    return Executor(request.param)


@pytest.fixture(params=["asyncio", "trio"])
def loop(request):
    """Runs an async function of no arguments."""
    return Executor(request.param).on_loop


@pytest.fixture
def gate():
    """Holds a step up until the test sets it, or ends."""
    before = set(own_threads())
    event = threading.Event()
    yield event
    event.set()
    for thread in set(own_threads()) - before:
        thread.join(PATIENCE)


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(own_threads())
    yield
    assert set(own_threads()) <= before
