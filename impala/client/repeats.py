"""Decodes a connection's messages quickly, as most differ from the last only in their numbers."""

import struct
from typing import Any

import numpy as np

from impala.client import binary, wire

_MOST_KEYS = 8


class RepeatDecoder:
    """Returns what `wire.decode` would."""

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
        if self._dialect == wire.JSON or len(payload) != before:
            return wire.decode(payload, self._dialect)
        ends: list[int] = []
        message = binary.decode(payload, wire.start_of(payload, self._dialect), ends)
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
