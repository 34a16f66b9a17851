"""DQN, one step at a time."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from impala.agents.base import Experience
from impala.agents.q_agent import QAgent
from impala.agents.stored import AgentType, Arrays
from impala.agents.with_network import NetworkAgent
from impala.errors import UserError
from impala.learner.replay import Replay
from impala.learner.transitions import Seen
from impala.trajectory import bare_step


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class DeepQAgent(QAgent, NetworkAgent):
    """Learns at every step once the buffer is full, or holds `learning_starts` steps.

    The target is copied at the after-episode update, or every `target_update_every` gradient steps.
    """

    agent_type = AgentType.DQN

    double: bool = False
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
    def replay_buffer(self) -> Replay | None:
        return self.algorithm and self.algorithm.replay

    def update_model(self) -> None:
        if len(self.algorithm.replay) >= (self.learning_starts or self.buffer_size):
            for _ in range(self.updates_per_step):
                self.replay_once()

    def replay_once(self) -> float:
        """Takes one gradient step, and returns its loss."""
        dqn, every = self.algorithm, self.target_update_every
        with tf.device(self.device):
            metrics = dqn.replay_once(dqn.replay, self._random, self.importance_exponent)
        self._require_finite(metrics)
        if every and dqn.gradient_steps.numpy() % every == 0:
            self.update_target_model()
        return float(metrics["total_loss"].numpy())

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
        self._empty_the_replay()

    def _empty_the_replay(self) -> None:
        seen = self._see(self.observation_space.sample(), None)
        example = self._as_transition(Experience(seen, 0, 0.0, seen, False, False))
        capacity = self.algorithm.config.replay_size
        self.algorithm.replay = Replay(example, capacity, self.priority_exponent)

    def _values(self, seen: Seen) -> np.ndarray:
        return self._run(self._infer, seen).numpy()[0]

    def _infer(self, seen: Seen) -> tf.Tensor:
        return self.model.policy(bare_step(*seen), ())[0].values

    def _learn(self, experience: Experience) -> None:
        self.algorithm.replay.add(self._as_transition(experience))
        self.update_model()

    def _after_episode_update(self) -> None:
        if not self.target_update_every:
            self.update_target_model()

    def _memories(self) -> dict[str, Mapping[str, Any]]:
        return {"replay": self.algorithm.replay.state()}

    def _restore(self, part: str, arrays: Arrays) -> None:
        if part != "replay":
            return super()._restore(part, arrays)
        self._empty_the_replay()
        self.algorithm.replay.restore(arrays)
