"""ViZDoom's own Gymnasium environment, for the peers that ship no Doom integration."""

import cv2
import gymnasium
import numpy as np
import vizdoom
import vizdoom.gymnasium_wrapper


def make_doom(frame: tuple[int, int], action_repeat: int) -> gymnasium.Env:
    """Returns the basic scenario with [height, width, 3] uint8 observations."""
    height, width = frame
    cv2.setNumThreads(1)
    environment = gymnasium.make(
        "VizdoomBasic-v1",
        frame_skip=action_repeat,
        screen_resolution=vizdoom.ScreenResolution.RES_160X120,
    )
    return gymnasium.wrappers.TransformObservation(
        environment,
        lambda observation: cv2.resize(observation["screen"], (width, height)),
        gymnasium.spaces.Box(0, 255, (height, width, 3), np.uint8),
    )
