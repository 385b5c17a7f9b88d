"""The commands that would move a run on, quoted so that they can be pasted into a shell."""

import os
import shlex

from flowengine import ExecuteState
from flowengine.cli.options import STORE_VARIABLE
from flowengine.durable import RunDetail


def commands_for(detail: RunDetail, store: str | None) -> list[str]:
    def command(name: str, *arguments: str, options: tuple[str, ...] = ()) -> str:
        options += _naming(store)
        if any(argument.startswith("-") for argument in arguments):
            return shlex.join(["flowengine", name, *options, "--", *arguments])
        return shlex.join(["flowengine", name, *arguments, *options])

    id = detail.info.id
    if detail.info.state is ExecuteState.FAIL:
        return [command("retry", id)]
    if detail.info.state is ExecuteState.HELD:
        return [command("retry", id), command("retry", id, options=("--from-step", "NAME"))]
    sent = {signal.topic for signal in detail.signals}
    return [f"{command('signal', id, topic)} [JSON]" for topic in detail.topics if topic not in sent]


def _naming(store: str | None) -> tuple[str, ...]:
    if store is None or store == os.environ.get(STORE_VARIABLE):
        return ()
    return "--store", "URL" if "://" in store else store  # a URL may hold a password
