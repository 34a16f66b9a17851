"""Tasks: environments of one or more players, played by agents that the caller supplies."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
from gymnasium.spaces import Discrete

from impala.agents.environment import EnvBuilder
from impala.agents.rock_paper_scissors import RockPaperScissors, number_state
from impala.environments.games import zoo
from impala.environments.games.base import Turn, Turns
from impala.environments.level_checks import require_extra
from impala.errors import UserError
from impala.specs.spaces import Spaces
from impala.specs.trajectory import Nest

ROCK_PAPER_SCISSORS = "RockPaperScissors-v0"


class Timestep(NamedTuple):
    seat: int
    observation: Nest
    action: Nest
    reward: float
    succ_observation: Nest
    done: bool


class TaskEpisode(list[Timestep]):
    """The steps of all seats, in the order of their outcomes, and each seat's total reward."""

    returns: list[float]

    @property
    def winner(self) -> int | None:
        best = max(self.returns)
        return self.returns.index(best) if self.returns.count(best) == 1 else None


class Task:
    """An environment with a seat for each agent. `spaces` are those of the first seat."""

    def __init__(self, name: str, env: Any) -> None:
        self.name, self.env = name, env
        self.num_agents = len(env.seats)
        self.spaces = spaces = env.spaces()[0]
        self.observation_dim = gymnasium.spaces.flatdim(spaces.observation)
        self.action_space_size = _count(spaces.action)
        self.hash_function, self.state_space_size = None, _count(spaces.observation)
        if isinstance(env, RockPaperScissors):
            self.hash_function, self.state_space_size = number_state, env.state_count

    def run_episode(self, agent_vector: Sequence[Any], training: bool = False) -> TaskEpisode:
        """With `training`, those agents explore and learn whose own `training` is true."""
        if len({id(agent) for agent in agent_vector}) != self.num_agents:
            raise UserError(f"{self.name} needs {self.num_agents} agents, each its own object.")
        episode = TaskEpisode()
        episode.returns = [0.0] * self.num_agents
        learns = [training and agent.training for agent in agent_vector]
        for agent in agent_vector:
            agent.reset()
        waiting: dict[int, tuple[Turn, Nest]] = {}
        turns = self.env.reset()
        while True:
            actions = {}
            for seat, turn in turns.items():
                agent = agent_vector[seat]
                episode.returns[seat] += turn.reward
                if seat in waiting:
                    episode.append(
                        _deliver_transition(seat, agent, *waiting.pop(seat), turn, learns[seat])
                    )
                if not (turn.terminated or turn.truncated):
                    actions[seat] = agent.get_action(
                        turn.observation, learns[seat], turn.action_mask
                    )
                    waiting[seat] = turn, actions[seat]
            if not actions:
                break
            turns = self.env.advance(actions)
        for agent, has_learned in zip(agent_vector, learns, strict=True):
            if has_learned:
                agent._after_episode_update()
        return episode


def generate_task(name: str, seed: int = 0, **env_kwargs: Any) -> Task:
    """Takes RockPaperScissors-v0, `pettingzoo:ID`, `pettingzoo:module` or a Gymnasium id."""
    if name == ROCK_PAPER_SCISSORS:
        return Task(name, RockPaperScissors(**env_kwargs))
    if name.startswith(zoo.PREFIX):
        require_extra("pettingzoo", "pettingzoo")
        return Task(name, zoo.PettingZooEnv(name, env_kwargs, (), seed))
    env = EnvBuilder(name, (), {"max_episode_steps": None, **env_kwargs}).env
    return Task(name, _SinglePlayerEnv(env, seed))


class _SinglePlayerEnv:
    """A Gymnasium environment with the methods of `MultiAgentEnv` that a task calls."""

    def __init__(self, env: gymnasium.Env, seed: int) -> None:
        self.seats, self._env = ["player"], env
        env.reset(seed=seed)

    def spaces(self) -> list[Spaces]:
        return [Spaces(self._env.observation_space, self._env.action_space, False)]

    def reset(self) -> Turns:
        observation, info = self._env.reset()
        return {0: Turn(observation, 0.0, False, False, info.get("action_mask"))}

    def advance(self, actions: Mapping[int, Nest]) -> Turns:
        observation, reward, terminated, truncated, info = self._env.step(actions[0])
        return {0: Turn(observation, float(reward), terminated, truncated, info.get("action_mask"))}


def _deliver_transition(
    seat: int, agent: Any, before: Turn, action: Nest, after: Turn, learns: bool
) -> Timestep:
    # A game may show nothing to a player that has left it.
    shown = before.observation if after.observation is None else after.observation
    step = before.observation, action, after.reward, shown
    masks = before.action_mask, after.action_mask
    agent.handle_experience(*step, after.terminated, after.truncated, masks, learns)
    return Timestep(seat, *step, after.terminated or after.truncated)


def _count(space: gymnasium.Space) -> int | None:
    return int(space.n) if isinstance(space, Discrete) else None
