"""Encodes and decodes messages in RELAAX's three formats, which we call dialects.

The two binary ones are little-endian pairs of a key and a tagged value, after a version or without
one. In JSON, an array is {"b64npz": a zip of one .npy file, in base64}.
"""

import base64
import io
import json
import math
import re
import struct
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib import format as npy

BINARY, JSON, UNVERSIONED = DIALECTS = "binary", "json", "binary_unversioned"
TOKEN_VARIABLE = "IMPALA_TOKEN"
_MOST_KEYS = 8

MAX_FRAME_BYTES = 2**24
MAX_INFLATED_BYTES = 2**24  # Of all the compressed arrays in a message.
MAX_DEPTH = 16
MAX_VALUES = 2**17  # Outside arrays. Reading one takes a microsecond, during which others wait.
VALUES_FOR_AN_ARRAY = 128  # What reading one costs.
MAX_RANK = 8

_NUMERIC = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|[<>|=](b1|[iu][1248]|f[248])")
_SCALED = {"L": 1, "RGB": 3, "YCbCr": 3, "LAB": 3, "HSV": 3, "RGBA": 4, "CMYK": 4}  # Channels
_AS_THEY_ARE = {"P": ("u1", 1), "LA": ("u1", 2), "F": ("<f4", 1), "I": ("<i4", 1)}

_VERSION = b"\x01\x00\x00\x00"

_NONE, _INT, _TEXT, _FLOAT, _BOOL, _IMAGE, _ARRAY, _LIST, _LONG, _DICT = *range(1, 9), 10, 11
_COUNT = struct.Struct("<I")
_NUMBERS = {_INT: struct.Struct("<i"), _FLOAT: struct.Struct("<d"), _LONG: struct.Struct("<q")}

_ARRAY_KEY = "b64npz"
_LONGEST_HEADER = 512


def dialect_of(payload: bytes) -> str:
    if payload.lstrip().startswith(b"{") and b"\0" not in payload[:4]:
        return JSON
    return BINARY if payload.startswith(_VERSION) else UNVERSIONED


def encode(message: Mapping[str, Any], dialect: str) -> bytes:
    if dialect == JSON:
        return _ENCODER.encode(message).encode()
    return (_VERSION if dialect == BINARY else b"") + _pairs(message, 1)


def decode(payload: bytes, dialect: str) -> dict[str, Any]:
    """Raises `WireError`, and nothing else, for any payload that is no message."""
    return _decode_json(payload) if dialect == JSON else _decode_binary(payload, dialect, [])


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
        message = _decode_binary(payload, self._dialect, ends)
        if len(message) <= _MOST_KEYS:
            self._remember_layout(payload, message, ends)
        return message

    def _remember_layout(self, payload: bytes, message: dict[str, Any], ends: list[int]) -> None:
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
        self._fixed = self._form.unpack(payload)[::2]
        self._message, self._keys = dict(message), keys


class WireError(ValueError):
    """Bytes that are no message, or a value that cannot become one."""


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise WireError(f"The message nests deeper than the limit of {MAX_DEPTH}.")


def check_count(values: int) -> None:
    if values > MAX_VALUES:
        raise WireError(f"The message has over {MAX_VALUES:,} values. Send them as one array.")


def numeric_dtype(name: str) -> np.dtype:
    if not _NUMERIC.fullmatch(name):
        raise WireError(f"An array holds numbers or bools, not {name[:40]!r}.")
    return np.dtype(name)


def array_from(data: bytes, dtype: np.dtype, shape: Sequence[int], order: str = "C") -> np.ndarray:
    # An empty array's other sides could still overflow.
    if len(shape) > MAX_RANK or math.prod(filter(None, shape)) > MAX_FRAME_BYTES:
        raise WireError("An array's shape is beyond the limits.")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(data):
        raise WireError(f"{len(data)} bytes are no {dtype} array of the shape {tuple(shape)}.")
    values = np.frombuffer(data, dtype)
    return values.reshape(shape[::-1]).T if order == "F" else values.reshape(shape)


class RLXMessageImage:
    """Wraps a Pillow image. Its receiver gets an array: floats from 0 to 1 for L, RGB and RGBA."""

    def __init__(self, image: Any) -> None:
        self.image = image


class ScaledPixels(np.ndarray):
    """Floats that were sent as bytes, which a space of bytes may therefore take back."""


def as_image(value: Any) -> Any:
    """Returns the Pillow image that `value` is or wraps, or None."""
    if isinstance(value, RLXMessageImage):
        return value.image
    return value if hasattr(value, "getbands") else None


def pixels(mode: str, width: int, height: int, data: bytes) -> np.ndarray:
    if mode == "1":
        if width * height > MAX_INFLATED_BYTES:
            raise WireError(f"An image has {MAX_INFLATED_BYTES:,} pixels at most.")
        rows = array_from(data, np.dtype("u1"), (height, -(-width // 8)))
        return np.unpackbits(rows, axis=1, count=width).astype(bool)
    if mode not in _SCALED and mode not in _AS_THEY_ARE:
        raise WireError(f"Unknown image mode {mode[:20]!r}.")
    dtype, channels = _AS_THEY_ARE.get(mode) or ("u1", _SCALED[mode])
    shape = (height, width, channels) if channels > 1 else (height, width)
    values = array_from(data, np.dtype(dtype), shape)
    # Dividing by 255 would differ from RELAAX in the last bit.
    return (values * np.float32(1 / 255)).view(ScaledPixels) if mode in _SCALED else values


def _decode_binary(payload: bytes, dialect: str, ends: list[int]) -> dict[str, Any]:
    """Appends to `ends` the offset at which each of the message's values ends."""
    if dialect == BINARY and not payload.startswith(_VERSION):
        raise WireError("The message is not of version 1 of the binary dialect.")
    start = len(_VERSION) if dialect == BINARY else 0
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


def _decode_json(payload: bytes) -> dict[str, Any]:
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
