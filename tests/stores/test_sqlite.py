"""Files and disks that an SQLite store must refuse or survive."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from flowengine import StoreError
from flowengine.durable.stores import open_store
from flowengine.testing.store_contract.moves import add, find, load
from tests.stores.support import in_a_process, sql


@pytest.mark.parametrize(
    "content",
    [b"x", b"id,total\r\n1,40\r\n", bytes(range(256)) * 64, b"SQLite format 3\0 cut short"],
    ids=len,
)
def test_a_file_that_is_no_database_is_refused_untouched(content, tmp_path):
    path = tmp_path / "orders.csv"
    path.write_bytes(content)
    with pytest.raises(StoreError, match=r"orders\.csv.* not a flowengine store"):
        open_store(path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == {path: content}


def test_another_application_s_database_is_shared_only_on_request(sqlite_url):
    sql(sqlite_url, "CREATE TABLE runs (mine)")
    before = Path(sqlite_url).read_bytes()
    with pytest.raises(StoreError, match="another application's database") as refusal:
        open_store(sqlite_url)
    assert Path(sqlite_url).read_bytes() == before
    with closing(open_store(str(refusal.value).split("'")[-2])) as store:
        add(store, "a")
    with closing(open_store(sqlite_url)) as store:
        assert (find(store), sql(sqlite_url, "SELECT * FROM runs")) == (["a"], [])


def test_a_store_cut_short_is_called_damaged(sqlite_url):
    open_store(sqlite_url).close()
    os.truncate(sqlite_url, 6000)
    with pytest.raises(StoreError, match="damaged"):
        open_store(sqlite_url)


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("missing/runs.db", "there is no folder"),
        (".", "is a folder"),
        (":memory:", "A store is a file"),
        ("", "A store is a file"),
        ("sqlite://runs.db", "sqlite:///relative.db"),
    ],
)
def test_a_place_that_cannot_hold_a_store_is_named(location, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match=message):
        open_store(location)
    assert list(tmp_path.iterdir()) == []


def test_any_file_name_is_taken_as_written(tmp_path):
    path = tmp_path / "my runs?mode=ro#é%41.db"
    path.touch()
    with closing(open_store(path)) as store:
        add(store, "a")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("file_mode", "folder_mode"), [(0o444, 0o777), (0o666, 0o555), (0o444, 0o555)])
def test_a_read_only_store_says_so_and_loses_nothing(file_mode, folder_mode):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "runs.db")
        with closing(open_store(path)) as store:
            add(store, "kept")
        path.chmod(file_mode)
        os.chmod(folder, folder_mode)
        [line] = in_a_process(
            """
            if os.geteuid() == 0:  # Root may write anywhere.
                os.setuid(65534)
            report(lambda: add(open_store(sys.argv[1]), "new"))
            """,
            path,
        )
        assert line.startswith("StoreError") and "read-only" in line
        os.chmod(folder, 0o700)
        path.chmod(0o600)
        with closing(open_store(path)) as store:
            assert find(store) == ["kept"]


def test_a_full_disk_fails_only_the_write_that_does_not_fit(sqlite_url):
    lines = in_a_process(
        """
        import resource

        store = open_store(sys.argv[1])
        number = own(store, "a", rows={"key": b"old"})
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
        big = bytes(2 << 20)
        report(lambda: write(store, number, rows={"key": big}))
        report(lambda: write(store, number, head=big))
        print(store.load("a").rows, store.load("a").version)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        report(lambda: write(store, number, rows={"key": big}))
        """,
        sqlite_url,
    )
    assert [line.startswith("StoreUnavailable") and "free space" in line for line in lines[:2]] == [True] * 2
    assert lines[2:] == ["{'key': b'old'} 0", "worked"]
    assert sql(sqlite_url, "PRAGMA integrity_check") == [("ok",)]
    with closing(open_store(sqlite_url)) as store:
        assert len(load(store, "a").rows["key"]) == 2 << 20
