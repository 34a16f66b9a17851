"""V-trace with one more head, which predicts the reward of each action. From the repository:

python -m impala.train --level_name=CartPole-v1 --algorithm=examples.auxiliary_head:PredictsReward
"""

import sys
import tempfile

import tensorflow as tf
from gymnasium import Space
from gymnasium.spaces import flatdim

from impala import Config
from impala.learner.algorithms import AgentOutputs, Heads, Impala, Objective, Trajectory
from impala.train import main


class PredictsReward(Impala):
    @classmethod
    def heads(cls, observation_space: Space, action_space: Space, config: Config) -> Heads:
        return Heads(extra={"reward": flatdim(action_space)})

    def objective(self, outputs: AgentOutputs, batch: Trajectory) -> Objective:
        # The outcome of the decision at step t is in step t + 1.
        actions, rewards = batch.decisions.action[:-1], batch.steps.reward[1:]
        predicted = tf.gather(outputs.extra["reward"][:-1], actions, batch_dims=2)
        errors = tf.where(batch.steps.valid[1:], predicted - rewards, 0.0)
        loss = 0.1 * tf.reduce_mean(tf.square(errors))
        return super().objective(outputs, batch).with_losses(reward_loss=loss)


if __name__ == "__main__":
    task = ["--level_name=CartPole-v1", "--target_return=475", f"--logdir={tempfile.mkdtemp()}"]
    sys.exit(main([*task, "--algorithm=auxiliary_head:PredictsReward", *sys.argv[1:]]))
