"""Settings for agents on three classic tasks: `DeepQAgent(**CartPoleConfig("dqn").build())`."""

import copy
import dataclasses
import os
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import wrappers

from impala.agents.history import TrainingHistory
from impala.agents.settings import EpsilonGreedy, ModelArchitecture
from impala.errors import UserError

Settings = dict[str, Any]


@dataclasses.dataclass
class Preset:
    env_spec: ClassVar[str]
    gpu_memory: ClassVar[int] = 128
    _agents: ClassVar[dict[str, Settings]]

    agent_type: str
    plot_during_training: bool = True
    folder: str = ""

    def __post_init__(self) -> None:
        if self.agent_type not in self._agents:
            raise NotImplementedError(
                f"{type(self).__name__} supports {', '.join(self._agents)}, not {self.agent_type}."
            )

    def build(self) -> Settings:
        history = TrainingHistory(self.plot_during_training, 25, 12, self.agent_type)
        name = os.path.join(self.folder, self.agent_type)
        shared = {"name": name, "env_spec": self.env_spec, "training_history": history}
        return shared | copy.deepcopy(self._agents[self.agent_type])


def _dqn_variants(
    rates: tuple[float, ...], layers: tuple[int, ...], reward_per_rate: float = 30, **shared: Any
) -> Settings:
    """Adam moves a weight by about its rate, so a low rate needs small values to reach."""
    names = "dqn", "double_dqn", "dueling_dqn", "double_dueling_dqn"
    return {
        name: {
            "model_architecture": ModelArchitecture(layers, rate, dueling="dueling" in name),
            "double": "double" in name,
            "reward_scale": rate * reward_per_rate,
            **shared,
        }
        for name, rate in zip(names, rates, strict=True)
    }


class CartPoleConfig(Preset):
    env_spec = "CartPole-v1"
    _agents: ClassVar = {
        "random": {},
        "linear_q": {
            "eps": EpsilonGreedy(0.4),
            "final_reward": -200,
            # Unscaled, the pole's angle spans a fifth of the clamp, and some seeds never learn.
            "observation_scale": (2.4, 3, 0.21, 3),
        },
        **_dqn_variants(
            (0.001, 0.0001, 0.0001, 0.001),
            (128,),
            eps=EpsilonGreedy(0.5, 0.0002, eps_min=0.002),
            final_reward=-1000,
        ),
        "reinforce": {"model_architecture": ModelArchitecture((128, 128))},
        "actor_critic": {"model_architecture": ModelArchitecture((128,))},
        "ppo": {"use_gae": True},
    }


class MountainCarConfig(Preset):
    env_spec = "MountainCar-v0"
    _agents: ClassVar = {
        "random": {},
        "linear_q": {
            "eps": EpsilonGreedy(0.3),
            "final_reward": 500,
            "learning_rate": 0.03,
            "rbf_gammas": (80, 40, 20, 10),
            "features_per_gamma": 100,
            "observation_scale": (1.2, 0.07),
        },
        **_dqn_variants(
            (0.001,) * 4,
            (128,),
            env_wrappers=("impala.agents.presets:scale_to_bounds",),
            eps=EpsilonGreedy(0.1),
            buffer_size=200,
            final_reward=650,
        ),
        "actor_critic": {"env_wrappers": ("impala.agents.presets:scale_to_bounds",)},
    }


@dataclasses.dataclass
class PongConfig(Preset):
    """`mode` is diff, the change between two frames, or stack, the last three."""

    env_spec = "ALE/Pong-v5"
    gpu_memory = 2048
    _agents: ClassVar = {
        "random": {},
        **_dqn_variants(
            (0.0001,) * 4,
            (),
            reward_per_rate=10_000,
            eps=EpsilonGreedy(1.1, 0.000025, "linear"),
            buffer_size=10_000,
        ),
    }

    agent_type: str = "dqn"
    mode: str = "diff"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mode not in ("diff", "stack"):
            raise UserError(f"mode is diff or stack, not {self.mode!r}.")

    def build(self) -> Settings:
        return super().build() | {
            "env_kwargs": {"frameskip": 1, "repeat_action_probability": 0.0},
            "env_wrappers": (subtract_frames if self.mode == "diff" else stack_frames,),
        }


# Saved agents name these three functions.


def scale_to_bounds(env: gymnasium.Env) -> gymnasium.Env:
    return wrappers.RescaleObservation(env, np.float32(-1), np.float32(1))


def stack_frames(env: gymnasium.Env, count: int = 3) -> gymnasium.Env:
    return wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env), count)


def subtract_frames(env: gymnasium.Env) -> gymnasium.Env:
    def change(pair: np.ndarray) -> np.ndarray:
        return (pair[1].astype(np.float32) - pair[0]) / 255

    space = gymnasium.spaces.Box(-1, 1, (84, 84, 1), np.float32)
    pairs = stack_frames(env, 2)
    return wrappers.TransformObservation(pairs, lambda pair: change(pair)[..., None], space)
