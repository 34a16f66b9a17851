"""Atari games on the bare emulator, preprocessed as in the IMPALA paper (Appendix G)."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from impala.config.schema import Config
from impala.environments.atari_frames import FrameStack
from impala.environments.base import Environment, EnvMaker, Family, Info
from impala.environments.level_checks import refuse_env_kwargs, require_known
from impala.errors import UserError

MAX_EPISODE_FRAMES = 108_000  # 30 minutes of play.

_ALL_ACTIONS = 18
_DEFAULT_ACTION_REPEATS = 4
_DEFAULTS: Mapping[str, Any] = {
    "width": 84,
    "height": 84,
    "sticky_actions": None,
    "noop_max": 30,
    "full_action_space": False,
    "all_buttons": False,
    "terminal_on_life_loss": True,
}


class PyProcessAtari(Environment):
    """One game. An episode is a whole game, and rewards are its raw score.

    Observations are [height, width, 4] uint8: grey frames, oldest first, each the maximum of a
    step's last two screens. They equal those of Gymnasium's `AtariPreprocessing` and
    `FrameStackObservation`, except an episode's last one, where those show a stale screen.

    Args:
        env_id: `ALE/Pong-v5` or `PongNoFrameskip-v4`. Only the first has sticky actions by default.
        config: Any of `width`, `height`, `sticky_actions`, `noop_max`, `full_action_space` and
            `terminal_on_life_loss`, as in `Config`; frames default to 84x84.
        num_action_repeats: Frames for which an action is held. Without `seed`, this argument is
            the seed and the repeat is 4, as in the original's `(env_id, config, seed)`.
        seed: Seeds the emulator and the number of starting no-ops.
    """

    has_lives = True
    stacked_frames = 4

    def __init__(
        self,
        env_id: str,
        config: Mapping[str, Any] | None = None,
        num_action_repeats: int | None = None,
        seed: int | None = None,
    ) -> None:
        import ale_py.roms

        if seed is None:
            seed, num_action_repeats = num_action_repeats or 0, None
        settings = {**_DEFAULTS, **(config or {})}
        self._repeats = num_action_repeats or _DEFAULT_ACTION_REPEATS
        self._noop_max = settings["noop_max"]
        self._report_lost_lives = settings["terminal_on_life_loss"]
        rom = ale_py.roms.get_rom_path(_rom_name(env_id))

        # The seed is split as ale-py's own environment splits it, so that both play the same games.
        noop_seed, emulator_seed = np.random.SeedSequence(seed).generate_state(2)
        self._random = np.random.default_rng(int(noop_seed))
        # The banner is printed by the constructor, unless this comes first.
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        ale: Any = ale_py.ALEInterface()
        ale.setInt("random_seed", int(emulator_seed.astype(np.int32)))
        ale.setInt("max_num_frames_per_episode", MAX_EPISODE_FRAMES)
        ale.setFloat(
            "repeat_action_probability", sticky_actions(env_id, settings["sticky_actions"])
        )
        ale.loadROM(rom)
        self._ale = ale
        self._noop = ale_py.Action.NOOP
        self._actions = (
            ale.getLegalActionSet() if settings["full_action_space"] else ale.getMinimalActionSet()
        )
        if settings["full_action_space"] and settings["all_buttons"]:
            # Skiing's legal set has only 9. The emulator plays the others as no-ops.
            self._actions = list(map(ale_py.Action, range(_ALL_ACTIONS)))
        self._lives = 0

        self._screen = np.zeros(ale.getScreenDims(), np.uint8)
        self._screen_before = np.zeros_like(self._screen)
        self._stack = FrameStack(ale.getScreenDims(), settings["height"], settings["width"])
        shape = self._stack.observation.shape
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))

    def reset(self) -> tuple[np.ndarray, Info]:
        ale = self._ale
        ale.reset_game()
        for _ in range(self._random.integers(1, self._noop_max + 1) if self._noop_max else 0):
            ale.act(self._noop)
            if ale.game_over():
                ale.reset_game()
        self._lives = ale.lives()
        ale.getScreenGrayscale(self._screen)
        return self._stack.fill(self._screen), {}

    def advance(self, action: int) -> tuple[np.ndarray, float, bool, bool, Info]:
        ale, joystick, screen = self._ale, self._actions[action], self._screen
        reward = 0.0
        for frames_left in reversed(range(self._repeats)):
            reward += ale.act(joystick)
            if over := ale.game_over():
                break
            if frames_left == 1:
                ale.getScreenGrayscale(self._screen_before)
        ale.getScreenGrayscale(screen)
        if frames_left == 0 and self._repeats > 1:
            # Games draw some sprites on every other frame only.
            np.maximum(screen, self._screen_before, out=screen)

        terminated = over and ale.game_over(with_truncation=False)
        lives_before, self._lives = self._lives, ale.lives()
        info = {"life_lost": True} if self._report_lost_lives and self._lives < lives_before else {}
        return self._stack.push(screen), reward, terminated, over and not terminated, info

    def picture(self) -> np.ndarray:
        return self._ale.getScreenRGB()

    def close(self) -> None:
        self._ale = None  # The emulator is freed with its last reference.


def sticky_actions(level: str, setting: float | None) -> float:
    """Returns the setting or, without one, what the id means in Gymnasium."""
    return (0.25 if level.startswith("ALE/") else 0.0) if setting is None else setting


def describe_protocol(config: Config) -> str:
    if config.sticky_actions is None:
        return "sticky actions of 0.25 in ALE/*-v5 games, and none in the others"
    if config.sticky_actions:
        return f"sticky actions of {config.sticky_actions:g}"
    return "no sticky actions, as in the IMPALA paper"


def _owns(level: str) -> bool:
    return re.fullmatch(r"ALE/[^:]*|\w+NoFrameskip-v\d+", level) is not None


def _roms_by_level() -> dict[str, str]:
    import ale_py  # noqa: F401  (registers the ids)

    # The -v0 ids are left out: they are an older protocol.
    return {
        level: spec.kwargs["game"]
        for level, spec in gymnasium.registry.items()
        if _owns(level) and "game" in spec.kwargs and spec.version != 0
    }


def _rom_name(level: str) -> str:
    roms = _roms_by_level()
    require_known(level, roms, "Atari game", "Ids look like ALE/Pong-v5 or PongNoFrameskip-v4.")
    return roms[level]


def _check(levels: Sequence[str], config: Config) -> None:
    games = {_rom_name(level) for level in levels}
    for level in levels:
        refuse_env_kwargs(level, config)
    if len(games) > 1 and not config.full_action_space:
        raise UserError(
            "Each Atari game has its own actions, so a list of games needs --full_action_space."
        )


def _maker(level: str, config: Config, is_test: bool) -> EnvMaker:
    return EnvMaker(
        PyProcessAtari,
        {
            "env_id": level,
            "config": {name: getattr(config, name) for name in _DEFAULTS},
            "num_action_repeats": config.num_action_repeats,
            "seed": config.seed,
        },
    )


FAMILY = Family("atari", _owns, lambda: list(_roms_by_level()), _check, _maker)
