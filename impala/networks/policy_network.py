"""The policy network: an encoder, an optional LSTM core, and the policy and baseline heads."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import gymnasium
import numpy as np
import sonnet as snt
import tensorflow as tf

from impala.networks.actions import Actions
from impala.networks.architecture import VALUE_HEAD, NetworkSettings, choose_torso
from impala.networks.distributions import Distribution, EpsilonGreedyDistribution
from impala.networks.encoder import Encoder, Features, prepare
from impala.networks.layers import Linear, Mlp, WeightStore
from impala.networks.lstm import Lstm, LstmState
from impala.specs.spaces import mask_key
from impala.specs.trajectory import Array, Nest, Step


class Heads(NamedTuple):
    """What an algorithm needs of the network."""

    baseline: bool = True
    action_values: bool = False  # The policy's outputs are values, acted on epsilon-greedily.
    extra: Mapping[str, int] = {}  # Sizes of linear heads beside the policy's, for the learner.
    squashed: bool = False  # The policy is a `SquashedGaussian`.


class AgentOutputs(NamedTuple):
    policy: Distribution  # over [T + 1, B], with the action mask applied
    baseline: tf.Tensor  # [T + 1, B] float32, or None; under PopArt, in its level's units
    overshoot: tf.Tensor | None = None  # [T + 1, B]; see `Actions.overshoot`
    extra: Mapping[str, tf.Tensor] = {}  # [T + 1, B, size] for each of `Heads.extra`


class PolicyNetwork(snt.Module):
    """An actor-critic network, built from spaces. Initial weights depend only on `settings.seed`.

    Hidden layers compute in `compute_dtype`; the recurrence and the heads in float32. With
    `for_acting`, weights are stored as the layers use them: such a network loads weights and acts,
    but has no baseline. Under PopArt, the baseline has an output for each of `num_levels`. Unless
    it `explores`, a network with action values acts with `settings.test_epsilon`. With
    `for_xla`, it computes the same by ops whose gradients XLA can compile.
    """

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        settings: NetworkSettings,
        compute_dtype: tf.DType = tf.float32,
        for_acting: bool = False,
        num_levels: int = 1,
        heads: Heads | None = None,
        explores: bool = False,
        shares_body: bool = False,
        for_xla: bool = False,
    ) -> None:
        super().__init__()
        heads = heads or Heads()
        arguments = observation_space, action_space, settings, compute_dtype, for_acting, num_levels
        self.build_copy = functools.partial(
            PolicyNetwork, *arguments, heads, explores, shares_body, for_xla
        )
        has_baseline = heads.baseline and not for_acting
        self._mask_key = mask_key(observation_space, action_space, settings.action_mask_key)
        self._observation_space = observation_space
        self._reward_scale = settings.reward_scale
        self._dtype = dtype = tf.as_dtype(compute_dtype)
        self._store = store = WeightStore(settings.seed, for_acting)

        torso = choose_torso(observation_space, settings)
        self._encoder = encoder = Encoder(store, observation_space, torso, settings, dtype, for_xla)
        self.input_size = encoder.vector_size + encoder.instruction_size
        self.actions = Actions(store, action_space, settings.initial_log_deviation, heads.squashed)
        self._mlp = self._baseline_mlp = self._core = None
        layers = settings.mlp_sizes, settings.mlp_activation
        # In layers this narrow the value loss drowns the policy's, so each has its own tower.
        self._has_towers = torso == "mlp" and settings.core == "none"
        is_gated = settings.text_gates and encoder.vector_size
        self._gate_size = gates = encoder.instruction_size if is_gated else 0
        if self._has_towers:
            inputs = encoder.vector_size + encoder.instruction_size - gates
            self._mlp = Mlp(store, "policy_mlp", inputs, *layers, dtype, gates)
            if has_baseline and not shares_body:
                name = f"{VALUE_HEAD}_mlp"
                self._baseline_mlp = Mlp(store, name, inputs, *layers, dtype, gates)
            size = self._mlp.output_size
        else:
            size = encoder.image_size + encoder.instruction_size
            if encoder.vector_size:
                self._mlp = Mlp(store, "mlp", encoder.vector_size, *layers, dtype, gates)
                size += self._mlp.output_size
        self._core_skip = settings.core_skip
        if settings.core == "lstm":
            size += 1 + self.actions.size
            self._core = Lstm(store, "core", size, settings.core_size, dtype)
            size = settings.core_size + size * settings.core_skip
        # A small policy head starts the policy near uniform.
        self._policy = Linear(store, "policy", size, self.actions.num_outputs, 0.01, tf.float32)
        self._num_values = num_levels if settings.popart else 1
        self._baseline = self._epsilon = None
        if has_baseline:
            self._baseline = Linear(store, VALUE_HEAD, size, self._num_values, 1.0, tf.float32)
        self._extra = {
            name: Linear(store, f"{VALUE_HEAD}_extra/{name}", size, outputs, 1.0, tf.float32)
            for name, outputs in ({} if for_acting else heads.extra).items()
        }
        if heads.action_values:
            self._epsilon = store.add_statistic("epsilon", np.ones(()))
        self._fixed_epsilon = None if explores else settings.test_epsilon

    def prepare(self, observation: Nest) -> Nest:
        """Does what XLA cannot: turns [B] strings into word ids. Other methods take the result."""
        return prepare(observation, self._observation_space)

    def initial_state(self, batch_size: int | tf.Tensor) -> Nest:
        return () if self._core is None else self._core.initial_state(batch_size)

    @tf.autograph.experimental.do_not_convert
    def policy(self, step: Step, state: Nest) -> tuple[Distribution, Nest]:
        """Returns the distribution over actions for a [B] step, and the next state."""
        hidden = self._hidden(self._encoder(step.observation), step, self._mlp)
        if self._core is not None:
            keep = _keep(step)
            state = self._core.step(hidden, LstmState(*(part * keep for part in state)))
            hidden = self._after_core(state.hidden, hidden)
        return self._distribution(self._policy(tf.cast(hidden, tf.float32)), step), state

    @tf.autograph.experimental.do_not_convert
    def act(self, step: Step, state: Nest, seed: tf.Tensor | None) -> tuple[Nest, tf.Tensor, Nest]:
        """Returns [B] draws, their log-probabilities and the next state.

        `seed` is [2] int32 or int64, and fixes the draw. With None, the draw is the likeliest.
        """
        policy, state = self.policy(step, state)
        action = policy.mode() if seed is None else policy.sample(seed)
        return action, policy.log_probability(action), state

    @tf.autograph.experimental.do_not_convert
    def unroll(self, steps: Step, state: Nest) -> AgentOutputs:
        """Returns the outputs for [T + 1, B] steps, from the recurrent state before the first.

        Row T is for bootstrapping: no gradient passes from it to the convolutions.
        """
        heads = self.forward_sequence(steps, state)
        outputs, extra = heads["policy"], heads["extra"]
        policy = self._distribution(outputs, steps)
        return AgentOutputs(policy, heads.get("baseline"), self.actions.overshoot(outputs), extra)

    @tf.autograph.experimental.do_not_convert
    def forward_sequence(self, steps: Step, state: Nest) -> dict[str, Nest]:
        """The part of `unroll` that has weights. It returns each head's [T + 1, B, ...] outputs."""
        features = self._encoder(steps.observation)
        hidden = self._hidden(features, steps, self._mlp)
        if self._core is not None:
            hidden = self._after_core(self._core.unroll(hidden, _keep(steps), state), hidden)
        hidden = baseline_hidden = tf.cast(hidden, tf.float32)
        if self._baseline_mlp is not None:
            baseline_hidden = tf.cast(self._hidden(features, steps, self._baseline_mlp), tf.float32)
        length = steps.action_mask.shape[0]

        def by_time(values: tf.Tensor) -> tf.Tensor:
            return tf.reshape(values, [length, -1, values.shape[-1]])

        heads = {"policy": by_time(self._policy(hidden))}
        if self._baseline is not None:
            baseline = self._baseline(baseline_hidden)
            if self._num_values > 1:
                own = tf.one_hot(tf.reshape(steps.level, [-1]), self._num_values)
                baseline = tf.reduce_sum(baseline * own, 1)
            heads["baseline"] = tf.reshape(baseline, [length, -1])
        extra = {name: by_time(head(hidden)) for name, head in self._extra.items()}
        return {**heads, "extra": extra}

    def inputs(self, observation: Nest) -> tf.Tensor:
        """Returns [N, size]: an observation with no images, as an MLP gets it."""
        features = self._encoder(observation)
        return _join(features.vectors + features.instructions)

    def set_epsilon(self, epsilon: Array) -> None:
        assert self._epsilon is not None
        self._epsilon.load(epsilon)

    def observe(self, observation: Nest, enabled: tf.Tensor) -> None:
        """Adds a [T + 1, B] observation to the running statistics, if any are kept."""
        self._encoder.observe(observation, enabled)

    def named_weights(self) -> dict[str, tf.Variable]:
        """Returns every variable, under the name that checkpoints give it."""
        return self._store.variables()

    @tf.autograph.experimental.do_not_convert
    def load_weights(self, weights: Mapping[str, Array]) -> None:
        """Copies in the `named_weights` of a network that was not built `for_acting`."""
        unused = VALUE_HEAD if self._store.for_acting else ()
        wanted = {name for name in weights if not name.startswith(unused)}
        if mismatched := wanted ^ self._store.by_name.keys():
            raise ValueError(f"These weights are missing or unknown: {sorted(mismatched)}.")
        for name, weight in self._store.by_name.items():
            weight.load(weights[name])

    def _distribution(self, outputs: tf.Tensor, step: Step) -> Distribution:
        mask = step.action_mask
        if self._mask_key:
            shown = tf.cast(step.observation[self._mask_key], tf.bool)
            mask = shown & mask if mask.shape[-1] else shown
        if self._epsilon is None:
            return self.actions.distribution(outputs, mask)
        fixed = self._fixed_epsilon
        return EpsilonGreedyDistribution(
            outputs, mask, self._epsilon.read() if fixed is None else fixed
        )

    def _after_core(self, outputs: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        """A new LSTM passes little of the gradient on, so a torso learns sooner around it."""
        return _join([outputs, tf.cast(inputs, tf.float32)]) if self._core_skip else outputs

    def _hidden(self, features: Features, step: Step, mlp: Mlp | None) -> tf.Tensor:
        """Returns [N, size]: what the core reads or, without one, a head."""
        gating = _join(features.instructions) if self._gate_size else None
        if mlp is not None and self._has_towers:
            text = [] if self._gate_size else features.instructions
            return mlp(_join(features.vectors + text), gating)
        parts = features.images + ([] if mlp is None else [mlp(_join(features.vectors), gating)])
        if self._core is not None:
            # Both belong to the previous episode at a first step.
            reward = tf.clip_by_value(step.reward * self._reward_scale, -1.0, 1.0)
            last = [tf.cast(tf.reshape(reward, [-1, 1]), self._dtype)]
            last += self.actions.encode(step.last_action, self._dtype)
            zero = tf.zeros([], self._dtype)
            parts.append(tf.where(tf.reshape(step.first, [-1, 1]), zero, _join(last)))
        return _join(parts + features.instructions)


def _keep(step: Step) -> tf.Tensor:
    """Returns [..., 1] float32: 0 where an episode starts, else 1."""
    return tf.expand_dims(tf.where(step.first, 0.0, 1.0), -1)


def _join(parts: list[tf.Tensor]) -> tf.Tensor:
    return parts[0] if len(parts) == 1 else tf.concat(parts, axis=1)
