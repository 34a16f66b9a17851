"""What every environment family provides. Nothing here imports TensorFlow."""

import abc
import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np

from impala.config.schema import Config
from impala.environments.isolation import call_isolated
from impala.py_process import ArraySpec
from impala.py_process.heartbeat import own_heartbeat
from impala.specs.spaces import Part, Spaces, array_specs, map_parts
from impala.specs.trajectory import Nest
from impala.specs.values import as_member, beyond_bounds, non_finite

Info = Mapping[str, Any]


class Environment(abc.ABC):
    """One simulator, with its preprocessing, as a worker hosts it.

    A family implements `reset` and `advance`, which follow Gymnasium's `reset` and `step`. The key
    `action_mask` of `info` lists the actions allowed from then on. If the environment `has_lives`,
    the key `life_lost` zeroes the discount while the episode goes on.

    Callers copy an observation before the next call, so an environment may reuse its buffer.
    """

    observation_space: gymnasium.Space
    action_space: Any
    has_lives = False
    # Above 1, an observation's last axis holds so many of the latest frames, oldest first, and an
    # episode's first repeats one frame. Each frame is then stored only once.
    stacked_frames = 1

    @abc.abstractmethod
    def reset(self) -> tuple[Nest, Info]:
        """Starts an episode, with the next seed in the sequence that the constructor's began."""

    @abc.abstractmethod
    def advance(self, action: Any) -> tuple[Nest, float, bool, bool, Info]:
        """Returns (observation, raw reward, terminated, truncated, info), and never resets.

        After a truncation the observation is the true last one. After a termination it is unused.
        """

    @abc.abstractmethod
    def close(self) -> None:
        """Frees the simulator. Calling it again does nothing."""

    def uses_action_masks(self) -> bool:
        """Whether `info` carries masks. It may reset and step, so only the probe asks."""
        return False

    def cut_short(self) -> None:  # noqa: B027  (few environments need to know)
        """Is told that the episode has met the caller's time limit. A reset comes next."""

    def picture(self) -> np.ndarray | None:
        """Returns what a person would see, as [height, width, 3] RGB bytes, if anything."""
        return None

    def initial(self) -> Nest:
        """Starts an episode and returns its first observation."""
        return self._checked(self.reset()[0])

    def step(self, action: Any) -> tuple[np.float32, np.bool_, Nest]:
        """Returns (reward, done, observation); when done, the next episode's first observation.

        A Discrete action is counted from 0, whatever its space's `start`.
        """
        if isinstance(self.action_space, gymnasium.spaces.Discrete):
            action = int(action) + int(self.action_space.start)
        observation, reward, terminated, truncated, _ = self.advance(action)
        done = terminated or truncated
        if not math.isfinite(narrow := np.float32(reward)):
            raise non_finite("reward", reward)
        return narrow, np.bool_(done), self.initial() if done else self._checked(observation)

    def _checked(self, observation: Nest) -> Nest:
        """Returns what `initial` and `step` show. Built-in simulators keep to their spaces."""
        return observation

    @classmethod
    def _tensor_specs(
        cls, method_name: str, kwargs: Mapping[str, Any], constructor_kwargs: Mapping[str, Any]
    ) -> Nest:
        if method_name not in ("initial", "step"):
            return None
        # Spaces do not depend on the seed, so one look serves every copy of a level.
        unseeded = EnvMaker(cls, {**constructor_kwargs, "seed": 0})
        observation = _observation_specs(cloudpickle.dumps(unseeded))
        if method_name == "initial":
            return observation
        return ArraySpec([], np.float32), ArraySpec([], bool), observation


class CheckedEnvironment(Environment):
    """Runs the user's code, so `initial` and `step` check observations and convert their dtypes."""

    _has_warned = False

    def _checked(self, observation: Nest) -> Nest:
        return map_parts(lambda part: self._checked_part(part, observation), self.observation_space)

    def _checked_part(self, part: Part, observation: Nest) -> np.ndarray:
        values = as_member(part, observation)
        has_bounds = isinstance(part.space, gymnasium.spaces.Box)
        if has_bounds and not self._has_warned and (warning := beyond_bounds(part, values)):
            self._has_warned = True
            logging.getLogger("impala").warning("%s", warning)
        return values


class EnvMaker(NamedTuple):
    """How to build an environment in another process."""

    cls: type  # An `Environment` or, for a game, a `MultiAgentEnv`.
    kwargs: dict[str, Any]  # All of the constructor's arguments; one of them is `seed`.

    def build(self, seed: int) -> Any:
        return self.cls(**{**self.kwargs, "seed": seed})

    def find_spaces(self) -> Spaces:
        """Builds an `Environment` to look at it, so it belongs in `call_isolated`."""
        own_heartbeat().beat_for_start_up()
        with contextlib.closing(self.build(seed=0)) as env:
            return Spaces(env.observation_space, env.action_space, env.uses_action_masks())


@functools.lru_cache(maxsize=256)
def _observation_specs(pickled_maker: bytes) -> Nest:
    described = call_isolated(functools.partial(_describe, pickled_maker))
    return array_specs(Spaces.from_json(described).observation)


def _describe(pickled_maker: bytes) -> dict[str, Any]:
    return cloudpickle.loads(pickled_maker).find_spaces().to_json()


class Family(NamedTuple):
    """A kind of level. Its functions run in the trainer and never build a simulator."""

    name: str  # Also the name of its preset.
    owns: Callable[[str], bool]  # Whether a level name has this family's form. Imports nothing.
    known_levels: Callable[[], Iterable[str]]  # For suggestions; empty if the engine is missing.
    check: Callable[[Sequence[str], Config], None]  # Raises UserError if these cannot run.
    maker: Callable[[str, Config, bool], EnvMaker]  # From level, config and is_test.
    one_per_process: bool = False
    # The simulator is a process that takes turns with its worker, which is quickest on one core.
    shares_a_core: bool = False
    is_game: bool = False  # It has several players.
