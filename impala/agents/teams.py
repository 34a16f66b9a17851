"""Teams: several agents that learn together and are saved as one.

Independent Q-learning is for discrete actions, and MADDPG (Lowe et al. 2017) for continuous ones.
"""

import functools
import secrets
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium
import numpy as np
import sonnet as snt
import tensorflow as tf
from gymnasium.spaces import Box, flatdim, flatten

from impala.agents.devices import device_for
from impala.agents.network_agents import DeepQAgent
from impala.agents.settings import EpsilonGreedy, ModelArchitecture, encode
from impala.agents.stored import AgentData, AgentType, Arrays, FilePath, Saveable, flatten_groups
from impala.config.schema import Config
from impala.environments.level_checks import require_known_keys
from impala.errors import RunError, UserError
from impala.learner.algorithms.base import GradientDescent
from impala.learner.losses import Objective
from impala.learner.minibatches import Tensors
from impala.learner.optimizers import OptimizerSettings
from impala.learner.replay import ReplayBuffer
from impala.networks.graphs import CompiledOnFirstCall, GraphSettings
from impala.networks.layers import Linear, Mlp, WeightStore
from impala.specs.spaces import Spaces, parts_of
from impala.specs.trajectory import Array, Nest
from impala.storage.files import under

_OLDER_NAMES = {
    "state_size": "obs_space",
    "action_size": "action_space",
    "agent_number": "num_agents",
}
_SHARED = {"agent_names": None, "device": None, "use_cuda": True, "seed": None}

# On the inputs of the tanh, as in the paper's code: a saturated actor gets no other gradient.
_SATURATION_COST = 1e-3


class Team(Saveable):
    """Agents that `act`, take their transitions in `step`, and learn at `commit`.

    Each of `obs_space` and `action_space` is one space or size for all agents, a list with one for
    each, or a mapping from their names. Without names, agents are numbered as they first act.
    """

    has_networks = True
    defaults: ClassVar[dict[str, Any]] = {
        "gamma": 0.99,
        "batch_size": 64,
        "warm_up": 0,
        "update_freq": 1,
        "number_updates": 1,
        "gradient_clip": None,
    }

    def __init__(
        self,
        obs_space: Any = None,
        action_space: Any = None,
        num_agents: int | None = None,
        **config: Any,
    ) -> None:
        given = {"obs_space": obs_space, "action_space": action_space, "num_agents": num_agents}
        given |= {new: config.pop(old) for old, new in _OLDER_NAMES.items() if old in config}
        require_known_keys(config, [*self.defaults, *_SHARED], type(self).__name__)
        self.config = config = {**self.defaults, **_SHARED, **config}
        observations, actions = given["obs_space"], given["action_space"]
        names = config.pop("agent_names") or (observations if type(observations) is dict else ())
        self._names: list[Any] = list(names)
        self.num_agents: int = given["num_agents"] or len(self._names)
        if not self.num_agents or len(self._names) > self.num_agents:
            raise UserError("Pass num_agents, and a name for each in agent_names or for none.")
        self.spaces = [
            Spaces(_box(observation, np.inf), self._action_space(action), False)
            for observation, action in zip(*map(self._each, (observations, actions)), strict=True)
        ]
        if (device := config.pop("device")) is not None:
            config["use_cuda"] = "cpu" not in str(device).lower()
        self.device = self.device or device_for(config["use_cuda"])
        config["seed"] = secrets.randbelow(2**30) if config["seed"] is None else config["seed"]
        self.iteration = 0
        self.loss: dict[str, float] = {}
        self._random = np.random.default_rng(config["seed"])
        self._learners = self._build()

    @property
    def agents(self) -> dict[Any, Any]:
        unnamed = (f"agent_{seat}" for seat in range(len(self._names), self.num_agents))
        return dict(zip([*self._names, *unnamed], self._learners, strict=True))

    def seed(self, seed: int) -> None:
        """Seeds exploration and sampling. A team that has not played draws its weights again."""
        self._random = np.random.default_rng(seed)
        if not self.iteration:
            self.config["seed"] = seed
            self._learners = self._build()

    def log_metrics(self, data_logger: Any, step: int, full_log: bool = False) -> None:
        for name, value in self.loss.items():
            tag = "loss/critic" if name == "critic" else f"{name}/loss"
            data_logger.log_value(tag, value, step)

    def save_state(self, path: FilePath) -> None:
        self.to_data().write(path, self._own_files)

    def load_state(self, path: FilePath) -> None:
        data, own = AgentData.read(path), self.to_data()
        if data.kind != own.kind or _shapes(data.arrays) != _shapes(own.arrays):
            raise UserError(f"{path} holds other networks. Use another state_dir, or force_new.")
        self._restore_data(data)
        self._own_files.record(path)

    def to_data(self) -> AgentData:
        settings = {name: encode(value) for name, value in self.config.items()}
        settings["spaces"] = [own.to_json() for own in self.spaces]
        facts = {"iteration": self.iteration, "names": list(self._names), "loss": dict(self.loss)}
        return self._as_data(settings, facts, self._arrays())

    @classmethod
    def from_data(cls, data: AgentData, device: str | None) -> Self:
        settings = dict(data.settings)
        observations, actions, _ = zip(*map(Spaces.from_json, settings.pop("spaces")), strict=True)
        team = cls.on_device(device, list(observations), list(actions), len(actions), **settings)
        team._restore_data(data)
        return team

    def _restore_data(self, data: AgentData) -> None:
        self.iteration, self._names = data.facts["iteration"], list(data.facts["names"])
        self.loss = dict(data.facts["loss"])
        self._random.bit_generator.state = data.random
        self._restore(data.arrays)

    def _seat_of(self, name: Any) -> int:
        if name not in self._names:
            if len(self._names) == self.num_agents:
                raise UserError(f"{name} is not one of the agents {self._names}. Check num_agents.")
            self._names.append(name)
        return self._names.index(name)

    def _is_update_due(self, stored: int) -> bool:
        config = self.config
        is_warm = self.iteration >= config["warm_up"] and stored > config["batch_size"]
        return is_warm and self.iteration % config["update_freq"] == 0

    def _each(self, spaces: Any) -> Sequence[Any]:
        if type(spaces) is dict:
            spaces = [spaces[name] for name in self._names]
        if not isinstance(spaces, list):
            spaces = [spaces] * self.num_agents
        if len(spaces) != self.num_agents or any(space is None for space in spaces):
            raise UserError(f"Pass one space for all, or one for each of {self.num_agents} agents.")
        return spaces

    def _action_space(self, given: Any) -> gymnasium.Space:
        return _box(given, 1.0)

    def _build(self) -> list[Any]:
        raise NotImplementedError

    def _arrays(self) -> Arrays:
        raise NotImplementedError

    def _restore(self, arrays: Arrays) -> None:
        raise NotImplementedError


def _box(given: Any, bound: float) -> gymnasium.Space:
    if isinstance(given, gymnasium.Space):
        return given
    return gymnasium.spaces.Box(-bound, bound, np.atleast_1d(given).tolist())


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items() if "replay/" not in name}


class IQLAgents(Team):
    """A team of independent `DeepQAgent`s. An integer action size is a number of actions."""

    name = "IQL"
    agent_type = AgentType.IQL
    defaults: ClassVar = Team.defaults | {
        "hidden_layers": (64, 64),
        "lr": 1e-3,
        "tau": 0.01,  # The targets are copied every 1 / tau updates.
        "buffer_size": 100_000,
    }

    def act(self, agent_name: Any, obs: Nest, noise: float = 0.0, action_mask: Nest = None) -> int:
        """`noise` is the chance of a random action."""
        learner = self._learners[self._seat_of(agent_name)]
        learner.eps.eps_current = noise
        learner._random = self._random  # The team's is the one that is seeded and saved.
        return learner.get_action(obs, noise > 0, action_mask)

    def step(
        self,
        agent_name: Any,
        obs: Nest,
        action: int,
        reward: float,
        next_obs: Nest,
        done: bool,
        action_masks: tuple[Nest, Nest] = (None, None),
    ) -> None:
        learner = self._learners[self._seat_of(agent_name)]
        learner.handle_experience(obs, action, reward, next_obs, done, False, action_masks)

    def commit(self) -> None:
        self.iteration += 1
        for name, learner in self.agents.items():
            if self._is_update_due(len(learner.replay_buffer)):
                learner._random = self._random
                losses = [learner.replay_once() for _ in range(self.config["number_updates"])]
                self.loss[str(name)] = float(np.mean(losses))

    def _action_space(self, given: Any) -> gymnasium.Space:
        return given if isinstance(given, gymnasium.Space) else gymnasium.spaces.Discrete(given)

    def _build(self) -> list[DeepQAgent]:
        own = self.config
        return [
            DeepQAgent.on_device(
                self.device,
                name=self.name,
                spaces=spaces,
                seed=int(self._random.integers(2**31)),
                model_architecture=ModelArchitecture(own["hidden_layers"], own["lr"]),
                eps=EpsilonGreedy(decay=0, eps_min=0),
                gamma=own["gamma"],
                gradient_clip=own["gradient_clip"],
                double=True,
                buffer_size=int(own["buffer_size"]),
                replay_buffer_samples=own["batch_size"],
                updates_per_step=0,  # They come at `commit`.
                target_update_every=round(1 / own["tau"]),
            )
            for spaces in self.spaces
        ]

    def _arrays(self) -> Arrays:
        return flatten_groups({i: one.to_data().arrays for i, one in enumerate(self._learners)})

    def _restore(self, arrays: Arrays) -> None:
        for seat, learner in enumerate(self._learners):
            learner.restore(learner.frozen_data()._replace(arrays=under(f"{seat}/", arrays)))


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
    defaults: ClassVar = Team.defaults | {
        "hidden_layers": (100, 100),
        "actor_lr": 3e-4,
        "critic_lr": 3e-4,
        "tau": 0.02,
        "buffer_size": 1_000_000,
        "noise_scale": 0.5,
        "noise_sigma": 1.0,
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
