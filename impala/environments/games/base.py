"""What every game of several players provides. Nothing here imports TensorFlow."""

import abc
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import gymnasium
import numpy as np

from impala.environments.games import scripts
from impala.specs.spaces import Spaces
from impala.specs.trajectory import Nest


class Turn(NamedTuple):
    """What a seat is told when it is to move, and once more when it leaves."""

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
    """One game. Any number of seats may be to move at once, so turn-based games fit too.

    Attributes:
        seats: Their names. Elsewhere a seat is an index into these.
        sides: The groups of seats that a learner can take.
        leaving_settles: Whether a side knows how it did as soon as it has left.
    """

    seats: Sequence[str]
    sides: Sequence[Sequence[int]]
    leaving_settles = False

    @abc.abstractmethod
    def spaces(self) -> list[Spaces]:
        """Returns each seat's. It may reset and move."""

    @functools.cached_property
    def observation_spaces(self) -> list[gymnasium.Space]:
        """Each seat's. A game whose `spaces` has to play overrides this."""
        return [own.observation for own in self.spaces()]

    @abc.abstractmethod
    def reset(self) -> Turns:
        """Starts a game, with the next seed in the sequence that the constructor's began."""

    @abc.abstractmethod
    def advance(self, actions: Mapping[int, Nest]) -> Turns:
        """Takes an action for each seat that is to move. The game is over when none is."""

    def waiting(self) -> Turns:
        """Returns what the seats would be told that are in the game but not to move."""
        return {}

    @abc.abstractmethod
    def picture(self) -> np.ndarray:
        """Returns [height, width, 3] RGB bytes."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def script(self, name: str, seat: int, spaces: Spaces, random: np.random.Generator) -> Script:
        act = scripts.common_script(name, spaces.action, random)
        return lambda turn: act(turn.observation, turn.action_mask)


def role_of(seat: str) -> str:
    """PettingZoo numbers the players of a role: adversary_0, adversary_1, agent_0."""
    return re.sub(r"[_ -]?\d+$", "", seat) or "player"
