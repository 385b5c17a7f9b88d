"""Opening a store of either kind: migrations, refusals and forks."""

from contextlib import closing

import pytest

from flowengine import StoreError
from flowengine.durable.stores import open_store
from flowengine.testing.store_contract.moves import add, find
from tests.stores.support import in_a_process, sql


@pytest.fixture
def migrations(store_url, monkeypatch):
    """The release's list of migrations, which a test may add to."""
    module = "postgres_server" if store_url.startswith("postgres") else "sqlite_file"
    home = pytest.importorskip(f"flowengine.durable.stores.{module}")
    monkeypatch.setattr(home, "MIGRATIONS", list(home.MIGRATIONS))
    return home.MIGRATIONS


def table(store_url, name):
    return f"flowengine.{name}" if store_url.startswith("postgres") else f"flowengine_{name}"


def make_store(url, *ids):
    with closing(open_store(url)) as store:
        for id in ids:
            add(store, id)


def ids_in(url):
    with closing(open_store(url, create=False)) as store:
        return sorted(find(store))


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "pgbouncer"])
def test_many_processes_open_a_new_store_at_once(kind, request):
    url = request.getfixturevalue(f"{kind}_url")
    lines = in_a_process(
        """
        if "://" in sys.argv[1]:
            import flowengine.durable.stores.postgres
        gate, opener = os.pipe()
        for n in range(10):
            if os.fork() == 0:
                os.close(opener)
                os.read(gate, 1)
                add(open_store(sys.argv[1]), str(n))
                os._exit(0)
        os.close(opener)
        print([os.wait()[1] for _ in range(10)])
        """,
        url,
    )
    assert lines == [str([0] * 10)]
    assert ids_in(url) == list("0123456789")
    assert len(sql(url, "SELECT version FROM flowengine.version")) == 1


def test_a_later_migration_runs_once_and_keeps_the_runs(store_url, migrations):
    make_store(store_url, "old")
    migrations.append(f"CREATE TABLE {table(store_url, 'added')} (n integer);\n")
    assert ids_in(store_url) == ids_in(store_url) == ["old"]
    assert sql(store_url, "SELECT count(*) FROM flowengine.added") == [(0,)]
    assert sql(store_url, "SELECT version FROM flowengine.version") == [(len(migrations),)]


def test_a_migration_that_fails_changes_nothing(store_url, migrations):
    make_store(store_url, "old")
    migrations.append(f"DELETE FROM {table(store_url, 'runs')};\nSELECT no_such_column;\n")
    with pytest.raises(StoreError, match="no_such_column"):
        open_store(store_url)
    migrations.pop()
    assert ids_in(store_url) == ["old"]


def test_a_store_from_a_newer_release_is_refused_untouched(store_url, tmp_path):
    make_store(store_url, "kept")
    sql(store_url, "UPDATE flowengine.version SET version = 99")
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(StoreError, match=r"newer flowengine: its format is 99.*Upgrade"):
        open_store(store_url)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files
    assert sql(store_url, "SELECT version, id FROM flowengine.runs") == [(0, "kept")]
    assert sql(store_url, "SELECT version FROM flowengine.version") == [(99,)]


@pytest.mark.parametrize(
    "damage", ["DELETE FROM flowengine.version", "UPDATE flowengine.version SET version = -1"]
)
def test_a_store_without_its_version_is_refused(store_url, damage):
    make_store(store_url)
    sql(store_url, damage)
    with pytest.raises(StoreError, match="damaged"):
        open_store(store_url)


def test_create_false_makes_nothing(store_url, tmp_path):
    for _ in range(2):
        with pytest.raises(StoreError, match=r"no store at|does not exist"):
            open_store(store_url, create=False)
    assert list(tmp_path.iterdir()) == []


def test_a_forked_child_must_open_its_own_and_the_parent_goes_on(store_url):
    lines = in_a_process(
        """
        store = open_store(sys.argv[1])
        number = own(store, "before")
        store.await_change(0)
        if os.fork() == 0:
            for use in (lambda: add(store, "x"), lambda: write(store, number), lambda: store.await_change(0)):
                report(use)
            store.close()
            add(open_store(sys.argv[1]), "child")
            sys.exit()
        assert os.wait()[1] == 0
        store.await_change(0)
        assert write(store, number) is True
        add(store, "after")
        """,
        store_url,
    )
    assert ["opened before a fork. Open a new Engine" in line for line in lines] == [True] * 3
    assert ids_in(store_url) == ["after", "before", "child"]


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "pgbouncer"])
def test_another_process_s_work_is_heard(kind, request):
    url = request.getfixturevalue(f"{kind}_url")
    with closing(open_store(url)) as watcher, closing(open_store(url)) as other:
        for change in (
            lambda: add(other, "a"),
            lambda: other.signal("a", "topic", b"", "key", None),
            lambda: other.request_cancel("a", None),
        ):
            while watcher.await_change(0.01):
                pass
            change()
            assert watcher.await_change(60)


@pytest.mark.parametrize(
    "location",
    [
        "mysql://me:s3cret@127.0.0.1/db",
        "postgresql:/me:s3cret@127.0.0.1/db",
        "host=127.0.0.1 password=s3cret",
    ],
)
def test_a_location_that_is_no_path_makes_no_file_and_is_not_echoed(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match="postgresql://") as refusal:
        open_store(location)
    assert "s3cret" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == []
