"""Independent Q-learning: a DQN for each agent, for teams with discrete actions."""

from typing import Any, ClassVar

import gymnasium
import numpy as np

from impala.agents.deep_q import DeepQAgent
from impala.agents.settings import EpsilonGreedy, ModelArchitecture
from impala.agents.stored import AgentType, Arrays, flatten_groups
from impala.agents.team import Team
from impala.specs.trajectory import Nest
from impala.storage.files import under


class IQLAgents(Team):
    """A team of independent `DeepQAgent`s. An integer action size is a number of actions."""

    name = "IQL"
    agent_type = AgentType.IQL
    defaults: ClassVar = {
        "hidden_layers": (64, 64),
        "lr": 1e-3,
        "gamma": 0.99,
        "tau": 0.01,  # The targets are copied every 1 / tau updates.
        "batch_size": 64,
        "buffer_size": 100_000,
        "warm_up": 0,
        "update_freq": 1,
        "number_updates": 1,
        "gradient_clip": None,
    }

    def act(self, agent_name: Any, obs: Nest, noise: float = 0.0, action_mask: Nest = None) -> int:
        """`noise` is the chance of a random action."""
        learner = self._learners[self._seat_of(agent_name)]
        learner.eps.eps_current = noise
        learner._random = self._random  # The team's is the one that is seeded and saved.
        return learner.get_action(obs, noise > 0, action_mask)

    def step(
        self,
        agent_name: Any,
        obs: Nest,
        action: int,
        reward: float,
        next_obs: Nest,
        done: bool,
        action_masks: tuple[Nest, Nest] = (None, None),
    ) -> None:
        learner = self._learners[self._seat_of(agent_name)]
        learner.handle_experience(obs, action, reward, next_obs, done, False, action_masks)

    def commit(self) -> None:
        self.iteration += 1
        for name, learner in self.agents.items():
            if self._is_update_due(len(learner.replay_buffer)):
                learner._random = self._random
                losses = [learner.replay_once() for _ in range(self.config["number_updates"])]
                self.loss[str(name)] = float(np.mean(losses))

    def _action_space(self, given: Any) -> gymnasium.Space:
        return given if isinstance(given, gymnasium.Space) else gymnasium.spaces.Discrete(given)

    def _build(self) -> list[DeepQAgent]:
        own = self.config
        return [
            DeepQAgent.on_device(
                self.device,
                name=self.name,
                spaces=spaces,
                seed=int(self._random.integers(2**31)),
                model_architecture=ModelArchitecture(own["hidden_layers"], own["lr"]),
                eps=EpsilonGreedy(decay=0, eps_min=0),
                gamma=own["gamma"],
                gradient_clip=own["gradient_clip"],
                double=True,
                buffer_size=int(own["buffer_size"]),
                replay_buffer_samples=own["batch_size"],
                updates_per_step=0,  # They come at `commit`.
                target_update_every=round(1 / own["tau"]),
            )
            for spaces in self.spaces
        ]

    def _arrays(self) -> Arrays:
        return flatten_groups({i: one.to_data().arrays for i, one in enumerate(self._learners)})

    def _restore(self, arrays: Arrays) -> None:
        for seat, learner in enumerate(self._learners):
            learner.restore(learner.frozen_data()._replace(arrays=under(f"{seat}/", arrays)))
