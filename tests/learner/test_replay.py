import numpy as np
import pytest
import tree

from impala.learner.replay import ReplayBuffer, mix_with_replay, n_step_transitions
from impala.specs.trajectory import Trajectory, bare_step


def test_n_step_transitions_stop_at_every_kind_of_end():
    # A time limit at step 2, a termination into step 5, and the unroll's end at step 7.
    times = np.arange(8)[:, None]
    steps = bare_step(times, np.ones((8, 1, 0)), valid=times != 3, terminated=times == 5)
    made = n_step_transitions(steps, 10 * times, times[1:].astype(float), 0.5, n=3)
    assert made.before.observation.tolist() == [0, 1, 3, 4, 5, 6]
    assert made.action.tolist() == [0, 10, 30, 40, 50, 60]
    assert made.after.observation.tolist() == [2, 2, 5, 5, 7, 7]
    assert made.reward.tolist() == [1 + 2 / 2, 2, 4 + 5 / 2, 5, 6 + 7 / 2, 7]
    assert made.discount.tolist() == [0.25, 0.5, 0, 0, 0.25, 0.5]


@pytest.mark.parametrize("axis", [0, 2])
def test_stacked_frames_are_stored_once_and_come_back_whole(axis):
    random = np.random.default_rng(0)
    frames = random.integers(256, size=(104, 40, 40), dtype=np.uint8)
    stacks = np.stack([np.stack(frames[t : t + 4], axis) for t in range(101)])

    def items(times):
        return {"time": times, "before": stacks[times], "after": stacks[times + 1]}

    replay = ReplayBuffer(items(np.arange(1)), capacity=30)
    for times in np.split(np.arange(100), [7, 7, 50, 51, 90]):
        replay.add(items(times))
    build_copy = ReplayBuffer(items(np.arange(1)), capacity=30)
    build_copy.restore(replay.state())
    np.testing.assert_equal(build_copy.state(), replay.state())
    for one in (replay, build_copy):
        assert len(one) == 30 and len(one.store.frames) == 34
        drawn = one.sample(500, random).items
        assert set(drawn["time"]) == set(range(70, 100))
        np.testing.assert_equal(drawn, items(drawn["time"]))


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32])
@pytest.mark.parametrize(
    "shape", [(36, 48, 1), (36, 48, 3), (48, 36, 4), (1024, 1, 4), (36, 48, 6)]
)
def test_images_of_any_shape_come_back_in_the_order_asked_for(shape, dtype):
    images = np.random.default_rng(0).integers(256, size=(5, *shape)).astype(dtype)
    replay = ReplayBuffer(images, capacity=5)
    replay.add(images)
    for places in ([3, 0, 3, 4], [1]):
        np.testing.assert_array_equal(replay.take(np.array(places)), images[places], strict=True)


@pytest.mark.parametrize(("capacity", "kept"), [(10, range(92, 102)), (50, range(70, 102))])
def test_another_capacity_takes_the_newest_and_drops_the_oldest_first(capacity, kept):
    replay = ReplayBuffer(np.zeros(1, int), 30)
    for items in np.split(np.arange(100), 10):
        replay.add(items)
    other = ReplayBuffer(np.zeros(1, int), capacity, priority_exponent=0.5)
    other.fill(*replay.contents())
    other.add(np.array([100, 101]))
    assert set(other.sample(2000, np.random.default_rng(0)).items) == set(kept)


def test_draws_follow_the_priorities_and_weights_undo_them():
    replay, random = (
        ReplayBuffer(np.zeros(1, int), 600, priority_exponent=0.5),
        np.random.default_rng(0),
    )
    replay.add(np.arange(550))
    replay.report_errors(np.arange(550), np.where(np.arange(550) < 500, 1.0, -100.0))
    drawn, _, weights = replay.sample(20_000, random)
    assert np.mean(drawn >= 500) == pytest.approx(0.5, abs=0.02) and drawn.max() == 549
    assert np.average(drawn >= 500, weights=weights) == pytest.approx(50 / 550, abs=0.01)
    replay.add(np.array([550]))  # As likely as the likeliest.
    assert np.mean(replay.sample(20_000, random).items == 550) == pytest.approx(0.01, abs=0.003)


def test_replayed_unrolls_come_back_whole_with_their_states_and_the_oldest_leave():
    random, replays = np.random.default_rng(0), []

    def open_replay(example):
        replays.append(replays[0] if replays else ReplayBuffer(example, capacity=5 * 3))
        return replays[0]

    for first in range(0, 8, 2):
        unrolls = np.array([first, first + 1])
        codes = 10 * unrolls + np.arange(3)[:, None]
        steps = tree.map_structure(lambda _, codes=codes: codes, bare_step(0, 0))
        batch = Trajectory((unrolls[:, None],), steps, -codes)
        mixed = mix_with_replay(batch, open_replay, 50, random)
        found = mixed.initial_state[0][:, 0]
        assert found[:2].tolist() == unrolls.tolist()
        np.testing.assert_array_equal(mixed.steps.observation, 10 * found + np.arange(3)[:, None])
        np.testing.assert_array_equal(mixed.decisions, -mixed.steps.observation)
    assert set(found[2:]) == {3, 4, 5, 6, 7}
