import pytest

from flowengine.durable.stores import open_store
from flowengine.testing import StoreContract


class TestStores(StoreContract):
    @pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
    def store(self, request):
        store = open_store(request.getfixturevalue(f"{request.param}_url"))
        yield store
        store.close()
