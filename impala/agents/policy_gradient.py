"""Agents that sample from a learned policy: REINFORCE, the actor-critic and PPO."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from impala.agents.base import Experience
from impala.agents.network_agent import NetworkAgent
from impala.agents.settings import ModelArchitecture
from impala.agents.stored import AgentType, Arrays
from impala.errors import UserError
from impala.learner.algorithms.base import Tensors
from impala.learner.algorithms.policy_gradient import actor_critic_objective, reinforce_objective
from impala.learner.losses import ActionStatistics, Objective
from impala.learner.replay import MaskedObservation
from impala.networks.actions import draw_specs
from impala.networks.encoder import zeros
from impala.specs.trajectory import Array, Decision, Nest, Step, Trajectory, bare_step

_LONGEST_WINDOW = 16  # Steps through which an LSTM's gradient passes.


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
        self._records: list[Any] = []  # Nests like `_blank_record`, with a leading axis of 1.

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

    def _blank_sample(self) -> SampledAction:
        specs = draw_specs(self.action_space)
        draw = tree.map_structure(lambda x: np.zeros([1, *x.shape], x.dtype.name), specs)
        return SampledAction(draw, np.zeros(1, np.float32))

    def _blank_record(self) -> Nest:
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
        columns, like = [arrays[str(i)][:, None] for i in range(len(arrays))], self._blank_record()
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

    def _blank_record(self) -> _ReinforceStep:
        obs = self._as_batch(self.observation_space.sample(), None)
        return _ReinforceStep(obs, self._blank_sample().draw, 0, 0)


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

    def _blank_record(self) -> _PpoStep:
        obs = self._as_batch(self.observation_space.sample(), None)
        return _PpoStep(obs, self._start, self._blank_sample(), 0, 0)


def _as_trajectory(records: _PpoStep, times: np.ndarray) -> Trajectory:
    """Returns the steps at these [T + 1, B] times."""
    obs, context, choice, terminated, valid = tree.map_structure(lambda x: x[times], records)
    unread = np.zeros(times.shape, np.int32)
    outcome = context.last_action, context.reward, context.first, terminated
    steps = Step(obs.observation, *outcome, unread, valid, obs.action_mask, unread)
    state = tree.map_structure(lambda part: part[0], context.state)
    return Trajectory(state, steps, Decision(choice.draw, choice.log_probability, unread, unread))
