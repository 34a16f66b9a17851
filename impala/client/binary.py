"""The binary dialects: little-endian pairs of a key and a tagged value, to the payload's end."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from impala.client.values import (
    MAX_RANK,
    VALUES_FOR_AN_ARRAY,
    WireError,
    array_from,
    as_image,
    check_count,
    check_depth,
    numeric_dtype,
    pixels,
)

VERSION = b"\x01\x00\x00\x00"

_NONE, _INT, _TEXT, _FLOAT, _BOOL, _IMAGE, _ARRAY, _LIST, _LONG, _DICT = *range(1, 9), 10, 11
_COUNT = struct.Struct("<I")
_NUMBERS = {_INT: struct.Struct("<i"), _FLOAT: struct.Struct("<d"), _LONG: struct.Struct("<q")}


def encode(message: Mapping[str, Any]) -> bytes:
    """Returns the payload without its version."""
    return _pairs(message, 1)


def decode(payload: bytes, start: int, ends: list[int]) -> dict[str, Any]:
    """Adds to `ends` where each value ends."""
    reader, message = _Reader(payload, start), dict[str, Any]()
    try:
        while reader.at < len(payload):
            reader.add_pair(message, 1)
            ends.append(reader.at)
    except (struct.error, IndexError):
        raise WireError("The message ends within a value.") from None
    except UnicodeDecodeError:
        raise WireError("The message has text that is not UTF-8.") from None
    return message


def _pairs(mapping: Mapping[Any, Any], depth: int) -> bytes:
    return b"".join([_text(str(key)) + _value(value, depth) for key, value in mapping.items()])


def _text(text: str) -> bytes:
    return _sized(text.encode())


def _sized(data: bytes) -> bytes:
    return _COUNT.pack(len(data)) + data


def _value(value: Any, depth: int) -> bytes:
    tag, body = _tagged(value, depth)
    return b"%c%b" % (tag, body)


def _tagged(value: Any, depth: int) -> tuple[int, bytes]:
    if value is None:
        return _NONE, b""
    if isinstance(value, str):
        return _TEXT, _text(value)
    if isinstance(value, (bool, np.bool_)):
        return _BOOL, b"\x01" if value else b"\x00"
    if isinstance(value, (float, np.floating)):
        return _FLOAT, _NUMBERS[_FLOAT].pack(value)
    if isinstance(value, (int, np.integer)):
        if not -(2**63) <= value < 2**63:
            raise WireError(f"{value} does not fit in 64 bits.")
        tag = _INT if -(2**31) <= value < 2**31 and not isinstance(value, np.int64) else _LONG
        return tag, _NUMBERS[tag].pack(value)
    if isinstance(value, np.ndarray):
        numeric_dtype(name := str(value.dtype))
        shape = struct.pack(f"<{value.ndim + 1}I", value.ndim, *value.shape)
        return _ARRAY, _text(name) + shape + _sized(value.tobytes())
    if (image := as_image(value)) is not None:
        return _IMAGE, _text(image.mode) + struct.pack("<2I", *image.size) + _sized(image.tobytes())
    check_depth(depth + 1)
    if isinstance(value, (list, tuple)):
        return _LIST, _COUNT.pack(len(value)) + b"".join([_value(x, depth + 1) for x in value])
    if isinstance(value, Mapping):
        return _DICT, _COUNT.pack(len(value)) + _pairs(value, depth + 1)
    raise WireError(f"A value of the type {type(value).__name__} cannot be sent.")


class _Reader:
    def __init__(self, payload: bytes, start: int) -> None:
        self.at = start
        self._payload = payload
        self._values = 0

    def add_pair(self, mapping: dict[str, Any], depth: int) -> None:
        if (key := self._sized().decode()) in mapping:
            raise WireError(f"The key {key[:40]!r} stands twice.")
        self._spend(1)
        mapping[key] = self._value(depth)

    def _spend(self, values: int) -> None:
        self._values += values
        check_count(self._values)

    def _count(self) -> int:
        self.at += 4
        return _COUNT.unpack_from(self._payload, self.at - 4)[0]

    def _sized(self) -> bytes:
        start = self.at + 4
        self.at = start + _COUNT.unpack_from(self._payload, self.at)[0]
        if self.at > len(self._payload):
            raise IndexError
        return self._payload[start : self.at]

    def _value(self, depth: int) -> Any:
        tag = self._payload[self.at]
        self.at += 1
        if number := _NUMBERS.get(tag):
            self.at += number.size
            return number.unpack_from(self._payload, self.at - number.size)[0]
        if tag == _TEXT:
            return self._sized().decode()
        if tag == _NONE:
            return None
        if tag == _BOOL:
            self.at += 1
            return self._payload[self.at - 1] == 1
        if tag in (_ARRAY, _IMAGE):
            self._spend(VALUES_FOR_AN_ARRAY)
            name = self._sized().decode()
            if tag == _IMAGE:
                return pixels(name, self._count(), self._count(), self._sized())
            shape = [self._count() for _ in range(min(self._count(), MAX_RANK + 1))]
            return array_from(self._sized(), numeric_dtype(name), shape)
        if tag not in (_LIST, _DICT):
            raise WireError(f"Unknown type:{tag}")
        check_depth(depth + 1)
        count = self._count()
        if tag == _LIST:
            self._spend(count)
            return [self._value(depth + 1) for _ in range(count)]
        mapping: dict[str, Any] = {}
        for _ in range(count):
            self.add_pair(mapping, depth + 1)
        return mapping
