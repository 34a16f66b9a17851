"""A trained agent as a Python object that plays one environment."""

import os
from typing import TYPE_CHECKING

import numpy as np

from impala.config.paths import absolute
from impala.errors import UserError
from impala.runs import machine
from impala.specs.spaces import choice_counts, map_parts
from impala.specs.trajectory import Nest
from impala.specs.values import SpaceError, as_batch, as_flags, has_options, no_option
from impala.storage.folder import RunFolder
from impala.storage.stored_run import StoredRun, open_run

if TYPE_CHECKING:
    from impala.networks.policy_network import PolicyNetwork


def load(
    logdir: str | os.PathLike,
    checkpoint: str | int = "latest",
    seed: int | None = None,
    policy: str | None = None,
) -> "Policy":
    """Returns a run's agent.

    Args:
        checkpoint: latest, best or a frame count.
        seed: Fixes the draws.
        policy: Which one, if the run has one for each role or seat.
    """
    stored = open_run(RunFolder(absolute(os.fspath(logdir))), str(checkpoint))
    names = list(stored.spaces)
    if policy is None and len(names) == 1:
        policy = names[0]
    if policy is None or policy not in names:
        raise UserError(f"The run has the policies {', '.join(names)}. Pass one as policy=NAME.")
    return Policy(stored, policy, seed)


def build_stored(stored: StoredRun, policy: str) -> "PolicyNetwork":
    """Returns a stored policy's network, in float32 and ready to act."""
    machine.start_tensorflow(stored.config.replace(num_devices=1))
    from impala.learner.algorithms import build_network

    network = build_network(stored.spaces[policy], stored.config, for_acting=True)
    network.load_weights(stored.checkpoint.policies[policy].weights)
    return network


class Policy:
    """Keeps the agent's memory between calls of `act`. Call `reset` before each episode.

    Attributes:
        config: The settings of the run.
        frames: How many it had trained on.
    """

    def __init__(self, stored: StoredRun, policy: str, seed: int | None) -> None:
        self.network = network = build_stored(stored, policy)
        import tensorflow as tf

        from impala.networks.serving import ServedPolicy

        self.config, self.frames = stored.config, stored.checkpoint.progress.frames
        self._spaces = stored.spaces[policy]
        self._served = ServedPolicy(network, self._spaces.observation)
        self._act = tf.function(self._served.act, autograph=False)
        self._random = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        self._state = self._served.initial_state(1)
        self._is_first = True

    def act(
        self,
        observation: Nest,
        last_reward: float = 0.0,
        greedy: bool = False,
        action_mask: Nest = None,
    ) -> Nest:
        """Returns an action for one observation, both as the environment has them.

        Args:
            last_reward: The raw reward that came with the observation. An LSTM reads it.
            action_mask: `info["action_mask"]`, if the environment gives one.
        """
        if self._spaces.has_action_mask and action_mask is None:
            raise UserError('This agent was trained with masks. Pass info["action_mask"] to act.')
        if not np.isfinite(np.float32(last_reward)):
            raise UserError(f"last_reward is {last_reward}. Pass a finite number.")
        action, self._state = self._act(
            map_parts(lambda part: as_batch(part, observation), self._spaces.observation),
            np.array([last_reward], np.float32),
            np.array([self._is_first]),
            self._state,
            None if action_mask is None else self._as_mask(action_mask),
            None if greedy else self._random.integers(2**31, size=2, dtype=np.int32),
        )
        self._is_first = False
        return map_parts(lambda part: part.pick(action).numpy()[0], self._spaces.action)

    def _as_mask(self, action_mask: Nest) -> np.ndarray:
        counts = choice_counts(self._spaces.action)
        try:
            flags = as_flags(action_mask, sum(counts))
        except SpaceError as error:
            raise UserError(str(error)) from None
        if counts and not has_options(flags, counts):
            raise UserError(str(no_option(flags)))
        return flags[None].astype(bool)
