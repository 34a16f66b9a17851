"""A network from one vector to another, for deterministic actors and their critics."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sonnet as snt
import tensorflow as tf

from impala.config.schema import Config
from impala.learner.algorithms.base import GradientDescent, Tensors
from impala.learner.losses import Objective
from impala.learner.optimizers import OptimizerSettings
from impala.networks.layers import Linear, Mlp, WeightStore
from impala.specs.trajectory import Array

# On the inputs of the tanh, as in the paper's code: a saturated actor gets no other gradient.
_SATURATION_COST = 1e-3


class Perceptron(snt.Module):
    """[N, inputs] -> [N, outputs], through ReLU layers. Its outputs start near 0."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, seed: int) -> None:
        super().__init__()
        self._store = store = WeightStore(seed)
        self._mlp = Mlp(store, "mlp", inputs, hidden, "relu", tf.float32)
        self._head = Linear(store, "head", self._mlp.output_size, outputs, 0.01, tf.float32)

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        return self._head(self._mlp(inputs))

    def named_weights(self) -> dict[str, tf.Variable]:
        return self._store.variables()


def critic_objective(
    values: tf.Tensor, rewards: tf.Tensor, discounts: tf.Tensor, next_values: tf.Tensor
) -> Objective:
    errors = tf.stop_gradient(rewards + discounts * next_values) - values
    return Objective({"critic_loss": tf.reduce_mean(tf.square(errors))}, {})


def actor_objective(values: tf.Tensor, before_tanh: tf.Tensor) -> Objective:
    saturation = _SATURATION_COST * tf.reduce_mean(tf.square(before_tanh))
    return Objective({"actor_loss": -tf.reduce_mean(values), "saturation_loss": saturation}, {})


class Share(NamedTuple):
    """One agent's part of a joint transition. Actions lie in [-1, 1]."""

    observation: Array
    action: Array
    reward: Array
    discount: Array
    next_observation: Array


class Member:
    """One agent's four networks."""

    def __init__(
        self, inputs: int, outputs: int, joint: int, config: Config, seed: Sequence[int]
    ) -> None:
        actor_seed, critic_seed = np.random.default_rng(seed).integers(2**31, size=2).tolist()
        actor = functools.partial(Perceptron, inputs, config.mlp_sizes, outputs, actor_seed)
        critic = functools.partial(Perceptron, joint, config.mlp_sizes, 1, critic_seed)
        self.actor, self.target_actor = actor(), actor()
        self.critic, self.target_critic = critic(), critic()
        self.actor_descent = GradientDescent(
            self.actor.named_weights(), config.select(OptimizerSettings)
        )
        self.critic_descent = GradientDescent(
            self.critic.named_weights(), config.select(OptimizerSettings)
        )

    def act(self, observation: tf.Tensor) -> tf.Tensor:
        return tf.tanh(self.actor(observation))

    def named_state(self) -> dict[str, tf.Variable]:
        parts = {
            "actor": self.actor.named_weights(),
            "critic": self.critic.named_weights(),
            "target_actor": self.target_actor.named_weights(),
            "target_critic": self.target_critic.named_weights(),
            "actor_optimizer": self.actor_descent.named_state(),
            "critic_optimizer": self.critic_descent.named_state(),
        }
        return {f"{part}/{name}": x for part, named in parts.items() for name, x in named.items()}

    def move_targets(self, share: float) -> None:
        for network, target in (self.actor, self.target_actor), (self.critic, self.target_critic):
            for name, weight in target.named_weights().items():
                weight.assign_add(share * (network.named_weights()[name] - weight))


def descend_together(
    members: Sequence[Member], actor_rate: float, critic_rate: float, sample: Sequence[Share]
) -> list[Tensors]:
    """Takes a step on each member's critic and then on its actor, and returns their metrics."""
    observations, actions = [s.observation for s in sample], [s.action for s in sample]
    following = [share.next_observation for share in sample]
    answers = [tf.tanh(m.target_actor(seen)) for m, seen in zip(members, following, strict=True)]
    now, then = tf.concat(observations + actions, 1), tf.concat(following + answers, 1)

    def for_critic(member: Member, own: Share) -> Objective:
        values, next_values = member.critic(now)[:, 0], member.target_critic(then)[:, 0]
        return critic_objective(values, own.reward, own.discount, next_values)

    def for_actor(member: Member, seat: int) -> Objective:
        before_tanh = member.actor(observations[seat])
        changed = [*actions[:seat], tf.tanh(before_tanh), *actions[seat + 1 :]]
        return actor_objective(member.critic(tf.concat(observations + changed, 1)), before_tanh)

    results = []
    for seat, (member, own) in enumerate(zip(members, sample, strict=True)):
        _, critic = member.critic_descent.step(
            functools.partial(for_critic, member, own), critic_rate
        )
        _, actor = member.actor_descent.step(functools.partial(for_actor, member, seat), actor_rate)
        losses = {"critic": critic["critic_loss"], "actor": actor["actor_loss"]}
        results.append({**losses, "finite": critic["finite"] & actor["finite"]})
    return results
