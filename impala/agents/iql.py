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
    """An integer action size is a number of actions. `agents` are `DeepQAgent`s."""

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
        member = self._members[self._seat_of(agent_name)]
        member.eps.eps_current = noise
        member._random = self._random  # The team's is the one that is seeded and saved.
        return member.get_action(obs, noise > 0, action_mask)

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
        member = self._members[self._seat_of(agent_name)]
        member.handle_experience(obs, action, reward, next_obs, done, False, action_masks)

    def commit(self) -> None:
        self.iteration += 1
        for name, member in self.agents.items():
            if self._is_update_due(len(member.replay_buffer)):
                member._random = self._random
                losses = [member.replay_once() for _ in range(self.config["number_updates"])]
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
        return flatten_groups({i: one.to_data().arrays for i, one in enumerate(self._members)})

    def _restore(self, arrays: Arrays) -> None:
        for seat, member in enumerate(self._members):
            member.restore(member.frozen_data()._replace(arrays=under(f"{seat}/", arrays)))
