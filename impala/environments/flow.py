"""One unbatched environment as TensorFlow ops, with the original trainer's interface."""

from typing import Any, NamedTuple

import tensorflow as tf

from impala.config.opponents import OpponentKind, opponents_in_tests
from impala.config.schema import Config
from impala.environments import atari
from impala.environments.base import EnvMaker, Standalone
from impala.environments.families import find_levels, preset
from impala.environments.games.single_agent import SingleAgentView
from impala.errors import UserError
from impala.py_process import PyProcess
from impala.specs.trajectory import Nest


class StepOutputInfo(NamedTuple):
    episode_return: tf.Tensor  # float32
    episode_step: tf.Tensor  # int32


class TaskInfo(NamedTuple):
    """`StepOutputInfo` with two more fields, for calls that pass a `task_name`."""

    episode_return: tf.Tensor
    episode_step: tf.Tensor
    episode_progress: tf.Tensor  # The return again, under the name that a teacher reads.
    task_name: tf.Tensor  # The one that was played, which may not yet be the one asked for.


class StepOutput(NamedTuple):
    reward: tf.Tensor
    info: StepOutputInfo | TaskInfo  # When done, the finished episode's totals.
    done: tf.Tensor
    observation: Nest  # When done, the next episode's first.


State = tuple[tf.Tensor, Any]  # A counter, and the info of the episode so far.


class FlowEnvironment:
    """Keeps episode totals, and threads a state through steps so that a graph runs them in order.

    Args:
        env: Usually a `PyProcess` or its proxy. `initial()` gives an observation; `step(action)`
            gives (reward, done, observation) and resets when done. To be given task names, as
            `PyProcessCraftLab` is, it takes one last and ends its observation with the one in play.
    """

    def __init__(self, env: Any) -> None:
        self._process = env if isinstance(env, PyProcess) else None
        self._env = env.proxy if isinstance(env, PyProcess) else env

    def initial(self, task_name: Any = None) -> tuple[StepOutput, State]:
        """Starts an episode. The output has `done` set, as after any other reset."""
        task = () if task_name is None else (task_name,)
        observation = tf.nest.map_structure(tf.convert_to_tensor, self._env.initial(*task))
        info: Any = StepOutputInfo(tf.constant(0.0), tf.constant(0))
        if task:
            info = _with_task(info, observation[-1])
        with tf.control_dependencies(tf.nest.flatten(observation)):
            flow = tf.identity(tf.constant(0, tf.int64))
        return StepOutput(tf.constant(0.0), info, tf.constant(True), observation), (flow, info)

    def step(self, action: Any, state: State, task_name: Any = None) -> tuple[StepOutput, State]:
        flow, before = state
        with tf.control_dependencies([flow]):
            result = self._env.step(action, *(() if task_name is None else (task_name,)))
        reward, done, observation = tf.nest.map_structure(tf.convert_to_tensor, result)
        with tf.control_dependencies([reward]):
            flow = flow + 1
        info: Any = StepOutputInfo(before.episode_return + reward, before.episode_step + 1)
        after: Any = StepOutputInfo(*(tf.where(done, tf.zeros_like(part), part) for part in info))
        if isinstance(before, TaskInfo):
            info = _with_task(info, before.task_name)
            after = _with_task(after, observation[-1])
        return StepOutput(reward, info, done, observation), (flow, after)

    def close(self) -> None:
        """Closes the process, if this was built from one. So does leaving a `PyProcessHook`."""
        if self._process:
            self._process.close()


def _with_task(info: StepOutputInfo, task_name: tf.Tensor) -> TaskInfo:
    return TaskInfo(info.episode_return, info.episode_step, info.episode_return, task_name)


def create_environment(
    level_name: str, seed: int, is_test: bool = False, **settings: Any
) -> FlowEnvironment:
    """Returns one level in its own process, as its preset and any `Config` settings describe."""
    mode = "test" if is_test else "train"
    config = Config(level_name=level_name, mode=mode, **settings).over(preset(level_name))
    levels = find_levels(config, is_test)
    maker, *others = levels.makers
    if others:
        raise UserError(f"{level_name} stands for several levels. Create them one at a time.")
    if levels.family.is_game:
        opponents = opponents_in_tests(config.opponents, config.eval_opponents)
        scripts = [one.name for one in opponents if one.kind is OpponentKind.SCRIPT]
        opponent = scripts[0] if scripts else "random"
        maker = EnvMaker(SingleAgentView, {"maker": maker, "opponent": opponent})
    return FlowEnvironment(PyProcess(Standalone, maker, int(seed), config.max_episode_steps))


def create_atari_environment(
    env_id: str, seed: int, is_test: bool = False, **settings: Any
) -> FlowEnvironment:
    """As `create_environment`, for an Atari id."""
    if not atari.FAMILY.owns(env_id):
        raise UserError(f"{env_id} is not an Atari id such as ALE/Pong-v5.")
    return create_environment(env_id, seed, is_test, **settings)
