"""The levels of a list get equal shares of the steps."""

import numpy as np
import pytest

from impala import Config
from impala.train import train
from impala.workers.plan import LevelBalancer, training_plans
from tests.pipeline import latest, read_lines
from tests.toy_levels import level


def simulate(rows, lengths, speeds, rounds):
    """Returns each level's steps after each quarter, and how many environments were built anew.

    Args:
        speeds: For each level, the chance that a row takes a step in a round.
    """
    random, lengths, speeds = np.random.default_rng(0), np.array(lengths), np.array(speeds)
    levels = np.array([plan.levels[0] for plan in training_plans(rows, len(lengths))])
    balancer, steps, moves = LevelBalancer(levels, [0] * len(lengths)), np.zeros(len(lengths)), 0
    played, due, quarters = np.zeros(rows, int), lengths[levels], []
    for turn in range(1, rounds + 1):
        balancer.count_step(stepping := random.random(rows) < speeds[levels])
        played += stepping
        steps += np.bincount(levels, stepping, len(lengths))
        for row in np.flatnonzero(played >= due):
            own, levels[row] = levels[row], balancer.next_levels[row]
            balancer.end_episode(row, own, played[row])
            played[row], due[row] = 0, lengths[levels[row]] * random.uniform(0.5, 1.5)
            moves += levels[row] != own
        if turn % (rounds // 4) == 0:
            quarters.append(steps.copy())
    return np.array(quarters), moves


@pytest.mark.parametrize(
    ("rows", "lengths", "speeds"),
    [
        (32, np.geomspace(13, 350, 57), np.ones(57)),  # As from Breakout to Enduro.
        (48, np.full(30, 90), np.ones(30)),
        (150, np.geomspace(50, 450, 30), np.geomspace(0.2, 1, 30)),  # Some resets are slow.
        (32, [130, 350], [1, 0.3]),
        (1, [20, 500], [1, 1]),
    ],
)
def test_shares_stay_within_a_fifth(rows, lengths, speeds):
    quarters, moves = simulate(rows, lengths, speeds, rounds=40_000)
    assert (quarters.max(1) < 1.2 * quarters.min(1))[1:].all()
    assert moves < quarters[-1].sum() / 200


@pytest.mark.parametrize("lengths", [[10, 5000], [10, 10**9], [100] * 16])
def test_rows_that_are_dealt_evenly_stay_where_they_are(lengths):
    quarters, moves = simulate(32, lengths, np.ones(len(lengths)), rounds=8000)
    assert moves == 0 and (quarters == quarters[:, :1]).all()


@pytest.mark.long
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
