"""Builds, renders and closes an agent's own Gymnasium environment."""

import functools
import importlib
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium

from impala.agents.settings import as_function
from impala.config import user_code
from impala.environments import atari
from impala.errors import UserError

logger = logging.getLogger("impala")


class Window:
    """Shows frames on the display, if there is one."""

    def __init__(self, frames_per_second: float) -> None:
        self._rate = frames_per_second
        self._clock: Any = None

    def show(self, draw: Callable[[], Any]) -> None:
        """Calls `draw` only if its picture can be shown."""
        if not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"))):
            return warn_once("There is no display, so nothing is rendered.")
        if (picture := draw()) is None:
            return None  # It has a window of its own, or none.
        import pygame

        surface = pygame.surfarray.make_surface(picture.swapaxes(0, 1))
        try:
            pygame.display.init()
            screen = pygame.display.get_surface()
            if screen is None or screen.get_size() != surface.get_size():
                screen = pygame.display.set_mode(surface.get_size())
        except pygame.error as error:
            return warn_once(f"Nothing is rendered: {error}")
        screen.blit(surface, (0, 0))
        pygame.event.pump()
        pygame.display.flip()
        self._clock = self._clock or pygame.time.Clock()
        self._clock.tick(self._rate)


@functools.cache
def warn_once(message: str) -> None:
    logger.warning(message)


class EnvBuilder:
    """Makes the environment on first use, with no time limit: the caller counts steps."""

    def __init__(
        self,
        env_spec: str,
        env_wrappers: Sequence[Callable[..., Any] | str] = (),
        env_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.env_spec, self.env_wrappers, self.env_kwargs = env_spec, env_wrappers, env_kwargs or {}
        self._env: gymnasium.Env | None = None
        self._window: Window | None = None

    @property
    def env(self) -> gymnasium.Env:
        if self._env is None:
            self._env = self._make()
        return self._env

    def render(self) -> None:
        env = self.env
        self._window = self._window or Window(env.metadata.get("render_fps", 30))
        if env.render_mode:
            self._window.show(env.render)

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
        self._env = None

    def _make(self) -> gymnasium.Env:
        if atari.FAMILY.owns(self.env_spec):
            importlib.import_module("ale_py")  # It registers its games.
        if ":" in self.env_spec:  # Gymnasium imports the module before the colon.
            user_code.check_module(self.env_spec.partition(":")[0], self.env_spec, "level_name")
        user_code.check_arguments(self.env_spec, self.env_kwargs)
        options = {"max_episode_steps": -1, **self.env_kwargs}
        try:
            env = gymnasium.make(self.env_spec, **options)
        except gymnasium.error.Error as error:
            raise UserError(f"Cannot make {self.env_spec}: {error}") from None
        if "render_mode" not in options and "rgb_array" in env.metadata.get("render_modes", ()):
            env.close()
            env = gymnasium.make(self.env_spec, render_mode="rgb_array", **options)
        for wrapper in self.env_wrappers:
            env = as_function(wrapper, "env_wrappers")(env)
        return env
