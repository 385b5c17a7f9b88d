"""Gather trees from files, folders and mappings, and validate them together."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from flowengine.core.errors import DefinitionError
from flowengine.trees.checks import IfUnknown, check_tree
from flowengine.trees.errors import InvalidTree
from flowengine.trees.host import Host, Types, by_name
from flowengine.trees.model import DEFAULT_TREE, Tree
from flowengine.trees.parsing import TreeParser
from flowengine.trees.problems import Keys, Problem, describe
from flowengine.trees.reading import Document, Source
from flowengine.trees.rules import Rules

Sources = Source | Iterable[Source]

_SUFFIXES = (".json", ".json5", ".jsonc")
_MOST_PROBLEMS_SHOWN = 100


def validate(
    source: Source,
    *,
    actions: Iterable[str] | None = None,
    executors: Mapping[str, Callable[..., Any]] | None = None,
    types: Types | None = None,
    subroutines: Sources | None = None,
    rules: Sources = (),
) -> list[Problem]:
    """Every problem of a tree, a dictionary of trees or a folder. It is valid if none is an error.

    Nothing is run. What depends on an argument that is left out is a warning, or is not checked.
    """
    host = Host(None if actions is None else dict.fromkeys(actions), executors, by_name(types))
    shelf = Shelf(host, Rules(each_source(rules)))
    shelf.add(source, DEFAULT_TREE)
    for each in each_source(() if subroutines is None else subroutines):
        shelf.add(each)
    # A lone tree's subroutines are bound to be elsewhere.
    return shelf.check("refuse" if subroutines is not None or len(shelf.trees) > 1 else "warn")


def each_source(sources: Sources) -> list[Source]:
    if isinstance(sources, str | os.PathLike | Mapping):
        return [sources]
    if not isinstance(sources, Iterable) or isinstance(sources, bytes):
        raise DefinitionError(f"expected a path, a mapping or a list of them, got {describe(sources)}")
    return list(sources)


class Shelf:
    """Trees that can call each other by name."""

    def __init__(self, host: Host, rules: Rules) -> None:
        self.trees: dict[str, Tree] = {}
        self._host, self._rules = host, rules
        self._documents: list[Document] = []
        self._homes: dict[str, Document] = {}
        self._files: dict[str, list[str]] = {}

    def add(self, source: Source, lone_name: str | None = None) -> list[str]:
        """Gives the names of the source's trees. A lone tree is called `lone_name`, else after its file."""
        if not isinstance(source, str | os.PathLike | Mapping):
            raise DefinitionError(f"a tree is a path or a mapping, not {describe(source)}")
        if isinstance(source, str) and source.lstrip().startswith("{") and not os.path.exists(source):
            raise InvalidTree("a tree is a path or a mapping; for text, pass json.loads(text)")
        if isinstance(source, Mapping) or not os.path.isdir(source):
            return self._add_document(source, lone_name)
        folder = Path(source)
        files = [
            path
            for path in sorted(folder.rglob("*"))
            if path.suffix.lower() in _SUFFIXES
            and path.is_file()
            and not path.name.endswith(".schema.json")
            and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        ]
        if not files:
            raise InvalidTree(f"the folder {os.fspath(source)!r} has no {' or '.join(_SUFFIXES)} files")
        return [name for path in files for name in self._add_document(path, None)]

    def check(self, unknown: IfUnknown, also_known: Iterable[str] = ()) -> list[Problem]:
        names = {*self.trees, *also_known}
        if any(document.data is None for document in self._documents):
            unknown = "allow"  # it may be in the file that could not be read
        for name, tree in self.trees.items():
            check_tree(tree, self._homes[name].report, self._host, names, unknown)
        return list(dict.fromkeys(problem for document in self._documents for problem in document.problems()))

    def allow_start_at(self, name: str, node: str) -> None:
        """A tree that the host starts at a node of its choice needs no root."""
        tree = self.trees[name]
        if tree.root not in tree.nodes or node not in tree.nodes:
            self.trees[name] = attrs.evolve(tree, root=node)

    def _add_document(self, source: Source, lone_name: str | None) -> list[str]:
        document = Document(source)
        self._documents.append(document)
        # The file that was loaded first may also lie in the folder of subroutines.
        already_read = self._files.setdefault(os.path.realpath(document.file), []) if document.file else []
        parser = TreeParser(self._host, document.report)
        stem = Path(document.file).stem if document.file else DEFAULT_TREE
        names = []
        for name, data, keys in _trees(document.data, lone_name or stem):
            if name in already_read:
                continue
            tree = parser.tree(name, data, keys)
            self._rules.check(data, keys, document.report)
            if name in self.trees:
                message = f"a tree called {name!r} is already in {self._homes[name].file or 'another source'}"
                document.report.refuse(keys, message, "Rename one of them.")
                continue
            self.trees[name], self._homes[name] = tree, document
            names.append(name)
        already_read += names
        return names


def raise_if_fatal(problems: list[Problem]) -> None:
    if any(problem.fatal for problem in problems):
        shown = sorted(problems, key=lambda problem: not problem.fatal)[:_MOST_PROBLEMS_SHOWN]
        lines = [f"the tree has {len(problems)} problem{'s' * (len(problems) > 1)}:", *map(str, shown)]
        if len(shown) < len(problems):
            lines.append("The rest are in this error's `problems`.")
        raise InvalidTree("\n  ".join(lines), problems)


def _trees(data: dict[str, Any] | None, lone_name: str) -> Iterator[tuple[str, Any, Keys]]:
    if data is None:
        return
    has_nodes = any(key.lower() == "tree" and not _is_tree(value) for key, value in data.items())
    if has_nodes or not any(map(_is_tree, data.values())):
        yield lone_name, data, ()
    else:
        yield from ((name, tree, (name,)) for name, tree in data.items() if name != "$schema")


def _is_tree(value: Any) -> bool:
    """Whether it has a `Tree` member that is not just a node of that name."""
    nodes = _member(value, "tree")
    return isinstance(nodes, dict) and not isinstance(_member(nodes, "type"), str | int)


def _member(value: Any, name: str) -> Any:
    items = value.items() if isinstance(value, dict) else ()
    return next((item for key, item in items if key.lower() == name), None)
