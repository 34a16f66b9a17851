"""The JSON dialect, in which an array is {"b64npz": a zip of one .npy file, in base64}."""

import base64
import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib import format as npy

from impala.client.values import (
    MAX_DEPTH,
    MAX_INFLATED_BYTES,
    VALUES_FOR_AN_ARRAY,
    WireError,
    array_from,
    as_image,
    check_count,
    check_depth,
    numeric_dtype,
)

_ARRAY_KEY = "b64npz"
_LONGEST_HEADER = 512


def encode(message: Mapping[str, Any]) -> bytes:
    return _ENCODER.encode(message).encode()


def decode(payload: bytes) -> dict[str, Any]:
    containers = payload.count(b"[") + payload.count(b"{")
    arrays = payload.count(_ARRAY_KEY.encode()) + payload.count(b"\\u")  # An escape may hide one.
    check_count(payload.count(b",") + containers)
    try:
        message = json.loads(payload.decode(), object_pairs_hook=_without_repeats)
    except RecursionError:
        check_depth(containers)
        raise
    except ValueError as error:
        raise WireError(f"The message is not valid JSON: {error}") from None
    if not isinstance(message, dict):
        raise WireError("A message is a JSON object.")
    if arrays or containers > MAX_DEPTH:
        _Inflater().visit(message, 1)
    return message


def _as_json(value: Any) -> Any:
    if as_image(value) is not None:
        raise WireError("The JSON dialect has no images. Send numpy.asarray(image).")
    if isinstance(value, np.ndarray):
        numeric_dtype(str(value.dtype))
        np.savez_compressed(file := io.BytesIO(), obj=value)
        return {_ARRAY_KEY: base64.b64encode(file.getvalue()).decode()}
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if isinstance(value, Mapping):
        return dict(value)
    raise WireError(f"A value of the type {type(value).__name__} cannot be sent.")


_ENCODER = json.JSONEncoder(default=_as_json)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise WireError("a key stands twice")
    return mapping


class _Inflater:
    """Checks a message's depth, and puts arrays in the places of their zips."""

    def __init__(self) -> None:
        self._bytes_left = MAX_INFLATED_BYTES
        self._arrays = 0

    def visit(self, container: Any, depth: int) -> None:
        check_depth(depth)
        for key, value in container.items() if type(container) is dict else enumerate(container):
            if type(value) is dict and _ARRAY_KEY in value:
                self._arrays += 1
                check_count(self._arrays * VALUES_FOR_AN_ARRAY)
                container[key] = self._inflate(value[_ARRAY_KEY])
            elif type(value) in (dict, list):
                self.visit(value, depth + 1)

    def _inflate(self, text: Any) -> np.ndarray:
        try:
            file = io.BytesIO(self._unzip(base64.b64decode(text)))
            npy.read_magic(file)
            shape, is_fortran, dtype = npy.read_array_header_1_0(file, _LONGEST_HEADER)
            dtype = numeric_dtype(dtype.str)
            return array_from(file.read(), dtype, shape, "F" if is_fortran else "C")
        except WireError:
            raise
        except Exception as error:  # zipfile, zlib and NumPy each have their own kinds.
            raise WireError(f"{_ARRAY_KEY} is no zipped array ({type(error).__name__}).") from None

    def _unzip(self, data: bytes) -> bytes:
        # Listing many members is slow, and other methods than these inflate without bounds.
        check_count(data.count(b"PK\x01\x02") * VALUES_FOR_AN_ARRAY)
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            member = archive.getinfo("obj.npy")
            if member.compress_type not in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED):
                raise WireError(f"{_ARRAY_KEY} must be compressed by deflate.")
            self._bytes_left -= member.file_size
            if self._bytes_left < 0:
                raise WireError(f"The arrays inflate to over {MAX_INFLATED_BYTES:,} bytes.")
            with archive.open(member) as file:
                return file.read(member.file_size)
