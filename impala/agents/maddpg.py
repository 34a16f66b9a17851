"""MADDPG (Lowe et al. 2017), for teams with continuous actions."""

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


class AgentTransition(NamedTuple):
    """One agent's part of a joint transition. Actions lie in [-1, 1]."""

    observation: Array
    action: Array
    reward: Array
    discount: Array
    next_observation: Array


class AgentNetworks:
    """One agent's actor and critic, their target networks and their optimisers."""

    def __init__(
        self, seat: int, sizes: Sequence[tuple[int, int]], config: Config, settings: dict[str, Any]
    ) -> None:
        """`sizes` are those of each agent's observation and action. `settings` are the team's."""
        self._settings, (inputs, outputs) = settings, sizes[seat]
        seeds = np.random.default_rng([settings["seed"], seat]).integers(2**31, size=2).tolist()
        actor = functools.partial(Perceptron, inputs, config.mlp_sizes, outputs, seeds[0])
        critic = functools.partial(Perceptron, int(np.sum(sizes)), config.mlp_sizes, 1, seeds[1])
        self.actor, self.target_actor = actor(), actor()
        self.critic, self.target_critic = critic(), critic()
        optimizer = config.select(OptimizerSettings)
        self.actor_descent = GradientDescent(self.actor.named_weights(), optimizer)
        self.critic_descent = GradientDescent(self.critic.named_weights(), optimizer)

    def act(self, observation: tf.Tensor) -> tf.Tensor:
        return tf.tanh(self.actor(observation))

    def named_state(self) -> dict[str, tf.Variable]:
        groups = {
            "actor": self.actor.named_weights(),
            "critic": self.critic.named_weights(),
            "target_actor": self.target_actor.named_weights(),
            "target_critic": self.target_critic.named_weights(),
            "actor_optimizer": self.actor_descent.named_state(),
            "critic_optimizer": self.critic_descent.named_state(),
        }
        return {f"{key}/{name}": x for key, group in groups.items() for name, x in group.items()}

    def update(
        self, seat: int, sample: Sequence[AgentTransition], next_inputs: tf.Tensor
    ) -> Tensors:
        """Takes a gradient step on the critic and then on the actor, and returns their losses.

        `next_inputs` joins every agent's next observation and its target actor's action there.
        """
        observations, actions = [s.observation for s in sample], [s.action for s in sample]

        def critic_objective() -> Objective:
            own, values = sample[seat], self.critic(tf.concat(observations + actions, 1))[:, 0]
            targets = own.reward + own.discount * self.target_critic(next_inputs)[:, 0]
            loss = tf.reduce_mean(tf.square(tf.stop_gradient(targets) - values))
            return Objective({"critic_loss": loss}, {})

        def actor_objective() -> Objective:
            before_tanh = self.actor(observations[seat])
            changed = [*actions[:seat], tf.tanh(before_tanh), *actions[seat + 1 :]]
            loss = -tf.reduce_mean(self.critic(tf.concat(observations + changed, 1)))
            saturation = _SATURATION_COST * tf.reduce_mean(tf.square(before_tanh))
            return Objective({"actor_loss": loss, "saturation_loss": saturation}, {})

        _, critic = self.critic_descent.step(critic_objective, self._settings["critic_lr"])
        _, actor = self.actor_descent.step(actor_objective, self._settings["actor_lr"])
        losses = {"critic": critic["critic_loss"], "actor": actor["actor_loss"]}
        return {**losses, "finite": critic["finite"] & actor["finite"]}

    def move_targets(self) -> None:
        for network, target in (self.actor, self.target_actor), (self.critic, self.target_critic):
            for name, weight in target.named_weights().items():
                weight.assign_add(self._settings["tau"] * (network.named_weights()[name] - weight))


class MADDPGAgent(Team):
    """A team in which each agent has its own actor, and a critic that sees all agents.

    An integer action size means that many actions in [-1, 1].
    """

    _cycle: dict[int, AgentTransition]  # Of the present cycle, by seat.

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
            output = self._actors[seat](self._flatten(seat, obs)).numpy().reshape(space.shape)
        deviation = noise * self.config["noise_scale"] * self.config["noise_sigma"]
        action = space.low + (output + 1) / 2 * (space.high - space.low)
        action += deviation * self._random.standard_normal(space.shape)
        return action.clip(space.low, space.high).astype(space.dtype)

    def step(
        self, agent_name: Any, obs: Nest, action: Any, reward: float, next_obs: Nest, done: bool
    ) -> None:
        """Takes one agent's transition of this cycle. A time limit is not `done`."""
        seat = self._seat_of(agent_name)
        space: Any = self.spaces[seat].action
        unit = 2 * (np.reshape(action, space.shape) - space.low) / (space.high - space.low) - 1
        outcome = np.array([[reward], [0 if done else self.config["gamma"]]], np.float32)
        before, after = self._flatten(seat, obs), self._flatten(seat, next_obs)
        action = unit.astype(np.float32).reshape(1, -1)
        self._cycle[seat] = AgentTransition(before, action, outcome[0], outcome[1], after)

    def commit(self) -> None:
        """Ends the cycle: stores it if every agent acted, and learns if an update is due."""
        cycle, self._cycle = self._cycle, {}
        self.iteration += 1
        if len(cycle) == self.num_agents:
            self.buffer.add([cycle[seat] for seat in range(self.num_agents)])
        if not self._is_update_due(len(self.buffer)):
            return
        with tf.device(self.device):
            for _ in range(self.config["number_updates"]):
                sample = self.buffer.sample(self.config["batch_size"], self._random)
                self._record_losses(self._gradient_step(sample.items))
            self._move_targets()

    def _record_losses(self, results: list[dict[str, tf.Tensor]]) -> None:
        if not all(own["finite"].numpy() for own in results):
            raise RunError("MADDPG has met a NaN or an infinity. Check the rewards and the rates.")
        pairs = zip(self.agents, results, strict=True)
        self.loss = {str(name): float(own["actor"].numpy()) for name, own in pairs}
        self.loss["critic"] = float(np.mean([own["critic"].numpy() for own in results]))

    def _build(self) -> list[AgentNetworks]:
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
            learners = [AgentNetworks(seat, sizes, config, own) for seat in range(len(sizes))]

        def gradient_step(sample: Sequence[AgentTransition]) -> list[Tensors]:
            after = [transition.next_observation for transition in sample]
            actions = [tf.tanh(one.target_actor(after[i])) for i, one in enumerate(learners)]
            next_inputs = tf.concat(after + actions, 1)
            return [one.update(seat, sample, next_inputs) for seat, one in enumerate(learners)]

        def move_targets() -> None:
            for learner in learners:
                learner.move_targets()

        compiled = functools.partial(CompiledOnFirstCall, settings=config.select(GraphSettings))
        self._actors = [compiled(learner.act) for learner in learners]
        self._gradient_step, self._move_targets = compiled(gradient_step), compiled(move_targets)
        shapes = (((1, obs), (1, action), 1, 1, (1, obs)) for obs, action in sizes)
        self._example = [AgentTransition(*(np.zeros(x, np.float32) for x in s)) for s in shapes]
        self.buffer = ReplayBuffer(self._example, int(own["buffer_size"]))
        self._cycle = {}
        return learners

    def _flatten(self, seat: int, observation: Nest) -> np.ndarray:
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
        networks = {str(seat): learner.named_state() for seat, learner in enumerate(self._learners)}
        return flatten_groups({"replay": self.buffer.state(), **networks})

    def _restore(self, arrays: Arrays) -> None:
        for seat, learner in enumerate(self._learners):
            for name, variable in learner.named_state().items():
                variable.assign(arrays[f"{seat}/{name}"])
        self.buffer = ReplayBuffer(self._example, int(self.config["buffer_size"]))
        self.buffer.restore(under("replay/", arrays))
