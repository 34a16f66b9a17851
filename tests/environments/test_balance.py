"""The levels of a list get equal shares of the steps."""

import heapq

import numpy as np
import pytest

from impala import Config
from impala.environments.plan import LevelBalancer, training_plans
from impala.train import train
from tests.pipeline import latest, read_lines
from tests.toy_levels import level


def simulate(rows, lengths, seconds_a_step, steps_a_row):
    """Returns each level's steps, and how many environments had to be built anew."""
    random, count = np.random.default_rng(0), len(lengths)
    first = [plan.levels[0] for plan in training_plans(rows, count)]
    balancer, steps, moves, ending = LevelBalancer(first, [0] * count), np.zeros(count), 0, []

    def begin(now, row, level):
        length = int(lengths[level] * random.uniform(0.5, 1.5))
        heapq.heappush(ending, (now + length * seconds_a_step[level], row, level, length))

    for row, own in enumerate(first):
        begin(0, row, own)
    while steps.sum() < rows * steps_a_row:
        now, row, own, length = heapq.heappop(ending)
        begin(now, row, following := balancer.next_levels[row])
        balancer.end_episode(row, own, length)
        steps[own] += length
        moves += following != own
    return steps, moves


@pytest.mark.parametrize(
    ("rows", "lengths", "seconds_a_step"),
    [
        (32, np.geomspace(130, 3500, 57), np.ones(57)),  # From Breakout to Enduro.
        (48, np.full(30, 900), np.ones(30)),
        (150, np.geomspace(100, 4500, 30), np.geomspace(10, 1, 30)),  # Some resets are slow.
        (1, [20, 500], [1, 1]),
    ],
)
def test_shares_stay_within_a_fifth(rows, lengths, seconds_a_step):
    steps, moves = simulate(rows, lengths, seconds_a_step, steps_a_row=200_000)
    assert steps.max() < 1.2 * steps.min()
    assert moves < steps.sum() / 1000


def test_rows_that_can_be_dealt_evenly_stop_moving():
    early, late = (simulate(60, np.full(30, 100), np.ones(30), n)[1] for n in (20_000, 40_000))
    assert early == late


def test_a_run_balances_long_and_short_episodes_and_remembers_it(tmp_path):
    long, short = level("Sleepy"), level("Witness")
    settings = {"num_actors": 3, "num_workers": 2, "batch_size": 3, "unroll_length": 8}
    config = Config(level_name=f"{long},{short}", logdir=tmp_path, **settings)
    for frames in (400, 800):
        train(config.replace(total_environment_frames=frames))
    lines = read_lines(tmp_path / "episodes.jsonl")
    steps = [sum(line["length"] for line in lines if line["level"] == one) for one in (long, short)]
    assert max(steps) < 1.2 * min(steps)
    assert latest(tmp_path).progress.level_steps == steps
