"""The options that every step takes."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

import attrs

from flowengine.core.clock import Duration, to_seconds
from flowengine.core.context import FlowContext
from flowengine.core.errors import DefinitionError
from flowengine.core.retry import Retry

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from flowengine.core.step import FlowStepBase
    from flowengine.core.visit import Visit


class StepOptions(TypedDict, total=False):
    """The options as keywords, for `**options: Unpack[StepOptions]`."""

    retry: Retry | None
    timeout: Duration | None
    when: Callable[[FlowContext], object] | None
    into: str | None
    on_error: "FlowStepBase | None"
    optional: bool
    undo: "Callable[[Visit], object] | None"
    undo_on_failure: bool
    inline: bool
    executor: "Executor | None"


@attrs.define(eq=False)  # never changed once made; freezing it would slow every step that has an option
class Options:
    """The checked options of one step."""

    retry: Retry | None = None
    timeout: float | None = None
    when: Callable[[FlowContext], object] | None = None
    into: str | None = None
    on_error: "FlowStepBase | None" = None
    optional: bool = False
    undo: "Callable[[Visit], object] | None" = None
    undo_on_failure: bool = False
    inline: bool = False
    executor: "Executor | None" = None

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        values = attrs.asdict(self, recurse=False)
        return {name: value for name, value in values.items() if value is not getattr(NO_OPTIONS, name)}

    def updated(self, step_name: object, given: Mapping[str, Any]) -> "Options":
        """These options with others over them. Raises `DefinitionError` for a wrong name or value."""
        values = {} if self is NO_OPTIONS else self.given()
        for option, value in given.items():
            if option not in _EXPECTED:
                raise DefinitionError(
                    f"step {step_name!r} has no option {option!r}; {suggest(option, _EXPECTED)}"
                )
            accepts, expected = _EXPECTED[option]
            if value is not getattr(NO_OPTIONS, option):
                if not accepts(value):
                    raise DefinitionError(f"step {step_name!r}: {option} must be {expected}, not {value!r}")
                if option == "timeout":
                    value = to_seconds(value, f"step {step_name!r}: timeout")
            values[option] = value
        return Options(**values)


NO_OPTIONS = Options()

_EXPECTED: dict[str, tuple[Callable[[Any], bool], str]] = {
    "retry": (lambda value: isinstance(value, Retry), "a Retry, such as Retry(attempts=3)"),
    "timeout": (lambda value: True, "seconds or a timedelta"),
    "when": (callable, "a function of the context"),
    "into": (lambda value: isinstance(value, str), "a context key"),
    "on_error": (lambda value: hasattr(value, "_flow_spec") and not isinstance(value, type), "a step"),
    "optional": (lambda value: value is True, "True or False"),
    "undo": (callable, "a function of the visit"),
    "undo_on_failure": (lambda value: value is True, "True or False"),
    "inline": (lambda value: value is True, "True or False"),
    "executor": (lambda value: hasattr(value, "submit"), "a concurrent.futures.Executor"),
}


def suggest(wrong: str, choices: Mapping[str, object]) -> str:
    """The end of an error message about a misspelt name."""
    import difflib

    close = difflib.get_close_matches(wrong, list(choices), n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
