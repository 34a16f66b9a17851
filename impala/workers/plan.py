"""Which row plays which levels, and with which seeds."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

ANY_LEVEL = -1  # As a level id, it lets each episode draw its own level.

_LONGEST_STAY, _STAY_AS_A_SHARE = 2000, 0.02  # In steps, and of those that a row has played.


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
    """Spreads the rows evenly over the levels. A `LevelBalancer` or a teacher then moves them."""
    is_short = num_rows < num_levels
    levels = (row * num_levels // num_rows if is_short else row for row in range(num_rows))
    return [RowPlan(row, (level % num_levels,), True, row) for row, level in enumerate(levels)]


class LevelBalancer:
    """Moves rows between levels, at the ends of episodes, so that each level gets as many steps.

    Args:
        steps: What each level has had so far.

    Attributes:
        next_levels: [rows], the level of each row's next episode. A worker starts that episode
            before the trainer hears that the last has ended, so it is chosen one episode ahead.
    """

    def __init__(self, first_levels: Sequence[int], steps: Sequence[int]) -> None:
        self.next_levels = np.array(first_levels, np.int32)
        self._levels = self.next_levels.copy()
        self._ended_steps = np.array(steps, float)  # By level.
        self._lengths = np.zeros(len(steps))  # Of each level's recent episodes; 0 before the first.
        self._steps_in_progress = np.zeros(len(first_levels))

    def count_step(self, rows: np.ndarray) -> None:
        self._steps_in_progress[rows] += 1

    def end_episode(self, row: int, level: int, length: int) -> None:
        count, lengths = len(self._lengths), self._lengths
        self._ended_steps[level] += length
        lengths[level] += (length - lengths[level]) / (4 if lengths[level] else 1)
        own = self._levels[row] = self.next_levels[row]
        self._steps_in_progress[row] = 0
        steps = self._ended_steps + np.bincount(self._levels, self._steps_in_progress, count)
        rows = np.bincount(self.next_levels, minlength=count)
        if rows[own] == 1 and len(self._levels) >= 2 * count:
            return  # There are enough for every level to be in play at all times.
        # A move builds a new environment, so a row is to stay for a while, and for a whole episode.
        stay = min(_LONGEST_STAY, _STAY_AS_A_SHARE * steps.sum() / len(self._levels))
        stays = np.maximum(lengths, max(stay, lengths[own]))
        # How far this level would still lead each other one, after that stay without this row.
        leads = steps[own] - steps + stays * (rows[own] - 1 - rows)
        # A level that has yet to end an episode may be stuck, and would then hold every row.
        leads[(lengths == 0) & (rows > 0)] = 0
        # Each level is tried as soon as can be, so that one that cannot run fails early.
        untried = (steps == 0) & (rows == 0) & (np.bincount(self._levels, minlength=count) == 0)
        leads[untried] = np.inf
        # Ties go to the following level, so that the groups of a fleet do not all pick the same.
        neediest = (own + np.argmax(np.roll(leads - stays, -own))) % count
        if leads[neediest] > stays[neediest]:
            self.next_levels[row] = neediest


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

    def for_episode(self, row: int, number: int) -> int:
        """No restart of a worker changes it."""
        # `_mix` takes as long as several steps of a cheap level.
        key = ",".join(map(str, (self.seed, self.resumes, row, number, *map(int, self.evaluation))))
        mixed = int.from_bytes(hashlib.blake2b(key.encode(), digest_size=4).digest())
        return 2 * (mixed >> 2) + self.is_test

    def _mix(self, *numbers: int) -> int:
        entropy = [self.seed, self.resumes, *numbers]
        return int(np.random.SeedSequence(entropy, spawn_key=self.evaluation).generate_state(1)[0])
