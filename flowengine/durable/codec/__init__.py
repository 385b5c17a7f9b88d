"""Values to bytes and back, with their exact types and sharing. docs/values.md has the format."""

from typing import Any

from flowengine.durable.codec.digests import fingerprint
from flowengine.durable.codec.exceptions import traceback_text
from flowengine.durable.codec.reader import Reader
from flowengine.durable.codec.shapes import Refusal, Unloaded
from flowengine.durable.codec.wire import VERSION, damaged, seal, unseal
from flowengine.durable.codec.writer import Limits, flatten, numbered, too_large, unsavable

__all__ = ["DEFAULT_LIMITS", "Limits", "Unloaded", "digest", "dumps", "loads", "traceback_text"]

DEFAULT_LIMITS = Limits()


def dumps(value: object, what: str, limits: Limits = DEFAULT_LIMITS) -> bytes:
    """Raises `UnsavableValue`, naming `what`, unless the value would come back the same."""
    try:
        term, nodes = flatten(value, limits, {})
        data = seal([VERSION, term, *numbered(nodes)] if nodes else [VERSION, term])
        if len(data) > limits.max_bytes:
            raise too_large(limits)
    except Refusal as refusal:
        raise unsavable(what, refusal) from refusal.__cause__
    return data


def loads(data: bytes, *, lenient: bool = False) -> Any:
    """Raises only `CannotResume`. If `lenient`, an instance of a class that is not here is an `Unloaded`."""
    try:
        document = unseal(data)
        if len(document) == 2:
            return Reader(lenient).value(document[1])
        return Reader(lenient).document(document[1:])[0]
    except Exception as error:
        raise damaged(error)  # noqa: B904


def digest(value: object, what: str = "the data", limits: Limits = DEFAULT_LIMITS) -> bytes:
    """32 bytes that equal values of the same types share, in any process. Raises as `dumps` does."""
    try:
        return fingerprint(value, limits)
    except Refusal as refusal:
        raise unsavable(what, refusal) from refusal.__cause__
