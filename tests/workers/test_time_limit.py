"""`max_episode_steps` truncates any level, with its true last observation."""

import pytest

from impala.environments import create_environment
from impala.py_process import PyProcessHook
from tests.toy_games import LEVEL as GAME
from tests.toy_levels import level
from tests.workers.pools import play, told


def test_an_endless_level_is_truncated_with_its_last_observation():
    pool, steps = play(level("Endless"), 8, rows=1, max_episode_steps=3)
    assert [step.observation.item() for step in steps] == [0, 1, 2, 3] * 2
    assert [step.truncated.item() for step in steps] == [False, False, False, True] * 2
    assert [step.valid.item() for step in steps] == [False, True, True, True] * 2
    assert not any(step.terminated.item() for step in steps)
    assert [episode.length for episode in pool.episodes] == [3, 3]


def test_an_episode_that_ends_at_the_limit_is_terminated():
    _, steps = play(told(), 5, rows=1, max_episode_steps=4)
    assert (steps[4].terminated.item(), steps[4].truncated.item()) == (True, False)


@pytest.mark.parametrize("name", ["CartPole-v1", "craft_get_wood", "pommerman_one_vs_one"])
def test_it_holds_for_other_families_and_for_a_level_with_a_vector_form(name):
    pool, _ = play(name, 8, max_episode_steps=3)
    assert [episode.length for episode in pool.episodes] == [3] * 4


@pytest.mark.parametrize("opponent", ["naive", "constant:1"])
@pytest.mark.parametrize("in_turns", [False, True])
def test_every_seat_of_a_game_is_truncated(in_turns, opponent):
    kwargs = {"duel": True, "in_turns": in_turns}
    pool, steps = play(GAME, 14, env_kwargs=kwargs, opponents=[opponent], max_episode_steps=3)
    totals = {(game.length, *seat) for game in pool.episodes for seat in game.seats.values()}
    assert totals == {(3, 3, 3)}
    last = next(step for step in steps if step.truncated.any())
    assert last.truncated.all() and last.valid.all() and not last.terminated.any()
    assert (last.observation["time"] == 3).all() and (last.reward == 1).all()


def test_a_game_is_cut_when_only_scripts_are_left():
    """Runner 0 leaves after two steps, and runner 2 would after four."""
    pool, _ = play(GAME, 3, rows=1, opponents=["constant:1"], max_episode_steps=3)
    assert [(game.length, game.seats) for game in pool.episodes] == [(3, {"runner_0": [4, 2]})]


@pytest.mark.parametrize("is_game", [False, True])
def test_the_film_of_a_cut_episode_is_kept(tmp_path, is_game):
    name, kwargs = (GAME, {"duel": True}) if is_game else (told(), {})
    play(name, 5, rows=1, env_kwargs=kwargs, videos=tmp_path, max_episode_steps=2)
    (film,) = tmp_path.iterdir()
    assert film.name.endswith("-1-return2.mp4") and film.stat().st_size


def test_a_flow_environment_obeys_it():
    env = create_environment(level("Endless"), seed=1, max_episode_steps=2)
    with PyProcessHook():
        _, state = env.initial()
        seen = []
        for _ in range(4):
            output, state = env.step(0, state)
            seen.append((bool(output.done), int(output.info.episode_step), output.observation[0]))
    assert seen == [(False, 1, 1), (True, 2, 0)] * 2
