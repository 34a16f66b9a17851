"""Encodes and decodes messages in each of RELAAX's three formats, which we call dialects."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

import impala.client.binary as binary
import impala.client.json_dialect as json_dialect
from impala.client.values import WireError

BINARY, JSON, UNVERSIONED = DIALECTS = "binary", "json", "binary_unversioned"
TOKEN_VARIABLE = "IMPALA_TOKEN"
_MOST_KEYS = 8


def dialect_of(payload: bytes) -> str:
    if payload.lstrip().startswith(b"{") and b"\0" not in payload[:4]:
        return JSON
    return BINARY if payload.startswith(binary.VERSION) else UNVERSIONED


def encode(message: Mapping[str, Any], dialect: str) -> bytes:
    if dialect == JSON:
        return json_dialect.encode(message)
    return (binary.VERSION if dialect == BINARY else b"") + binary.encode(message)


def decode(payload: bytes, dialect: str) -> dict[str, Any]:
    """Raises `WireError`, and nothing else, for any payload that is no message."""
    if dialect == JSON:
        return json_dialect.decode(payload)
    return binary.decode(payload, start_of(payload, dialect), [])


def start_of(payload: bytes, dialect: str) -> int:
    if dialect == BINARY and not payload.startswith(binary.VERSION):
        raise WireError("The message is not of version 1 of the binary dialect.")
    return len(binary.VERSION) if dialect == BINARY else 0


class RepeatDecoder:
    """A faster `decode` for one connection, whose messages mostly differ only in their numbers.

    It remembers the byte layout of a recent message, and unpacks the next with one `struct` call if
    the layout still fits.
    """

    def __init__(self, dialect: str) -> None:
        self._dialect = dialect
        self._form = struct.Struct("")  # Fixed bytes and numbers, in turn.
        self._fixed: tuple[bytes, ...] | None = None
        self._message: dict[str, Any] = {}
        self._keys: list[str] = []
        self._last_size = -1

    def __call__(self, payload: bytes) -> dict[str, Any]:
        before, self._last_size = self._last_size, len(payload)
        if len(payload) == self._form.size:
            fields = self._form.unpack(payload)
            if fields[::2] == self._fixed:
                message = self._message.copy()
                for key, value in zip(self._keys, fields[1::2], strict=True):
                    if type(value) is bytes:
                        value = np.ndarray(message[key].shape, message[key].dtype, value)
                    message[key] = value
                return message
        if self._dialect == JSON or len(payload) != before:
            return decode(payload, self._dialect)
        ends: list[int] = []
        message = binary.decode(payload, start_of(payload, self._dialect), ends)
        if len(message) <= _MOST_KEYS:
            self._learn(payload, message, ends)
        return message

    def _learn(self, payload: bytes, message: dict[str, Any], ends: list[int]) -> None:
        form, at = "<", 0
        keys: list[str] = []
        for (key, value), end in zip(message.items(), ends, strict=True):
            if type(value) is float:
                size, code = 8, "d"
            elif type(value) is np.ndarray and value.dtype != bool:  # Bools may be packed pixels.
                size, code = value.nbytes, f"{value.nbytes}s"
            elif value is None or type(value) in (bool, int, str):
                continue
            else:
                return
            form, keys, at = f"{form}{end - size - at}s{code}", [*keys, key], end
        self._form = struct.Struct(f"{form}{len(payload) - at}s")
        self._fixed, self._message, self._keys = (
            self._form.unpack(payload)[::2],
            dict(message),
            keys,
        )
