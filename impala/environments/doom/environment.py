"""One of ViZDoom's single-player scenarios, as an environment."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from impala.environments.base import Environment, Info
from impala.environments.doom.actions import Controls
from impala.environments.doom.cfg import BUFFERS
from impala.environments.doom.engine import configure, show, start
from impala.environments.doom.levels import is_file
from impala.environments.doom.observations import Observer
from impala.environments.doom.scenario import load_scenario
from impala.errors import UserError
from impala.specs.trajectory import Nest

_AUTO = ("auto",)
# The engine carries its weapon's bob from one episode into the next. In each frame that it draws,
# the bob moves by up to one unit: perhaps up if the weapon is ready, and otherwise down.
_MOST_BOB = 16


class PyProcessDoom(Environment):
    """One scenario, in an engine process of its own.

    By default, a shipped scenario's observations are [height, width, 3] uint8, RGB. Action 0 does
    nothing, and each of the others holds one button, last button first, as in ViZDoom's Gymnasium
    wrapper. A .cfg file shows what it lists, and takes several buttons at once.

    Args:
        level: One of `LEVELS`, or the path of a .cfg file.
        config: Any of `width` (96), `height` (72) and the Doom settings of `Config`. The family
            adds `scenario`, so that editing the .cfg does not change a run that has started.
        num_action_repeats: Tics for which an action is held.
        seed: Seeds the sequence of episodes.
    """

    def __init__(
        self,
        level: str,
        config: Mapping[str, Any] | None = None,
        num_action_repeats: int = 4,
        seed: int = 0,
    ) -> None:
        import vizdoom

        config = config or {}
        scenario = config.get("scenario") or load_scenario(level)
        height, width = config.get("height", 72), config.get("width", 96)
        buttons = _unique(config.get("doom_buttons") or scenario["available_buttons"])
        if not buttons:
            raise UserError(f"{level} has no available_buttons. List some, or pass --doom_buttons.")
        listed = scenario["available_game_variables"]
        variables = _unique(_chosen(config.get("game_variables", _AUTO), listed, level))
        enabled = [name for name in BUFFERS if scenario.get(f"{name}_buffer_enabled")]
        buffers = _chosen(config.get("doom_buffers", _AUTO), enabled, level)
        if (kind := config.get("doom_actions", "auto")) == "auto":
            kind = "combined" if is_file(level) else "single"

        game = configure({**scenario, "available_buttons": buttons}, height, width, seed)
        show(game, variables, buffers, num_action_repeats)
        game.set_audio_buffer_size(max(num_action_repeats, scenario.get("audio_buffer_size", 0)))
        self._actions = actions = Controls(
            kind,
            buttons,
            config.get("all_buttons", False),
            config.get("turn_angles", ()),
            dict(scenario["button_max_value"]),
        )
        rate = game.get_audio_sampling_rate()
        self._observer = Observer(height, width, len(variables), buffers, rate)
        self.observation_space, self.action_space = self._observer.space, actions.space
        self._info: Info = {} if actions.mask is None else {"action_mask": actions.mask}
        self._screen = np.zeros((height, width, 3), np.uint8)
        self._repeats = num_action_repeats
        # The engine gives no frame after its own time limit, and a truncation needs one.
        self._tics_left = self._episode_tics = scenario.get("episode_timeout") or math.inf
        self._is_ready, self._no_buttons = vizdoom.GameVariable.ATTACK_READY, [0.0] * len(buttons)
        self._bob = 0  # At most.
        self._episode_seed: int | None = None
        start(game)
        self._game = game

    def reset(self) -> tuple[Nest, Info]:
        if self._episode_seed is None:
            self._game.new_episode()
        else:
            self._begin_without_bob(self._episode_seed)
            self._episode_seed = None
        self._tics_left = self._episode_tics
        return self._observe(), self._info

    def advance(self, action: Any) -> tuple[Nest, float, bool, bool, Info]:
        tics = min(self._repeats, self._tics_left)
        reward = self._game.make_action(self._actions.values(action), tics)
        self._tics_left -= tics
        is_over = self._game.is_episode_finished()
        may_rise = is_over or self._game.get_game_variable(self._is_ready)
        self._bob = min(self._bob + 1, _MOST_BOB) if may_rise else max(self._bob - 1, 0)
        if is_over:
            return self._observer.latest, reward, True, False, {}
        return self._observe(), reward, False, self._tics_left == 0, {}

    def seed_episode(self, seed: int, gently: bool = False) -> bool:
        self._episode_seed = seed
        return True

    def uses_action_masks(self) -> bool:
        return bool(self._info)

    def picture(self) -> np.ndarray:
        return self._screen

    def close(self) -> None:
        self._game.close()

    def _begin_without_bob(self, seed: int) -> None:
        """Draws enough of the tics before the episode, which are otherwise skipped, to end it."""
        game, first_tic = self._game, self._game.get_episode_start_time()
        if self._bob > first_tic:
            game.new_episode()
            self._stand(self._bob - first_tic - 1)
            self._bob = first_tic
        drawn = max(self._bob - 1, 0)  # Besides the frame that `new_episode` draws.
        game.set_seed(seed)
        game.set_episode_start_time(first_tic - drawn)
        game.new_episode()
        game.set_episode_start_time(first_tic)
        self._stand(drawn)
        self._bob = 0

    def _stand(self, tics: int) -> None:
        for _ in range(tics):
            self._game.make_action(self._no_buttons, 1)

    def _observe(self) -> Nest:
        state = self._game.get_state()
        self._screen = state.screen_buffer
        return self._observer.observe(state)


def _chosen(given: Sequence[str], listed: Sequence[str], level: str) -> list[str]:
    """Returns `given`, with the words that stand for the scenario's own list, or none, replaced."""
    words = {"auto": listed if is_file(level) else (), "cfg": listed, "none": ()}
    return [name for word in given for name in words.get(word.lower(), [word])]


def _unique(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(str.upper, names)))
