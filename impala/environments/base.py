"""The interfaces of an environment and of a family of levels. Imports no TensorFlow."""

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

from impala.environments.isolation import call_isolated, seed_globally
from impala.py_process import ArraySpec
from impala.py_process.heartbeat import own_heartbeat
from impala.specs.spaces import Part, Spaces, array_specs, map_parts
from impala.specs.trajectory import Nest
from impala.specs.values import as_member, beyond_bounds, non_finite

Info = Mapping[str, Any]
PICTURES_PER_SECOND = 20  # In a video.
_ENV_INDEX = "{env_index}"


class Environment(abc.ABC):
    """One simulator, with its preprocessing, as a worker hosts it.

    A family implements `reset` and `advance`, which follow Gymnasium's `reset` and `step`. The key
    `action_mask` of `info` lists the actions allowed from then on. If the environment `has_lives`,
    the key `life_lost` zeroes the discount while the episode goes on.

    Callers copy an observation before the next call, so an environment may reuse its buffer.
    """

    observation_space: gymnasium.Space
    action_space: Any
    adapted: Any = None  # The Gymnasium environment behind it, if there is one.
    has_lives = False
    # If 4, an observation's last axis holds the latest four frames of bytes, oldest first, and an
    # episode's first repeats one frame. Each frame is then stored only once.
    stacked_frames = 1
    steps_per_second: float = PICTURES_PER_SECOND  # When a person watches it live.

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

    def seed_episode(self, seed: int, gently: bool = False) -> bool:
        """Has the next episode follow from `seed` and its actions alone. Returns whether it can.

        With `gently`, a user's `reset` gets the arguments that it would have had anyway.
        """
        return False

    def uses_action_masks(self) -> bool:
        """Whether `info` carries action masks. It may reset and step, so ask a spare instance."""
        return False

    def cut_short(self) -> None:  # noqa: B027  (few environments need to know)
        """Called when the caller's time limit ends the episode. A reset comes next."""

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
        """Returns the observation for `initial` and `step`. Built-in simulators need no check."""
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
    """An environment that runs a user's code, so its observations are checked and cast."""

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
    kwargs: dict[str, Any]  # The constructor's arguments, to which `build` adds `seed`.

    def build(self, seed: int, index: int = 0) -> Any:
        """`index` takes the place of `{env_index}` in the arguments."""
        return self.cls(**{**_numbered(self.kwargs, index), "seed": seed})

    def find_spaces(self) -> Spaces:
        """Builds the environment to read its spaces. Call it through `call_isolated`."""
        own_heartbeat().beat_for_start_up()
        with contextlib.closing(self.build(seed=0)) as env:
            return Spaces(env.observation_space, env.action_space, env.uses_action_masks())


def _numbered(value: Any, index: int) -> Any:
    if type(value) is str:
        return index if value == _ENV_INDEX else value.replace(_ENV_INDEX, str(index))
    if isinstance(value, EnvMaker):
        return value._replace(kwargs=_numbered(value.kwargs, index))
    if type(value) is dict:
        return {key: _numbered(item, index) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_numbered(item, index) for item in value)
    return value


@functools.lru_cache(maxsize=256)
def _observation_specs(pickled_maker: bytes) -> Nest:
    described = call_isolated(functools.partial(_describe, pickled_maker))
    return array_specs(Spaces.from_json(described).observation)


def _describe(pickled_maker: bytes) -> dict[str, Any]:
    return cloudpickle.loads(pickled_maker).find_spaces().to_json()


class Standalone:
    """One environment with seeding and a time limit, as `create_environment` runs it."""

    def __init__(self, maker: EnvMaker, seed: int, max_episode_steps: int | None) -> None:
        seed_globally(seed)
        self._environment = maker.build(seed)
        self._limit, self._steps = max_episode_steps, 0

    def initial(self, *task_name: Any) -> Nest:
        self._steps = 0
        return self._environment.initial(*task_name)

    def step(self, action: Nest, *task_name: Any) -> tuple[np.float32, np.bool_, Nest]:
        reward, done, observation = self._environment.step(action, *task_name)
        self._steps = 0 if done else self._steps + 1
        if self._steps == self._limit:
            return reward, np.True_, self.initial()
        return reward, done, observation

    def close(self) -> None:
        self._environment.close()

    @staticmethod
    def _tensor_specs(
        method_name: str, kwargs: Mapping[str, Any], constructor_kwargs: Mapping[str, Any]
    ) -> Nest:
        maker = constructor_kwargs["maker"]
        return maker.cls._tensor_specs(method_name, kwargs, maker.kwargs)


class Family(NamedTuple):
    """A group of levels that run on one kind of simulator, such as all Atari games.

    Its functions run in the trainer and never build a simulator. Those that take `settings` get
    an instance of the family's `settings` type. A plain family needs only the first six fields.

    Attributes:
        name: Also the name of its preset in `impala/configs`.
        owns: Whether a level name has this family's form. It imports no simulator.
        known_levels: Names to suggest for a misspelt level. Empty if the simulator is missing.
        check: Takes (levels, settings), and raises `UserError` if they cannot run.
        maker: Takes (level, settings, is_test), and returns how to build that level.
        settings: A named tuple of the fields of `Config` that the family reads.
        exclusive_settings: Settings that are refused with the levels of any other family.
        one_per_process: Whether each environment needs a worker process to itself.
        shares_a_core: Whether the simulator is a separate process that takes turns with its
            worker. The two are then quickest on one core.
        slow_because: Why all its environments may be busy for minutes, which a run then says.
        is_game: Whether its levels have several players.
        test_level: Returns the level that a test plays in place of a training level.
        is_held_out: Whether a level is reserved for tests.
        protocol: Describes, from the settings, the rules under which scores are measured.
        level_defaults: Takes (level, settings), and returns the value in force of each setting
            whose default depends on the level. A run's files record them.
        test_info_keys: The keys of each episode's last `info` that `standard_error` needs.
        standard_error: Takes (returns, infos), and replaces the usual standard error of a mean
            return where episodes are not independent.
    """

    name: str
    owns: Callable[[str], bool]
    known_levels: Callable[[], Iterable[str]]
    check: Callable[[Sequence[str], Any], None]
    maker: Callable[[str, Any, bool], EnvMaker]
    settings: type
    exclusive_settings: Sequence[str] = ()
    one_per_process: bool = False
    shares_a_core: bool = False
    slow_because: str = ""
    is_game: bool = False
    test_level: Callable[[str], str] = lambda level: level
    is_held_out: Callable[[str], bool] = lambda level: False
    protocol: Callable[[Any], str] = lambda settings: ""
    level_defaults: Callable[[str, Any], dict[str, Any]] = lambda level, settings: {}
    test_info_keys: Sequence[str] = ()
    standard_error: Callable[[Sequence[float], Sequence[Info]], float | None] | None = None
