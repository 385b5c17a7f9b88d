"""Functions that other processes import in order to run them, and ways to run and await them."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def process_pool():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return value


def square(n):
    return n * n


def meet(folder, n):
    """Ends only once two processes are inside it."""
    Path(folder, str(os.getpid())).touch()
    wait_until(lambda: len(os.listdir(folder)) >= 2)
    return n * n


def note(path):
    """Counts its calls in a file, and fails the first."""
    with open(path, "a") as file:
        file.write("x")
    if (calls := os.path.getsize(path)) == 1:
        raise ConnectionError("first call")
    return calls


def block(gate):
    gate.with_suffix(".entered").touch()
    wait_until(gate.exists)


def die_once(marker):
    if not marker.exists():
        marker.touch()
        os._exit(1)
    return "survived"
