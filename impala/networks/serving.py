"""An agent as functions of raw observations, with all that it remembers in one state."""

import gymnasium
import tensorflow as tf

from impala.networks.encoder import tensor_specs, zeros
from impala.networks.policy_network import PolicyNetwork
from impala.specs.spaces import choice_counts
from impala.specs.trajectory import Nest, bare_step

State = tuple[tf.Tensor, ...]


class ServedPolicy:
    """Every argument and result has a leading batch axis. Actions are members of their space."""

    def __init__(self, network: PolicyNetwork, observation_space: gymnasium.Space) -> None:
        self._network = network
        self._structure = self._blank(1)
        self.input_specs = (
            tensor_specs(observation_space),
            tf.TensorSpec([None], tf.float32),
            tf.TensorSpec([None], tf.bool),
            tuple(tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in self.initial_state(1)),
        )
        self.mask_spec = tf.TensorSpec([None, sum(choice_counts(network.actions.space))], tf.bool)

    def initial_state(self, batch_size: int | tf.Tensor) -> State:
        return tuple(tf.nest.flatten(self._blank(batch_size)))

    def act(
        self,
        observation: Nest,
        last_reward: tf.Tensor,
        first: tf.Tensor,
        state: State,
        action_mask: tf.Tensor | None,
        seed: tf.Tensor | None,
    ) -> tuple[Nest, State]:
        """Returns the action and the next state. With no `seed`, the action is the likeliest."""
        core_state, last_action = tf.nest.pack_sequence_as(self._structure, state)
        step = bare_step(
            self._network.prepare(observation),
            tf.zeros([1, 0], tf.bool) if action_mask is None else action_mask,
            last_action=last_action,
            reward=last_reward,
            first=first,
        )
        draw, _, core_state = self._network.act(step, core_state, seed)
        action = self._network.actions.for_environment(draw)
        return action, tuple(tf.nest.flatten((core_state, action)))

    def _blank(self, batch_size: int | tf.Tensor) -> Nest:
        return self._network.initial_state(batch_size), zeros(
            self._network.actions.space, batch_size
        )
