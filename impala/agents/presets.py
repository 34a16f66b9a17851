"""Settings for agents on three classic tasks: `DeepQAgent(**CartPoleConfig("dqn").build())`."""

import dataclasses
import os
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import wrappers

from impala.agents.settings import EpsilonGreedy, ModelArchitecture, TrainingHistory
from impala.config.files import read_presets
from impala.errors import UserError

_SETTINGS_CLASSES = {"eps": EpsilonGreedy, "model_architecture": ModelArchitecture}


@dataclasses.dataclass
class Preset:
    """The settings of one type of agent on one task, from a file in `impala/configs/agents/`."""

    env_spec: ClassVar[str]
    gpu_memory: ClassVar[int] = 128
    _file: ClassVar[str]

    agent_type: str
    plot_during_training: bool = True
    folder: str = ""

    def __post_init__(self) -> None:
        if self.agent_type not in (known := read_presets([self._file])):
            raise NotImplementedError(
                f"{type(self).__name__} supports {', '.join(known)}, not {self.agent_type}."
            )

    def build(self) -> dict[str, Any]:
        """Returns the arguments of the agent's constructor. Call it anew for each agent."""
        settings = _from_yaml(read_presets([self._file])[self.agent_type])
        history = TrainingHistory(self.plot_during_training, 25, 12, self.agent_type)
        name = os.path.join(self.folder, self.agent_type)
        return {"name": name, "env_spec": self.env_spec, "training_history": history, **settings}


def _from_yaml(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        fields = {key: _from_yaml(item, key) for key, item in value.items()}
        return _SETTINGS_CLASSES.get(name, dict)(**fields)
    return tuple(value) if isinstance(value, list) else value


class CartPoleConfig(Preset):
    env_spec, _file = "CartPole-v1", "agents/cartpole"


class MountainCarConfig(Preset):
    env_spec, _file = "MountainCar-v0", "agents/mountain_car"


@dataclasses.dataclass
class PongConfig(Preset):
    """`mode` is diff, the change between two frames, or stack, the last three."""

    env_spec, _file = "ALE/Pong-v5", "agents/pong"
    gpu_memory = 2048

    agent_type: str = "dqn"
    mode: str = "diff"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mode not in ("diff", "stack"):
            raise UserError(f"mode is diff or stack, not {self.mode!r}.")

    def build(self) -> dict[str, Any]:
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
