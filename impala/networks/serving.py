"""An agent as functions of raw observations, with all that it remembers in one state."""

import math
import re
from typing import Any

import gymnasium
import tensorflow as tf

from impala.networks.encoder import tensor_specs, zeros
from impala.networks.instruction import word_ids, word_ids_of_bytes
from impala.networks.policy_network import PolicyNetwork
from impala.specs.spaces import Part, choice_counts, map_parts, parts_of
from impala.specs.trajectory import Nest, bare_step

State = tuple[tf.Tensor, ...]


class ServedPolicy:
    """Every argument and result has a leading batch axis. Actions are members of their space."""

    def __init__(self, network: PolicyNetwork, observation_space: gymnasium.Space) -> None:
        self._network, self.observation_space = network, observation_space
        self.action_space = network.actions.space
        self.has_memory = bool(tf.nest.flatten(network.initial_state(1)))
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
        prepared = self._network.prepare(observation)
        return self.act_prepared(prepared, last_reward, first, state, action_mask, seed)

    def act_prepared(
        self,
        observation: Nest,
        last_reward: tf.Tensor,
        first: tf.Tensor,
        state: State,
        action_mask: tf.Tensor | None,
        seed: tf.Tensor | None,
    ) -> tuple[Nest, State]:
        """`act`, with word ids in place of each text."""
        core_state, last_action = tf.nest.pack_sequence_as(self._structure, state)
        step = bare_step(
            observation,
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


def fresh_seed() -> tf.Tensor:
    # `tf.random.uniform` would save this process's global seed with the graph, so that every
    # deployment drew the same actions.
    return tf.raw_ops.RandomUniformInt(shape=[2], minval=0, maxval=2**31 - 1)


def signature(
    served: ServedPolicy, has_mask: bool, greedy: bool = True, text_as_bytes: bool = False
) -> Any:
    """Returns `served.act` as a `tf.function` from named tensors to named tensors.

    It takes only what the agent reads. The state is one float32 matrix, which starts as zeros.
    """
    parts, state_specs = parts_of(served.observation_space), served.input_specs[3]
    observed = _names("observation", served.observation_space)
    texts = {part.path for part in parts if isinstance(part.space, gymnasium.spaces.Text)}
    specs = {observed[part.path]: tensor_specs(part.space) for part in parts}
    if text_as_bytes:
        specs |= {observed[path]: tf.TensorSpec([None, None], tf.uint8) for path in texts}
    if has_mask:
        specs["action_mask"] = served.mask_spec
    sizes = [math.prod(spec.shape[1:]) for spec in state_specs]
    if served.has_memory:
        specs["last_reward"], specs["first"] = served.input_specs[1:3]
        specs["state"] = tf.TensorSpec([None, sum(sizes)], tf.float32)
    read_text = word_ids_of_bytes if text_as_bytes else word_ids

    def act(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        inputs = dict(zip(specs, tensors, strict=True))

        def prepare(part: Part) -> tf.Tensor:
            values = inputs[observed[part.path]]
            return read_text(values, part.space) if part.path in texts else values

        if served.has_memory:
            pieces = zip(tf.split(inputs["state"], sizes, 1), state_specs, strict=True)
            state = tuple(
                tf.cast(tf.reshape(piece, [-1, *spec.shape[1:]]), spec.dtype)
                for piece, spec in pieces
            )
        else:
            state = served.initial_state(tf.shape(tensors[0])[0])
        action, state = served.act_prepared(
            map_parts(prepare, served.observation_space),
            inputs.get("last_reward"),
            inputs.get("first"),
            state,
            inputs.get("action_mask"),
            None if greedy else fresh_seed(),
        )
        names = _names("action", served.action_space).values()
        outputs = dict(zip(names, tf.nest.flatten(action), strict=True))
        if served.has_memory:
            rows = zip(state, sizes, strict=True)
            outputs["next_state"] = tf.concat(
                [tf.reshape(tf.cast(piece, tf.float32), [-1, size]) for piece, size in rows], 1
            )
        return outputs

    named = [tf.TensorSpec.from_spec(spec, name) for name, spec in specs.items()]
    return tf.function(act, named, autograph=False)


def describe(function: Any) -> dict[str, dict[str, str]]:
    """Returns the dtypes and shapes of a `signature`'s tensors, by name."""
    outputs = function.get_concrete_function().structured_outputs
    return {
        "inputs": {spec.name: describe_spec(spec) for spec in function.input_signature},
        "outputs": {name: describe_spec(outputs[name]) for name in sorted(outputs)},
    }


def describe_spec(spec: tf.TensorSpec | tf.Tensor) -> str:
    sizes = ("length" if size is None else str(size) for size in spec.shape[1:])
    return f"{spec.dtype.name}[{', '.join(['batch', *sizes])}]"


def _names(prefix: str, space: gymnasium.Space) -> dict[tuple[str | int, ...], str]:
    """Names each part, by its path. TensorFlow keeps only lower-case identifiers as they are."""
    names: dict[tuple[str | int, ...], str] = {}
    for part in parts_of(space):
        name = re.sub(r"[^a-z0-9]", "_", part.name(prefix).lower())
        while name in names.values() or name == "action_mask":
            name += "_"
        names[part.path] = name
    return names
