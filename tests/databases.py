"""A pytest plugin that gives each test an empty database of either kind.

PostgreSQL is the server that FLOWENGINE_TEST_POSTGRES names, whose role must be able to create databases,
or else a throwaway one. With neither its tests skip, or fail if FLOWENGINE_TEST_REQUIRE=1.
"""

import os
import secrets
from urllib.parse import urlsplit

import pytest

from tests.servers import PgBouncer, Postgres


def unavailable(reason):
    if os.environ.get("FLOWENGINE_TEST_REQUIRE") == "1":
        pytest.fail(f"{reason}, and FLOWENGINE_TEST_REQUIRE=1 forbids skipping")
    pytest.skip(reason)


def need_psycopg():
    try:
        import psycopg
    except ImportError:
        unavailable("psycopg is not installed")
    return psycopg


def throwaway_postgres(**settings):
    need_psycopg()
    if Postgres.programs() is None:
        unavailable("PostgreSQL is not installed (most tests can use FLOWENGINE_TEST_POSTGRES instead)")
    return Postgres(**settings)


@pytest.fixture(scope="session")
def postgres_admin():
    """The server's URL, and a connection to it."""
    psycopg = need_psycopg()
    if url := os.environ.get("FLOWENGINE_TEST_POSTGRES"):
        with psycopg.connect(url, autocommit=True) as admin:
            yield url, admin
    else:
        with throwaway_postgres(fsync="off") as server, psycopg.connect(server.url, autocommit=True) as admin:
            yield server.url, admin


@pytest.fixture
def postgres_url(postgres_admin):
    url, admin = postgres_admin
    name = f"flowengine_test_{secrets.token_hex(6)}"
    admin.execute(f"CREATE DATABASE {name}")
    yield urlsplit(url)._replace(path=f"/{name}").geturl()
    admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def pgbouncer(postgres_admin):
    if PgBouncer.program() is None:
        unavailable("PgBouncer is not installed")
    with PgBouncer(postgres_admin[0]) as bouncer:
        yield bouncer


@pytest.fixture
def pgbouncer_url(pgbouncer, postgres_url):
    """An empty database behind PgBouncer in transaction mode."""
    return pgbouncer.url_for(postgres_url)


@pytest.fixture
def sqlite_url(tmp_path):
    return str(tmp_path / "runs.db")


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request):
    """Where no store is yet: a file's path, then a PostgreSQL URL."""
    return request.getfixturevalue(f"{request.param}_url")
