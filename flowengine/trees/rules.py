"""The published JSON Schema, and a host's own extra rules."""

import json
from collections.abc import Iterable
from importlib import resources
from typing import Any

from flowengine.trees.errors import InvalidTree
from flowengine.trees.problems import Keys, Report
from flowengine.trees.reading import Document, Source


def schema() -> dict[str, Any]:
    """The JSON Schema of a tree file, for editors."""
    published: dict[str, Any] = json.loads(
        resources.files(__package__).joinpath("tree.schema.json").read_bytes()
    )
    return published


class Rules:
    """JSON Schemas that every tree must also meet."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self._validators = [_validator(source) for source in sources]

    def check(self, tree: Any, keys: Keys, report: Report) -> None:
        for validator in self._validators:
            for error in _errors(validator, tree):
                advice = error.schema.get("description") if isinstance(error.schema, dict) else None
                message = (
                    error.message if len(error.message) < 200 else f"the rule {error.validator!r} is not met"
                )
                report.refuse(
                    (*keys, *error.absolute_path), message, advice or "This is one of the host's rules."
                )


def _validator(source: Source) -> Any:
    import jsonschema  # slow to import, and most hosts have no rules
    import referencing

    document = Document(source)
    if document.data is None:
        raise InvalidTree(f"the rules cannot be read: {document.problems()[0]}")
    kind = jsonschema.validators.validator_for(document.data)
    try:
        kind.check_schema(document.data)
    except jsonschema.SchemaError as error:
        raise InvalidTree(f"the rules are not a JSON Schema: {error.json_path}: {error.message}") from None
    # With its own registry, the validator does not fetch a `$ref` from the network.
    return kind(document.data, registry=referencing.Registry())


def _errors(validator: Any, tree: Any) -> list[Any]:
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    try:
        return [best_match([error]) for error in validator.iter_errors(tree)]
    except Unresolvable as error:
        raise InvalidTree(f"the rules refer to {error.ref!r}, which is not part of them") from None
