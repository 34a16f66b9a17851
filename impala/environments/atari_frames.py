"""Turns Atari screens into a stack of small frames."""

import math

import numpy as np

STACK_SIZE = 4


class FrameStack:
    """The last four grey screens, each shrunk exactly as OpenCV's INTER_AREA does it.

    Shrinking a whole screen costs more than emulating a frame, and most of a screen stands still.
    At 210 to 84 rows, each band of 5 rows alone decides 2 rows of the frame, so only the bands that
    changed are shrunk again.

    Attributes:
        observation: [height, width, 4] uint8, oldest frame first. It is updated in place.
    """

    def __init__(self, screen_shape: tuple[int, int], height: int, width: int) -> None:
        import cv2

        cv2.setNumThreads(0)
        self._cv2 = cv2
        self._screen_width, self._width = screen_shape[1], width
        bands = _count_bands(screen_shape, height, width)
        self._rows_per_band = height // bands
        # A black screen shrinks to a black frame, so the two agree from the start.
        self._screen_bands = np.zeros((bands, math.prod(screen_shape) // bands), np.uint8)
        self._frame = np.zeros((height, width), np.uint8)
        self._frame_bands = self._frame.reshape(bands, -1)
        self.observation = np.zeros((height, width, STACK_SIZE), np.uint8)
        # A pixel's four bytes as one word, so that one shift drops the oldest frame.
        self._words = self.observation.view("<u4")
        self._newest = self.observation[..., -1]

    def fill(self, screen: np.ndarray) -> np.ndarray:
        """Returns the observation with `screen` in all four places."""
        self._shrink(screen)
        self.observation[...] = self._frame[..., None]
        return self.observation

    def push(self, screen: np.ndarray) -> np.ndarray:
        """Returns the observation with `screen` as its newest frame."""
        self._shrink(screen)
        self._words >>= 8
        self._newest[...] = self._frame
        return self.observation

    def _shrink(self, screen: np.ndarray) -> None:
        bands = screen.reshape(self._screen_bands.shape)
        changed = (bands != self._screen_bands).any(axis=1).nonzero()[0]
        if count := len(changed):
            self._screen_bands[...] = bands
            self._frame_bands[changed] = self._cv2.resize(
                bands.take(changed, axis=0).reshape(-1, self._screen_width),
                (self._width, count * self._rows_per_band),
                interpolation=self._cv2.INTER_AREA,
            ).reshape(count, -1)


def _count_bands(screen_shape: tuple[int, int], height: int, width: int) -> int:
    """Returns how many bands of rows can be shrunk apart with no change to any pixel."""
    screen_height, screen_width = screen_shape
    bands = math.gcd(screen_height, height)
    # Enlarging blends across bands, and a ratio that a float cannot hold exactly gives each band
    # slightly different weights.
    shrinks = height <= screen_height and width <= screen_width
    ratio_is_exact = (height // bands).bit_count() == 1
    return bands if shrinks and ratio_is_exact else 1
