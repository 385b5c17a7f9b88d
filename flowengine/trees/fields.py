"""The fields of one object of the format, read in any letter case."""

import functools
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeVar

from flowengine.trees.conversions import to_str
from flowengine.trees.problems import Keys, Report, describe

T = TypeVar("T")
E = TypeVar("E", bound=Enum)

FIELDS = {
    "tree": ("Tree", "RootTreeNodeKey", "$schema"),
    "node": ("Type", "Actions", "ChildSelector", "Timeout", "Properties", "CacheVars"),
    "selector": ("Child", "ShouldSelect", "Label"),
    "action": (
        *("Action", "Input", "Properties", "Timeout", "RetryPolicy"),
        *("ContinuationOnTimeout", "ContinuationOnRetryExhaustion"),
    ),
    "retry policy": ("Type", "MinBackoffMs", "MaxBackoffMs", "MaxRetryCount", "RetryWhen"),
}
_BY_LOWER_CASE = {what: {name.lower(): name for name in names} for what, names in FIELDS.items()}


class Fields:
    """One object of the format. Its field names match in any letter case, and null counts as absent."""

    def __init__(self, data: dict[str, Any], keys: Keys, what: str, report: Report) -> None:
        self.keys, self._data, self._what, self._report = keys, data, what, report
        self.values: dict[str, Any] = {}
        self._written: dict[str, str] = {}
        for written, value in list(data.items()):
            name = _BY_LOWER_CASE[what].get(written.lower())
            if name is None:
                advice = report.guess(written, FIELDS[what], f"A {what} has {', '.join(FIELDS[what])}.")
                report.warn((*keys, written), f"unknown field {written!r} is ignored", advice)
            elif name in self._written:
                report.refuse((*keys, written), f"the field {name} is repeated", "Remove one.")
            else:
                self._written[name] = written
                if value is not None:
                    self.values[name] = value
                if written != name and name not in data:
                    data[name] = data.pop(written)  # so that a host's rules see one spelling

    def at(self, name: str) -> Keys:
        return (*self.keys, self._written.get(name, name))

    def require(self, name: str, suggestion: str) -> None:
        if name not in self.values:
            self._report.refuse(self.keys, f"the {self._what} has no {name}", suggestion)

    def members(self, name: str) -> dict[str, Any]:
        return self.get(name, _object, {}) if name in self.values else {}

    def kind(self, kind: type[E]) -> E | None:
        """The required `Type`, given by name or number."""
        spellings, names, listing = _members_of(kind)

        def member(value: Any) -> E:
            written = to_str(value).strip().lower()
            if written in spellings:
                found: E = spellings[written]
                self._data["Type"] = found.name  # as with field names
                return found
            raise ValueError(
                f"{describe(value)} is not a known Type", self._report.guess(written, names, listing)
            )

        self.require("Type", listing)
        return self.get("Type", member, None)

    def get(self, name: str, convert: Callable[[Any], T], default: T) -> T:
        if name not in self.values:
            return default
        try:
            return convert(self.values[name])
        except (TypeError, ValueError, ArithmeticError) as error:
            reason, *advice = map(str, error.args)
            self._report.refuse(self.at(name), reason, advice[0] if advice else f"Correct {name}.")
            return default


@functools.cache
def _members_of(kind: type[Enum]) -> tuple[dict[str, Any], list[str], str]:
    names = [name for name in kind.__members__ if name != "Unknown"]
    spellings = {spelling: each for each in kind for spelling in (each.name.lower(), str(each.value))}
    return spellings, names, f"Give Type as one of {', '.join(names)}."


def _object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise TypeError(f"expected an object, got {describe(value)}", "Write {...}.")
    return value
