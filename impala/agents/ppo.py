"""PPO on one environment."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tree

from impala.agents.base import Experience
from impala.agents.parts import ModelArchitecture
from impala.agents.stored import AgentType
from impala.agents.with_policy import Choice, Context, PolicyAgent, stacked
from impala.errors import UserError
from impala.learner.replay import MaskedObservation
from impala.specs.trajectory import Array, Decision, Step, Trajectory

_LONGEST_WINDOW = 16  # Steps through which an LSTM's gradient passes.


class _Record(NamedTuple):
    """A step as `impala.specs.trajectory` has it. Every episode ends with a closing step."""

    seen: MaskedObservation
    context: Context
    choice: Choice
    terminated: Array
    valid: Array


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class PPOAgent(PolicyAgent):
    """Learns every `horizon` steps, of which the end of an episode takes one."""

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
            targets = self.algorithm.targets(_cut(records, np.arange(horizon + 1)[:, None]))
            targets = tree.map_structure(lambda part: part.numpy()[times[:-1], 0], targets)
            self._require_finite(self.algorithm.fit(_cut(records, times), targets, self._random))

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
        context, choice = self._take_choice()
        no, yes = np.zeros(1, bool), np.ones(1, bool)
        if context.first[0] or not self._records:
            self._records.append(_Record(experience.before, context, choice, no, no))
        self._records[-1] = self._records[-1]._replace(choice=choice)
        self._note_reward(experience.reward)
        ends = yes if experience.terminated else no
        self._records.append(_Record(experience.after, self._context, choice, ends, yes))
        self.update_model()

    def _blank_record(self) -> _Record:
        seen = self._see(self.observation_space.sample(), None)
        return _Record(seen, self._start, self._blank_choice(), 0, 0)


def _cut(records: _Record, times: np.ndarray) -> Trajectory:
    """Returns the steps at these [T + 1, B] times."""
    seen, context, choice, terminated, valid = tree.map_structure(lambda x: x[times], records)
    unread = np.zeros(times.shape, np.int32)
    outcome = context.last_action, context.reward, context.first, terminated
    steps = Step(seen.observation, *outcome, unread, valid, seen.action_mask, unread)
    state = tree.map_structure(lambda part: part[0], context.state)
    return Trajectory(state, steps, Decision(choice.draw, choice.log_probability, unread, unread))
