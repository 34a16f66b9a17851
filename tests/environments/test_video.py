"""Recording episodes, and showing them live."""

import os
import shutil
import signal
import time
from pathlib import Path

import av
import numpy as np
import pygame
import pytest
from PIL import Image, ImageSequence

from impala import Config, UserError
from impala.environments import video
from impala.environments.video import Recording, VideoRecorder
from impala.runs import evaluation
from impala.train import main, train
from tests.pipeline import start_command

STORED = Path(__file__).parents[1] / "data" / "format_4" / "run"
COLOURS = [(250, 10, 10), (10, 250, 10), (10, 10, 250), (10, 10, 250)]


def read_pictures(file):
    if file.suffix == ".gif":
        with Image.open(file) as image:
            return [np.array(one.convert("RGB")) for one in ImageSequence.Iterator(image)]
    with av.open(file) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode()]


@pytest.fixture
def display(monkeypatch):
    """Gives a display in memory, and a process with no window yet."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    video._window.cache_clear()
    yield
    pygame.display.quit()


@pytest.mark.parametrize("suffix", ["mp4", "gif"])
@pytest.mark.parametrize(("shape", "enlarged"), [((72, 96), (288, 384)), ((241, 99), (241, 99))])
def test_a_file_has_every_picture_of_its_episode(tmp_path, suffix, shape, enlarged):
    recorder = VideoRecorder(Recording(tmp_path, suffix), "7", 20)
    for colour in COLOURS:
        recorder.add(np.full((*shape, 3), colour))
    recorder.finish("../a/level", 1.5)
    recorder.add(np.zeros((*shape, 3)))
    recorder.close()
    (file,) = tmp_path.iterdir()
    assert file.name == f"___a_level-7-1-return1.5.{suffix}"
    pictures = read_pictures(file)
    assert np.shape(pictures) == (4, *enlarged, 3)
    np.testing.assert_allclose(np.mean(pictures, (1, 2)), COLOURS, atol=6)


@pytest.mark.parametrize("suffix", ["mp4", "gif"])
def test_grey_pictures_transparent_ones_and_a_change_of_size_are_taken(tmp_path, suffix):
    recorder = VideoRecorder(Recording(tmp_path, suffix), "7", 20)
    for shape in (240, 32), (240, 32, 1), (240, 32, 4), (300, 50, 3):
        recorder.add(np.full(shape, 100))
    recorder.finish("level", 0)
    pictures = read_pictures(*tmp_path.iterdir())
    np.testing.assert_allclose(pictures, np.full((4, 240, 32, 3), 100), atol=6)


def test_a_closed_window_stays_closed_for_the_next_level(display):
    first, second = (VideoRecorder(Recording(None, is_live=True), tag, 1000) for tag in "12")
    first.add(np.full((60, 80, 3), COLOURS[0]))
    screen = pygame.display.get_surface()
    assert screen.get_size() == (320, 240) and screen.get_at((5, 5))[:3] == COLOURS[0]
    first.add(np.zeros((4000, 2000, 3), np.uint8))
    height = pygame.display.get_desktop_sizes()[0][1]
    assert pygame.display.get_surface().get_size() == (height // 2, height)
    pygame.event.post(pygame.event.Event(pygame.QUIT))
    for recorder in first, second:
        recorder.add(np.zeros((60, 80, 3)))
        assert pygame.display.get_surface() is None


@pytest.mark.long
def test_a_live_test_shows_the_pictures_of_its_gifs_one_episode_at_a_time(
    display, tmp_path, monkeypatch, capsys
):
    shown = []

    def look():
        shown.append(pygame.surfarray.array_red(pygame.display.get_surface()).T)

    monkeypatch.setattr(pygame.display, "flip", look)
    monkeypatch.setattr(evaluation, "_PROGRESS_SECONDS", 0)
    flags = ["--mode=test", f"--logdir={STORED}", f"--output={tmp_path}", "--debug"]
    assert main([*flags, "--render", "--video=gif", "--test_num_episodes=2"]) == 0
    files = sorted(tmp_path.glob("videos/*/*"))
    pictures = np.concatenate(list(map(read_pictures, files)))[..., 0]
    assert [file.suffix for file in files] == [".gif"] * 2 and pictures.shape == np.shape(shown)
    assert np.abs(pictures.astype(np.int16) - shown).max() <= 16  # A GIF has 256 colours.
    assert "\n0 of 2 episodes | 00:0" in capsys.readouterr().out


def test_a_display_that_does_not_work_is_named(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "no such driver")
    pygame.display.quit()
    with pytest.raises(UserError, match="--render cannot open a window"):
        train(Config(mode="test", logdir=STORED, render=True))


@pytest.mark.parametrize(
    "number",
    [
        pytest.param(signal.SIGINT, marks=pytest.mark.long),
        pytest.param(signal.SIGTERM, marks=pytest.mark.extended),
    ],
)
def test_a_stopped_test_leaves_only_whole_videos(tmp_path, number):
    logdir = shutil.copytree(STORED, tmp_path / "run")
    flags = ["--mode=test", "--video", "--test_num_episodes=10000", "--num_workers=1"]
    with start_command(f"--logdir={logdir}", *flags) as run:
        while not list(logdir.glob("videos/*/CartPole*")):
            assert run.poll() is None, run.stderr.read()
            time.sleep(0.05)
        # As a worker leaves it that is killed in a slow step.
        (next(logdir.glob("videos/*")) / ".partial-1.mp4").touch()
        run.send_signal(number)
        output, errors = run.communicate()
    assert run.returncode == 128 + number and "Traceback" not in errors
    assert "of 10000 episodes" in output and "test.json" not in os.listdir(logdir)
    for file in logdir.glob("videos/*/*"):
        assert len(read_pictures(file)) == 1 + int(file.stem.rpartition("return")[2])
