"""Trains an agent against frozen copies of itself.

The archive of those copies is called the menagerie, as in the Regym library. A scheme decides
which copy is the next opponent, and when the agent is added to the archive.
"""

import collections
import contextlib
import fcntl
import itertools
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from impala.agents.stored import AgentData, AgentHook, FilePath, as_file_name, numbered, same_arrays
from impala.agents.task import Task, TaskEpisode
from impala.environments.level_checks import require_extra
from impala.errors import UserError
from impala.multiagent.schemes import delta_chances, nash_mixture

Menagerie = list[AgentHook]
logger = logging.getLogger("impala")


class OpponentCache:
    """Reuses opponents' networks: loading other weights is much faster than building an agent."""

    def __init__(self, random: np.random.Generator | None = None) -> None:
        self._random = random or np.random.default_rng(0)
        self._agents: dict[tuple[int, str], Any] = {}

    def agent_for(self, hook: AgentHook, slot: int = 0) -> Any:
        """Returns an agent with the hook's weights, valid until the next call with this `slot`."""
        data = hook.data()
        key = slot, json.dumps([data.kind, data.settings], sort_keys=True)
        if key in self._agents:
            self._agents[key].restore(data)
        else:
            # With the original's random state, the copy would mirror its every move.
            own = dict(np.random.default_rng(self._random.integers(2**63)).bit_generator.state)
            self._agents[key] = data._replace(random=own).build()
            self._agents[key].training = False
        return self._agents[key]


class NaiveSelfPlay:
    """The opponent is a copy of the current agent. Pass the class or an instance."""

    name = "NaiveSP"

    def opponent_sampling_distribution(self, menagerie: Menagerie, agent: Any) -> list[AgentHook]:
        return [AgentHook.frozen(agent)]

    def curator(
        self, menagerie: Menagerie, agent: Any, episode: TaskEpisode, seat: int, save_path: str
    ) -> Menagerie:
        """Returns the menagerie, with the agent added if the scheme archives it now."""
        if not self._archives(menagerie, agent, episode, seat):
            return menagerie
        return [*menagerie, AgentHook.frozen(agent, save_path)]

    def _archives(self, menagerie: Menagerie, agent: Any, episode: TaskEpisode, seat: int) -> bool:
        return False


class DeltaDistributionalSelfPlay(NaiveSelfPlay):
    """Draws the current agent or an archived copy, leaving out the oldest fraction `delta`.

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
        probabilities = delta_chances(len(menagerie), self.delta, self._favours_the_latest)
        indices = probabilities.nonzero()[0].tolist()
        weights = {"p": probabilities[indices]} if self._favours_the_latest else {}
        index = self.distribution(indices, **weights)
        return [menagerie[index] if index < len(menagerie) else AgentHook.frozen(agent)]

    def _archives(self, menagerie: Menagerie, agent: Any, episode: TaskEpisode, seat: int) -> bool:
        self._episodes += 1
        if self.save_every_n_episodes:
            return self._episodes % self.save_every_n_episodes == 0
        latest = menagerie[-1].data().arrays if menagerie else None
        return latest is None or not same_arrays(latest, agent.frozen_data().arrays)


class DeltaLimitDistributionalSelfPlay(DeltaDistributionalSelfPlay):
    """Weighs the `i`-th of `n` candidates by 1 / (n - i)². `distribution` gets those as `p`."""

    _favours_the_latest = True


class PSRONashResponse(NaiveSelfPlay):
    """Draws from the archive's Nash mixture, and archives the agent when it wins often enough.

    Attributes:
        meta_game: The win rate of each archived agent against each other. A draw counts half.
        meta_game_solution: The probability of each archived agent in the Nash mixture.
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
        self._evaluated: Menagerie = []  # The agents that `meta_game` covers.
        self._opponent_cache = OpponentCache()

    def opponent_sampling_distribution(self, menagerie: Menagerie, agent: Any) -> list[AgentHook]:
        if not menagerie:
            return [AgentHook.frozen(agent)]
        self._extend_meta_game(menagerie)
        return [menagerie[np.random.choice(len(menagerie), p=self.meta_game_solution)]]

    def _archives(self, menagerie: Menagerie, agent: Any, episode: TaskEpisode, seat: int) -> bool:
        self._wins.append(episode.winner == seat)
        is_full = len(self._wins) == self._wins.maxlen
        if archives := not menagerie or (is_full and np.mean(self._wins) >= self._threshold):
            self._wins.clear()
        return bool(archives)

    def _extend_meta_game(self, menagerie: Menagerie) -> None:
        if menagerie[: len(self._evaluated)] != self._evaluated:  # It is another run's menagerie.
            self.meta_game = np.zeros((0, 0))
        self._evaluated = list(menagerie)
        for new in range(len(self.meta_game), len(menagerie)):
            self.meta_game = np.pad(self.meta_game, (0, 1), constant_values=0.5)
            for old in range(new):
                win_rate = self._win_rate(menagerie[new], menagerie[old])
                self.meta_game[new, old], self.meta_game[old, new] = win_rate, 1 - win_rate
            self.meta_game_solution = nash_mixture(self.meta_game)

    def _win_rate(self, one: AgentHook, other: AgentHook) -> float:
        pair = [self._opponent_cache.agent_for(*entry) for entry in ((one, 0), (other, 1))]
        total = 0.0
        for game in range(self._games):
            seat = game % 2
            winner = self.task.run_episode(pair[::-1] if seat else pair).winner
            total += 0.5 if winner is None else winner == seat
        return total / self._games


def self_play_training(
    task: Task,
    training_agent: Any,
    self_play_scheme: Any,
    target_episodes: int = 10,
    opci: int = 1,
    menagerie: Sequence[Any] = (),
    menagerie_path: FilePath = ".",
    initial_episode: int = 0,
) -> tuple[Menagerie, Any, list[TaskEpisode]]:
    """Returns the menagerie, the agent and the episodes. Opponents change every `opci` episodes.

    To go on later, pass the menagerie, as hooks or agents, and the episodes so far. Any other
    run gets a folder of its own, with a number after its name if that is taken.
    """
    if opci < 1 or task.num_agents < 2:
        raise UserError("Self-play needs a task of several players, and an opci of at least 1.")
    scheme = self_play_scheme() if isinstance(self_play_scheme, type) else self_play_scheme
    hooks = [one if isinstance(one, AgentHook) else AgentHook.frozen(one) for one in menagerie]
    stem = os.path.join(menagerie_path, as_file_name(f"{scheme.name}-{training_agent.name}"))
    random = np.random.default_rng([training_agent.seed, initial_episode])
    cache, episodes = OpponentCache(random.spawn(1)[0]), []
    numbers = range(initial_episode, initial_episode + target_episodes)
    claim: Any = _claim_folder(stem, numbers, hooks, training_agent)
    with contextlib.nullcontext(stem) if type(scheme) is NaiveSelfPlay else claim as folder:
        for index, number in enumerate(numbers):
            if index % opci == 0:
                drawn = scheme.opponent_sampling_distribution(hooks, training_agent)
                slots = zip(itertools.cycle(drawn), range(task.num_agents - 1))
                opponents = [cache.agent_for(hook, slot) for hook, slot in slots]
            seat = int(random.integers(task.num_agents))
            players = [*opponents[:seat], training_agent, *opponents[seat:]]
            episodes.append(task.run_episode(players, training=True))
            path = _checkpoint(folder, number)
            hooks = scheme.curator(hooks, training_agent, episodes[-1], seat, path)
    return hooks, training_agent, episodes


@contextlib.contextmanager
def _claim_folder(stem: str, numbers: range, hooks: Menagerie, agent: Any) -> Iterator[str]:
    """Yields the first numbered folder that is empty or this run's, and locks it meanwhile."""
    for folder in numbered(stem):
        if os.path.isfile(folder):
            continue
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            if _is_empty_or_own(folder, numbers, hooks, agent):
                if folder != stem:
                    logger.warning("%s is another run's, so this one archives in %s.", stem, folder)
                yield folder
                return
        finally:
            os.close(descriptor)


def _is_empty_or_own(folder: str, numbers: range, hooks: Menagerie, agent: Any) -> bool:
    """An archive is this run's if its newest copy is of this agent or in this menagerie."""
    names = (re.fullmatch(r"checkpoint_episode_(\d+)\.pt", name) for name in os.listdir(folder))
    if not (archived := [int(name[1]) for name in names if name]):
        return True
    held = {Path(hook.save_path).resolve() for hook in hooks if hook.save_path}
    if any(n in numbers and Path(_checkpoint(folder, n)).resolve() in held for n in archived):
        raise UserError(
            "This would overwrite the menagerie. Pass the episodes so far as initial_episode."
        )
    if max(archived) >= numbers.start:
        return False
    newest = Path(_checkpoint(folder, max(archived)))
    if newest.resolve() in held or agent._own_files.has(newest):
        return True
    try:
        data = AgentData.read(newest)
    except UserError:
        return False
    return any(data.equals(hook.data()) for hook in hooks if not hook.save_path)


def _checkpoint(folder: str, number: int) -> str:
    return os.path.join(folder, f"checkpoint_episode_{number}.pt")
