"""Joins the learner to the actor: an update, then the hand-over of its weights."""

import collections
import logging
import time
from typing import NoReturn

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
from impala.runs.checkpoints import Arrays, PolicyState
from impala.runs.hardware import Device
from impala.trajectory import Trajectory

logger = logging.getLogger("impala")


def build_agent(
    spaces: Spaces, config: Config, device: Device, for_acting: bool, num_levels: int = 1
) -> Agent:
    dtype = tf.as_dtype(device.precision)
    return Agent(spaces.observation, spaces.action, config, dtype, for_acting, num_levels)


class Trainer:
    """Starts from a checkpoint's `state`, from another run's `initial_weights`, or afresh.

    Attributes:
        hand_over: In a deterministic run, the function that gives the actor the newest weights.
            In any other it is None, and each update does that by itself.
    """

    def __init__(
        self,
        pool: EnvironmentPool,
        config: Config,
        device: Device,
        sampling_seed: int,
        state: PolicyState | None = None,
        initial_weights: Arrays | None = None,
    ) -> None:
        self.agent = build_agent(pool.spaces, config, device, False, len(pool.levels.names))
        self.learner = Learner(self.agent, config)
        if state:
            self._restore(state)
        elif initial_weights:
            self.agent.load_weights({**self.weights(), **initial_weights})
        acting_agent = build_agent(pool.spaces, config, device, for_acting=True)
        self.actor = Actor(pool, acting_agent, config, sampling_seed, device.use_xla)
        self._give_weights()
        self.hand_over = compile_step(self._give_weights, config) if config.deterministic else None
        self.frames, self.steps = int(self.learner.frames), int(self.learner.steps)

        self.has_diverged = False
        self.update_seconds = 0.0
        self._lag = config.forced_policy_lag
        self._held_back: collections.deque = collections.deque()
        self._learn = self.learner.update
        if device.use_xla:
            self._learn = tf.function(self._learn, jit_compile=True)
        specs = tf.nest.flatten(self.actor.batch_spec)
        # The order in which a sum meets its terms can otherwise depend on the threads' timing.
        in_order = config.deterministic
        self._step = compile_step(self._learn_and_hand_over, config, *specs, in_order=in_order)

    def update(self, batch: Trajectory) -> dict[str, np.ndarray]:
        """Trains on one batch, and returns its metrics."""
        started = time.monotonic()
        metrics = {
            name: value.numpy() for name, value in self._step(*tf.nest.flatten(batch)).items()
        }
        self.update_seconds += time.monotonic() - started
        if not metrics.pop("finite"):
            self._give_up(self.learner.find_non_finite(batch))
        self.frames, self.steps = int(metrics.pop("frames")), int(metrics.pop("steps"))
        if self._lag:
            self._hand_over_late()
        return metrics

    def weights(self) -> Arrays:
        return {name: weight.numpy() for name, weight in self.agent.named_weights().items()}

    def state(self) -> PolicyState:
        """Returns all that a checkpoint holds. Raises if the last step overflowed any of it."""
        learner = {name: variable.numpy() for name, variable in self.learner.named_state().items()}
        state = PolicyState(self.weights(), learner)
        arrays = {**state.weights, **learner}
        if names := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
            self._give_up(", ".join(names))
        return state

    def _give_up(self, source: str) -> NoReturn:
        self.has_diverged = True
        raise RunError(
            f"Training has diverged: there is a NaN or an infinity in {source}. These weights are "
            "not saved. Run again with a lower --learning_rate or --reward_scale, or with "
            "--max_gradient_norm, to go on from the last checkpoint."
        )

    def _give_weights(self) -> None:
        self.actor.load_weights(self.agent.named_weights(), self.learner.updates)

    def _learn_and_hand_over(self, *arrays: tf.Tensor) -> dict[str, tf.Tensor]:
        metrics = self._learn(tf.nest.pack_sequence_as(self.actor.batch_spec, arrays))
        if not (self._lag or self.hand_over):
            self._give_weights()
        frames, steps = self.learner.frames.read_value(), self.learner.steps.read_value()
        return {**metrics, "frames": frames, "steps": steps}

    def _hand_over_late(self) -> None:
        self._held_back.append((self.weights(), int(self.learner.updates)))
        if len(self._held_back) > self._lag:
            self.actor.load_weights(*self._held_back.popleft())

    def _restore(self, state: PolicyState) -> None:
        self.agent.load_weights(state.weights)
        variables = self.learner.named_state()
        for name in variables.keys() & state.learner.keys():
            variables[name].assign(state.learner[name])
        if variables.keys() - state.learner.keys():
            logger.warning("The optimiser has changed, so its statistics start afresh.")
