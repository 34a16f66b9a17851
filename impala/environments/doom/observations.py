"""Turns the engine's state into an observation."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from impala.specs.trajectory import Nest

_BANDS = 16  # For each ear.
_LOWEST_HERTZ, _HIGHEST_HERTZ = 60, 5500  # Doom's sounds are sampled at 11,025 Hz.
_LONGEST_TEXT = 128


class Observer:
    """Shows the screen alone or, with any variable or buffer, a Dict. It reuses its images."""

    def __init__(
        self, height: int, width: int, variables: int, buffers: Sequence[str], sampling_rate: int
    ) -> None:
        import cv2

        cv2.setNumThreads(0)
        self._cv2, self._size, self._sampling_rate = cv2, (width, height), sampling_rate
        colour, grey = (spaces.Box(0, 255, (height, width, n), np.uint8) for n in (3, 1))
        known: dict[str, spaces.Space] = {
            "screen": colour,
            "automap": colour,
            "depth": grey,
            "labels": grey,
            "variables": spaces.Box(-np.inf, np.inf, (variables,), np.float32),
            "audio": spaces.Box(0, np.inf, (2 * _BANDS,), np.float32),
            "notifications": spaces.Text(_LONGEST_TEXT, min_length=0, charset=string.printable),
        }
        parts = {name: known[name] for name in ("screen", *buffers, *["variables"][:variables])}
        self.space = spaces.Dict(parts) if len(parts) > 1 else colour
        self._parts: dict[str, Any] = {
            name: np.zeros(part.shape, part.dtype) if part.shape else ""
            for name, part in parts.items()
        }

    @property
    def latest(self) -> Nest:
        return self._parts if len(self._parts) > 1 else self._parts["screen"]

    def observe(self, state: Any) -> Nest:
        cv2, parts = self._cv2, self._parts
        for name in parts:
            if name == "variables":
                parts[name] = _squash(state.game_variables)
            elif name == "audio":
                parts[name] = loudness(state.audio_buffer, self._sampling_rate)
            elif name == "notifications":
                text = (state.notifications_buffer or "").encode("ascii", "replace").decode()
                parts[name] = " ".join(filter(str.isprintable, text.split()))[-_LONGEST_TEXT:]
            else:
                # INTER_AREA takes over four times as long. A blend of two labels would be a third.
                blend = cv2.INTER_NEAREST if name == "labels" else cv2.INTER_LINEAR
                image = getattr(state, f"{name}_buffer")
                cv2.resize(image, self._size, parts[name], interpolation=blend)
        return self.latest


def _squash(values: np.ndarray) -> np.ndarray:
    """Flags, health and positions differ a thousandfold, and their ranges are unknown."""
    return (np.sign(values) * np.log1p(np.abs(values))).astype(np.float32)


def loudness(samples: np.ndarray, sampling_rate: int) -> np.ndarray:
    """From [samples, 2] int16 to the left ear's bands, low to high, and then the right ear's."""
    power = np.abs(np.fft.rfft(samples, axis=0, norm="forward")) ** 2
    hertz = np.fft.rfftfreq(len(samples), 1 / sampling_rate)
    inner_edges = np.geomspace(_LOWEST_HERTZ, _HIGHEST_HERTZ, _BANDS + 1)[1:-1]
    band = np.searchsorted(inner_edges, hertz)
    amplitude = np.sqrt([np.bincount(band, ear, _BANDS) for ear in power.T])
    return (np.log1p(amplitude.ravel()) / 5).astype(np.float32)  # From 0 to about 2.
