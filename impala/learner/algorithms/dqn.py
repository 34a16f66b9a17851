"""DQN (Mnih et al. 2015), double (van Hasselt et al. 2016) or not."""

import dataclasses
import functools

import gymnasium
import numpy as np
import tensorflow as tf

from impala.config.schema import Config
from impala.learner.algorithms.base import Algorithm, counter
from impala.learner.algorithms.off_policy import OffPolicyAlgorithm, read_steps
from impala.learner.losses import Objective
from impala.learner.minibatches import Metrics, Tensors, averaged
from impala.learner.replay import ReplayBuffer, Transition
from impala.networks.policy_network import AgentOutputs, Heads, PolicyNetwork
from impala.specs.trajectory import Array, Trajectory


@dataclasses.dataclass(frozen=True)
class DqnObjective(Objective):
    errors: tf.Tensor  # [B], which prioritised replay goes by


def action_values(outputs: AgentOutputs) -> tf.Tensor:
    """Returns [T, B, A]. A baseline makes the network a dueling one (Wang et al. 2016)."""
    values = outputs.policy.values  # type: ignore[attr-defined]
    if outputs.baseline is None:
        return values
    return values + (outputs.baseline - tf.reduce_mean(values, -1))[..., None]


def dqn_objective(
    outputs: AgentOutputs, target_outputs: AgentOutputs, sample: Transition, weights: tf.Tensor
) -> DqnObjective:
    """Returns the mean of [B] `weights` times the squared errors.

    Args:
        outputs: For the observations in row 0. With the next ones in row 1, this network picks the
            next action, which is double Q-learning.
        target_outputs: For the next observations, in its only row.
    """
    values, next_values = action_values(outputs), action_values(target_outputs)[0]
    picker = outputs if values.shape[0] == 2 else target_outputs
    best = _at(next_values, picker.policy.mode()[-1])
    value = _at(values[0], sample.action)
    errors = tf.stop_gradient(sample.reward + sample.discount * best) - value
    loss = tf.reduce_mean(weights * tf.square(errors))
    return DqnObjective({"q_loss": loss}, {"mean_q": tf.reduce_mean(value)}, errors)


class Dqn(OffPolicyAlgorithm):
    def __init__(
        self, model: PolicyNetwork, config: Config, counts_with: Algorithm | None = None
    ) -> None:
        super().__init__(model, config, counts_with)
        self.target_model = model.build_copy()
        self.gradient_steps = counter()
        self._step = self._compiled(self.descend)
        self.update_target_model = self._compiled(
            lambda: self.target_model.load_weights(model.named_weights())
        )

    @classmethod
    def heads(
        cls, observation_space: gymnasium.Space, action_space: gymnasium.Space, config: Config
    ) -> Heads:
        return Heads(baseline=config.dueling, action_values=True)

    def named_state(self) -> dict[str, tf.Variable]:
        target = {f"target/{name}": w for name, w in self.target_model.named_weights().items()}
        return {**super().named_state(), **target, "gradient_steps": self.gradient_steps}

    def run_minibatches(self, batch: Trajectory) -> Metrics:
        config, random = self.config, self._random()
        replay, count = self._store(batch)
        done = min(1.0, int(self.frames) / config.total_environment_frames)
        importance = config.importance_exponent + done * (1 - config.importance_exponent)
        history, first = [], int(self.gradient_steps)
        # With none due, one sample is only measured, so that every summary has its losses.
        for index in range(first, first + max(count, 1)):
            if index % config.target_update_every == 0:
                self.update_target_model()
            metrics = self._replay_once(replay, random, importance, enabled=count > 0)
            history.append({name: value.numpy() for name, value in metrics.items()})
            if not history[-1]["finite"]:
                break
        return averaged(history)

    @tf.autograph.experimental.do_not_convert
    def update(self, batch: Trajectory) -> Tensors:
        metrics, config = super().update(batch), self.config
        left = tf.nn.relu(1 - tf.cast(self.frames, tf.float32) / config.exploration_frames)
        epsilon = config.final_epsilon + left * (1 - config.final_epsilon)
        self.model.set_epsilon(epsilon)
        return metrics | {"epsilon": epsilon}

    def _replay_once(
        self,
        replay: ReplayBuffer,
        random: np.random.Generator,
        importance_exponent: float,
        enabled: bool,
    ) -> Tensors:
        """Takes one gradient step on a sample."""
        sample = replay.sample(self.config.replay_batch_size, random, importance_exponent)
        errors, metrics = self._step(sample.items, sample.weights, np.bool_(enabled))
        if metrics["finite"].numpy():
            replay.report_errors(sample.places, errors.numpy())
        else:
            self._failed_on = functools.partial(self._on_sample, sample.items, sample.weights)
        return metrics

    def descend(
        self, sample: Transition, weights: Array, enabled: Array
    ) -> tuple[tf.Tensor, Tensors]:
        evaluate = functools.partial(self._on_sample, sample, weights)
        objective, metrics = self.descent.step(evaluate, self.scheduled_rate(), enabled)
        self.gradient_steps.assign_add(tf.cast(enabled, tf.int64), read_value=False)
        return objective.errors, metrics

    def _on_sample(self, sample: Transition, weights: Array) -> DqnObjective:
        rows = [sample.before, sample.after] if self.config.double_q else [sample.before]
        outputs = self.model.unroll(read_steps(rows), ())
        target_outputs = self.target_model.unroll(read_steps([sample.after]), ())
        return dqn_objective(outputs, target_outputs, sample, weights)


def _at(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values * tf.one_hot(actions, values.shape[-1]), -1)
