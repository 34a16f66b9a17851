"""REINFORCE and the actor-critic, on whole episodes."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from impala.agents.base import Experience
from impala.agents.stored import AgentType
from impala.agents.with_policy import PolicyAgent, stacked
from impala.learner.algorithms.base import Tensors
from impala.learner.algorithms.policy_gradient import actor_critic_objective, reinforce_objective
from impala.learner.losses import ActionStatistics, Objective
from impala.learner.replay import MaskedObservation
from impala.specs.trajectory import Array, Nest, bare_step


class _Record(NamedTuple):
    seen: MaskedObservation
    draw: Nest
    reward: Array
    first: Array


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class ReinforceAgent(PolicyAgent):
    """Learns at the after-episode update, from every episode since the last."""

    agent_type = AgentType.REINFORCE

    def update_model(self) -> None:
        if not self._records:
            return
        records, self._records = stacked(self._records), []
        episodes = filter(len, np.split(records.reward, records.first.nonzero()[0]))
        returns = np.concatenate([standardised_returns(own, self.gamma) for own in episodes])
        self._require_finite(
            self._run(self._descend, records.seen, records.draw, returns, any_length=True)
        )

    def _build(self) -> None:
        self._build_algorithm(algorithm="reinforce")

    def _learn(self, experience: Experience) -> None:
        context, choice = self._take_choice()
        reward = np.array([experience.reward])
        self._records.append(_Record(experience.before, choice.draw, reward, context.first))

    def _after_episode_update(self) -> None:
        self.update_model()

    def _descend(self, seen: MaskedObservation, draws: Nest, returns: tf.Tensor) -> Tensors:
        seen, draws, returns = tf.nest.map_structure(lambda x: x[None], (seen, draws, returns))

        def evaluate() -> Objective:
            taken = ActionStatistics.at_every_step(self.model.unroll(bare_step(*seen), ()), draws)
            objective = reinforce_objective if taken.values is None else actor_critic_objective
            return objective(taken, returns, self.algorithm.loss_settings)

        return self.algorithm.descent.step(evaluate, self.algorithm.config.learning_rate)[1]

    def _blank_record(self) -> _Record:
        seen = self._see(self.observation_space.sample(), None)
        return _Record(seen, self._blank_choice().draw, 0, 0)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class ActorCriticAgent(ReinforceAgent):
    """One body under two heads. It learns at the end of each training episode."""

    agent_type = AgentType.ACTOR_CRITIC

    def _build(self) -> None:
        self._build_algorithm(shares_body=True, algorithm="actor_critic")

    def _learn(self, experience: Experience) -> None:
        super()._learn(experience)
        if experience.terminated or experience.truncated:
            self.update_model()

    def _after_episode_update(self) -> None:
        pass


def standardised_returns(rewards: np.ndarray, discounting: float) -> np.ndarray:
    backwards = itertools.accumulate(rewards[::-1], lambda later, now: now + discounting * later)
    returns = np.array(list(backwards))[::-1]
    return ((returns - returns.mean()) / (returns.std() + 1e-8)).astype(np.float32)
