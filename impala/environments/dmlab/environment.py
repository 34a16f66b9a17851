"""One DeepMind Lab level, as an environment."""

import string
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from impala.environments.base import Environment, Info
from impala.environments.dmlab.engine import load_engine
from impala.environments.dmlab.levels import script_name

Observation = tuple[np.ndarray, str]

# The engine silently misreads a strided action; rows of this table are contiguous.
_ACTIONS = np.array(
    [
        # yaw, pitch, strafe, forward, fire, jump, crouch
        [0, 0, 0, 1, 0, 0, 0],  # ahead
        [0, 0, 0, -1, 0, 0, 0],  # back
        [0, 0, -1, 0, 0, 0, 0],  # step left
        [0, 0, 1, 0, 0, 0, 0],  # step right
        [-20, 0, 0, 0, 0, 0, 0],  # turn left
        [20, 0, 0, 0, 0, 0, 0],  # turn right
        [-20, 0, 0, 1, 0, 0, 0],  # ahead, turning left
        [20, 0, 0, 1, 0, 0, 0],  # ahead, turning right
        [0, 0, 0, 0, 1, 0, 0],  # fire
    ],
    dtype=np.intc,
)
_FRAME, _INSTRUCTION = "RGB_INTERLEAVED", "INSTR"
_MAX_INSTRUCTION_LENGTH = 128  # DMLab-30's longest has 43 characters; other levels get room.
# Otherwise the first reset opens a UDP port on every interface.
_NETWORKING_OFF = "+set net_enabled 0"


class PyProcessDmLab(Environment):
    """A level that shows (uint8 frame [height, width, 3], instruction) and takes nine actions.

    Args:
        level: A level name, or the engine's own name for it.
        config: The engine's settings, of any type, and two of ours: `renderer` ("software" or
            "hardware") and `benchmark_mode`, which plays random actions in place of the agent's
            because the engine's speed depends on what the player does.
        num_action_repeats: Frames for which an action is held.
        seed: Begins the sequence of level seeds, one an episode.
        runfiles_path: The folder of the engine's assets, if they are not beside it.
        level_cache: A `LevelCache`, or any object with its `fetch` and `write`.
    """

    def __init__(
        self,
        level: str,
        config: Mapping[str, Any],
        num_action_repeats: int,
        seed: int,
        runfiles_path: str | None = None,
        level_cache: Any = None,
    ) -> None:
        settings = {key: _as_setting(value) for key, value in config.items()}
        renderer = settings.pop("renderer", "software")
        self._benchmark_mode = settings.pop("benchmark_mode", "").lower() in ("true", "1")
        if renderer != "hardware":
            settings.pop("gpuDeviceIndex", None)
        commands = settings.get("appendCommand", "")
        settings["appendCommand"] = f"{commands} {_NETWORKING_OFF}".lstrip()

        script = script_name(level)
        engine = load_engine(level)
        if runfiles_path:
            engine.set_runfiles_path(runfiles_path)
        self._lab = engine.Lab(
            script,
            [_FRAME, _INSTRUCTION],
            config=settings,
            renderer=renderer,
            level_cache=level_cache,
        )
        self._closed = False
        self._num_action_repeats = num_action_repeats
        self.seed_episode(seed)

        shape = (int(settings.get("height", 240)), int(settings.get("width", 320)), 3)
        self._observation: Observation = (np.zeros(shape, np.uint8), "")
        self.observation_space = spaces.Tuple(
            (
                spaces.Box(0, 255, shape, np.uint8),
                spaces.Text(_MAX_INSTRUCTION_LENGTH, min_length=0, charset=string.printable),
            )
        )
        self.action_space = spaces.Discrete(len(_ACTIONS))

    def reset(self) -> tuple[Observation, Info]:
        if self._closed:
            # The engine would die of a segmentation fault.
            raise RuntimeError("This DeepMind Lab environment is closed, and cannot be reset.")
        self._lab.reset(seed=int(self._level_seeds.integers(2**31 - 1)))
        self._observe()
        return self._observation, {}

    def advance(self, action: int) -> tuple[Observation, float, bool, bool, Info]:
        if not 0 <= action < len(_ACTIONS):
            raise ValueError(f"A DeepMind Lab action is 0 to {len(_ACTIONS) - 1}, not {action}.")
        if self._benchmark_mode:
            action = int(self._random_actions.integers(len(_ACTIONS)))
        reward = self._lab.step(_ACTIONS[action], num_steps=self._num_action_repeats)
        # The engine gives neither a last frame nor a reason, so every end is terminal.
        terminated = not self._lab.is_running()
        if not terminated:
            self._observe()
        return self._observation, reward, terminated, False, {}

    def seed_episode(self, seed: int, gently: bool = False) -> bool:
        # Two streams, so that benchmark mode plays the same maps as training does.
        self._level_seeds, self._random_actions = np.random.default_rng(seed).spawn(2)
        return True

    def picture(self) -> np.ndarray:
        return self._observation[0]

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._lab.close()

    def _observe(self) -> None:
        observations = self._lab.observations()
        self._observation = observations[_FRAME], observations[_INSTRUCTION]


def _as_setting(value: Any) -> str:
    # Level scripts take "true" for true, but not "True".
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)
