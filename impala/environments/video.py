"""Records episodes as MP4 or GIF files, or shows them live."""

import contextlib
import functools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from impala.environments.base import PICTURES_PER_SECOND, Environment, EnvMaker, Info
from impala.environments.window import Window
from impala.errors import UserError
from impala.specs.trajectory import Nest

_LEAST_HEIGHT = 240  # Players blur what they have to enlarge.
_PARTIAL = ".partial-"
# By default the encoder takes twenty times as long, and holds pictures back until it is closed.
_QUICK_VP9 = {"deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0", "crf": "33", "b": "0"}


class Recording(NamedTuple):
    """Where the pictures of a test go."""

    folder: Path | None  # For a file of each episode.
    suffix: str = "mp4"
    is_live: bool = False


def _zoom(picture: np.ndarray) -> int:
    return -(-_LEAST_HEIGHT // len(picture))


def _enlarged(picture: np.ndarray) -> np.ndarray:
    zoom = _zoom(picture)
    return picture if zoom == 1 else picture.repeat(zoom, 1).repeat(zoom, 0)


class _Mp4Writer:
    """Writes VP9, which browsers play."""

    def __init__(self, path: Path) -> None:
        import av

        self._file = av.open(str(path), "w")
        self._stream = self._file.add_stream("libvpx-vp9", PICTURES_PER_SECOND, _QUICK_VP9)
        self._stream.codec_context.thread_count = 1  # The workers fill the cores already.

    def write(self, picture: np.ndarray) -> None:
        import av

        frame, stream = av.VideoFrame.from_ndarray(_enlarged(picture), "rgb24"), self._stream
        if not stream.codec_context.is_open:
            stream.width, stream.height = frame.width, frame.height
        self._file.mux(stream.encode(frame))

    def close(self) -> None:
        with self._file:
            self._file.mux(self._stream.encode(None))


class _GifWriter:
    """Writes each picture as it comes. Pillow's `save` would hold a whole episode in memory."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._size: tuple[int, int] | None = None

    def write(self, picture: np.ndarray) -> None:
        from PIL import GifImagePlugin, Image

        zoom = _zoom(picture)
        self._size = self._size or (zoom * picture.shape[1], zoom * picture.shape[0])
        image = Image.fromarray(picture).quantize(method=Image.Quantize.FASTOCTREE)
        image = image.resize(self._size, Image.Resampling.NEAREST)
        if not self._file.tell():
            self._file.writelines(GifImagePlugin.getheader(image.copy(), info={"loop": 0})[0])
        delay = 1000 // PICTURES_PER_SECOND
        data = GifImagePlugin.getdata(image, duration=delay, include_color_table=True)
        self._file.writelines(data)

    def close(self) -> None:
        with self._file:
            self._file.write(b";")


# A process has one window, which stays closed for later levels too.
_window = functools.cache(Window)


class VideoRecorder:
    """Writes each episode to `FOLDER/LABEL-TAG-EPISODE-returnN.SUFFIX`. Give each its own tag.

    Args:
        live_rate: Pictures a second in the window.
    """

    def __init__(self, recording: Recording, tag: str, live_rate: float) -> None:
        folder, suffix, is_live = recording
        self._tag = tag
        self._partial = folder / f"{_PARTIAL}{tag}.{suffix}" if folder else None
        self._open_writer = _GifWriter if suffix == "gif" else _Mp4Writer
        self._writer: _GifWriter | _Mp4Writer | None = None
        self._window = _window(live_rate) if is_live else None
        self._episodes = 0

    def add(self, picture: Nest) -> None:
        picture = np.atleast_3d(picture)[..., :3]
        picture = np.broadcast_to(picture, (*picture.shape[:2], 3))
        picture = np.ascontiguousarray(picture, np.uint8)
        if self._window:
            self._window.show(lambda: _enlarged(picture))
        if self._partial:
            if not self._writer:
                self._partial.parent.mkdir(parents=True, exist_ok=True)
                self._writer = self._open_writer(self._partial)
            self._writer.write(picture)

    def finish(self, label: str, episode_return: float) -> None:
        if not self._partial:
            return
        self._close_writer()
        self._episodes += 1
        label = re.sub(r"[^\w-]", "_", label)[-100:]
        name = f"{label}-{self._tag}-{self._episodes}-return{episode_return:.5g}"
        self._partial.replace(self._partial.with_name(name + self._partial.suffix))

    def close(self) -> None:
        if self._partial and self._writer:
            self._partial.unlink(missing_ok=True)
            self._close_writer()

    def _close_writer(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()


def remove_unfinished(folder: Path) -> None:
    """Removes the videos of workers that were killed, and the folder if nothing else is in it."""
    for file in folder.glob(f"{_PARTIAL}*"):
        file.unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()
        folder.parent.rmdir()


class Recorded(Environment):
    """Wraps an environment and records or shows its episodes, one picture for each step."""

    def __init__(self, name: str, maker: EnvMaker, recording: Recording, seed: int) -> None:
        self._inner = inner = maker.build(seed)
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self.has_lives = inner.has_lives
        self._name = name
        self._recorder = VideoRecorder(recording, str(seed), inner.steps_per_second)
        self._return = 0.0

    def uses_action_masks(self) -> bool:
        return self.without_recording().uses_action_masks()

    def seed_episode(self, seed: int, gently: bool = False) -> bool:
        return self._inner.seed_episode(seed, gently)

    def without_recording(self) -> Environment:
        """Returns the level itself, to try it at start-up. Refuses one that cannot draw."""
        self._inner.reset()
        if self._inner.picture() is None:
            raise UserError(
                f"{self._name} draws no picture, so there is nothing to watch. Give it the "
                "render mode rgb_array, or leave out --video and --render."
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
