"""Single agents with a neural network: DQN, REINFORCE, the actor-critic and PPO."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from impala.agents.base import Agent, Experience
from impala.agents.q_learning import QAgent
from impala.agents.settings import ModelArchitecture
from impala.agents.stored import AgentType, Arrays
from impala.config.schema import Config
from impala.errors import RunError, UserError
from impala.learner.algorithms import build_network, find_algorithm
from impala.learner.algorithms.policy_gradient import actor_critic_objective, reinforce_objective
from impala.learner.losses import ActionStatistics, Objective
from impala.learner.minibatches import Tensors
from impala.learner.replay import MaskedObservation, ReplayBuffer, Transition
from impala.networks.actions import draw_specs
from impala.networks.architecture import NetworkSettings, choose_torso
from impala.networks.encoder import zeros
from impala.networks.graphs import CompiledOnFirstCall, GraphSettings
from impala.specs.spaces import Spaces
from impala.specs.trajectory import Array, Decision, Nest, Step, Trajectory, bare_step

_DEFAULTS = {
    "core": "none",
    "optimizer": "adam",
    "learning_rate_schedule": "constant",
    "reward_clipping": "none",
    "entropy_cost": 0,
    "baseline_cost": 1,
}

_LONGEST_WINDOW = 16  # Steps through which an LSTM's gradient passes.


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class NetworkAgent(Agent):
    """An agent that trains one of the trainer's algorithms on steps from a single environment."""

    has_networks: ClassVar[bool] = True

    model_architecture: ModelArchitecture = dataclasses.field(default_factory=ModelArchitecture)
    gamma: float = 0.99
    gradient_clip: float | None = None

    def _build_algorithm(self, shares_body: bool = False, **settings: Any) -> None:
        network = self.model_architecture
        config = Config(
            seed=self.seed,
            torso=network.torso,
            stacked_images=network.stacked_images,
            mlp_sizes=network.hidden_layers,
            mlp_activation=network.activation,
            learning_rate=network.learning_rate,
            discounting=self.gamma,
            max_gradient_norm=self.gradient_clip,
            **{**_DEFAULTS, **settings},
        )
        torso = choose_torso(self.observation_space, config.select(NetworkSettings))
        config = config.replace(torso=torso)
        spaces = Spaces(self.observation_space, self.action_space, has_action_mask=True)
        with tf.device(self.device):
            model = build_network(spaces, config, shares_body=shares_body)
            self.algorithm = find_algorithm(config.algorithm)(model, config)
        self._graphs: dict[str, CompiledOnFirstCall] = {}

    def _run(self, method: Callable[..., Any], *nests: Any, any_length: bool = False) -> Any:
        """Calls a method as a compiled graph."""
        if method.__name__ not in self._graphs:
            settings = self.algorithm.config.select(GraphSettings)
            self._graphs[method.__name__] = CompiledOnFirstCall(method, settings, any_length)
        with tf.device(self.device):
            return self._graphs[method.__name__](*nests)

    def _require_finite(self, metrics: Mapping[str, Any]) -> None:
        if not metrics["finite"]:
            raise RunError(
                f"{self.name} has met a NaN or an infinity, and keeps its last weights. Check the "
                "rewards, or lower the learning rate."
            )

    def _release(self) -> None:
        self._graphs = {}

    def _state(self) -> dict[str, Mapping[str, Any]]:
        return {"weights": self.model.named_weights(), "learner": self.algorithm.named_state()}

    def _restore(self, group: str, arrays: Arrays) -> None:
        for name, variable in self._state()[group].items():
            variable.assign(arrays[name])


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class DeepQAgent(QAgent, NetworkAgent):
    """DQN. It learns at every step once its buffer is full, or holds `learning_starts` steps.

    The target is copied at the after-episode update, or every `target_update_every` gradient steps.
    Values are learned in units of `reward_scale` times the reward.
    """

    agent_type = AgentType.DQN

    double: bool = False
    reward_scale: float = 1.0
    buffer_size: int = 1000
    replay_buffer_samples: int = 32
    learning_starts: int | None = None
    updates_per_step: int = 1
    target_update_every: int | None = None
    priority_exponent: float = 0.0
    importance_exponent: float = 0.4

    @property
    def target_model(self) -> Any:
        return self.algorithm and self.algorithm.target_model

    @property
    def replay_buffer(self) -> ReplayBuffer | None:
        return self.algorithm and self.algorithm.replay

    def update_model(self) -> None:
        needed = self.buffer_size if self.learning_starts is None else max(1, self.learning_starts)
        if len(self.algorithm.replay) >= needed:
            for _ in range(self.updates_per_step):
                self.replay_once()

    def replay_once(self) -> float:
        """Takes one gradient step, and returns its loss."""
        replay, every = self.algorithm.replay, self.target_update_every
        sample = replay.sample(self.replay_buffer_samples, self._random, self.importance_exponent)
        results = self._run(
            self._gradient_step, sample.items, sample.weights, self._next_obs
        ).numpy()
        (finite, loss, is_target_due), rest = results[:3], results[3:]
        self._require_finite({"finite": finite})
        replay.report_errors(sample.places, rest[: len(sample.places)])
        self._next_values: np.ndarray | None = rest[len(sample.places) :]
        if every and is_target_due:
            self.update_target_model()
        return float(loss)

    def update_target_model(self) -> None:
        self.check_ready()
        with tf.device(self.device):
            self.algorithm.update_target_model()

    def _build(self) -> None:
        if (self.learning_starts or 0) > self.buffer_size:
            raise UserError("learning_starts exceeds buffer_size, so nothing would be learned.")
        self._build_algorithm(
            algorithm="dqn",
            double_q=self.double,
            dueling=self.model_architecture.dueling,
            replay_size=self.buffer_size,
            replay_batch_size=self.replay_buffer_samples,
            priority_exponent=self.priority_exponent,
        )
        self._clear_replay_buffer()

    def _clear_replay_buffer(self) -> None:
        self._next_obs = obs = self._as_batch(self.observation_space.sample(), None)
        self._next_values = None
        example = self._as_transition(Experience(obs, 0, 0.0, obs, False, False))
        capacity = self.algorithm.config.replay_size
        self.algorithm.replay = ReplayBuffer(example, capacity, self.priority_exponent)

    def _as_transition(self, experience: Experience) -> Transition:
        transition = super()._as_transition(experience)
        return transition._replace(reward=transition.reward * np.float32(self.reward_scale))

    def _act(self, obs: MaskedObservation, training: bool) -> int:
        pairs = zip(*map(tree.flatten, (obs.observation, self._next_obs.observation)), strict=True)
        if not (training and all((now == expected).all() for now, expected in pairs)):
            self._next_values = None
        action = super()._act(obs, training)
        self._next_values = None
        return action

    def _values(self, obs: MaskedObservation) -> np.ndarray:
        if self._next_values is not None:
            return self._next_values
        return self._run(self._infer, obs).numpy()[0]

    def _infer(self, obs: MaskedObservation) -> tf.Tensor:
        return self.model.policy(bare_step(*obs), ())[0].values

    def _gradient_step(
        self, sample: Transition, weights: tf.Tensor, next_obs: MaskedObservation
    ) -> tf.Tensor:
        """Also returns the values of `next_obs`, to save the next action a call of its own."""
        errors, metrics = self.algorithm.descend(sample, weights, True)
        is_target_due = self.algorithm.gradient_steps % (self.target_update_every or 1) == 0
        facts = [
            tf.cast(x, tf.float32)
            for x in (metrics["finite"], metrics["total_loss"], is_target_due)
        ]
        return tf.concat([facts, errors, self._infer(next_obs)[0]], 0)

    def _learn(self, experience: Experience) -> None:
        self._next_obs, self._next_values = experience.after, None
        self.algorithm.replay.add(self._as_transition(experience))
        self.update_model()

    def _after_episode_update(self) -> None:
        if not self.target_update_every:
            self.update_target_model()

    def _buffers(self) -> dict[str, Mapping[str, Any]]:
        return {"replay": self.algorithm.replay.state()}

    def _restore(self, group: str, arrays: Arrays) -> None:
        self._next_values = None
        if group != "replay":
            return super()._restore(group, arrays)
        self._clear_replay_buffer()
        self.algorithm.replay.restore(arrays)


class RecurrentInput(NamedTuple):
    """What an LSTM reads besides the observation."""

    state: Nest
    last_action: Nest
    reward: Array
    first: Array


class SampledAction(NamedTuple):
    """A sample of the policy, before it is converted to the environment's form."""

    draw: Nest
    log_probability: Array


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class PolicyAgent(NetworkAgent):
    """An agent that samples its actions from a policy, in training and outside it."""

    needs_discrete_actions: ClassVar[bool] = False

    def reset(self) -> None:
        self._context: RecurrentInput = self._start
        self._last_sample: tuple[RecurrentInput, SampledAction] | None = None

    def _build_algorithm(self, shares_body: bool = False, **settings: Any) -> None:
        super()._build_algorithm(shares_body, **settings)
        state, action = _as_numpy((self.model.initial_state(1), zeros(self.action_space, 1)))
        self._start: RecurrentInput = RecurrentInput(
            state, action, np.zeros(1, np.float32), np.ones(1, bool)
        )
        self._records: list[Any] = []  # Nests like `_example_record`, with a leading axis of 1.

    def _act(self, obs: MaskedObservation, training: bool) -> Nest:
        seed = self._random.integers(2**31, size=2, dtype=np.int32)
        choice, action, state = _as_numpy(self._run(self._infer, obs, self._context, seed))
        self._last_sample = self._context, choice
        self._context = RecurrentInput(state, action, np.zeros(1, np.float32), np.zeros(1, bool))
        return tree.map_structure(lambda part: part[0], action)

    def _infer(
        self, obs: MaskedObservation, context: RecurrentInput, seed: tf.Tensor
    ) -> tuple[SampledAction, Nest, Nest]:
        state, last_action, reward, first = context
        step = bare_step(*obs, last_action=last_action, reward=reward, first=first)
        draw, log_probability, state = self.model.act(step, state, seed)
        return SampledAction(draw, log_probability), self.model.actions.for_environment(draw), state

    def _record_reward(self, reward: float) -> None:
        self._context = self._context._replace(reward=np.array([reward], np.float32))

    def _pop_last_sample(self) -> tuple[RecurrentInput, SampledAction]:
        chosen, self._last_sample = self._last_sample, None
        if chosen is None:
            raise UserError(f"{self.name} learns from its own actions. Call take_action first.")
        return chosen

    def _example_record(self, obs: MaskedObservation, sample: SampledAction) -> Nest:
        """Returns a record of these, of which only the structure is used."""
        raise NotImplementedError

    def _release(self) -> None:
        super()._release()
        self._records = []

    def _buffers(self) -> dict[str, Mapping[str, Any]]:
        columns = tree.flatten(stacked(self._records)) if self._records else []
        return {"records": {str(index): column for index, column in enumerate(columns)}}

    def _restore(self, group: str, arrays: Arrays) -> None:
        if group != "records":
            return super()._restore(group, arrays)
        obs = self._as_batch(self.observation_space.sample(), None)
        like = self._example_record(obs, SampledAction(draw_specs(self.action_space), 0))
        columns = [arrays[str(i)][:, None] for i in range(len(arrays))]
        self._records = [tree.unflatten_as(like, row) for row in zip(*columns, strict=True)]


def stacked(records: list[Any]) -> Any:
    columns = zip(*map(tree.flatten, records), strict=True)
    return tree.unflatten_as(records[0], [np.concatenate(column) for column in columns])


def _as_numpy(nest: Nest) -> Nest:
    return tree.map_structure(lambda part: part.numpy(), nest)


class _ReinforceStep(NamedTuple):
    obs: MaskedObservation
    draw: Nest
    reward: Array
    first: Array


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class ReinforceAgent(PolicyAgent):
    """REINFORCE. It learns at the after-episode update, from all episodes since the last one."""

    agent_type = AgentType.REINFORCE

    def update_model(self) -> None:
        if not self._records:
            return
        records, self._records = stacked(self._records), []
        episodes = filter(len, np.split(records.reward, records.first.nonzero()[0]))
        returns = np.concatenate([standardised_returns(own, self.gamma) for own in episodes])
        self._require_finite(
            self._run(self._gradient_step, records.obs, records.draw, returns, any_length=True)
        )

    def _build(self) -> None:
        self._build_algorithm(algorithm="reinforce")

    def _learn(self, experience: Experience) -> None:
        context, choice = self._pop_last_sample()
        reward = np.array([experience.reward])
        self._records.append(_ReinforceStep(experience.before, choice.draw, reward, context.first))

    def _after_episode_update(self) -> None:
        self.update_model()

    def _gradient_step(self, obs: MaskedObservation, draws: Nest, returns: tf.Tensor) -> Tensors:
        obs, draws, returns = tf.nest.map_structure(lambda x: x[None], (obs, draws, returns))

        def evaluate() -> Objective:
            statistics = ActionStatistics.at_every_step(
                self.model.unroll(bare_step(*obs), ()), draws
            )
            objective = reinforce_objective if statistics.values is None else actor_critic_objective
            return objective(statistics, returns, self.algorithm.loss_settings)

        return self.algorithm.descent.step(evaluate, self.algorithm.config.learning_rate)[1]

    def _example_record(self, obs: MaskedObservation, sample: SampledAction) -> _ReinforceStep:
        return _ReinforceStep(obs, sample.draw, 0, 0)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class ActorCriticAgent(ReinforceAgent):
    """An actor-critic with shared hidden layers. It learns at the end of each training episode."""

    agent_type = AgentType.ACTOR_CRITIC

    def _build(self) -> None:
        self._build_algorithm(shares_body=True, algorithm="actor_critic")

    def _learn(self, experience: Experience) -> None:
        super()._learn(experience)
        if experience.terminated or experience.truncated:
            self.update_model()

    def _after_episode_update(self) -> None:
        pass


def standardised_returns(rewards: np.ndarray, discounting: float) -> np.ndarray:
    backwards = itertools.accumulate(rewards[::-1], lambda later, now: now + discounting * later)
    returns = np.array(list(backwards))[::-1]
    return ((returns - returns.mean()) / (returns.std() + 1e-8)).astype(np.float32)


class _PpoStep(NamedTuple):
    """A step in the trainer's form, in which an episode's last observation is a step of its own."""

    obs: MaskedObservation
    context: RecurrentInput
    choice: SampledAction
    terminated: Array
    valid: Array


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class PPOAgent(PolicyAgent):
    """PPO. It learns every `horizon` steps, and an episode's last observation counts as one."""

    agent_type = AgentType.PPO

    model_architecture: ModelArchitecture = dataclasses.field(
        default_factory=lambda: ModelArchitecture((64, 64), 3e-4, activation="tanh")
    )
    recurrent: bool = False
    horizon: int = 128
    optimization_epochs: int = 10
    mini_batch_size: int = 32
    ppo_ratio_clip: float = 0.2
    entropy_weight: float = 0.01
    gradient_clip: float | None = 5.0
    use_gae: bool = False
    gae_tau: float = 0.95
    adam_eps: float = 1e-5

    def update_model(self) -> None:
        horizon = self.horizon
        if len(self._records) <= horizon:
            return
        records, self._records = stacked(self._records[: horizon + 1]), self._records[horizon:]
        # Targets need the whole horizon in order. Minibatches then mix short windows of it.
        length = math.gcd(self.mini_batch_size, _LONGEST_WINDOW) if self.recurrent else 1
        times = np.arange(length + 1)[:, None] + np.arange(0, horizon, length)
        with tf.device(self.device):
            targets = self.algorithm.targets(
                _as_trajectory(records, np.arange(horizon + 1)[:, None])
            )
            targets = tree.map_structure(lambda part: part.numpy()[times[:-1], 0], targets)
            self._require_finite(
                self.algorithm.fit(_as_trajectory(records, times), targets, self._random)
            )

    def _build(self) -> None:
        if self.mini_batch_size < 1 or self.horizon % self.mini_batch_size:
            raise UserError(f"mini_batch_size must divide the horizon of {self.horizon}.")
        self._build_algorithm(
            algorithm="ppo",
            core="lstm" if self.recurrent else "none",
            core_size=64,
            epochs=self.optimization_epochs,
            minibatches=self.horizon // self.mini_batch_size,
            clip_ratio=self.ppo_ratio_clip,
            entropy_cost=self.entropy_weight,
            vtrace_lambda=self.gae_tau if self.use_gae else 1,
            adam_epsilon=self.adam_eps,
            loss_reduction="mean",
        )

    def _learn(self, experience: Experience) -> None:
        context, choice = self._pop_last_sample()
        no, yes = np.zeros(1, bool), np.ones(1, bool)
        if context.first[0] or not self._records:
            self._records.append(_PpoStep(experience.before, context, choice, no, no))
        self._records[-1] = self._records[-1]._replace(choice=choice)
        self._record_reward(experience.reward)
        ends = yes if experience.terminated else no
        self._records.append(_PpoStep(experience.after, self._context, choice, ends, yes))
        self.update_model()

    def _example_record(self, obs: MaskedObservation, sample: SampledAction) -> _PpoStep:
        return _PpoStep(obs, self._start, sample, 0, 0)


def _as_trajectory(records: _PpoStep, times: np.ndarray) -> Trajectory:
    """Returns the steps at these [T + 1, B] times."""
    obs, context, choice, terminated, valid = tree.map_structure(lambda x: x[times], records)
    unread = np.zeros(times.shape, np.int32)
    outcome = context.last_action, context.reward, context.first, terminated
    steps = Step(obs.observation, *outcome, unread, valid, obs.action_mask, unread)
    state = tree.map_structure(lambda part: part[0], context.state)
    return Trajectory(state, steps, Decision(choice.draw, choice.log_probability, unread, unread))
