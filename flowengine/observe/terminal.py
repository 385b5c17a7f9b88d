"""How states and times look in a terminal."""

from rich.console import Console
from rich.text import Text

from flowengine.core.state import ExecuteState

_STYLES = {
    ExecuteState.IDLE: "blue",
    ExecuteState.RUNNING: "blue",
    ExecuteState.COMPLETE: "green",
    ExecuteState.FAIL: "bold red",
    ExecuteState.CANCEL: "dim",
    ExecuteState.JUMP: "dim",
    ExecuteState.WAITING: "yellow",
    ExecuteState.HELD: "bold magenta",
}


def new_console(*, stderr: bool = False) -> Console:
    """One that reads no markup or emoji codes in what it prints, and leaves long lines to the terminal."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def state_text(state: ExecuteState, word: str | None = None) -> Text:
    """The state's name, or another word, in the state's colour."""
    return Text.assemble((word or state.name, _STYLES[state]))
