"""Joins the unrolls of many groups into one policy's batches. No TensorFlow."""

from collections.abc import Iterator

import numpy as np
import tree

from impala.trajectory import Trajectory


class Batcher:
    def __init__(self, batch_size: int, max_lag: int) -> None:
        self.dropped = 0
        self._size, self._max_lag = batch_size, max_lag
        self._pieces: list[Trajectory] = []

    def add(self, unrolls: Trajectory, updates: int) -> Iterator[Trajectory]:
        """Drops the unrolls whose weights are, on average, too many `updates` behind."""
        is_fresh = updates - unrolls.decisions.version.mean(0) <= self._max_lag
        self.dropped += int(np.count_nonzero(~is_fresh))
        unrolls = unrolls if is_fresh.all() else _columns(unrolls, is_fresh)
        while _width(unrolls):
            room = self._size - sum(map(_width, self._pieces))
            self._pieces.append(_columns(unrolls, slice(room)))
            if _width(unrolls) >= room:
                pieces, self._pieces = self._pieces, []
                yield _join(pieces)
            unrolls = _columns(unrolls, slice(room, None))


def _width(unrolls: Trajectory) -> int:
    return unrolls.steps.valid.shape[1]


def _columns(unrolls: Trajectory, which: slice | np.ndarray) -> Trajectory:
    state = tree.map_structure(lambda part: part[which], unrolls.initial_state)
    return Trajectory(state, *tree.map_structure(lambda part: part[:, which], unrolls[1:]))


def _join(pieces: list[Trajectory]) -> Trajectory:
    if len(pieces) == 1:
        return pieces[0]
    state = tree.map_structure(lambda *parts: np.concatenate(parts), *(p[0] for p in pieces))
    rest = tree.map_structure(lambda *parts: np.concatenate(parts, 1), *(p[1:] for p in pieces))
    return Trajectory(state, *rest)
