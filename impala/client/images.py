"""Pillow's images as messages carry them. Reading one needs no Pillow."""

from typing import Any

import numpy as np

from impala.client.limits import MAX_INFLATED_BYTES, WireError, array_from

_SCALED = {"L": 1, "RGB": 3, "YCbCr": 3, "LAB": 3, "HSV": 3, "RGBA": 4, "CMYK": 4}  # Channels
_AS_THEY_ARE = {"P": ("u1", 1), "LA": ("u1", 2), "F": ("<f4", 1), "I": ("<i4", 1)}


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
