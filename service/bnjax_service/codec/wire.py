"""Nesting and cutting serialised messages, which protobuf's own API would have to parse."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A message in parts. Joining them is its one large copy, and is made without the GIL.
Chunks = list[bytes]

_LENGTH_DELIMITED = 2
_CHUNK_BYTES = 4 << 20
_WIDTHS = {1: 8, 5: 4}


@lru_cache(maxsize=1 << 12)
def field_header(number: int, length: int) -> bytes:
    """Return the bytes that precede a nested message of some length, in a field below 16."""
    header = bytearray([number << 3 | _LENGTH_DELIMITED])
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])


def nested(number: int, message: bytes) -> bytes:
    """Return a serialised message as a field of another."""
    return field_header(number, len(message)) + message


def as_field(number: int, chunks: Chunks) -> Chunks:
    """Return the parts of a message, or of some bytes, as a field of another."""
    return [field_header(number, sum(map(len, chunks))), *chunks]


def chunks_of(array: NDArray[Any]) -> Chunks:
    """Return an array's bytes in C order, in parts that are each quick to copy."""
    if array.nbytes <= _CHUNK_BYTES:
        return [array.tobytes()]
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return [data[at : at + _CHUNK_BYTES].tobytes() for at in range(0, len(data), _CHUNK_BYTES)]


def runs(data: memoryview, size: int) -> Iterator[tuple[memoryview, int, memoryview | None]]:
    """Cut a message between its fields, into runs of up to ``size`` bytes and larger lone fields.

    A lone field comes with its number and its content. Bytes that are no message raise
    `IndexError`, or else give a run that does not parse.
    """
    first = end = 0
    while end < len(data):
        start = end
        tag, content = _varint(data, start)
        if tag & 7 in _WIDTHS:
            end = content + _WIDTHS[tag & 7]
        else:
            length, content = _varint(data, content)
            end = content + length * (tag & 7 == _LENGTH_DELIMITED)
        if end > len(data):
            raise IndexError
        if end - first > size:
            yield data[first:start], 0, None
            first = start
        if end - start > size:
            yield data[start:end], tag >> 3, data[content:end]
            first = end
    yield data[first:], 0, None


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """Return the number at a place, and the place after it."""
    number = shift = 0
    while (byte := data[at]) > 0x7F:
        number, shift, at = number | (byte & 0x7F) << shift, shift + 7, at + 1
        if shift > 63:
            raise IndexError
    return number | byte << shift, at + 1
