"""What an environment gives is checked in every host, and means what it says."""

import re

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from impala import RunError, UserError
from impala.environments import PyProcessGym
from impala.specs.spaces import parts_of
from impala.specs.values import as_batch
from tests.toy_games import LEVEL as GAME
from tests.toy_levels import Asked
from tests.workers.pools import TRAINING, play, returns, told

FLOATS, BYTES = Box(-9, 9, (2,)), Box(0, 255, (2,), np.uint8)
NESTED = Dict(a=Tuple([FLOATS]), b=BYTES)
ZEROS = {"a": ([0, 0],), "b": [0, 0]}
WRAPPED = {"env_wrappers": "tests.toy_levels:cut_short"}

# A space, a good value, a bad one, and what is said of it.
BAD = [
    (FLOATS, [0, 0], np.float32([7]), "observation has the shape (1,), not (2,): [7.]"),
    (FLOATS, [0, 0], 7.0, "has the shape (), not (2,): 7.0"),
    (FLOATS, [0, 0], [1, [2]], "has rows of different lengths: [1, [2]]"),
    (FLOATS, [0, 0], ["1", "2"], "is not made of real numbers: ['1', '2']"),
    (FLOATS, [0, 0], np.array([1j, 0]), "is not made of real numbers"),
    (FLOATS, [0, 0], np.float32([np.nan, 1]), "NaN or infinite observation: [nan 1.]"),
    (Box(-9, 9, (1,), float), [0], np.array([1e300]), "NaN or infinite observation: [1.e+300]"),
    (BYTES, [0, 0], np.array([300, 1]), "that uint8 cannot hold: [300 1]"),
    (BYTES, [0, 0], np.int8([-1, 1]), "that uint8 cannot hold: [-1 1]"),
    (BYTES, [0, 0], np.array([0.9, 1]), "that uint8 cannot hold: [0.9 1. ]"),
    (BYTES, [0, 0], np.array([np.nan, 1]), "that uint8 cannot hold: [nan 1.]"),
    (Box(0, 255, (99,), np.uint8), [0] * 99, [*[0] * 50, 256, *[0] * 48], "hold: [256]"),
    (Box(0, 1, (1,), bool), [0], [2], "that bool cannot hold: [2]"),
    (Discrete(2), 1, 2, "observation is outside its space: 2"),
    (Discrete(2, start=5), 5, 0, "observation is outside its space: 0"),
    (Discrete(2), 1, 0.5, "that int64 cannot hold: 0.5"),
    (MultiDiscrete([5, 2]), [4, 1], [1, 4], "is outside its space: [1 4]"),
    (MultiBinary(2), [0, 1], [2, 0], "is outside its space: [2 0]"),
    (Text(5), "go", 7, "observation is not text: 7"),
    (NESTED, ZEROS, ZEROS | {"a": ([7.0],)}, "observation/a/0 has the shape (1,), not (2,): [7.0]"),
    (NESTED, ZEROS, {"a": ([0, 0],)}, "observation/b is missing"),
]


@pytest.mark.parametrize(("space", "usual", "odd", "message"), BAD)
def test_a_bad_observation_is_named_with_its_value_and_its_space(space, usual, odd, message):
    name = told(space=space, usual=usual, odd=odd)
    with pytest.raises(ValueError, match=re.escape(message)) as in_a_host:
        play(name, 3)
    assert any(f"Its space is {part.space}" in str(in_a_host.value) for part in parts_of(space))

    alone = PyProcessGym(name)
    alone.initial()
    alone.step(0)
    with pytest.raises(ValueError, match=re.escape(message)):
        alone.step(0)
    with pytest.raises(UserError, match=re.escape(message)):
        for part in parts_of(space):
            as_batch(part, odd)


@pytest.mark.parametrize("at", [0, 3], ids=["first", "at a time limit"])
def test_a_bad_observation_is_found_under_wrappers_and_video(tmp_path, at):
    name = told(space=Discrete(2), usual=0, odd=10, at=at)
    with pytest.raises(ValueError, match="outside its space: 10"):
        play(name, 4, videos=tmp_path, **WRAPPED)


def test_resizing_hides_no_bad_image():
    image = np.zeros((8, 8), np.uint8)
    name = told(space=Box(0, 255, (8, 8), np.uint8), usual=image + 0.5)
    with pytest.raises(ValueError, match="uint8 cannot hold"):
        PyProcessGym(name, {"width": 4}).initial()


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (FLOATS, np.array([0.1, 2])),
        (FLOATS, [1, True]),
        (FLOATS, np.array([1, 2.5], object)),
        (BYTES, np.array([255, 0])),
        (BYTES, (3.0, 4.0)),
        (Discrete(2, start=5), 6.0),
        (MultiBinary(2), [True, False]),
    ],
)
def test_a_harmless_conversion_is_made_in_silence(space, value, caplog):
    _, steps = play(told(space=space, usual=value), 6)
    for step in steps:
        np.testing.assert_array_equal(step.observation[1], np.array(value, space.dtype))
    assert not caplog.messages


@pytest.mark.parametrize("vector", [False, True])
def test_what_is_shown_at_a_termination_is_no_fault(vector):
    pool, _ = play(told(space=Discrete(2), usual=0, odd=2, at=4, vector=vector), 10)
    assert returns(pool) == [4] * 4


@pytest.mark.parametrize("space", [FLOATS, Box(1, 9, (2,), np.int16)])
def test_a_box_beyond_its_bounds_is_used_as_it_is_with_one_warning(space, caplog):
    name = told(space=space, usual=[1, 1], odd=[1, 50])
    pool, steps = play(name, 9, rows=5, workers=2)
    assert steps[2].observation[0].tolist() == [1, 50] and len(pool.episodes) == 10
    (warning,) = caplog.messages
    assert re.search(r"beyond its bounds: \[ 1.? 50.?\]", warning) and str(space) in warning


def test_each_level_is_held_to_its_own_bounds(caplog):
    low, high = told(space=Box(1, 2, (1,)), usual=[1]), told(space=Box(5, 6, (1,)), usual=[6])
    pool, _ = play(f"{low},{high}", 40, rows=1)
    assert {episode.level for episode in pool.episodes} == {0, 1}
    assert not caplog.messages


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (0, np.array([1]), r"observation has the shape \(1,\), not \(2,\)"),
        (0, np.array([0, 10]), r"outside its space: 10. Its space is Discrete\(2\)"),
        (0, np.array([0, 0.5]), "int64 cannot hold"),
        (1, 1.0, r"reward has the shape \(\), not \(2,\)"),
        (1, np.array([0, np.inf]), "NaN or infinite reward"),
        (2, np.array([False]), r"terminated has the shape \(1,\)"),
    ],
)
def test_a_vector_environment_is_checked(place, value, message):
    name = told(
        space=Discrete(2), usual=0, vector=True, change=lambda step: step.__setitem__(place, value)
    )
    with pytest.raises(ValueError, match=message):
        play(name, 3)


def test_a_vector_environment_may_leave_its_bounds_and_give_integer_flags(caplog):
    def change(step):
        step[0], step[2] = step[0] + 50, step[2].astype(int)

    space = Box(-np.inf, 9, (1,))
    _, steps = play(told(space=space, vector=True, change=change), 4)
    assert steps[2].observation.tolist() == [[50], [50]] and steps[3].valid.all()
    (warning,) = caplog.messages
    assert "beyond its bounds: [50.]" in warning


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"time": [7.0]}, r"observation/time has the shape \(1,\).* Box\(0.0, 99.0"),
        ({"kind": 10}, r"observation/kind is outside its space: 10. Its space is Discrete\(2\)"),
        ({"kind": 0.9}, "observation/kind has a value that int64 cannot hold: 0.9"),
    ],
)
def test_a_game_is_checked(odd, message):
    with pytest.raises(ValueError, match=message):
        play(GAME, 3, env_kwargs={"duel": True, "odd": odd})


def test_a_game_may_leave_its_bounds(caplog):
    _, steps = play(GAME, 4, env_kwargs={"duel": True, "odd": {"time": [0, 100]}})
    assert steps[2].observation["time"].tolist() == [[0, 100]] * 4
    (warning,) = caplog.messages
    assert "observation/time is beyond its bounds" in warning


def test_only_atari_has_lives(tmp_path):
    _, steps = play(told(infos={2: {"life_lost": True}}), 5)
    assert [step.terminated[0] for step in steps] == [False] * 4 + [True]

    wrapped = {"env_wrappers": "tests.toy_levels:pay_seven", "videos": tmp_path}
    pool, steps = play("ALE/Breakout-v5", 40, rows=1, **wrapped)
    assert any(step.terminated[0] for step in steps) and not pool.episodes


FORBIDS_ONE = {"action_mask": np.int8([1, 0])}


@pytest.mark.parametrize("is_dressed", [False, True], ids=["bare", "wrapped and filmed"])
def test_masks_count_that_reset_lacks_or_that_a_method_gives(tmp_path, is_dressed):
    options = {"videos": tmp_path, **WRAPPED} if is_dressed else {}
    late = told(infos=dict.fromkeys([1, 2, 3], FORBIDS_ONE))
    assert returns(play(late, 9, **options)[0]) == [1] * 4  # Only the first action is free.
    assert returns(play(told(Asked), 9, **options)[0]) == [0] * 4


def test_one_level_of_a_list_may_have_masks():
    assert returns(play(f"{told()},{told(Asked)}", 5)[0]) == [4, 0]


@pytest.mark.parametrize("in_turns", [False, True])
@pytest.mark.parametrize(("kwargs", "expected"), [({"mask": [1, 0]}, 1), ({"asked": True}, 0)])
def test_such_masks_count_in_games(kwargs, expected, in_turns):
    kwargs = {"duel": True, "length": 3, "in_turns": in_turns, **kwargs}
    assert set(returns(play(GAME, 8, env_kwargs=kwargs)[0])) == {expected}


@pytest.mark.parametrize("host", ["single", "vector", "game"])
def test_a_mask_that_the_probe_missed_ends_a_new_run(host):
    name, kwargs = told(infos={3: FORBIDS_ONE}, vector=host == "vector"), {}
    if host == "game":
        name, kwargs = GAME, {"duel": True, "mask": [1, 0], "masks_from": 3}
    with pytest.raises(RunError, match="Give one from reset on"):
        play(name, 4, env_kwargs=kwargs, masks=False)


@pytest.mark.parametrize("purpose", [{"resumes": 1}, {"is_test": True}])
def test_an_agent_trained_without_masks_plays_on_without_them(purpose, caplog):
    pool, _ = play(told(Asked), 5, workers=2, masks=False, seeds=TRAINING._replace(**purpose))
    assert returns(pool) == [4, 4]
    (warning,) = caplog.messages
    assert "trained without them" in warning


def test_a_mask_for_actions_that_take_none_is_warned_of(caplog):
    play(told(Asked, actions=MultiBinary(1)), 3)
    (warning,) = caplog.messages
    assert "mask is ignored" in warning


@pytest.mark.parametrize(
    ("actions", "mask", "message"),
    [
        (Discrete(2), [1], r"has 1 flags: \[1\]. It needs 2"),
        (Discrete(2), np.ones(3), "has 3 flags"),
        (Discrete(2), np.array([0, -np.inf]), "not made of flags"),
        (Discrete(2), np.int8([2, 0]), "not made of flags"),
        (Discrete(2), [0, 0], r"forbids every option of a choice: \[0 0\]"),
        (MultiDiscrete([2, 2]), [1, 1, 0, 0], "forbids every option"),
    ],
)
def test_a_bad_mask_is_a_fault(actions, mask, message):
    with pytest.raises(ValueError, match=message):
        play(told(actions=actions, infos={1: {"action_mask": mask}}), 2)


def test_a_mask_must_allow_something_wherever_it_is_until_the_last_step():
    space, nothing = Dict(action_mask=MultiBinary(2)), {"action_mask": [0, 0]}
    name = told(space=space, usual=FORBIDS_ONE, odd=nothing, at=3)
    assert len(play(name, 8, **WRAPPED)[0].episodes) == 4
    with pytest.raises(ValueError, match="forbids every option"):
        play(name, 4)
    with pytest.raises(ValueError, match="forbids every option"):
        play(GAME, 2, env_kwargs={"duel": True, "mask": [0, 0]})


def test_odd_info_is_logged_and_a_key_that_is_never_seen_is_named(caplog):
    usual = {"zero_d": np.array(2.0), "one": np.array([3]), "kpi": {"stock": 4}, "a.b": np.True_}
    infos = {3: {"ratio": 0.5}, 4: usual | {"ratio": np.nan, "many": np.ones(2)}}
    pool, _ = play(told(infos=infos), 9, info_keys="zero_d,one,kpi.stock,a.b,ratio,misspelt")
    expected = {"zero_d": 2, "one": 3, "kpi.stock": 4, "a.b": 1, "ratio": 0.5}
    assert [episode.info for episode in pool.episodes] == [expected] * 4
    (warning,) = caplog.messages
    assert re.search("names misspelt, .* a.b, kpi.stock, many, one, ratio, zero_d", warning)
