from contextlib import ExitStack

import pytest

from flowengine import Engine
from tests.durable.support import Log


@pytest.fixture
def reopen(store_url, clock):
    """Opens another engine on the test's store, as a new process would. It shares only the fake clock."""
    with ExitStack() as stack:

        def reopen(*flows, store=store_url, **options):
            return stack.enter_context(Engine(store, flows, **{"clock": clock, **options}))

        yield reopen


@pytest.fixture
def engine(reopen):
    return reopen()


@pytest.fixture
def log():
    return Log()
