"""The record of each row's episode in progress, in memory that outlives its worker.

A worker's step must be one that can be taken again. So the worker never changes what describes the
last step that the trainer received: it appends to the logs, and has two sides for all else.
"""

import math
from collections.abc import Mapping

import numpy as np

from impala.py_process import ArraySpec
from impala.py_process.exchange import SharedArrays
from impala.specs.spaces import parts_of
from impala.workers.step_buffer import RowLayout

_MOST_STEPS, _MOST_ACTION_BYTES = 30_000, 2**21  # In an episode. Atari's longest has 27,000 steps.

EPISODE = np.dtype(
    [
        ("number", np.int64),  # Of the episodes that the row has begun.
        ("seed", np.int64),
        ("is_recorded", np.int64),
        ("calls", np.int64),  # Those of the environment's methods that preceded the reset.
        ("length", np.int64),
        ("return", np.float64),
        ("stagger_at", np.int64),  # As in `SerialHost`.
        ("checksum", np.uint64),  # Of the last observation.
    ]
)


class Journal:
    """Workers that inherit `memory` share it with the trainer.

    Attributes:
        limit: The most steps of an episode that it holds.
    """

    def __init__(self, layout: RowLayout, workers: int) -> None:
        actions = [part.space for part in parts_of(layout.spaces.action)]
        action_bytes = sum(math.prod(space.shape) * space.dtype.itemsize for space in actions)
        self.limit = min(_MOST_STEPS, _MOST_ACTION_BYTES // action_bytes)
        sides = workers, 2, layout.rows
        steps = workers, layout.rows, self.limit + 1  # The last takes those past the limit.
        self.memory = SharedArrays(
            [
                ArraySpec([workers], np.int64),
                ArraySpec([*sides, EPISODE.itemsize], np.uint8),
                ArraySpec([*sides, layout.packing().size], np.uint8),
                ArraySpec(steps, np.uint64),
                ArraySpec(steps, np.int32),
                *(ArraySpec([*steps, *space.shape], space.dtype) for space in actions),
            ]
        )

    @property
    def received(self) -> np.ndarray:
        """[workers], the steps that the trainer has taken from each. Only it counts them."""
        return self.memory.arrays[0]

    @property
    def logs(self) -> list[np.ndarray]:
        """[workers, rows, step, ...] each: checksums, counts of calls, and the actions' parts."""
        return self.memory.arrays[3:]

    def last(self, workers: int | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows' `EPISODE`s and records after the last step that was received."""
        received, episodes, records, *_ = self.memory.arrays
        side = workers, received[workers] % 2
        return episodes[side].view(EPISODE)[..., 0], records[side]

    def write_next(self, worker: int, episodes: np.ndarray, records: np.ndarray) -> None:
        """Takes both as bytes. They become the `last` once the trainer has received the step."""
        received, all_episodes, all_records, *_ = self.memory.arrays
        side = worker, 1 - received.item(worker) % 2
        all_episodes[side], all_records[side] = episodes, records

    def state(self) -> dict[str, np.ndarray]:
        episodes, records = self.last(np.arange(len(self.received)))
        used = self._used(episodes)
        logs = {f"log_{index}": log[used] for index, log in enumerate(self.logs)}
        return {"received": self.received.copy(), "episodes": episodes, "records": records, **logs}

    def fits(self, state: Mapping[str, np.ndarray]) -> bool:
        records = self.memory.arrays[2][:, 0]
        return state["records"].shape == records.shape and state["episodes"].dtype == EPISODE

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        received, episodes, records, *_ = self.memory.arrays
        received[:], records[:] = state["received"], state["records"][:, None]
        episodes.view(EPISODE)[..., 0] = state["episodes"][:, None]
        used = self._used(state["episodes"])
        for index, log in enumerate(self.logs):
            log[used] = state[f"log_{index}"]

    def _used(self, episodes: np.ndarray) -> tuple[np.ndarray, ...]:
        lengths = episodes["length"] * episodes["is_recorded"] * (episodes["length"] <= self.limit)
        return np.nonzero(np.arange(lengths.max()) < lengths[..., None])
