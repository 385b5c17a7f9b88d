"""Fixtures for every part."""

import pytest

from flowengine.testing import FakeClock


@pytest.fixture
def clock():
    return FakeClock()
