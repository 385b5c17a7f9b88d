"""The `flowengine` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import os
import sys
from collections.abc import Sequence
from typing import Any

import click

from flowengine.cli import authoring, operating, running
from flowengine.cli.exits import Exit, report


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            code = super().invoke(ctx)
            sys.stdout.flush()
            return code
        except BrokenPipeError:  # the reader, such as `head`, has had enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
            return Exit.PIPE_CLOSED


@click.group(
    cls=_Commands,
    commands=[*running.COMMANDS, *operating.COMMANDS, *authoring.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Exit codes: 0 success; 1 the run failed or the answer is no; 2 bad input; 3 no such run; "
    "4 the store cannot be used; 130 interrupted.",
)
@click.option("--store", metavar="STORE", hidden=True)  # it may also come before the command
@click.version_option(package_name="flowengine-steps")
def flowengine(store: str | None) -> None:
    """Run flows, and see and operate stored runs."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and gives its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    try:
        code = flowengine.main(arguments, "flowengine", standalone_mode=False, windows_expand_args=False)
    except click.exceptions.NoArgsIsHelpError as help:
        help.show()
        return Exit.BAD_INPUT
    except click.Abort:
        return Exit.INTERRUPTED
    except Exception as error:
        return report(error)
    return int(code or Exit.OK)
