"""SQLite stores with many runs. A few runs are really made, and the rest are copies of their rows."""

import atexit
import logging
import shutil
import sqlite3
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

from flowengine import Engine, Signal, StaticFlowService, StaticFlowStep

FLOWS = ("orders", "refunds")
_ENDINGS = ["complete"] * 7 + ["wait"] * 2 + ["fail"]
_REAL = len(FLOWS) * len(_ENDINGS)


def _charge(step):
    if step.context["ending"] == "fail":
        raise ValueError("the card was declined")
    step.context["receipt"] = "R-1042"


def _flow(name: str) -> StaticFlowService:
    return StaticFlowService(
        StaticFlowStep("charge", _charge),
        Signal("approval", when=lambda context: context["ending"] == "wait"),
        StaticFlowStep("ship", lambda step: "shipped"),
        name=name,
    )


@cache
def filled_store(runs: int) -> Path:
    """Runs `run-0` and up, of both `FLOWS`: 70% complete, 20% waiting, 10% failed. Deleted at exit."""
    folder = tempfile.mkdtemp(prefix="flowengine-bench-")
    atexit.register(shutil.rmtree, folder)
    path = Path(folder, "runs.db")
    logging.disable()
    with Engine(path, flows=map(_flow, FLOWS)) as engine:
        for at in range(_REAL):
            engine.execute(FLOWS[at % len(FLOWS)], {"ending": _ENDINGS[at // len(FLOWS)]}, id=f"run-{at}")
    logging.disable(logging.NOTSET)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA cache_size = -400000")
        _copy(database, "flowengine_runs", "number", runs, id="'run-' || at")
        for table in ("flowengine_rows", "flowengine_history", "flowengine_listeners"):
            _copy(database, table, "run", runs)
    return path


def _copy(database: sqlite3.Connection, table: str, key: str, runs: int, **changed: str) -> None:
    columns = {row[1]: row[1] for row in database.execute(f"PRAGMA table_info({table})")}
    columns |= {key: "at + 1", **changed}
    database.execute(
        f"""WITH RECURSIVE wanted(at) AS (SELECT :real UNION ALL SELECT at + 1 FROM wanted WHERE at + 1 < :runs),
            real AS MATERIALIZED (SELECT * FROM {table})
        INSERT INTO {table} ({", ".join(columns)})
        SELECT {", ".join(columns.values())} FROM wanted CROSS JOIN real ON {key} = at % :real + 1""",
        {"real": _REAL, "runs": runs},
    )
