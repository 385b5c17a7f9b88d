import functools

import anyio
import pytest

from tests.trees.hosting import BROKEN, LOG, Host
from tests.trees.support import load, seen


@pytest.fixture(params=["sync", "asyncio", "trio"])
def walk(request):
    """Loads a tree and walks it, in each of the ways that a host can."""

    def walk(source, data=None, *, clock=None, **options):
        flow = load(source, **options) if not hasattr(source, "execute") else source
        if request.param == "sync":
            return seen(flow.execute(data or {}, clock=clock))
        return seen(
            anyio.run(functools.partial(flow.execute_async, data or {}, clock=clock), backend=request.param)
        )

    return walk


@pytest.fixture
def host(sqlite_url, clock):
    LOG.clear()
    BROKEN.clear()
    return Host(sqlite_url, clock)
