"""A DQN agent that learns after each step of one environment."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from impala.agents.base import Experience
from impala.agents.network_agent import NetworkAgent
from impala.agents.q_learning import QAgent
from impala.agents.stored import AgentType, Arrays
from impala.errors import UserError
from impala.learner.replay import MaskedObservation, ReplayBuffer, Transition
from impala.specs.trajectory import bare_step


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class DeepQAgent(QAgent, NetworkAgent):
    """DQN. It learns at every step once its buffer is full, or holds `learning_starts` steps.

    The target is copied at the after-episode update, or every `target_update_every` gradient steps.
    Values are learned in units of `reward_scale` times the reward.
    """

    agent_type = AgentType.DQN

    double: bool = False
    reward_scale: float = 1.0
    buffer_size: int = 1000
    replay_buffer_samples: int = 32
    learning_starts: int | None = None
    updates_per_step: int = 1
    target_update_every: int | None = None
    priority_exponent: float = 0.0
    importance_exponent: float = 0.4

    @property
    def target_model(self) -> Any:
        return self.algorithm and self.algorithm.target_model

    @property
    def replay_buffer(self) -> ReplayBuffer | None:
        return self.algorithm and self.algorithm.replay

    def update_model(self) -> None:
        needed = self.buffer_size if self.learning_starts is None else max(1, self.learning_starts)
        if len(self.algorithm.replay) >= needed:
            for _ in range(self.updates_per_step):
                self.replay_once()

    def replay_once(self) -> float:
        """Takes one gradient step, and returns its loss."""
        replay, every = self.algorithm.replay, self.target_update_every
        sample = replay.sample(self.replay_buffer_samples, self._random, self.importance_exponent)
        results = self._run(
            self._gradient_step, sample.items, sample.weights, self._next_obs
        ).numpy()
        (finite, loss, is_target_due), rest = results[:3], results[3:]
        self._require_finite({"finite": finite})
        replay.report_errors(sample.places, rest[: len(sample.places)])
        self._next_values: np.ndarray | None = rest[len(sample.places) :]
        if every and is_target_due:
            self.update_target_model()
        return float(loss)

    def update_target_model(self) -> None:
        self.check_ready()
        with tf.device(self.device):
            self.algorithm.update_target_model()

    def _build(self) -> None:
        if (self.learning_starts or 0) > self.buffer_size:
            raise UserError("learning_starts exceeds buffer_size, so nothing would be learned.")
        self._build_algorithm(
            algorithm="dqn",
            double_q=self.double,
            dueling=self.model_architecture.dueling,
            replay_size=self.buffer_size,
            replay_batch_size=self.replay_buffer_samples,
            priority_exponent=self.priority_exponent,
        )
        self._clear_replay_buffer()

    def _clear_replay_buffer(self) -> None:
        self._next_obs = obs = self._as_batch(self.observation_space.sample(), None)
        self._next_values = None
        example = self._as_transition(Experience(obs, 0, 0.0, obs, False, False))
        capacity = self.algorithm.config.replay_size
        self.algorithm.replay = ReplayBuffer(example, capacity, self.priority_exponent)

    def _as_transition(self, experience: Experience) -> Transition:
        transition = super()._as_transition(experience)
        return transition._replace(reward=transition.reward * np.float32(self.reward_scale))

    def _act(self, obs: MaskedObservation, training: bool) -> int:
        pairs = zip(*map(tree.flatten, (obs.observation, self._next_obs.observation)), strict=True)
        if not (training and all((now == expected).all() for now, expected in pairs)):
            self._next_values = None
        action = super()._act(obs, training)
        self._next_values = None
        return action

    def _values(self, obs: MaskedObservation) -> np.ndarray:
        if self._next_values is not None:
            return self._next_values
        return self._run(self._infer, obs).numpy()[0]

    def _infer(self, obs: MaskedObservation) -> tf.Tensor:
        return self.model.policy(bare_step(*obs), ())[0].values

    def _gradient_step(
        self, sample: Transition, weights: tf.Tensor, next_obs: MaskedObservation
    ) -> tf.Tensor:
        """Also returns the values of `next_obs`, to save the next action a call of its own."""
        errors, metrics = self.algorithm.descend(sample, weights, True)
        is_target_due = self.algorithm.gradient_steps % (self.target_update_every or 1) == 0
        facts = [
            tf.cast(x, tf.float32)
            for x in (metrics["finite"], metrics["total_loss"], is_target_due)
        ]
        return tf.concat([facts, errors, self._infer(next_obs)[0]], 0)

    def _learn(self, experience: Experience) -> None:
        self._next_obs, self._next_values = experience.after, None
        self.algorithm.replay.add(self._as_transition(experience))
        self.update_model()

    def _after_episode_update(self) -> None:
        if not self.target_update_every:
            self.update_target_model()

    def _buffers(self) -> dict[str, Mapping[str, Any]]:
        return {"replay": self.algorithm.replay.state()}

    def _restore(self, group: str, arrays: Arrays) -> None:
        self._next_values = None
        if group != "replay":
            return super()._restore(group, arrays)
        self._clear_replay_buffer()
        self.algorithm.replay.restore(arrays)
