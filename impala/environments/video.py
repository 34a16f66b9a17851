"""Records episodes as MP4 files, in VP9, which browsers play."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from impala.environments.base import Environment, EnvMaker, Info
from impala.errors import UserError
from impala.specs.trajectory import Nest

_PICTURES_PER_SECOND = 20
_LEAST_HEIGHT = 240  # Players blur what they have to enlarge.


class VideoRecorder:
    """Writes each episode to `FOLDER/LABEL-TAG-EPISODE-returnN.mp4`. Give each its own tag."""

    def __init__(self, folder: Path, tag: str) -> None:
        self._tag = tag
        self._partial = folder / f".{tag}.mp4"
        self._writer: Any = None
        self._episodes = 0

    def add(self, picture: Any) -> None:
        import cv2

        zoom = -(-_LEAST_HEIGHT // picture.shape[0])
        picture = picture.astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)
        if not self._writer:
            self._partial.parent.mkdir(parents=True, exist_ok=True)
            codec, size = cv2.VideoWriter.fourcc(*"vp09"), picture.shape[1::-1]
            self._writer = cv2.VideoWriter(str(self._partial), codec, _PICTURES_PER_SECOND, size)
        self._writer.write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))

    def finish(self, label: str, episode_return: float) -> None:
        self._release()
        self._episodes += 1
        label = re.sub(r"[^\w-]", "_", label)[-100:]
        name = f"{label}-{self._tag}-{self._episodes}-return{episode_return:.5g}.mp4"
        self._partial.replace(self._partial.with_name(name))

    def close(self) -> None:
        if self._writer:
            self._release()
            self._partial.unlink(missing_ok=True)

    def _release(self) -> None:
        writer, self._writer = self._writer, None
        writer.release()


class Recorded(Environment):
    """Wraps an environment and records its episodes as videos, one picture for each step."""

    def __init__(self, name: str, maker: EnvMaker, folder: Path, seed: int) -> None:
        self._inner = inner = maker.build(seed)
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self.has_lives = inner.has_lives
        self._name = name
        self._recorder = VideoRecorder(folder, str(seed))
        self._return = 0.0

    def uses_action_masks(self) -> bool:
        return self.without_recording().uses_action_masks()

    def without_recording(self) -> Environment:
        """Returns the level itself, to try it at start-up. Refuses one that cannot draw."""
        self._inner.reset()
        if self._inner.picture() is None:
            raise UserError(
                f"{self._name} draws no picture, so --video has nothing to record. Give it the "
                "render mode rgb_array, or leave out --video."
            )
        return self._inner

    def reset(self) -> tuple[Nest, Info]:
        result = self._inner.reset()
        self._return = 0.0
        self._recorder.add(self._inner.picture())
        return result

    def advance(self, action: Nest) -> tuple[Nest, float, bool, bool, Info]:
        _, reward, terminated, truncated, _ = result = self._inner.advance(action)
        self._return += float(reward)
        self._recorder.add(self._inner.picture())
        if terminated or truncated:
            self._recorder.finish(self._name, self._return)
        return result

    def cut_short(self) -> None:
        self._recorder.finish(self._name, self._return)

    def close(self) -> None:
        self._recorder.close()
        self._inner.close()
