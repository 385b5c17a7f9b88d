"""The `flowengine` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import os
import sys
from collections.abc import Sequence
from typing import Any

import click

from flowengine.cli import authoring, operating, running
from flowengine.cli.exits import BadInput, Exit, report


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
@click.option("--store", metavar="STORE", hidden=True)  # these two may also come before the command
@click.option("--json", "as_json", is_flag=True, hidden=True)
@click.version_option(package_name="flowengine-steps")
@click.pass_context
def flowengine(ctx: click.Context, store: str | None, as_json: bool) -> None:
    """Run flows, and see and operate stored runs."""
    name = ctx.invoked_subcommand or ""
    taken = {option for parameter in flowengine.commands[name].params for option in parameter.opts}
    for option, is_given in (("--store", store is not None), ("--json", as_json)):
        if is_given and option not in taken:  # else `check` would pass on another store than was meant
            raise BadInput(f"{name} takes no {option} (see `flowengine {name} --help`)")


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
