"""Writing to stdout and stderr: coloured on a terminal, plain in a pipe."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from flowengine.cli.exits import TRACEBACK_VARIABLE
from flowengine.observe.text import one_line

if TYPE_CHECKING:
    from rich.text import Text

_WIDEST_PADDING = 48
_LONGEST_LOG_LINE = 2_000
_OUR_FRAME = re.compile(
    r'^([ |]*)File ".*[/\\]flowengine[/\\](?:core|durable|trees|workflows)[/\\].*\n(?:\1  .*\n)*',
    re.MULTILINE,
)
_EMPTY_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?! )", re.MULTILINE)


def write_json(data: Any) -> None:
    """As ASCII, in which no character can act on a terminal."""
    sys.stdout.write(json.dumps(data, indent=2 if sys.stdout.isatty() else None) + "\n")


def write_lines(lines: "Iterable[Text | str]") -> None:
    """The lines must already be safe to show."""
    from flowengine.observe.terminal import new_console

    console = new_console()
    if console.is_terminal:
        with console.capture() as captured:
            for line in lines:
                console.print(line)
        sys.stdout.write(captured.get())
    else:
        sys.stdout.writelines(f"{line}\n" for line in lines)


def answer(as_json: bool, data: Any, sentence: str) -> None:
    """For a command whose output is one fact."""
    if as_json:
        write_json(data)
    else:
        sys.stdout.write(f"{one_line(sentence)}\n")


def remark(sentence: str) -> None:
    """For the person, not the pipe."""
    sys.stdout.flush()
    click.echo(one_line(sentence), err=True)


def columns(rows: "Sequence[Sequence[Text | str]]", indent: str = "") -> "Iterator[Text]":
    """Aligned, and never cut or wrapped: an id must survive being copied, and a row being grepped."""
    from rich.text import Text

    cells = [[Text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [
        min(max(cell.cell_len for cell in column), _WIDEST_PADDING) for column in zip(*cells, strict=True)
    ]
    for row in cells:
        line = Text(indent)
        for cell, width in zip(row, widths, strict=True):
            line.append_text(cell).append(" " * (max(width - cell.cell_len, 0) + 2))
        line.rstrip()
        yield line


def moment(when: datetime) -> str:
    """In UTC, so that it reads the same on every operator's machine."""
    return when.strftime("%Y-%m-%dT%H:%M:%SZ")


@contextmanager
def stdout_reserved(is_wanted: bool = True) -> Iterator[None]:
    """Sends to stderr whatever users' code and its child processes print, since stdout is for data."""
    if not is_wanted:
        yield
        return
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def without_our_frames(traceback: str) -> str:
    """Leaves the frames of the user's own code, which ours would outnumber."""
    return _EMPTY_TRACEBACK.sub("", _OUR_FRAME.sub("", traceback))


def log_safely() -> None:
    """Unless the application configures logging, failures go to stderr with their escapes spelt out."""
    import logging

    class Safe(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            try:
                text = self.format(record)
                text = text if os.environ.get(TRACEBACK_VARIABLE) else without_our_frames(text)
                lines = (one_line(line.expandtabs(), _LONGEST_LOG_LINE) for line in text.split("\n"))
                sys.stderr.write("\n".join(lines) + "\n")
            except Exception:
                self.handleError(record)

    logging.lastResort = Safe(logging.WARNING)
