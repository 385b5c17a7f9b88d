"""The commands that need only a store, and never create one."""

import re
from shlex import quote

import click

from flowengine import CannotResume, ExecuteState, FlowError
from flowengine.cli import options
from flowengine.cli.exits import BadInput, Exit
from flowengine.cli.output import answer, log_safely, remark, write_json, write_lines
from flowengine.cli.targets import existing_store
from flowengine.observe.text import counted

# As the dashboard and the progress display write them.
_STATE_WORDS = {
    "failed": "fail",
    "cancelled": "cancel",
    "canceled": "cancel",
    "completed": "complete",
    "done": "complete",
}


@click.command("list")
@options.store_option
@click.option("--state", "states", metavar="STATE", multiple=True, help="Such as fail, or waiting,held.")
@click.option("--flow", metavar="NAME", help="Only this flow's runs.")
@click.option("--id-prefix", metavar="TEXT", help="Only ids that start with this, in the order of ids.")
@click.option("--limit", type=click.IntRange(1), default=50, metavar="N", help="How many. Default: 50.")
@click.option("--before", metavar="CURSOR", help="The next page, as the end of the last one names it.")
@click.option("--oldest", is_flag=True, help="Oldest first, which is where stuck runs are.")
@click.option("--after", metavar="CURSOR", help="The next page of --oldest.")
@options.json_option
def list_runs(
    store: str | None,
    states: tuple[str, ...],
    flow: str | None,
    id_prefix: str | None,
    limit: int,
    before: str | None,
    oldest: bool,
    after: str | None,
    as_json: bool,
) -> None:
    """List stored runs, newest first."""
    if before is not None and (oldest or after is not None):
        raise BadInput("--before pages from the newest, so it goes with neither --oldest nor --after")
    below, above = (given if id_prefix else _run_number(given) for given in (before, after))
    above = 0 if oldest and above is None else above
    names = (name.strip().lower() for given in states for name in given.split(","))
    wanted = [_STATE_WORDS.get(name, name) for name in names]
    with existing_store(store) as engine:
        runs = engine.list(
            state=wanted, flow=flow, id_prefix=id_prefix, before=below, after=above, limit=limit + 1
        )
        if as_json:
            from flowengine.cli.documents import of_info

            write_json([of_info(run) for run in runs[:limit]])
        elif runs:
            from flowengine.cli.views import run_table
            from flowengine.observe.stalls import last_failure

            write_lines(run_table([(run, last_failure(engine, run)) for run in runs[:limit]], engine.now()))
        else:
            remark("No runs match." if engine.counts() else "The store has no runs.")
    if len(runs) > limit:
        last = runs[limit - 1]
        cursor = (
            f"{'--before' if above is None else '--after'} {quote(last.id) if id_prefix else last.number}"
        )
        remark(f"There are more: add {cursor} for the next page, or raise --limit.")


def _run_number(cursor: str | None) -> int | None:
    if cursor is not None and not re.fullmatch("[0-9]{1,18}", cursor):
        raise BadInput(f"without --id-prefix, a page's cursor is a run's number, not {cursor!r}")
    return None if cursor is None else int(cursor)


@click.command()
@click.argument("id")
@options.store_option
@click.option("--full", is_flag=True, help="Fold nothing.")
@options.json_option
def show(id: str, store: str | None, full: bool, as_json: bool) -> None:
    """Show where a run stands, why, and what it has done."""
    from flowengine.cli import advice, documents, views

    with existing_store(store) as engine:
        detail, now = engine.inspect(id), engine.now()
        try:
            history = engine.history(id, last=None if full or as_json else views.RECENT_ATTEMPTS)
        except CannotResume as damage:  # the rest is still worth seeing
            history = []
            remark(f"The history cannot be read. {damage}")
    if as_json:
        write_json(documents.of_detail(detail, history))
    else:
        view = views.RunView(full)
        write_lines(
            [*view.of_detail(detail, history, now), *view.of_commands(advice.commands_for(detail, store))]
        )


class _TakesNegativeNumbers(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Only then, since a misspelt option must not be sent as a topic.
        ctx.ignore_unknown_options = any(re.match("-[0-9]", argument) for argument in args)
        return super().parse_args(ctx, args)


@click.command(cls=_TakesNegativeNumbers)
@click.argument("id")
@click.argument("topic")
@click.argument("payload", metavar="[JSON]", required=False)
@options.store_option
@click.option("--key", metavar="TEXT", help="A second signal with the same key is dropped.")
@options.json_option
def signal(
    id: str, topic: str, payload: str | None, store: str | None, key: str | None, as_json: bool
) -> Exit:
    """Send a signal to a run.

    The payload is JSON, @file, or - for stdin. The signal is kept until a wait on its topic takes it.
    """
    from flowengine import Delivery

    value = None if payload is None else options.read_json(payload, "the payload")
    with existing_store(store) as engine:
        before = engine.inspect(id)
        delivery = engine.signal(id, topic, value, key=key)
    said = {
        Delivery.ACCEPTED: f"sent {topic!r} to run {id!r}",
        Delivery.DUPLICATE: f"run {id!r} already had a signal with that key",
        Delivery.TOO_LATE: f"run {id!r} has ended",
    }[delivery]
    answer(as_json, {"id": id, "topic": topic, "delivery": delivery.name}, f"{delivery.name}: {said}")
    if delivery is Delivery.ACCEPTED and before.info.state in (ExecuteState.FAIL, ExecuteState.HELD):
        remark(f"It is kept for later: the run is {before.info.state.name}; `flowengine show` says why.")
    elif delivery is Delivery.ACCEPTED and before.topics and topic not in before.topics:
        remark(f"It is kept for later: the run is now waiting on {', '.join(map(repr, before.topics[:10]))}.")
    return Exit.NO if delivery is Delivery.TOO_LATE else Exit.OK


@click.command()
@click.argument("id")
@options.store_option
@options.json_option
def cancel(id: str, store: str | None, as_json: bool) -> Exit:
    """Ask a run to stop. A worker undoes its steps."""
    with existing_store(store) as engine:
        is_asked = engine.cancel(id)
        state = engine.info(id).state.name
    asked = f"Asked run {id!r} to stop. A worker will undo its steps and end it."
    said = asked if is_asked else f"Run {id!r} had already ended as {state}."
    answer(as_json, {"id": id, "requested": is_asked, "state": state}, said)
    return Exit.OK if is_asked else Exit.NO


@click.command()
@click.argument("id")
@options.store_option
@click.option("--from-step", metavar="NAME", help="Go on from this step, pause or node.")
@click.option("--new-step", is_flag=True, help="That step is only in code newer than the run.")
@click.option("--values", metavar="JSON", help="Locals to give a workflow, as an object.")
@options.json_option
def retry(
    id: str, store: str | None, from_step: str | None, new_step: bool, values: str | None, as_json: bool
) -> None:
    """Make a failed or held run due again."""
    given = options.read_json_object(values, "--values")
    with existing_store(store) as engine:
        engine.retry(id, from_step, values=given, new_step=new_step)
        state = engine.info(id).state.name
    answer(as_json, {"id": id, "state": state}, f"Run {id!r} is due again. A worker will take it up.")


@click.command()
@click.option("--older-than", metavar="DURATION", required=True, help="Such as 12h or 30d.")
@options.store_option
@options.json_option
def prune(older_than: str, store: str | None, as_json: bool) -> None:
    """Delete the runs that ended long enough ago.

    Unfinished runs stay, and lose only their history of that age.
    """
    seconds = options.read_duration(older_than, "--older-than")
    with existing_store(store) as engine:
        deleted = engine.prune(seconds)
    answer(as_json, {"deleted": deleted}, f"Deleted {counted(deleted, 'run')}.")


@click.command()
@options.store_option
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Any but loopback needs a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8765, metavar="N", help="Default: 8765.")
@click.option("--token", envvar="FLOWENGINE_TOKEN", help="Asked of visitors. Default: $FLOWENGINE_TOKEN.")
@click.option("--read-only", is_flag=True, help="Offer no signal, cancel or retry.")
def ui(store: str | None, host: str, port: int, token: str | None, read_only: bool) -> None:
    """Serve the dashboard. Needs the `ui` extra."""
    with existing_store(store) as engine:
        try:
            from flowengine.ui import serve
        except ImportError as error:
            raise FlowError(str(error)) from error  # it names the extra
        log_safely()
        serve(engine, host=host, port=port, token=token, read_only=read_only)


COMMANDS = [list_runs, show, signal, cancel, retry, prune, ui]
