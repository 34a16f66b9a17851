"""Plays an environment at random and checks all that it gives, as a worker would."""

import copy
import dataclasses
import hashlib
import math
import time
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from impala.environments.base import Environment, Info
from impala.py_process.heartbeat import own_heartbeat
from impala.specs.spaces import Part, choice_counts, map_parts, mask_key, parts_of
from impala.specs.trajectory import Nest
from impala.specs.values import (
    SpaceError,
    as_flags,
    as_member,
    beyond_bounds,
    has_options,
    no_option,
    non_finite,
    one_line,
)

_TIMED_STEPS = 1000


class TrialSettings(NamedTuple):
    action_mask_key: str = ""
    max_episode_steps: int | None = None


@dataclasses.dataclass
class Findings:
    """What trials have seen. Several may add to the same one."""

    returns: list[float] = dataclasses.field(default_factory=list)
    lengths: list[int] = dataclasses.field(default_factory=list)
    ranges: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    warnings: dict[str, str] = dataclasses.field(default_factory=dict)  # By part.
    steps: int = 0
    seconds: float = 0.0  # Inside the environment's own reset and step.
    has_action_mask: bool = False  # In `info`.
    step_seconds: list[float] = dataclasses.field(default_factory=list)  # Of the first steps.


class Trial:
    """Its actions obey the masks, and are the same for the same seed.

    Attributes:
        step: How far the latest episode has come. It is 0 during the reset.
        digest: Of every observation and reward so far.
    """

    def __init__(
        self, environment: Environment, settings: TrialSettings, findings: Findings, seed: int = 0
    ) -> None:
        self._environment, self._findings = environment, findings
        self._limit = settings.max_episode_steps
        self._parts = parts_of(environment.observation_space)
        self._actions = copy.deepcopy(environment.action_space)
        self._actions.seed(seed)
        self._random = np.random.default_rng(seed)
        self._counts = choice_counts(self._actions)
        self._key = mask_key(environment.observation_space, self._actions, settings.action_mask_key)
        self._allowed = self._mask = np.ones(sum(self._counts), bool)
        self.step, self.digest = 0, hashlib.sha256()

    def play_episode(self, most_steps: float = math.inf, deadline: float = math.inf) -> bool:
        """Takes at least one step, and returns whether the episode ended. It raises any fault."""
        self.step, total = 0, 0.0
        self._mask = np.ones_like(self._mask)
        own_heartbeat().beat_for_start_up()
        observation, info = self._timed(self._environment.reset)
        self._read(observation, info, is_last=False)
        while True:
            self.step += 1
            own_heartbeat().beat()
            before = self._findings.seconds
            result = self._timed(self._environment.advance, self._draw_action())
            if len(self._findings.step_seconds) < _TIMED_STEPS:
                self._findings.step_seconds.append(self._findings.seconds - before)
            observation, reward, terminated, truncated, info = result
            self._findings.steps += 1
            total += self._read_reward(reward)
            is_last = bool(terminated or truncated or self.step == self._limit)
            if not terminated:
                self._read(observation, info, is_last)
            elif info and info.get("action_mask") is not None:
                self._findings.has_action_mask = True
            if is_last:
                self._findings.returns.append(total)
                self._findings.lengths.append(self.step)
                return True
            if self.step >= most_steps or self.is_past(deadline):
                return False

    def is_past(self, deadline: float) -> bool:
        """Never after the first step alone, whose time says little about the others'."""
        return self._findings.steps > 1 and time.monotonic() > deadline

    def _timed(self, method: Any, *arguments: Any) -> Any:
        began = time.perf_counter()
        result = method(*arguments)
        self._findings.seconds += time.perf_counter() - began
        return result

    def _draw_action(self) -> Nest:
        options = iter(np.split(self._allowed, np.cumsum(self._counts)))

        def draw(part: Part) -> Any:
            space = part.space
            if not (counts := choice_counts(space)):
                return space.sample()
            picks = [self._random.choice(np.flatnonzero(next(options))) for _ in counts]
            return (space.start + np.reshape(picks, space.shape)).astype(space.dtype)

        return map_parts(draw, self._actions)

    def _read(self, observation: Nest, info: Info, is_last: bool) -> None:
        mask = info.get("action_mask") if info else None
        self._findings.has_action_mask |= mask is not None
        for part in self._parts:
            values = as_member(part, observation)
            if isinstance(part.space, spaces.Text):
                self.digest.update(repr(values.item()).encode())
                continue
            self._see(name := part.name("observation"), values)
            if isinstance(part.space, spaces.Box) and (warning := beyond_bounds(part, values)):
                self._findings.warnings.setdefault(name, warning)
        if not self._counts:
            return
        if mask is not None:
            self._mask = as_flags(mask, len(self._mask)).astype(bool)
        self._allowed = self._mask
        if self._key:
            self._allowed = np.logical_and(self._mask, observation[self._key])
        if not (is_last or has_options(self._allowed, self._counts)):
            raise no_option(self._allowed)

    def _read_reward(self, reward: Any) -> float:
        try:
            number = float(reward)
        except (TypeError, ValueError):
            raise SpaceError(f"The reward is {one_line(reward)}. Return one number.") from None
        if not abs(number) <= float(np.finfo(np.float32).max):
            raise non_finite("reward", reward)
        self._see("reward", np.array(number))
        return number

    def _see(self, name: str, values: np.ndarray) -> None:
        low, high = self._findings.ranges.get(name, (math.inf, -math.inf))
        self._findings.ranges[name] = min(low, float(values.min())), max(high, float(values.max()))
        self.digest.update(values.tobytes())
