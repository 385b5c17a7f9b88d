"""Turn a file or a mapping into plain data, and find places in its text."""

import bisect
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import pyjson5

from flowengine.trees.limits import MAX_FILE_BYTES, MAX_NESTING, MAX_VALUES
from flowengine.trees.problems import Keys, Problem, Report, describe

Source = str | os.PathLike[str] | Mapping[str, Any]

# Only ever run on text that the parser accepted, which keeps neither positions nor repeated keys.
_COMMENT_OR_STRING = r"""//[^\n\u2028\u2029]*|/\*.*?\*/|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
_TOKEN = re.compile(_COMMENT_OR_STRING + r"""|[{}\[\],]|[^\s{}\[\],:/"']+""", re.DOTALL)
_ARRAYS = (list, tuple)
_CONTAINERS = (dict, *_ARRAYS, Mapping)
_TOO_DEEP = f"values are nested more than {MAX_NESTING} deep", "Flatten the data."


class Document:
    """One file or mapping, and the problems found in it. `data` is None if it could not be read."""

    def __init__(self, source: Source) -> None:
        self.report = Report()
        self.file = None if isinstance(source, Mapping) else os.fspath(source)
        self.data: dict[str, Any] | None = None
        self._text = ""
        self._values = self._members = 0
        try:
            data = self._copy(source if self.file is None else self._parse(Path(self.file)), ())
            if not isinstance(data, dict):
                raise _Unreadable(Problem((), f"the file holds {describe(data)}", 'Write {"Tree": {...}}.'))
        except _Unreadable as unreadable:
            self.report.problems.append(unreadable.args[0])
        else:
            self.data = data
            self._report_repeated_keys()

    def problems(self) -> list[Problem]:
        """What was reported, in the order of the file, each with its line and column."""
        found = [attrs.evolve(problem, file=self.file) for problem in self.report.problems]
        if not found or self.data is None or not self._text:
            return found
        offsets = dict(_places(self._text))
        line_starts = [0, *(match.end() for match in re.finditer("\n", self._text))]
        for index, problem in enumerate(found):
            keys = problem.keys
            while keys and keys not in offsets:
                keys = keys[:-1]
            offset = offsets.get(keys, 0)
            line = bisect.bisect_right(line_starts, offset)
            found[index] = attrs.evolve(problem, line=line, column=offset - line_starts[line - 1] + 1)
        return sorted(found, key=lambda problem: (problem.line, problem.column))

    def _parse(self, path: Path) -> Any:
        try:
            with path.open(encoding="utf-8-sig") as file:
                self._text = file.read(MAX_FILE_BYTES + 1)
        except UnicodeDecodeError as error:
            raise _Unreadable(Problem((), f"the file is not UTF-8 ({error})", "Save it as UTF-8.")) from None
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise _Unreadable(Problem((), f"cannot read the file: {reason}", "Check the path.")) from None
        if len(self._text) > MAX_FILE_BYTES:
            message = f"the file is larger than {MAX_FILE_BYTES >> 20} MiB"
            raise _Unreadable(Problem((), message, "Split it into subroutines in a folder."))
        try:
            return pyjson5.decode(self._text, maxdepth=MAX_NESTING)
        except pyjson5.Json5DecoderException as error:
            raise _Unreadable(_syntax_problem(error, self._text)) from None

    def _copy(self, value: Any, keys: Keys) -> Any:
        """A private copy, so that the caller's later edits cannot change a loaded tree."""
        if isinstance(value, str) or not isinstance(value, _CONTAINERS):
            return value
        self._values += len(value)
        if self._values > MAX_VALUES:
            raise _Unreadable(Problem((), f"the tree has more than {MAX_VALUES:,} values", "Split it up."))
        if len(keys) >= MAX_NESTING:
            raise _Unreadable(Problem(keys, *_TOO_DEEP))
        if isinstance(value, _ARRAYS):
            return [self._copy(item, (*keys, index)) for index, item in enumerate(value)]
        self._members += len(value)
        for key in value:
            if not isinstance(key, str):
                raise _Unreadable(Problem(keys, f"a key is {describe(key)}", "Keys must be strings."))
        return {key: self._copy(item, (*keys, key)) for key, item in value.items()}

    def _report_repeated_keys(self) -> None:
        if re.sub(_COMMENT_OR_STRING, "", self._text, flags=re.DOTALL).count(":") == self._members:
            return
        seen: set[Keys] = set()
        repeated: Keys | None = None
        for keys, _ in _places(self._text):
            inside_repeat = repeated is not None and len(keys) > len(repeated)
            if not inside_repeat:
                repeated = keys if keys in seen else None
                if repeated:
                    self.report.refuse(keys, f"the key {keys[-1]!r} is repeated", "Remove or rename one.")
            seen.add(keys)


class _Unreadable(Exception):
    pass


def _syntax_problem(error: pyjson5.Json5DecoderException, text: str) -> Problem:
    reason = str(error.message)
    near = re.search(r" near (\d+)", reason)
    offset = max(int(near[1]) - 1, 0) if near else 0
    if isinstance(error, pyjson5.Json5ExtraData):
        offset = len(text) - len(text[offset + 1 :].lstrip())
    line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    if isinstance(error, pyjson5.Json5NestingTooDeep):
        return Problem((), *_TOO_DEEP, line=line, column=column)
    reason = re.sub(r"( starting)? near \d+", "", reason).replace("Unclosed b'NumericLiteral'", "Bad number")
    reason = re.sub(r"b'(.*?)'", r"\1", reason).replace("JSON5Value", "a value")
    reason = re.sub(r"U\+(\w+)", lambda code: repr(chr(int(code[1], 16))), reason)
    message = f"syntax error at line {line}, column {column}: {reason[0].lower()}{reason[1:]}"
    return Problem((), message, "Check the quotes, commas and brackets there.", line=line, column=column)


def _places(text: str) -> Iterator[tuple[Keys, int]]:
    """The keys that lead to each member and item, with the offset where it starts."""
    keys: list[str | int] = []
    at_start = False
    for match in _TOKEN.finditer(text):
        token = match[0]
        first = token[0]
        if first == "/":
            continue
        if first in "}]":
            keys.pop()
            at_start = False
            continue
        if at_start:
            last = keys[-1]
            keys[-1] = last + 1 if isinstance(last, int) else _key(token)
            yield tuple(keys), match.start()
        at_start = first in "{[,"
        if first in "{[":
            keys.append("" if first == "{" else -1)


def _key(token: str) -> str:
    if "\\" in token:
        return str(next(iter(pyjson5.decode(f"{{{token}:0}}"))))
    return token[1:-1] if token[0] in "\"'" else token
