"""Runs a command in a process of its own that has its imports made already, which are most of its time."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()
_OURS = (
    "cli.views",
    "cli.documents",
    "durable.stores.sqlite",
    "durable.stores.postgres",
    "trees",
    "workflows",
)
_WARM = ["pytest", "asyncio", "flowengine.observe.progress", *(f"flowengine.{name}" for name in _OURS)]


def run_forked(arguments, folder, env, stdin):
    """Gives the exit code, stdout and stderr."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_WARM)
    with tempfile.TemporaryDirectory() as scratch:
        streams = [Path(scratch, name) for name in ("in", "out", "err")]
        streams[0].write_bytes(stdin)
        process = context.Process(target=_command, args=(arguments, folder, env, streams))
        process.start()
        try:
            process.join(150)
            return process.exitcode, streams[1].read_bytes(), streams[2].read_bytes()
        finally:
            process.kill()


def _command(arguments, folder, env, streams):
    from flowengine.cli import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    sys.stdin = os.fdopen(0)
    sys.stdout.reconfigure(encoding="utf-8")
    sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.exit(main(arguments))
