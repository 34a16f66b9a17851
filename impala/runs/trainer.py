"""Joins the learner to the actor: an update, then the hand-over of its weights."""

import collections
import logging
import time

import numpy as np
import tensorflow as tf

from impala.actors.actor import Actor
from impala.config import Config
from impala.environments.pool import EnvironmentPool
from impala.environments.spaces import Spaces
from impala.errors import RunError
from impala.graphs import compile_step
from impala.learner.update import Learner
from impala.networks.agent import Agent
from impala.runs.checkpoints import PolicyState
from impala.runs.hardware import Device
from impala.trajectory import Trajectory

logger = logging.getLogger("impala")


def build_agent(spaces: Spaces, config: Config, device: Device, for_acting: bool) -> Agent:
    dtype = tf.as_dtype(device.precision)
    return Agent(spaces.observation, spaces.action, config, dtype, for_acting)


class Trainer:
    def __init__(
        self,
        pool: EnvironmentPool,
        config: Config,
        device: Device,
        sampling_seed: int,
        state: PolicyState | None = None,
    ) -> None:
        self.agent = build_agent(pool.spaces, config, device, for_acting=False)
        self.learner = Learner(self.agent, config)
        if state:
            self._restore(state)
        acting_agent = build_agent(pool.spaces, config, device, for_acting=True)
        self.actor = Actor(pool, acting_agent, config, sampling_seed, device.use_xla)
        self.actor.load_weights(self.agent.named_weights(), self.learner.updates)
        self.frames, self.steps = int(self.learner.frames), int(self.learner.steps)

        self.has_diverged = False
        self.update_seconds = 0.0
        self._lag = config.forced_policy_lag
        self._held_back: collections.deque = collections.deque()
        self._learn = self.learner.update
        if device.use_xla:
            self._learn = tf.function(self._learn, jit_compile=True)
        specs = tf.nest.flatten(self.actor.batch_spec)
        self._step = compile_step(self._learn_and_hand_over, config, *specs)

    def update(self, batch: Trajectory) -> dict[str, np.ndarray]:
        """Trains on one batch, and returns its metrics."""
        started = time.monotonic()
        metrics = {
            name: value.numpy() for name, value in self._step(*tf.nest.flatten(batch)).items()
        }
        self.update_seconds += time.monotonic() - started
        if not metrics.pop("finite"):
            if source := _non_finite_input(batch):
                raise RunError(f"An environment gave a NaN or infinite {source}. It was not used.")
            self.has_diverged = True
            raise RunError(
                "Training has diverged: the loss or its gradient is not finite. These weights are "
                "not saved. Run again with a lower --learning_rate or --reward_scale, or with "
                "--max_gradient_norm, to go on from the last checkpoint."
            )
        self.frames, self.steps = int(metrics.pop("frames")), int(metrics.pop("steps"))
        if self._lag:
            self._hand_over_late()
        return metrics

    def state(self) -> PolicyState:
        variables = self.agent.named_weights(), self.learner.named_state()
        return PolicyState(*({name: v.numpy() for name, v in part.items()} for part in variables))

    def _learn_and_hand_over(self, *arrays: tf.Tensor) -> dict[str, tf.Tensor]:
        metrics = self._learn(tf.nest.pack_sequence_as(self.actor.batch_spec, arrays))
        if not self._lag:
            self.actor.load_weights(self.agent.named_weights(), self.learner.updates)
        frames, steps = self.learner.frames.read_value(), self.learner.steps.read_value()
        return {**metrics, "frames": frames, "steps": steps}

    def _hand_over_late(self) -> None:
        weights = {name: weight.numpy() for name, weight in self.agent.named_weights().items()}
        self._held_back.append((weights, int(self.learner.updates)))
        if len(self._held_back) > self._lag:
            self.actor.load_weights(*self._held_back.popleft())

    def _restore(self, state: PolicyState) -> None:
        self.agent.load_weights(state.weights)
        variables = self.learner.named_state()
        for name in variables.keys() & state.learner.keys():
            variables[name].assign(state.learner[name])
        if variables.keys() - state.learner.keys():
            logger.warning("The optimiser has changed, so its statistics start afresh.")


def _non_finite_input(batch: Trajectory) -> str | None:
    for name in ("observation", "reward"):
        for part in map(np.asarray, tf.nest.flatten(getattr(batch.steps, name))):
            if not np.isfinite(part).all():
                return name
    return None
