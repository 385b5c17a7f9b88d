"""Wrong URLs and privileges, lost connections and other people's locks."""

import secrets
import traceback
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from flowengine import ExecuteState, StoreError, StoreUnavailable
from flowengine.durable.store import Delivery, Release
from flowengine.durable.stores import open_store
from flowengine.testing.store_contract.moves import (
    LEASE,
    OWNER,
    T0,
    add,
    claim,
    find,
    load,
    new_run,
    own,
    write,
)
from tests.databases import need_psycopg
from tests.proxy import CuttingProxy
from tests.stores.support import sql

SECRET = "hunter" + "2"  # In two parts, since a traceback quotes lines of this file.


def refusal(url, **options):
    """The error of opening the URL, checked for the password all the way down its causes."""
    with pytest.raises(StoreError) as caught:
        open_store(url, **options)
    assert SECRET not in "".join(traceback.format_exception(caught.value)) + repr(caught.value)
    return caught.value


def with_login(url, login):
    parts = urlsplit(url)
    return parts._replace(netloc=f"{login}@{parts.netloc.rpartition('@')[2]}").geturl()


@pytest.fixture
def store(postgres_url):
    with closing(open_store(postgres_url)) as store:
        yield store


@pytest.fixture
def role(postgres_url):
    name = f"flowengine_test_{secrets.token_hex(6)}"
    sql(postgres_url, f"CREATE ROLE {name} LOGIN PASSWORD '{SECRET}'")
    yield name
    sql(postgres_url, f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


@pytest.mark.parametrize(
    "shape",
    [
        "postgresql://me:a@{secret}@{place}/db",
        "postgresql://me:1/{secret}@{place}/db",
        "postgresql://me:{secret}%zz@{place}/db",
        "postgresql://me:a {secret}@{place}/db",
        "postgresql://me:{secret}\0@{place}/db",
        "postgresql://me:{secret}\udc80@{place}/db",
        "postgresql://me:{secret}/db",
        "postgresql://me:{secret}@[::1/db",
        "postgresql://{place}/db?password=a&{secret}",
        "postgresql://me:{secret}@{place}/db?colour=red",
    ],
    ids=ascii,
)
def test_a_malformed_url_is_explained_without_its_password(shape, postgres_admin):
    place = urlsplit(postgres_admin[0]).netloc.rpartition("@")[2]
    assert "cannot be read" in str(refusal(shape.format(secret=SECRET, place=place)))


@pytest.mark.parametrize("kind", ["postgres", "pgbouncer"])
def test_a_wrong_password_is_no_outage(kind, request):
    url = request.getfixturevalue(f"{kind}_url")
    error = refusal(with_login(url, f"{urlsplit(url).username}:{SECRET}"))
    assert type(error) is StoreError and "refused the login" in str(error) and "authentication" in str(error)


def test_a_missing_database_is_named(postgres_url, role):
    url = urlsplit(with_login(postgres_url, f"{role}:{SECRET}"))._replace(path="/nowhere").geturl()
    error = refusal(url)
    assert type(error) is StoreError and '"nowhere" does not exist' in str(error)


def test_a_server_that_is_down_is_an_outage(tmp_path):
    need_psycopg()
    error = refusal(f"postgresql:///db?host={tmp_path}&password={SECRET}")
    assert type(error) is StoreUnavailable and "cannot be reached" in str(error)


def test_a_role_needs_only_the_privileges_that_the_error_names(postgres_url, role):
    url = with_login(postgres_url, f"{role}:{SECRET}")
    assert "CREATE on the database" in str(refusal(url))
    open_store(postgres_url).close()
    assert "USAGE on the schema 'flowengine'" in str(refusal(url))
    grant = f"GRANT {{}} ON ALL TABLES IN SCHEMA flowengine TO {role}"
    sql(postgres_url, f"GRANT USAGE ON SCHEMA flowengine TO {role}; {grant.format('SELECT')}")
    with closing(open_store(url)) as store:
        assert find(store) == [] and SECRET not in repr(store)
        with pytest.raises(StoreError, match="lacks a privilege"):
            add(store, "a")
        sql(postgres_url, grant.format("INSERT, UPDATE, DELETE"))
        add(store, "a")
        assert claim(store, flows={"flow": 1}) == ["a"]


def test_the_owner_of_an_empty_schema_may_make_the_store(postgres_url, role):
    sql(postgres_url, f"CREATE SCHEMA flowengine AUTHORIZATION {role}")
    with closing(open_store(with_login(postgres_url, f"{role}:{SECRET}"))) as store:
        assert add(store, "a") == 1


def test_schemas_keep_stores_apart_from_each_other_and_from_other_tables(postgres_url, store):
    sql(postgres_url, "CREATE TABLE public.runs (mine integer)")
    in_schema = urlsplit(postgres_url)._replace(query="schema={}").geturl().format
    assert "holds other tables" in str(refusal(in_schema("public")))
    assert "lower-case letters" in str(refusal(in_schema('a"b')))
    with closing(open_store(in_schema("order"))) as other:
        add(other, "theirs")
        add(store, "ours")
        assert (claim(store), claim(other)) == (["ours"], ["theirs"])


def test_a_database_s_own_defaults_change_nothing(postgres_url):
    for setting in (
        "default_transaction_isolation = serializable",
        "extra_float_digits = -9",
        "bytea_output = escape",
        "standard_conforming_strings = off",
        "client_encoding = latin1",
    ):
        sql(postgres_url, f"ALTER DATABASE {urlsplit(postgres_url).path[1:]} SET {setting}")
    with closing(open_store(postgres_url)) as store:
        add(store, "\\'😀", now=T0 + 0.123456, head=b"\\\0'\xff")
        run = load(store, "\\'😀")
        assert (run.summary.created_at, run.head) == (T0 + 0.123456, b"\\\0'\xff")


@pytest.mark.parametrize("id", ["a\0b", "a\ud800", secrets.token_hex(9000)], ids=["nul", "surrogate", "long"])
def test_an_id_that_the_database_cannot_hold_is_refused(id, store):
    with pytest.raises(StoreError, match="cannot hold that value") as caught:
        add(store, id)
    assert (type(caught.value), find(store)) == (StoreError, [])


def test_connections_that_died_while_idle_are_replaced_unnoticed(postgres_url, store):
    add(store, "a")
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    sql(postgres_url, f"SELECT pg_terminate_backend(pid) {others}")
    while sql(postgres_url, f"SELECT pid {others}"):
        pass
    assert find(store) == ["a"]


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_call_cut_off_at_its_commit_can_be_repeated(when, postgres_url):
    def twice(call):
        proxy.cut(when=when)
        with pytest.raises(StoreUnavailable):
            call()
        return call()

    with CuttingProxy(postgres_url) as proxy, closing(open_store(proxy.url)) as store:
        creates = [new_run("a"), new_run("b")]
        number, _ = twice(lambda: store.commit(creates, T0))
        assert twice(lambda: claim(store, token=OWNER, count=1)) == ["a"]
        assert twice(lambda: store.signal("a", "topic", b"", "key", T0)) is Delivery.ACCEPTED
        assert twice(lambda: write(store, number, 1)) is True
        parked = Release(ExecuteState.WAITING, if_mail=1)
        assert (
            twice(lambda: write(store, number, 2, history=b"page", listen=["news"], release=parked)) is True
        )
        assert twice(lambda: store.broadcast("news", b"", "other key", T0)) == 1
        run = load(store, "a")
        assert (run.version, run.crashes, len(run.letters), store.history("a")[0]) == (2, 0, 2, [b"page"])


def test_a_caller_s_open_transaction_holds_up_no_other_run(postgres_url, store):
    owned = {own(store, "locked"): OWNER, own(store, "free"): OWNER}
    add(store, "signalled")
    add(store, "idle")
    with need_psycopg().connect(postgres_url) as connection:
        store.put_outline("digest", b"", connection)
        store.commit([new_run("uncommitted")], T0, connection)
        for id in ("locked", "signalled"):
            store.signal(id, "topic", b"", "key", T0, connection)
        store.put_outline("digest", b"")
        add(store, "new")
        store.renew(owned, LEASE, T0 + 10)
        assert claim(store, T0 + LEASE) == ["idle", "new"]


def test_the_rows_of_counts_are_summed_as_they_gather(postgres_url, store, monkeypatch):
    for id in "abc":
        add(store, id)
    monkeypatch.setattr("flowengine.durable.stores.postgres._CHANCE_OF_SUMMING", 1)
    claim(store, count=1)
    assert sorted(sql(postgres_url, "SELECT * FROM flowengine.counts")) == [
        ("flow", "IDLE", 2),
        ("flow", "RUNNING", 1),
    ]


def test_a_batch_too_large_to_send_is_refused_at_once(store):
    value = bytes(1 << 20)
    with pytest.raises(StoreError, match="up to 200 MiB") as caught:
        store.commit([new_run(str(n), rows={"key": value}) for n in range(201)], T0)
    assert (type(caught.value), find(store)) == (StoreError, [])


def test_listening_resumes_after_its_connection_is_lost(postgres_url, store):
    assert store.await_change(0)
    listener = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"
    sql(postgres_url, f"SELECT pg_terminate_backend(pid) {listener}")
    with pytest.raises(StoreUnavailable):
        store.await_change(60)
    assert store.await_change(0)
    with closing(open_store(postgres_url)) as other:
        add(other, "a")
    assert store.await_change(60)
