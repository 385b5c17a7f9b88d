"""On SQLite, nobody waits out the lease of a process that is known to have died."""

import os
import subprocess
import sys

import pytest

from flowengine import Engine, ExecuteState
from flowengine.durable.owners import has_died, new_token
from tests.durable import process
from tests.durable.process import FLOWS, notes_in
from tests.fleet.jobs import wait_until

pytestmark = pytest.mark.skipif(sys.platform not in ("linux", "darwin"), reason="needs a process table")


@pytest.mark.parametrize("resumed_by", ["execute", "work"])
def test_a_killed_owners_run_is_taken_at_once_and_a_live_ones_is_not(tmp_path, resumed_by):
    store, data = str(tmp_path / "runs.db"), {"folder": str(tmp_path)}
    with Engine(store, FLOWS) as engine:
        engine.start("gated", data, id="run")
        with subprocess.Popen([sys.executable, process.__file__, store, "86400", "work"]) as owner:
            try:
                wait_until(lambda: len(notes_in(tmp_path)) == 2)
                engine.work(until_idle=True)
                assert engine.get("run").state is ExecuteState.RUNNING
            finally:
                owner.kill()
        (tmp_path / "open").touch()
        if resumed_by == "execute":
            engine.execute("gated", data, id="run")
        else:
            engine.work(until_idle=True)
        assert engine.get("run").context["by"] == os.getpid()
    assert [name for _, name, *_ in notes_in(tmp_path)] == ["first", "gate", "gate", "last"]


def test_a_process_of_another_container_is_never_taken_for_dead():
    with subprocess.Popen([sys.executable, "-c", ""]) as gone:
        pass
    random, table, _ = new_token().split("@")
    assert has_died(f"{random}@{table}@{gone.pid}")
    assert not any(
        map(has_died, [f"{random}@other@{gone.pid}", f"{random}@@{gone.pid}", random, new_token()])
    )
