"""`stagger_resets` spreads the environments over the steps of a long episode."""

import itertools

import numpy as np
import pytest

from impala.workers.plan import Seeds
from tests.toy_levels import Toy
from tests.workers.pools import play, told

LENGTH, ROWS = 520, 4


class Fixed(Toy):
    def __init__(self, length=LENGTH, terminates=False, render_mode=None):
        self.length, self.terminates = length, terminates

    def play(self, action):
        is_over = self.time == self.length
        return 1.0, is_over and self.terminates, is_over and not self.terminates


def played(episodes=4, settings=None, **kwargs):
    settings = {"stagger_resets": True} | (settings or {})
    return play(told(Fixed, **kwargs), episodes * LENGTH + 10, rows=ROWS, **settings)


@pytest.mark.parametrize("terminates", [False, True])
def test_the_rows_end_up_apart_and_only_whole_episodes_count(terminates):
    pool, steps = played(terminates=terminates)
    times = steps[-1].observation.ravel()
    assert np.diff(np.sort(times), append=times.min() + LENGTH).min() > LENGTH / ROWS / 2
    assert {(episode.length, episode.episode_return) for episode in pool.episodes} == {(520, 520)}
    assert not pool.lost_episodes
    # Each is cut once, as by a time limit, so that its last observation is valued.
    cuts = [
        (row, step.observation[row].item(), step.valid[row], step.terminated[row])
        for step in steps
        for row in np.flatnonzero(step.truncated & (step.observation.ravel() < LENGTH))
    ]
    assert cuts == [(2, 122, True, False), (1, 321, True, False), (3, 444, True, False)]


class Varied(Toy):
    """Its first episode is long, and the others last 10 or 400 steps, by turns."""

    def __init__(self, render_mode=None):
        self.lengths = itertools.chain([LENGTH], itertools.cycle([10, 400]))

    def begin(self):
        self.length = next(self.lengths)

    def play(self, action):
        return 0.0, self.time == self.length, False


def test_staggering_does_not_favour_short_episodes():
    pool, _ = play(told(Varied), LENGTH + 322 + 2 * 410 + 1, rows=2, stagger_resets=True)
    assert [one.length for one in pool.episodes if one.row == 1] == [LENGTH, 10, 400, 10, 400]


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        ({"stagger_resets": False}, LENGTH),
        ({}, 500),
        ({"seeds": Seeds(1, 0, is_test=True), "test_num_episodes": 40}, LENGTH),
    ],
    ids=["off", "short episodes", "a test"],
)
def test_otherwise_no_episode_is_cut(settings, length):
    pool, steps = played(2, settings, length=length)
    assert len(set(steps[-1].observation.ravel())) == 1
    assert len(pool.episodes) == 2 * ROWS
