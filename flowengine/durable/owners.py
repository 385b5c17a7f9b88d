"""Claim tokens that name their process, so that a neighbour can tell when it has died."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from zlib import crc32


@cache
def _process_table(pid: int) -> str:
    """Names the processes among which that id of ours means something. Empty if there is no telling."""
    if sys.platform == "darwin":
        return "darwin"
    with suppress(OSError):  # containers that share a file do not share process ids
        boot = crc32(Path("/proc/sys/kernel/random/boot_id").read_bytes())
        return f"{boot:x}.{Path('/proc/self/ns/pid').stat().st_ino:x}"
    return ""


def new_token(unique: str | None = None) -> str:
    pid = os.getpid()
    return f"{unique or os.urandom(12).hex()}@{_process_table(pid)}@{pid}"


def has_died(token: str) -> bool:
    """True only if it is certain, given that the token was made on this machine."""
    table, _, pid = token.partition("@")[2].partition("@")
    if not table or table != _process_table(os.getpid()):
        return False
    try:
        os.kill(int(pid), 0)
    except (OSError, ValueError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return False
