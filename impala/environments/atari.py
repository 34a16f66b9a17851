"""Atari games on the bare emulator, preprocessed as in the IMPALA paper (Appendix G)."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from impala.environments.base import Environment, EnvMaker, Family, Info
from impala.environments.baselines import human_normalized, read_baselines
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
_STACK_SIZE = 4
_BASELINES = "atari_baselines.csv"

ATARI57 = tuple(read_baselines(_BASELINES))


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
        seed: Seeds the sticky actions and the number of starting no-ops.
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
        self._sticky_chance = _sticky_actions(env_id, settings["sticky_actions"])

        # The banner is printed by the constructor, unless this comes first.
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        ale: Any = ale_py.ALEInterface()
        ale.setInt("random_seed", 0)
        ale.setInt("max_num_frames_per_episode", MAX_EPISODE_FRAMES)
        # Actions stick here instead. The emulator takes a new seed only with a ROM, in 100 ms.
        ale.setFloat("repeat_action_probability", 0.0)
        ale.loadROM(rom)
        self._ale, self._switched_on = ale, ale.cloneState(include_rng=True)
        self._joystick = self._noop = ale_py.Action.NOOP
        self._seed(seed)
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
        self._joystick = self._noop
        for _ in range(self._random.integers(1, self._noop_max + 1) if self._noop_max else 0):
            next(self._obeys)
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
            if next(self._obeys):
                self._joystick = joystick
            reward += ale.act(self._joystick)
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

    def seed_episode(self, seed: int, gently: bool = False) -> bool:
        self._ale.restoreState(self._switched_on)  # Some games keep memory through a reset.
        self._seed(seed)
        return True

    def picture(self) -> np.ndarray:
        return self._ale.getScreenRGB()

    def close(self) -> None:
        self._ale = None  # The emulator is freed with its last reference.

    def _seed(self, seed: int) -> None:
        # The seed is split as ale-py's own environment splits it, so that both play the same games.
        noop_seed, sticky_seed = np.random.SeedSequence(seed).generate_state(2).tolist()
        self._random = np.random.default_rng(noop_seed)
        self._obeys = _frames_that_obey(self._sticky_chance, sticky_seed)


def _frames_that_obey(sticky_chance: float, seed: int) -> Iterator[bool]:
    """Makes the emulator's own draws: one of a Mersenne Twister for each player, in each frame."""
    random = np.random.RandomState(seed)
    while True:
        draws = random.randint(2**32, size=(1024, 2), dtype=np.uint32)[:, 0]
        yield from (draws >= sticky_chance * 2**32).tolist()


class FrameStack:
    """The last four grey screens, each shrunk exactly as OpenCV's INTER_AREA does it.

    Shrinking a whole screen costs more than emulating a frame, and most of a screen stands still.
    At 210 to 84 rows, each band of 5 rows alone decides 2 rows of the frame, so only the bands that
    changed are shrunk again.

    Attributes:
        observation: [height, width, 4] uint8, oldest frame first. It is updated in place.
    """

    def __init__(self, screen_shape: tuple[int, int], height: int, width: int) -> None:
        import cv2

        cv2.setNumThreads(0)
        self._cv2 = cv2
        self._screen_width, self._width = screen_shape[1], width
        bands = _count_bands(screen_shape, height, width)
        self._rows_per_band = height // bands
        # A black screen shrinks to a black frame, so the two agree from the start.
        self._screen_bands = np.zeros((bands, math.prod(screen_shape) // bands), np.uint8)
        self._frame = np.zeros((height, width), np.uint8)
        self._frame_bands = self._frame.reshape(bands, -1)
        self.observation = np.zeros((height, width, _STACK_SIZE), np.uint8)
        # A pixel's four bytes as one word, so that one shift drops the oldest frame.
        self._words = self.observation.view("<u4")
        self._newest = self.observation[..., -1]

    def fill(self, screen: np.ndarray) -> np.ndarray:
        """Returns the observation with `screen` in all four places."""
        self._shrink(screen)
        self.observation[...] = self._frame[..., None]
        return self.observation

    def push(self, screen: np.ndarray) -> np.ndarray:
        """Returns the observation with `screen` as its newest frame."""
        self._shrink(screen)
        self._words >>= 8
        self._newest[...] = self._frame
        return self.observation

    def _shrink(self, screen: np.ndarray) -> None:
        bands = screen.reshape(self._screen_bands.shape)
        changed = (bands != self._screen_bands).any(axis=1).nonzero()[0]
        if count := len(changed):
            self._screen_bands[...] = bands
            self._frame_bands[changed] = self._cv2.resize(
                bands.take(changed, axis=0).reshape(-1, self._screen_width),
                (self._width, count * self._rows_per_band),
                interpolation=self._cv2.INTER_AREA,
            ).reshape(count, -1)


def _count_bands(screen_shape: tuple[int, int], height: int, width: int) -> int:
    """Returns how many bands of rows can be shrunk apart with no change to any pixel."""
    screen_height, screen_width = screen_shape
    bands = math.gcd(screen_height, height)
    # Enlarging blends across bands, and a ratio that a float cannot hold exactly gives each band
    # slightly different weights.
    shrinks = height <= screen_height and width <= screen_width
    ratio_is_exact = (height // bands).bit_count() == 1
    return bands if shrinks and ratio_is_exact else 1


class AtariSettings(NamedTuple):
    width: int
    height: int
    num_action_repeats: int
    sticky_actions: float | None
    noop_max: int
    full_action_space: bool
    all_buttons: bool
    terminal_on_life_loss: bool
    env_kwargs: Mapping[str, Any]


def _sticky_actions(level: str, setting: float | None) -> float:
    """Returns the setting or, without one, what the id means in Gymnasium."""
    return (0.25 if level.startswith("ALE/") else 0.0) if setting is None else setting


def _level_defaults(level: str, settings: AtariSettings) -> dict[str, Any]:
    return {"sticky_actions": _sticky_actions(level, settings.sticky_actions)}


def _protocol(settings: AtariSettings) -> str:
    if settings.sticky_actions is None:
        return "sticky actions of 0.25 in ALE/*-v5 games, and none in the others"
    if settings.sticky_actions:
        return f"sticky actions of {settings.sticky_actions:g}"
    return "no sticky actions, as in the IMPALA paper"


def game_scores(returns: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """Returns the score of each level that is one of the 57 games, under either form of its id."""
    ids = {re.sub(r"^(\w+)NoFrameskip-v\d+$", r"ALE/\1-v5", level): level for level in returns}
    scores = human_normalized(_BASELINES, {game: returns[level] for game, level in ids.items()})
    return {ids[game]: score for game, score in scores.items()}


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


def _check(levels: Sequence[str], settings: AtariSettings) -> None:
    games = {_rom_name(level) for level in levels}
    for level in levels:
        refuse_env_kwargs(level, settings.env_kwargs)
    if len(games) > 1 and not settings.full_action_space:
        raise UserError(
            "Each Atari game has its own actions, so a list of games needs --full_action_space."
        )


def _maker(level: str, settings: AtariSettings, is_test: bool) -> EnvMaker:
    arguments = {
        "env_id": level,
        "config": {name: getattr(settings, name) for name in _DEFAULTS},
        "num_action_repeats": settings.num_action_repeats,
    }
    return EnvMaker(PyProcessAtari, arguments)


FAMILY = Family(
    "atari",
    _owns,
    lambda: list(_roms_by_level()),
    _check,
    _maker,
    AtariSettings,
    protocol=_protocol,
    level_defaults=_level_defaults,
)
