"""Looking into a store from outside, and running code in a forked child."""

import os
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing


def sql(url, statement):
    """Runs SQL on the store's database. `flowengine.` stands for the schema or the prefix."""
    if url.startswith("postgres"):
        import psycopg

        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(url, isolation_level=None)) as connection:
        return connection.execute(statement.replace("flowengine.", "flowengine_")).fetchall()


PRELUDE = """
import os, sys
from flowengine import StoreError
from flowengine.durable.stores import open_store
from flowengine.testing.store_contract.moves import add, find, own, write

def report(action):
    try:
        action()
    except StoreError as error:
        print(type(error).__name__, error, flush=True)
    else:
        print("worked", flush=True)
"""


def in_a_process(code, *arguments):
    """Runs code in a new interpreter, and gives the lines that it printed."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *map(os.fspath, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()
