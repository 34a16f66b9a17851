"""Shows frames on the display, if there is one."""

import functools
import logging
import os
from collections.abc import Callable
from typing import Any

logger = logging.getLogger("impala")


class Window:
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
