"""Exit codes, and the one line that explains an error."""

import os
from enum import IntEnum

import click

from flowengine import CannotResume, FlowError, RunConflict, RunNotFound, StoreError
from flowengine.observe.text import block, one_line

TRACEBACK_VARIABLE = "FLOWENGINE_TRACEBACK"
_LONGEST_MESSAGE = 1_000


class Exit(IntEnum):
    OK = 0
    NO = 1
    """The run failed, a check found something, or the run's state does not allow the request."""
    BAD_INPUT = 2
    NO_SUCH_RUN = 3
    STORE = 4
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class BadInput(FlowError):
    """Something on the command line is wrong, or names something that is."""


_CODES = {
    RunNotFound: Exit.NO_SUCH_RUN,
    StoreError: Exit.STORE,
    RunConflict: Exit.NO,
    CannotResume: Exit.NO,
    FlowError: Exit.BAD_INPUT,
    OSError: Exit.BAD_INPUT,
    click.ClickException: Exit.BAD_INPUT,
}


def report(error: Exception) -> Exit:
    """Writes the error to stderr. One that no input should cause is raised again."""
    code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), None)
    if code is None:
        raise error
    if os.environ.get(TRACEBACK_VARIABLE):
        from traceback import format_exception

        click.echo(block("".join(format_exception(error))), err=True)
    message = error.format_message() if isinstance(error, click.ClickException) else str(error)
    if isinstance(error, click.UsageError) and error.ctx is not None:
        message += f" (see `{error.ctx.command_path} --help`)"
    lines = (line.strip() for line in message[: 2 * _LONGEST_MESSAGE].split("\n"))
    click.echo(f"error: {one_line(' '.join(filter(None, lines)), _LONGEST_MESSAGE)}", err=True)
    return code
