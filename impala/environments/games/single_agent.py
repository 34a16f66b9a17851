"""A game as an ordinary environment: the caller has one seat, and a script plays the others."""

import copy
import itertools

import numpy as np

from impala.environments.base import CheckedEnvironment, EnvMaker, Info
from impala.environments.games.base import Turn, Turns
from impala.specs.trajectory import Nest


class SingleAgentView(CheckedEnvironment):
    """A game as a single-agent environment, in which scripts play the other seats.

    From game to game, the agent rotates among the seats whose spaces equal the first seat's.
    """

    def __init__(self, maker: EnvMaker, opponent: str, seed: int) -> None:
        self._game, self._opponent = maker.build(seed), opponent
        self._random = np.random.default_rng(seed)
        self._spaces = spaces = self._game.spaces()
        self.observation_space, self.action_space, _ = spaces[0]
        self._seats = itertools.cycle(i for i, own in enumerate(spaces) if own == spaces[0])
        self._game.script(opponent, 0, spaces[0], self._random)  # Refuses an unknown one now.

    def uses_action_masks(self) -> bool:
        return self._spaces[0].has_action_mask

    def reset(self) -> tuple[Nest, Info]:
        while True:
            self._seat = next(self._seats)
            self._scripts = {
                seat: self._game.script(self._opponent, seat, spaces, self._random)
                for seat, spaces in enumerate(self._spaces)
                if seat != self._seat
            }
            turn = self._own_turn(self._game.reset())
            if not (turn.terminated or turn.truncated):
                return turn.observation, _info(turn)

    def advance(self, action: Nest) -> tuple[Nest, float, bool, bool, Info]:
        turn = self._own_turn(self._game.advance({**self._moves, self._seat: action}))
        return turn.observation, turn.reward, turn.terminated, turn.truncated, _info(turn)

    def picture(self) -> np.ndarray:
        return self._game.picture()

    def close(self) -> None:
        self._game.close()

    def _own_turn(self, turns: Turns) -> Turn:
        while True:
            self._moves = {
                seat: self._scripts[seat](turn)
                for seat, turn in turns.items()
                if seat != self._seat and not (turn.terminated or turn.truncated)
            }
            if self._seat in turns or not self._moves:
                # A game may draw each observation over the last.
                return copy.deepcopy(turns.get(self._seat, Turn(None, terminated=True)))
            turns = self._game.advance(self._moves)


def _info(turn: Turn) -> Info:
    return {} if turn.action_mask is None else {"action_mask": turn.action_mask}
