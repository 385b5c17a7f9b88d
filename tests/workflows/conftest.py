"""Fixtures for the tests of workflows."""

import anyio
import pytest

import flowengine
from tests.workflows import probes
from tests.workflows.support import load_module, run_to_end


@pytest.fixture
def trace():
    probes.trace.clear()
    return probes.trace


@pytest.fixture
def deploy(tmp_path):
    """Gives the text as the module `app`, in place of the last."""
    return lambda text: load_module(tmp_path / "app.py", text)


@pytest.fixture
def engine(sqlite_url, clock):
    with flowengine.Engine(sqlite_url, clock=clock) as engine:
        yield engine


@pytest.fixture
def durably(engine, clock):
    return lambda flow: run_to_end(engine, clock, flow)


@pytest.fixture(params=["memory", "asyncio", "durably"])
def run(request, clock):
    """Takes a flow to its end, in each way."""
    if request.param == "durably":
        return request.getfixturevalue("durably")
    if request.param == "memory":
        return lambda flow: flow.execute({}, clock=clock)
    return lambda flow: anyio.run(lambda: flow.execute_async({}, clock=clock))
