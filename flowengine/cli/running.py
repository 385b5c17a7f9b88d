"""The commands that need a flow's code: run, worker and check."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from shlex import quote
from threading import Event, Thread
from typing import Any

import click

import flowengine
from flowengine import DefinitionError, ExecuteState, FlowError, FlowResult, FlowService, RunEntry
from flowengine.cli import options, targets, tree_files
from flowengine.cli.exits import BadInput, Exit
from flowengine.cli.output import log_safely, moment, remark, stdout_reserved, write_json, write_lines
from flowengine.observe.text import counted, one_line

_MOST_REASONS = 30
_MOST_IDS = 10
_LOOK_EVERY = 0.5
_NO_SIGNALS = "No signal can reach a run in memory; for that, run it with --store."


@click.command()
@click.argument("target", metavar="APP:FLOW|TREE")
@click.option(
    "--input", "data", metavar="JSON", help="The starting context: an object, @file, or - for stdin."
)
@options.store_option
@click.option("--id", metavar="ID", help="The stored run's id. The same id and input go on with that run.")
@options.actions_option
@options.entry_option
@options.subroutines_option
@click.option("--quiet", "-q", is_flag=True, help="Do not show the steps.")
@click.option("--full", is_flag=True, help="Do not fold the result and the context.")
@options.json_option
def run(
    target: str,
    data: str | None,
    store: str | None,
    id: str | None,
    actions: str | None,
    entry: str | None,
    subroutines: tuple[str, ...],
    quiet: bool,
    full: bool,
    as_json: bool,
) -> Exit:
    """Run a flow, a workflow or a tree, showing its steps.

    With a store, which is created if need be, the run is durable, and the command ends when it parks.
    """
    from flowengine.cli import documents, views

    given = options.read_json_object(data, "--input")
    if id == "":  # most likely an unset shell variable
        raise BadInput("--id is empty")
    if id is not None and store is None:
        raise BadInput("--id names a stored run, so it needs --store")
    log_safely()
    with stdout_reserved(as_json):
        if tree_files.is_tree(target, actions, entry, subroutines):
            flow = tree_files.load_tree(target, actions, entry, subroutines)
        else:
            flow = targets.find_flow(target)
        start = {**flow.context, **given}
        try:
            flow.starting_data(start)  # so that input which does not fit a workflow makes no run or store
        except DefinitionError as error:
            raise BadInput(f"--input does not fit: {error}") from error
        if not quiet:
            flowengine.show_progress(flow)
        result, commands = (
            (_execute_here(flow, start), []) if store is None else _execute_stored(flow, start, store, id)
        )
    if as_json:
        write_json(documents.of_result(result))
    else:
        view = views.RunView(full)
        write_lines([*view.of_result(result), *view.of_commands(commands)])
    return (
        Exit.OK
        if result.state in (ExecuteState.COMPLETE, ExecuteState.WAITING, ExecuteState.IDLE)
        else Exit.NO
    )


def _execute_here(flow: FlowService, data: dict[str, Any]) -> FlowResult:
    """A wait for a signal fails at once, or with a timeout looks like a hang. Either is explained."""
    ended = Event()

    def explain_a_wait() -> None:
        while not ended.wait(_LOOK_EVERY):
            if flow.state is ExecuteState.WAITING:
                sys.stderr.write(
                    f"The run is waiting. {_NO_SIGNALS}\n"
                )  # which a live display makes room for
                return

    Thread(target=explain_a_wait, daemon=True).start()
    try:
        result = flow.execute(data)
    finally:
        ended.set()
    if any(
        isinstance(error, FlowError) and "waits for a signal" in str(error) for error in result.exceptions
    ):
        remark(_NO_SIGNALS)
    return result


def _execute_stored(
    flow: FlowService, data: dict[str, Any], store: str, id: str | None
) -> tuple[FlowResult, list[str]]:
    """Gives the result, and the commands that would move the run on."""
    from flowengine.cli.advice import commands_for

    id = os.urandom(16).hex() if id is None else id
    with flowengine.Engine(store) as engine:
        try:
            result = engine.execute(flow, data, id=id)
        except KeyboardInterrupt:
            remark(
                f"Interrupted. A worker will go on with the run, as will this command with --id {quote(id)}"
            )
            raise
        return result, [] if result.state is ExecuteState.COMPLETE else commands_for(
            engine.inspect(id), store
        )


@click.command()
@click.argument("target", metavar="APP:ENGINE")
@click.option("--until-idle", is_flag=True, help="End when no run is due or in flight.")
@click.option(
    "--concurrency", type=click.IntRange(1), default=64, metavar="N", help="Runs at once. Default: 64."
)
@click.option(
    "--flow", "flows", metavar="NAME", multiple=True, help="Take only this flow's runs. Repeatable."
)
@click.option(
    "--grace", metavar="DURATION", default="20s", help="For steps to finish on a stop. Default: 20s."
)
@click.option("--quiet", "-q", is_flag=True, help="Write only failures.")
def worker(
    target: str, until_idle: bool, concurrency: int, flows: tuple[str, ...], grace: str, quiet: bool
) -> None:
    """Drive an engine's due runs, until SIGTERM or Ctrl-C."""
    seconds = options.read_duration(grace, "--grace")
    log_safely()
    with targets.find_engine(target) as engine:
        if not engine.flows:
            raise BadInput(f"{target!r} has no flows to work on; give them as Engine(store, flows=[...])")
        if unknown := [name for name in flows if name not in engine.flows]:
            raise BadInput(f"{target!r} has no flow {unknown[0]!r}; it has {', '.join(engine.flows)}")
        if not quiet:
            engine.run_entered.subscribe(_noted)
            remark(f"{moment(datetime.now(UTC))} working on {', '.join(flows or engine.flows)}")
        engine.work(until_idle=until_idle, concurrency=concurrency, flows=flows or None, grace=seconds)


@contextmanager
def _noted(entry: RunEntry) -> Iterator[None]:
    yield
    remark(f"{moment(datetime.now(UTC))} {entry.state.name:8} {entry.flow} {entry.id}")


@click.command()
@click.argument("target", metavar="APP:ENGINE")
@options.json_option
def check(target: str, as_json: bool) -> Exit:
    """Find the stored runs that this code could not resume.

    Exits with 1 if there are any. It runs no step and changes no run.
    """
    with stdout_reserved(as_json), targets.find_engine(target) as engine:
        stuck = engine.check()
        if not engine.counts():  # the application makes its store, so a wrong path would pass in silence
            remark(f"The store has no runs at all. Is it the right one? It is that of {engine!r}.")
    if as_json:
        write_json([{"id": run.id, "flow": run.flow, "reason": run.reason} for run in stuck])
    elif not stuck:
        write_lines(["Every unfinished run can be resumed."])
    else:
        ids = defaultdict(list)
        for one in stuck:
            ids[one.flow, one.reason].append(one.id)
        write_lines([*_by_reason(ids), f"This code could not resume {counted(len(stuck), 'run')}."])
    return Exit.NO if stuck else Exit.OK


def _by_reason(ids: dict[tuple[str, str], list[str]]) -> Iterator[str]:
    for (flow, reason), runs in list(ids.items())[:_MOST_REASONS]:
        yield one_line(f"{flow}: {reason}", 1_000)
        yield from (f"  {one_line(id)}" for id in runs[:_MOST_IDS])
        if len(runs) > _MOST_IDS:
            yield f"  … {counted(len(runs) - _MOST_IDS, 'more run')}; --json lists all"
    if len(ids) > _MOST_REASONS:
        yield f"… {counted(len(ids) - _MOST_REASONS, 'more reason')}; --json lists all"


COMMANDS = [run, worker, check]
