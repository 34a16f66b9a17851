"""Repeated rock-paper-scissors, in which both seats see the latest joint moves in seat order."""

from collections.abc import Mapping

import numpy as np
from gymnasium.spaces import Box, Discrete

from impala.environments.games.base import Turn, Turns
from impala.errors import UserError
from impala.specs.spaces import Spaces

_PAIRS = 9  # A tenth code stands for a round that has not been played.


class RockPaperScissors:
    """The actions are rock, paper and scissors. A round pays 1, 0 or -1."""

    def __init__(self, max_repetitions: int = 10, stacked_observations: int = 3) -> None:
        if max_repetitions < 1 or stacked_observations < 1:
            raise UserError("max_repetitions and stacked_observations must be at least 1.")
        self.seats = ["player_0", "player_1"]
        self.state_count = sum(_PAIRS**played for played in range(stacked_observations + 1))
        self._rounds, self._shown = max_repetitions, stacked_observations
        self._history: list[int] = []

    def spaces(self) -> list[Spaces]:
        return [Spaces(Box(0, 1, (self._shown * (_PAIRS + 1),)), Discrete(3), False)] * 2

    def reset(self) -> Turns:
        self._history = []
        return self._turns(0)

    def advance(self, actions: Mapping[int, int]) -> Turns:
        self._history.append(3 * actions[0] + actions[1])
        return self._turns((0, 1, -1)[(actions[0] - actions[1]) % 3])

    def _turns(self, reward: int) -> Turns:
        codes = ([_PAIRS] * self._shown + self._history)[-self._shown :]
        observation = np.eye(_PAIRS + 1, dtype=np.float32)[codes].ravel()
        over = len(self._history) >= self._rounds
        payoffs = enumerate((reward, -reward))
        return {seat: Turn(observation, float(own), over, False, None) for seat, own in payoffs}


def number_state(observation: np.ndarray) -> int:
    """Returns an observation's row in a Q table. Saved agents name this function."""
    number = 0
    for code in np.reshape(observation, (-1, _PAIRS + 1)).argmax(1).tolist():
        number = number if code == _PAIRS else _PAIRS * number + code + 1
    return number
