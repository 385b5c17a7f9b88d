"""Bytes: the small part of CBOR that we use, with a version before it and a checksum after."""

from collections.abc import Callable
from typing import Any
from zlib import crc32

import cbor2

from flowengine.core.errors import CannotResume

VERSION = 1
ATOMS = frozenset({type(None), bool, int, float, str, bytes})
"""The exact types that CBOR gives back as they were."""

_SURROGATE_TEXT = 61710
_INTACT = 0x2144DF1C  # The CRC-32 of any data followed by its own CRC-32.


class TooLarge(Exception):
    """The encoding passed the size it was allowed."""


class _Tags(dict[int, Callable[[Any, bool], Any]]):
    def __missing__(self, tag: int) -> Any:
        # A KeyError would let cbor2 use its own decoders, which import modules and compile patterns.
        raise ValueError(f"unknown tag {tag}")


_TAGS = _Tags(
    {
        2: lambda data, _: int.from_bytes(data),
        3: lambda data, _: -1 - int.from_bytes(data),
        _SURROGATE_TEXT: lambda data, _: data.decode(errors="surrogatepass"),
    }
)


def _encode_any_text(encoder: cbor2.CBOREncoder, text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        encoder.encode_semantic(_SURROGATE_TEXT, text.encode(errors="surrogatepass"))
    else:
        encoder.encode_string(text)


def pack(term: object) -> bytes:
    """Encodes atoms in arrays and maps."""
    try:
        return cbor2.dumps(term)
    except UnicodeEncodeError:
        return cbor2.dumps(term, encoders={str: _encode_any_text})


class _Bounded:
    def __init__(self, room: int) -> None:
        self.data = bytearray()
        self.room = room

    def writable(self) -> bool:
        return True

    def write(self, chunk: bytes) -> int:
        if len(self.data) + len(chunk) > self.room:
            raise TooLarge
        self.data += chunk
        return len(chunk)


def pack_within(term: object, room: int) -> bytes:
    """Like `pack`, but stops early: a long list of one long string is small in memory and vast here."""
    sink: Any = _Bounded(room)
    try:
        cbor2.dump(term, sink)
    except UnicodeEncodeError:
        sink = _Bounded(room)
        cbor2.dump(term, sink, encoders={str: _encode_any_text})
    return bytes(sink.data)


def unpack(data: bytes) -> Any:
    return cbor2.loads(data, semantic_decoders=_TAGS)


def seal(document: list[Any]) -> bytes:
    """Encodes an array that starts with `VERSION`."""
    try:
        data = cbor2.dumps(document)
    except UnicodeEncodeError:
        data = pack(document)
    return data + crc32(data).to_bytes(4, "little")


def unseal(data: bytes) -> list[Any]:
    if crc32(data) != _INTACT:
        raise CannotResume("Saved data is damaged: its checksum is wrong.")
    document: list[Any] = cbor2.loads(data, semantic_decoders=_TAGS)
    if document[0] != VERSION:
        raise CannotResume(f"Saved data has format {document[0]!r}, not {VERSION}: upgrade flowengine.")
    return document


def damaged(error: Exception) -> CannotResume:
    """What to raise for anything that goes wrong while reading."""
    if isinstance(error, CannotResume):
        return error
    failure = CannotResume(f"Saved data is damaged: {type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure
