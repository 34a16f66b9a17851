"""The interface of a game of several players. Nothing here imports TensorFlow.

A seat is one player's position in a game, which PettingZoo calls an agent. A side is a team of
seats. A script is a player with fixed rules, such as one that moves at random.
"""

import abc
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import gymnasium
import numpy as np

from impala.environments.base import PICTURES_PER_SECOND
from impala.environments.games import scripts
from impala.specs.spaces import Spaces
from impala.specs.trajectory import Nest


class Turn(NamedTuple):
    """What one player receives when it must move, and once more when its game ends."""

    observation: Nest  # May be None when it leaves.
    reward: float = 0.0  # Raw, since its last turn.
    terminated: bool = False
    truncated: bool = False
    action_mask: Nest = None
    bonus: float = 0.0  # Reward shaping.

    @property
    def has_left(self) -> bool:
        return self.terminated or self.truncated


Turns = dict[int, Turn]  # By seat.
Script = Callable[[Turn], Nest]  # Plays one seat for one game.


class MultiAgentEnv(abc.ABC):
    """A game of several players, who may move at the same time or in turns.

    Attributes:
        seats: The players' names. Elsewhere a seat is an index into these.
        sides: The teams, as lists of seats. A learning policy plays all the seats of a side.
        leaving_settles: Whether a side's result is final as soon as its players are out, even if
            others play on.
    """

    seats: Sequence[str]
    sides: Sequence[Sequence[int]]
    leaving_settles = False
    steps_per_second: float = PICTURES_PER_SECOND  # When a person watches it live.
    adapted: object = None  # The PettingZoo game behind it, if there is one.

    @abc.abstractmethod
    def spaces(self) -> list[Spaces]:
        """Returns each seat's spaces. It may reset the game and make moves to find them."""

    @functools.cached_property
    def observation_spaces(self) -> list[gymnasium.Space]:
        """Each seat's observation space. Override this if `spaces` has to play the game."""
        return [own.observation for own in self.spaces()]

    @abc.abstractmethod
    def reset(self) -> Turns:
        """Starts a game, with the next seed in the sequence that the constructor's began."""

    @abc.abstractmethod
    def advance(self, actions: Mapping[int, Nest]) -> Turns:
        """Takes an action for each seat that is to move. The game is over when none is."""

    def waiting(self) -> Turns:
        """Returns the current `Turn` of each seat that is still in the game but not to move."""
        return {}

    @abc.abstractmethod
    def picture(self) -> np.ndarray:
        """Returns [height, width, 3] RGB bytes."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def script(self, name: str, seat: int, spaces: Spaces, random: np.random.Generator) -> Script:
        """Returns the scripted player called `name`, to play `seat` for one game."""
        act = scripts.common_script(name, spaces.action, random)
        return lambda turn: act(turn.observation, turn.action_mask)


def role_of(seat: str) -> str:
    """Returns a seat's name without its number: adversary for PettingZoo's adversary_0."""
    return re.sub(r"[_ -]?\d+$", "", seat) or "player"
