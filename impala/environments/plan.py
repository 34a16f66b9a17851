"""Which row plays which levels, and with which seeds."""

import math
from typing import NamedTuple

import numpy as np

ANY_LEVEL = -1  # As a teacher's order, it lets each row draw its own.


class RowPlan(NamedTuple):
    """One row's levels, an episode each, in order."""

    row: int
    levels: tuple[int, ...]
    repeats: bool  # If false, the row falls idle after the last one.
    start: int = 0  # Counts on with the episodes, and says which side of a game the learner takes.

    def level(self, episodes_done: int) -> int | None:
        if self.repeats or episodes_done < len(self.levels):
            return self.levels[episodes_done % len(self.levels)]
        return None


def training_plans(num_rows: int, num_levels: int) -> list[RowPlan]:
    """Deals levels to rows in turn. With fewer rows than levels, each row rotates through all."""
    if num_rows >= num_levels:
        return [RowPlan(row, (row % num_levels,), True, row) for row in range(num_rows)]
    # Rows start evenly spread, and every level gets the same number of episodes.
    starts = (row * num_levels // num_rows for row in range(num_rows))
    return [
        RowPlan(row, (*range(start, num_levels), *range(start)), True)
        for row, start in enumerate(starts)
    ]


def evaluation_plans(num_rows: int, num_levels: int, episodes_each: int) -> list[RowPlan]:
    """Fixes each row's episodes beforehand; taking the first to finish would favour short ones."""
    episodes = np.repeat(np.arange(num_levels), episodes_each)
    shares = np.array_split(np.arange(len(episodes)), min(num_rows, len(episodes)))
    return [
        RowPlan(row, tuple(episodes[share].tolist()), False, int(share[0]))
        for row, share in enumerate(shares)
    ]


def split_among_workers(plans: list[RowPlan], num_workers: int) -> list[list[RowPlan]]:
    """Gives each worker the same number of rows, except that the last may have fewer."""
    size = math.ceil(len(plans) / num_workers)
    return [plans[start : start + size] for start in range(0, len(plans), size)]


class Seeds(NamedTuple):
    """Derives environment seeds. Training's are even and testing's odd, so they never meet."""

    seed: int
    resumes: int
    is_test: bool
    worker_restarts: int = 0
    # Sets each evaluation within a run apart from the others, and from test mode.
    evaluation: tuple[int, ...] = ()

    def for_sampling(self) -> int:
        return self._mix(self.is_test)

    def for_row(self, row: int, builds: int) -> int:
        return 2 * (self._mix(self.worker_restarts, row, builds) >> 2) + self.is_test

    def _mix(self, *numbers: int) -> int:
        entropy = [self.seed, self.resumes, *numbers]
        return int(np.random.SeedSequence(entropy, spawn_key=self.evaluation).generate_state(1)[0])
