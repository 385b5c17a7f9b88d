"""The options and kinds of argument that commands share."""

import re
import sys
from pathlib import Path
from typing import Any

import click

from flowengine.cli.exits import BadInput

STORE_VARIABLE = "FLOWENGINE_STORE"
_SECONDS_IN = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400, "w": 604_800}


def _store_given(ctx: click.Context, option: click.Parameter, store: str | None) -> str | None:
    """A `--store` before the command counts as one after it, and so beats the environment."""
    earlier: str | None = ctx.find_root().params.get("store")
    if (
        earlier is not None
        and ctx.get_parameter_source("store") is not click.core.ParameterSource.COMMANDLINE
    ):
        store = earlier
    if store is not None and not store.strip():  # most likely an unset shell variable
        raise BadInput("--store is empty; give an SQLite file or a postgresql:// URL")
    return store


def _json_given(ctx: click.Context, option: click.Parameter, as_json: bool) -> bool:
    return as_json or bool(ctx.find_root().params.get("as_json"))


store_option = click.option(
    "--store",
    metavar="STORE",
    envvar=STORE_VARIABLE,
    callback=_store_given,
    help=f"An SQLite file or a postgresql:// URL. Default: ${STORE_VARIABLE}.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, callback=_json_given, help="Write JSON, with nothing folded."
)
actions_option = click.option(
    "--actions", metavar="MODULE", help="A tree's actions: a module of functions, or module:mapping."
)
entry_option = click.option("--entry", metavar="TREE", help="Which tree, in a file that has several.")
subroutines_option = click.option(
    "--subroutines",
    metavar="PATH",
    multiple=True,
    help="A file or folder of trees that it calls. Repeatable.",
)


def read_json(given: str, what: str) -> Any:
    """`given` is JSON, `@file`, or `-` for stdin."""
    from flowengine.observe.values import from_json

    if given == "-" or given.startswith("@"):
        source = "stdin" if given == "-" else repr(given[1:])
        try:
            given = (sys.stdin.buffer.read() if given == "-" else Path(given[1:]).read_bytes()).decode()
        except OSError as error:
            raise BadInput(f"{what}: cannot read {source}: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise BadInput(f"{what}: {source} is not UTF-8; save it in that encoding") from error
    return from_json(given, what)


def read_json_object(given: str | None, what: str) -> dict[str, Any]:
    """As `read_json`. Empty if nothing is given."""
    value = {} if given is None else read_json(given, what)
    if not isinstance(value, dict):
        raise BadInput(f'{what} must be a JSON object, such as {{"total": 40}}')
    return value


def read_duration(given: str, what: str) -> float:
    """Gives seconds. A bare 30 could be meant as days, and a capital M as months, so both are refused."""
    if given.strip() == "0":
        return 0
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) ?([a-z]*)", given.strip())
    if match is None or match[2] not in _SECONDS_IN:
        raise BadInput(
            f"{what} must be a duration with its unit, such as 90s, 15m, 12h, 30d or 2w, not {given!r}"
        )
    return float(match[1]) * _SECONDS_IN[match[2]]
