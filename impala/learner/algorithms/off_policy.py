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
        self._rewards = self._compiled(lambda steps: training_rewards(steps, self.loss_settings))

    def _store(self, batch: Trajectory, at_a_time: int = 1) -> tuple[ReplayBuffer, int]:
        """Returns the replay, and how many groups of `at_a_time` gradient steps are now due."""
        config = self.config
        steps, actions = tf.nest.map_structure(np.asarray, (batch.steps, batch.decisions.action))
        rewards = self._rewards(batch.steps).numpy()
        fresh = n_step_transitions(steps, actions, rewards, config.discounting, config.n_step)
        replay = self._open_replay(fresh, config.replay_size)
        replay.add(fresh)
        # It follows from the count of steps, so a resume has no remainder to restore.
        before, after = (
            int(config.replay_ratio * added // (at_a_time * config.replay_batch_size))
            for added in (replay.added - len(fresh.reward), replay.added)
        )
        return replay, after - before if len(replay) >= config.replay_start else 0


def read_steps(rows: list[MaskedObservation]) -> Step:
    """Returns [len(rows), B] steps for a network with no memory."""
    seen = tf.nest.map_structure(lambda *parts: tf.stack(parts), *rows)
    return bare_step(seen.observation, seen.action_mask)
