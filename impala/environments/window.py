"""Shows pictures live, in a window."""

import functools
import logging
import os
from collections.abc import Callable
from typing import Any

from impala.errors import UserError


def has_display() -> bool:
    return any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")))


def require_display() -> None:
    try:
        _open_display().display.quit()
    except UserError as error:
        raise UserError(f"--render cannot open a window. {error} Use --video instead.") from None


def _open_display() -> Any:
    """Returns pygame, ready to show a window."""
    if not has_display():
        raise UserError("There is no display.")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    import pygame

    try:
        pygame.display.init()
    except pygame.error as error:
        raise UserError(f"The display does not work: {error}.") from None
    # SDL would quietly draw in memory.
    if pygame.display.get_driver() in ("offscreen", "dummy") and not os.getenv("SDL_VIDEODRIVER"):
        pygame.display.quit()
        raise UserError("The display does not answer.")
    return pygame


class Window:
    """Shows pictures at a steady rate, until the user closes it. With no display, it says so."""

    def __init__(self, pictures_per_second: float) -> None:
        self._rate = pictures_per_second
        self._clock: Any = None
        self._is_closed = False

    def show(self, draw: Callable[[], Any]) -> None:
        """Calls `draw` only if its picture can be shown."""
        if self._is_closed:
            return
        try:
            # Every time, since closing one of Gymnasium's environments shuts pygame down.
            pygame = _open_display()
        except UserError as error:
            return _warn_once(f"{error} Nothing is rendered.")
        if (picture := draw()) is None:
            return  # It has a window of its own, or none.
        surface = pygame.surfarray.make_surface(picture.swapaxes(0, 1))
        desktop = pygame.Rect((0, 0), pygame.display.get_desktop_sizes()[0])
        if not desktop.contains(area := surface.get_rect()):
            surface = pygame.transform.smoothscale(surface, area.fit(desktop).size)
        screen = pygame.display.get_surface()
        if screen is None or screen.get_size() != surface.get_size():
            screen = pygame.display.set_mode(surface.get_size())
            pygame.display.set_caption("impala")
        screen.blit(surface, (0, 0))
        pygame.display.flip()
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            self._is_closed = True
            pygame.display.quit()
        self._clock = self._clock or pygame.time.Clock()
        self._clock.tick(self._rate)


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger("impala").warning("%s", message)
