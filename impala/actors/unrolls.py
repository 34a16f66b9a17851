"""Collects each row's steps into unrolls, and finished unrolls into batches."""

import collections
from collections.abc import Sequence

import numpy as np

Arrays = list[np.ndarray]


class UnrollBuffer:
    """Every row has its own cursor, so rows may advance at different times.

    It works on flat lists of arrays: `fields` make up a step, and `state` is the recurrent state
    from before that step was read. Both are described by one example, without a leading axis.
    """

    def __init__(
        self,
        fields: Arrays,
        state: Arrays,
        num_rows: int,
        unroll_length: int,
        batch_size: int,
        staggers: bool = True,
    ) -> None:
        # Each is (state [B, ...], fields [T + 1, B, ...]).
        self.batches: collections.deque[tuple[Arrays, Arrays]] = collections.deque()
        self._examples = state, fields
        self._last = unroll_length
        self._batch_size = batch_size
        # Rows in step would finish many batches at once, and then all wait for the learner. So each
        # batch's worth of rows skips a few first steps, while its cursor is below zero.
        groups = -(-num_rows // batch_size)
        self._first_cursors = -(np.arange(num_rows) // batch_size * unroll_length // groups)
        self._first_cursors *= staggers
        self._cursors = self._first_cursors.copy()
        self._state, self._fields = self.allocate(num_rows)
        self._batch = self.allocate(batch_size)
        self._filled = 0

    def restart(self, rows: np.ndarray) -> None:
        """Drops these rows' partial unrolls."""
        self._cursors[rows] = self._first_cursors[rows]

    def add(
        self, rows: np.ndarray, fields: Sequence[np.ndarray], state: Sequence[np.ndarray]
    ) -> None:
        """Appends one step to each of `rows`. Every array has a leading axis of that length."""
        cursors = self._cursors[rows]
        places = np.maximum(cursors, 0)
        for stored, values in zip(self._fields, fields, strict=True):
            stored[places, rows] = values
        full = cursors == self._last
        if np.count_nonzero(full):
            finished = rows[full]
            self._add_to_batches(finished)
            # An unroll's last step is also the next one's first.
            for stored in self._fields:
                stored[0, finished] = stored[-1, finished]
            cursors[full] = 0
        if state and (begins := cursors == 0).any():
            for stored, values in zip(self._state, state, strict=True):
                stored[rows[begins]] = values[begins]
        self._cursors[rows] = cursors + 1

    def flush(self, rows: np.ndarray, valid: int, first: int) -> None:
        """Adds these rows' partial unrolls to the batch, padded with steps that are not valid.

        A row may go on afterwards, and what it has given is then not valid a second time. When no
        row has more to give, the batch is padded too. `valid` and `first` are columns of field 0.
        """
        flags = self._fields[0][:, :, valid]
        flags[np.arange(self._last + 1)[:, None] >= self._cursors] = False
        for row in rows[flags[1:, rows].any(0)].tolist():
            cursor = self._cursors[row]
            for stored in self._fields:
                stored[cursor:, row] = stored[cursor - 1, row]
            self._fields[0][cursor:, row, [valid, first]] = False
            self._add_to_batches(np.array([row]))
            flags[:, row] = False
        if self._filled and not flags[1:].any():
            state, fields = self._batch
            for part in (*state, *(part.swapaxes(0, 1) for part in fields)):
                part[self._filled :] = part[0]
            fields[0][:, self._filled :, [valid, first]] = False
            self._finish_batch()

    def _finish_batch(self) -> None:
        self.batches.append(self._batch)
        self._batch, self._filled = self.allocate(self._batch_size), 0

    def _add_to_batches(self, rows: np.ndarray) -> None:
        while len(rows):
            room = self._batch_size - self._filled
            taken, rows = rows[:room], rows[room:]
            places = slice(self._filled, self._filled + len(taken))
            # Rows usually finish side by side, and a slice saves a copy.
            source = slice(taken[0], taken[-1] + 1) if (np.diff(taken) == 1).all() else taken
            state, fields = self._batch
            for target, stored in zip(state, self._state, strict=True):
                target[places] = stored[source]
            for target, stored in zip(fields, self._fields, strict=True):
                target[:, places] = stored[:, source]
            self._filled = places.stop
            if self._filled == self._batch_size:
                self._finish_batch()

    def allocate(self, size: int) -> tuple[Arrays, Arrays]:
        state, fields = self._examples
        return (
            [np.empty((size, *part.shape), part.dtype) for part in state],
            [np.empty((self._last + 1, size, *part.shape), part.dtype) for part in fields],
        )
