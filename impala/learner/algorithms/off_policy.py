"""What DQN and SAC share: batches go into a replay, and gradient steps follow at a fixed ratio."""

import numpy as np
import tensorflow as tf

from impala.config.schema import Config
from impala.learner.algorithms.base import Algorithm
from impala.learner.losses import training_rewards
from impala.learner.replay import MaskedObservation, ReplayBuffer, n_step_transitions
from impala.networks.policy_network import PolicyNetwork
from impala.specs.trajectory import Step, Trajectory, bare_step


class OffPolicyAlgorithm(Algorithm):
    # Stored rewards and discounts have these applied.
    replay_depends_on = "discounting", "n_step", "reward_scale", "reward_clipping", "reward_shaping"

    def __init__(
        self, model: PolicyNetwork, config: Config, counts_with: Algorithm | None = None
    ) -> None:
        super().__init__(model, config, counts_with)
        self.has_minibatches = True
        self._samples_owed = 0.0
        self._rewards = self._compiled(lambda steps: training_rewards(steps, self.loss_settings))

    def _store(self, batch: Trajectory) -> ReplayBuffer:
        config = self.config
        steps, actions = tf.nest.map_structure(np.asarray, (batch.steps, batch.decisions.action))
        rewards = self._rewards(batch.steps).numpy()
        fresh = n_step_transitions(steps, actions, rewards, config.discounting, config.n_step)
        replay = self._open_replay(fresh, config.replay_size)
        replay.add(fresh)
        if len(replay) >= config.replay_start:
            self._samples_owed += config.replay_ratio * len(fresh.reward)
        return replay

    def _take_steps_due(self, at_a_time: int = 1) -> int:
        """Returns how many groups of `at_a_time` gradient steps are due, and counts them done."""
        size = at_a_time * self.config.replay_batch_size
        count, self._samples_owed = divmod(self._samples_owed, size)
        return int(count)


def read_steps(rows: list[MaskedObservation]) -> Step:
    """Returns [len(rows), B] steps for a network with no memory."""
    seen = tf.nest.map_structure(lambda *parts: tf.stack(parts), *rows)
    return bare_step(seen.observation, seen.action_mask)
