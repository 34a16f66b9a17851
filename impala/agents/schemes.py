"""Self-play schemes: whom the learner meets, and when it joins the menagerie of its past selves."""

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

from impala.agents.hook import AgentHook
from impala.agents.stand_ins import OpponentCache
from impala.agents.stored import same_arrays
from impala.agents.task import Episode, Task
from impala.environments.level_checks import require_extra
from impala.errors import UserError
from impala.multiagent.schemes import delta_chances, nash_mixture

Menagerie = list[AgentHook]


class NaiveSelfPlay:
    """Meets a copy of the present agent. The class serves as well as an instance."""

    name = "NaiveSP"

    def opponent_sampling_distribution(self, menagerie: Menagerie, agent: Any) -> list[AgentHook]:
        return [AgentHook.frozen(agent)]

    def curator(
        self, menagerie: Menagerie, agent: Any, episode: Episode, seat: int, save_path: str
    ) -> Menagerie:
        """Returns the menagerie after an episode that the agent played from `seat`."""
        if not self._archives(menagerie, agent, episode, seat):
            return menagerie
        return [*menagerie, AgentHook.frozen(agent, save_path)]

    def _archives(self, menagerie: Menagerie, agent: Any, episode: Episode, seat: int) -> bool:
        return False


class DeltaDistributionalSelfPlay(NaiveSelfPlay):
    """Skips the oldest share `delta` of the menagerie, and draws from the rest and the agent.

    Args:
        distribution: Picks one of a list of indices, like `np.random.choice`.
        save_every_n_episodes: Archives at this interval, and not whenever the weights change.
    """

    _favours_the_latest = False

    def __init__(
        self,
        delta: float = 0.0,
        distribution: Callable[..., Any] = np.random.choice,
        save_every_n_episodes: int | None = None,
    ) -> None:
        if not 0 <= delta <= 1:
            raise UserError(f"delta must lie in [0, 1], not {delta}.")
        self.name = f"d={delta:g}{'Limit' if self._favours_the_latest else ''}SP"
        self.delta, self.distribution = delta, distribution
        self.save_every_n_episodes = save_every_n_episodes
        self._episodes = 0

    def opponent_sampling_distribution(self, menagerie: Menagerie, agent: Any) -> list[AgentHook]:
        chances = delta_chances(len(menagerie), self.delta, self._favours_the_latest)
        indices = chances.nonzero()[0].tolist()
        weights = {"p": chances[indices]} if self._favours_the_latest else {}
        index = self.distribution(indices, **weights)
        return [menagerie[index] if index < len(menagerie) else AgentHook.frozen(agent)]

    def _archives(self, menagerie: Menagerie, agent: Any, episode: Episode, seat: int) -> bool:
        self._episodes += 1
        if self.save_every_n_episodes:
            return self._episodes % self.save_every_n_episodes == 0
        latest = menagerie[-1].data().arrays if menagerie else None
        return latest is None or not same_arrays(latest, agent.frozen_data().arrays)


class DeltaLimitDistributionalSelfPlay(DeltaDistributionalSelfPlay):
    """Weighs the `i`-th of `n` candidates by 1 / (n - i)². `distribution` gets those as `p`."""

    _favours_the_latest = True


class PSRONashResponse(NaiveSelfPlay):
    """Meets the Nash mixture of the menagerie, and joins it on winning enough recent games.

    Attributes:
        meta_game: The share of points that each archived agent takes from each other.
        meta_game_solution: The mixture.
    """

    name = "PSRO"

    def __init__(
        self,
        task: Task,
        threshold_best_response: float = 0.7,
        benchmarking_episodes: int = 10,
        match_outcome_rolling_window_size: int = 10,
    ) -> None:
        require_extra("pettingzoo", "scipy")
        if task.num_agents != 2:
            raise UserError(f"PSRO takes games of two players; {task.name} has {task.num_agents}.")
        self.task, self._threshold = task, threshold_best_response
        self._games = benchmarking_episodes
        self._wins: collections.deque = collections.deque(maxlen=match_outcome_rolling_window_size)
        self.meta_game, self.meta_game_solution = np.zeros((0, 0)), np.zeros(0)
        self._members: Menagerie = []  # Those of the meta-game.
        self._stand_ins = OpponentCache()

    def opponent_sampling_distribution(self, menagerie: Menagerie, agent: Any) -> list[AgentHook]:
        if not menagerie:
            return [AgentHook.frozen(agent)]
        self._extend_meta_game(menagerie)
        return [menagerie[np.random.choice(len(menagerie), p=self.meta_game_solution)]]

    def _archives(self, menagerie: Menagerie, agent: Any, episode: Episode, seat: int) -> bool:
        self._wins.append(episode.winner == seat)
        is_full = len(self._wins) == self._wins.maxlen
        if joins := not menagerie or (is_full and np.mean(self._wins) >= self._threshold):
            self._wins.clear()
        return bool(joins)

    def _extend_meta_game(self, menagerie: Menagerie) -> None:
        if menagerie[: len(self._members)] != self._members:  # It is another run's menagerie.
            self.meta_game = np.zeros((0, 0))
        self._members = list(menagerie)
        for new in range(len(self.meta_game), len(menagerie)):
            self.meta_game = np.pad(self.meta_game, (0, 1), constant_values=0.5)
            for old in range(new):
                share = self._share_of_points(menagerie[new], menagerie[old])
                self.meta_game[new, old], self.meta_game[old, new] = share, 1 - share
            self.meta_game_solution = nash_mixture(self.meta_game)

    def _share_of_points(self, one: AgentHook, other: AgentHook) -> float:
        pair, total = [self._stand_ins.playing(one, 0), self._stand_ins.playing(other, 1)], 0.0
        for game in range(self._games):
            seat = game % 2
            winner = self.task.run_episode(pair[::-1] if seat else pair).winner
            total += 0.5 if winner is None else winner == seat
        return total / self._games
