"""What the learner is shown of a game, through real workers."""

import collections

import numpy as np
import pytest

from tests.pipeline import SMALL, batches, pipeline
from tests.toy_games import LEVEL


def transitions(batch):
    """Yields (observation, action, step after) for each one that is trained on."""
    steps = batch.steps
    for time, row in np.argwhere(steps.valid[1:]):
        after = type(steps)(
            *(np.asarray(part)[time + 1, row] if len(part) else () for part in steps)
        )
        yield steps.observation[time, row], batch.decisions.action[time, row], after


def test_each_player_gets_its_own_rewards_and_its_own_ending(tmp_path):
    seen = collections.Counter()
    with pipeline(tmp_path, level_name=LEVEL, **SMALL) as (trainer, pool, _):
        for batch in batches(trainer, 20):
            for (number, time), action, after in transitions(batch):
                assert action in (1, 2) and after.reward == 10**number * action
                leaves = time == number + 1
                assert after.terminated == (leaves and number < 2)
                assert after.truncated == (leaves and number == 2)
                if not after.terminated:
                    assert after.observation.tolist() == [number, time + 1]
                seen[number, time] += 1
    assert len(seen) == 2 + 3 + 4
    for game in pool.episodes:
        assert [length for _, length in game.seats.values()] == [2, 3, 4]


@pytest.mark.parametrize("opponent", ["random", "delta_uniform"])
def test_seats_rotate_and_only_the_learners_is_trained_on(tmp_path, opponent):
    level = "pettingzoo:classic/tictactoe-v3"
    with pipeline(tmp_path, level_name=level, opponents=[opponent], **SMALL) as (trainer, pool, _):
        for batch in batches(trainer, 20):
            steps, boards = batch.steps, batch.steps.observation["observation"]
            marks = boards.sum((2, 3, 4))
            goes_on = steps.valid[1:] & ~steps.terminated[1:]
            assert (np.diff(marks, axis=0)[goes_on] == 2).all()
            assert not steps.reward[1:][goes_on].any()
            legal = steps.observation["action_mask"]
            chosen = np.take_along_axis(legal, batch.decisions.action[..., None], 2)[..., 0]
            assert chosen[:-1][steps.valid[1:]].all()
    seats = [seat for game in pool.episodes if game.row == 0 for seat in game.seats]
    assert seats[:4] == ["player_1", "player_2"] * 2
    outcomes = {(game.outcome, game.episode_return) for game in pool.episodes}
    assert {("win", 1), ("loss", -1)} <= outcomes <= {("win", 1), ("loss", -1), ("tie", 0)}


@pytest.mark.parametrize("fault", ["breaks_at", "nan_at"])
def test_a_game_that_fails_is_replaced_and_leaves_no_torn_transition(tmp_path, fault):
    settings = {"level_name": LEVEL, "env_kwargs": {fault: 13}}
    with pipeline(tmp_path, **settings, **SMALL) as (trainer, pool, _):
        for batch in batches(trainer, 30):
            for (number, time), action, after in transitions(batch):
                assert after.reward == 10**number * action
                assert after.terminated or after.observation.tolist() == [number, time + 1]
    # Three games end between faults, and a fault counts once for all seats.
    assert 4 <= pool.restarts <= len(pool.episodes) / 3 + SMALL["num_actors"]


@pytest.mark.parametrize("opponent", ["constant:2", "delta_uniform"])
def test_a_side_is_judged_when_the_others_have_finished(tmp_path, opponent):
    """Runner 1 leaves with 3, when the pair has 2 and 3. They end with 2 and 4."""
    kwargs = {"sides": [["runner_1"], ["runner_0", "runner_2"]], "wage": 1}
    settings = {"level_name": LEVEL, "env_kwargs": kwargs, "opponents": [opponent]}
    with pipeline(tmp_path, **settings, **SMALL) as (trainer, pool, _):
        list(batches(trainer, 10))
    found = {(*game.seats, game.outcome) for game in pool.episodes}
    assert found == {("runner_1", "tie"), ("runner_0", "runner_2", "tie")}


@pytest.mark.long
def test_shaping_reaches_the_learner_and_no_score(tmp_path):
    settings = {"level_name": "pommerman_one_vs_one", "opponents": ["still"]}
    with pipeline(tmp_path, **settings, **SMALL) as (trainer, pool, _):
        steps = [batch.steps for batch in batches(trainer, 30)]
    assert any(step.bonus.any() for step in steps)
    assert {reward for step in steps for reward in step.reward.flat} <= {-1, 0, 1}
    assert {game.episode_return for game in pool.episodes} == {-1}  # It blows itself up.
