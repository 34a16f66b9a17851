"""The arrays in which a worker shows one policy's rows."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tree

from impala.environments.spaces import Spaces, array_specs
from impala.packing import Packing
from impala.py_process.specs import ArraySpec
from impala.spaces import choice_counts
from impala.trajectory import Array, Nest, Step


class RowStatus(enum.IntEnum):
    IDLE = 0  # The row shows nothing to learn from.
    CONTINUES = 1
    STARTS = 2  # The row has no past: any partial unroll of it is to be dropped.
    RESTS = 3  # It shows no step, and may not for long: its partial unroll is to be trained on.


class Shown(NamedTuple):
    status: Array  # int8, a `RowStatus`
    step: Step
    player: Array = ()  # In a game, int8: who is to decide, as `games.seating` numbers them
    row: Array = ()  # With a pool, int32: which of its rows this is


class Layout(NamedTuple):
    """One policy's rows in each worker."""

    spaces: Spaces
    environments: int
    rows_in_a_game: int = 0  # 0 if the level has one player.
    pool: int = 0  # If set, so many rows take turns to be shown in the places of `rows`.

    @property
    def rows(self) -> int:
        return self.environments * (self.rows_in_a_game or 1)

    def packing(self) -> Packing:
        spaces = self.spaces
        mask_width = sum(choice_counts(spaces.action)) if spaces.has_action_mask else 0
        flag, number, small = (ArraySpec([], dtype) for dtype in (bool, np.float32, np.int8))
        step = Step(
            observation=array_specs(spaces.observation),
            last_action=array_specs(spaces.action),
            reward=number,
            first=flag,
            terminated=flag,
            truncated=flag,
            valid=flag,
            action_mask=ArraySpec([mask_width], bool),
            level=ArraySpec([], np.int32),
            bonus=number if self.rows_in_a_game else (),
        )
        player = small if self.rows_in_a_game or self.pool else ()
        return Packing(Shown(small, step, player, step.level if self.pool else ()))

    def bytes_in_a_row(self) -> int:
        return sum(array.nbytes for array in tree.flatten(self.packing().allocate(1)))


class Sheet:
    """The fields of `Shown` are views of `packed`, which is what the trainer receives."""

    def __init__(self, layout: Layout) -> None:
        packing = layout.packing()
        self.rows_in_a_game = layout.rows_in_a_game
        self.packed = packing.allocate(layout.rows)
        self.status, self.step, self.player, self.row = packing.views(self.packed)
        self.last_actions = tree.flatten(self.step.last_action)

    def by_row(self, actions: Sequence[np.ndarray]) -> Nest:
        """Turns an array for each part of the action space into an action for each row."""
        if isinstance(nest := self.step.last_action, np.ndarray):
            return actions[0]
        return [tree.unflatten_as(nest, parts) for parts in zip(*actions, strict=True)]
