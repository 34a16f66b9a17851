"""MADDPG, for teams with continuous actions."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import sonnet as snt
import tensorflow as tf
from gymnasium.spaces import Box, flatdim, flatten

from impala.agents.stored import AgentType, Arrays, flatten_groups
from impala.agents.team import Team
from impala.config.schema import Config
from impala.errors import RunError, UserError
from impala.learner.algorithms.base import GradientDescent, Tensors
from impala.learner.losses import Objective
from impala.learner.optimizers import OptimizerSettings
from impala.learner.replay import ReplayBuffer
from impala.networks.graphs import CompiledOnFirstCall, GraphSettings
from impala.networks.layers import Linear, Mlp, WeightStore
from impala.specs.spaces import parts_of
from impala.specs.trajectory import Array, Nest
from impala.storage.files import under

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
        optimizer = config.select(OptimizerSettings)
        self.actor_descent = GradientDescent(self.actor.named_weights(), optimizer)
        self.critic_descent = GradientDescent(self.critic.named_weights(), optimizer)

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


class MADDPGAgent(Team):
    """Integer action sizes mean actions in [-1, 1]. `agents` have `actor` and `critic`."""

    _shares: dict[int, Share]  # Of the present cycle, by seat.

    name = "MADDPG"
    agent_type = AgentType.MADDPG
    defaults: ClassVar = {
        "hidden_layers": (100, 100),
        "actor_lr": 3e-4,
        "critic_lr": 3e-4,
        "gamma": 0.99,
        "tau": 0.02,
        "batch_size": 64,
        "buffer_size": 1_000_000,
        "warm_up": 0,
        "update_freq": 1,
        "number_updates": 1,
        "noise_scale": 0.5,
        "noise_sigma": 1.0,
        "gradient_clip": None,
    }

    def act(self, agent_name: Any, obs: Nest, noise: float = 0.0) -> np.ndarray:
        seat = self._seat_of(agent_name)
        space: Any = self.spaces[seat].action
        with tf.device(self.device):
            output = self._actors[seat](self._read(seat, obs)).numpy().reshape(space.shape)
        deviation = noise * self.config["noise_scale"] * self.config["noise_sigma"]
        action = space.low + (output + 1) / 2 * (space.high - space.low)
        action += deviation * self._random.standard_normal(space.shape)
        return action.clip(space.low, space.high).astype(space.dtype)

    def step(
        self, agent_name: Any, obs: Nest, action: Any, reward: float, next_obs: Nest, done: bool
    ) -> None:
        """Hands over one agent's transition. A time limit is not `done`."""
        seat = self._seat_of(agent_name)
        space: Any = self.spaces[seat].action
        unit = 2 * (np.reshape(action, space.shape) - space.low) / (space.high - space.low) - 1
        outcome = np.array([[reward], [0 if done else self.config["gamma"]]], np.float32)
        self._shares[seat] = Share(
            self._read(seat, obs),
            unit.astype(np.float32).reshape(1, -1),
            outcome[0],
            outcome[1],
            self._read(seat, next_obs),
        )

    def commit(self) -> None:
        """Stores the cycle, if every agent had a part in it, and learns when that is due."""
        shares, self._shares = self._shares, {}
        self.iteration += 1
        if len(shares) == self.num_agents:
            self.buffer.add([shares[seat] for seat in range(self.num_agents)])
        if not self._is_update_due(len(self.buffer)):
            return
        with tf.device(self.device):
            for _ in range(self.config["number_updates"]):
                sample = self.buffer.sample(self.config["batch_size"], self._random)
                self._note_losses(self._descend(sample.items))
            self._move_targets()

    def _note_losses(self, results: list[dict[str, tf.Tensor]]) -> None:
        if not all(own["finite"].numpy() for own in results):
            raise RunError("MADDPG has met a NaN or an infinity. Check the rewards and the rates.")
        pairs = zip(self.agents, results, strict=True)
        self.loss = {str(name): float(own["actor"].numpy()) for name, own in pairs}
        self.loss["critic"] = float(np.mean([own["critic"].numpy() for own in results]))

    def _build(self) -> list[Member]:
        own = self.config
        for spaces in self.spaces:
            if not (isinstance(spaces.action, Box) and spaces.action.is_bounded()):
                raise UserError(
                    f"MADDPG needs actions in a bounded Box, not {spaces.action}. Use IQLAgents."
                )
        config = Config(
            torso="mlp",
            mlp_sizes=own["hidden_layers"],
            optimizer="adam",
            max_gradient_norm=own["gradient_clip"],
        )
        sizes = [(flatdim(spaces.observation), flatdim(spaces.action)) for spaces in self.spaces]
        with tf.device(self.device):
            members = [
                Member(*size, int(np.sum(sizes)), config, [own["seed"], seat])
                for seat, size in enumerate(sizes)
            ]

        def move_targets() -> None:
            for member in members:
                member.move_targets(own["tau"])

        descend = functools.partial(descend_together, members, own["actor_lr"], own["critic_lr"])
        compiled = functools.partial(CompiledOnFirstCall, settings=config.select(GraphSettings))
        self._actors = [compiled(member.act) for member in members]
        self._descend, self._move_targets = compiled(descend), compiled(move_targets)
        shapes: Any = (([seen], [taken], [], [], [seen]) for seen, taken in sizes)
        self._example = [Share(*(np.zeros([1, *x], np.float32) for x in own)) for own in shapes]
        self.buffer = ReplayBuffer(self._example, int(own["buffer_size"]))
        self._shares = {}
        return members

    def _read(self, seat: int, observation: Nest) -> np.ndarray:
        parts = parts_of(self.spaces[seat].observation)  # A Dict's own order is not saved.
        pieces: Nest = [flatten(part.space, part.pick(observation)) for part in parts]
        values = np.concatenate(pieces, dtype=np.float32)[None]
        if values.shape != (expected := self._example[seat].observation.shape):
            raise UserError(
                f"{self._names[seat]} observes {values.size} numbers, not {expected[1]}. If the "
                "agents differ, pass task.observation_spaces and task.action_spaces."
            )
        return values

    def _arrays(self) -> Arrays:
        networks = {str(seat): member.named_state() for seat, member in enumerate(self._members)}
        return flatten_groups({"replay": self.buffer.state(), **networks})

    def _restore(self, arrays: Arrays) -> None:
        for seat, member in enumerate(self._members):
            for name, variable in member.named_state().items():
                variable.assign(arrays[f"{seat}/{name}"])
        self.buffer = ReplayBuffer(self._example, int(self.config["buffer_size"]))
        self.buffer.restore(under("replay/", arrays))
