"""Fixtures for every part."""

import pytest

from flowengine.testing import FakeClock

pytest_plugins = ["tests.databases"]


@pytest.fixture
def clock():
    return FakeClock()
