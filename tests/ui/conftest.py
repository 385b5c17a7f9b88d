"""The dashboard always gets an engine of its own, which has none of the flows' code."""

import pytest

from flowengine import Engine
from flowengine.ui import create_app
from tests.ui.support import serving


@pytest.fixture
def store(request):
    """SQLite, unless the test also asks for `store_url`, and so for both databases."""
    return request.getfixturevalue("store_url" if "store_url" in request.fixturenames else "sqlite_url")


@pytest.fixture
def engine(store, clock):
    with Engine(store, clock=clock) as engine:
        yield engine


@pytest.fixture
def reader(engine, store, clock):
    with Engine(store, clock=clock, create=False) as reader:
        yield reader


@pytest.fixture
def client(reader):
    with serving(create_app(reader)) as client:
        yield client
