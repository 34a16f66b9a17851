"""One unbatched environment as TensorFlow ops, with the original trainer's interface."""

from typing import Any, NamedTuple

import tensorflow as tf

from impala.config import Config
from impala.environments import atari
from impala.environments.families import find_levels, preset
from impala.errors import UserError
from impala.py_process import PyProcess
from impala.trajectory import Nest


class StepOutputInfo(NamedTuple):
    episode_return: tf.Tensor  # float32
    episode_step: tf.Tensor  # int32


class StepOutput(NamedTuple):
    reward: tf.Tensor
    info: StepOutputInfo  # When done, the finished episode's totals.
    done: tf.Tensor
    observation: Nest  # When done, the next episode's first.


State = tuple[tf.Tensor, StepOutputInfo]


class FlowEnvironment:
    """Keeps episode totals, and threads a state through steps so that a graph runs them in order.

    Args:
        env: Usually a `PyProcess` or its proxy. `initial()` gives an observation; `step(action)`
            gives (reward, done, observation) and resets when done.
    """

    def __init__(self, env: Any) -> None:
        self._process = env if isinstance(env, PyProcess) else None
        self._env = env.proxy if isinstance(env, PyProcess) else env

    def initial(self) -> tuple[StepOutput, State]:
        """Starts an episode. The output has `done` set, as after any other reset."""
        observation = tf.nest.map_structure(tf.convert_to_tensor, self._env.initial())
        info = StepOutputInfo(tf.constant(0.0), tf.constant(0))
        with tf.control_dependencies(tf.nest.flatten(observation)):
            flow = tf.identity(tf.constant(0, tf.int64))
        return StepOutput(tf.constant(0.0), info, tf.constant(True), observation), (flow, info)

    def step(self, action: Any, state: State) -> tuple[StepOutput, State]:
        flow, totals = state
        with tf.control_dependencies([flow]):
            result = self._env.step(action)
        reward, done, observation = tf.nest.map_structure(tf.convert_to_tensor, result)
        with tf.control_dependencies([reward]):
            flow = flow + 1
        info = StepOutputInfo(totals.episode_return + reward, totals.episode_step + 1)
        totals = StepOutputInfo(*(tf.where(done, tf.zeros_like(total), total) for total in info))
        return StepOutput(reward, info, done, observation), (flow, totals)

    def close(self) -> None:
        """Closes the process, if this was built from one. So does leaving a `PyProcessHook`."""
        if self._process:
            self._process.close()


def create_environment(
    level_name: str, seed: int, is_test: bool = False, **settings: Any
) -> FlowEnvironment:
    """Returns one level in its own process, as its preset and any `Config` settings describe."""
    mode = "test" if is_test else "train"
    config = Config(level_name=level_name, mode=mode, **settings).over(preset(level_name))
    recipe, *others = find_levels(config, is_test).recipes
    if others:
        raise UserError(f"{level_name} stands for several levels. Create them one at a time.")
    return FlowEnvironment(PyProcess(recipe.cls, **{**recipe.kwargs, "seed": int(seed)}))


def create_atari_environment(
    env_id: str, seed: int, is_test: bool = False, **settings: Any
) -> FlowEnvironment:
    """As `create_environment`, for an Atari id."""
    if not atari.FAMILY.owns(env_id):
        raise UserError(f"{env_id} is not an Atari id such as ALE/Pong-v5.")
    return create_environment(env_id, seed, is_test, **settings)
