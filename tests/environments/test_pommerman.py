import copy
import gzip
import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from impala import UserError
from impala.environments.pommerman import Game, SimpleAgent, parallel_env
from impala.environments.pommerman.codes import VARIANTS

TESTS = Path(__file__).parents[1]
FULL_RECORDING = TESTS.parents[1] / "shared/data/pommerman_games.jsonl.gz"


def recorded_games():
    """All 1,444 where the full recording is at hand, or else a few of them."""
    if FULL_RECORDING.exists():
        with gzip.open(FULL_RECORDING) as lines:
            yield from map(json.loads, lines)
    else:
        with gzip.open(TESTS / "data/pommerman_games.json.gz") as file:
            yield from json.load(file)["games"]


def test_recorded_games_replay_exactly():
    observed = set()
    for record in recorded_games():
        game = Game.from_state(record["variant"], record["initial"])
        assert game.state() == record["initial"]
        if "initial_obs" in record:
            assert game.observations() == record["initial_obs"]
            observed.add(record["variant"])
        for number, tick in enumerate(record["ticks"]):
            where = f"game {record['id']}, tick {number}"
            assert game.step(tick["actions"]) == (tick["rewards"], tick["done"]), where
            assert game.state() == tick["state"], where
            if "obs" in tick:
                assert game.observations() == tick["obs"], where
    assert observed == set(VARIANTS)


def test_simple_agent_can_make_each_recorded_move():
    agent, moves = SimpleAgent(0), 0
    for record in recorded_games():
        seats = [seat for seat, player in enumerate(record["players"]) if player == "simple"]
        if record["start"] != "generated" or not seats:
            continue
        game = Game.from_state(record["variant"], record["initial"])
        for number, tick in enumerate(record["ticks"]):
            (grids, facts), agents = game.views(), game.state()["agents"]
            for seat in (seat for seat in seats if agents[seat][2]):
                teammate = VARIANTS[record["variant"]].partner_code(seat)
                choices = possible_moves(agent, grids[seat], facts[seat], teammate)
                move = np.ravel(tick["actions"][seat])[0]
                assert move in choices, f"game {record['id']}, tick {number}, seat {seat}"
                moves += 1
            game.step(tick["actions"])
    assert moves > 30


def possible_moves(agent, grids, facts, teammate):
    """The recording hides the agent's memory, so each last chase is tried, on new and old cells."""
    size = grids.shape[-1]
    here = int(facts[0] * size + facts[1])
    beside = [here - 1, here + 1, here - size, here + size, -1, -1]
    for attempt in range(2000):
        agent._memory[:] = [1 + attempt // 2 % 4, *(beside if attempt % 2 else [-1] * 6)]
        yield agent.act_on_view(grids, facts, teammate)


def test_simple_agent_reads_every_form_of_an_observation_alike():
    env, game = parallel_env("team"), Game("team", 3)
    observations, _ = env.reset(seed=3)
    on_arrays, on_lists = ([SimpleAgent(seat) for seat in range(4)] for _ in range(2))
    played = set()
    for _ in range(60):
        actions = {name: on_arrays[i].act(observations[name]) for i, name in enumerate(env.agents)}
        moves = list(map(SimpleAgent.act, on_lists, game.observations()))
        assert moves == list(actions.values())
        observations = env.step(actions)[0]
        game.step(moves)
        played.update(moves)
    assert played == set(range(6))


def test_simple_agent_beats_three_random_players_as_often_as_the_reference():
    random, wins = np.random.default_rng(0), 0
    for number in range(1000):
        game, agent, seat, done = Game("ffa", random), SimpleAgent(number), number % 4, False
        while not done:
            grids, facts = game.views()
            actions = random.integers(6, size=4).tolist()
            actions[seat] = agent.act_on_view(grids[seat], facts[seat])
            rewards, done = game.step(actions)
        wins += rewards[seat] == 1
    assert 870 <= wins <= 940


@pytest.mark.parametrize(("variant", "walls", "items"), [("ffa", 36, 20), ("one_vs_one", 16, 10)])
def test_boards_are_drawn_as_the_reference_draws_them(variant, walls, items):
    starts = [Game(variant, seed).state() for seed in range(300)]
    boards = np.array([start["board"] for start in starts])
    assert len(np.unique(boards, axis=0)) == 300
    for start, board in zip(starts, boards, strict=True):
        assert np.count_nonzero(board == 1) == np.count_nonzero(board == 2) == walls
        _, regions = cv2.connectedComponents((board != 1).astype(np.uint8), connectivity=4)
        assert np.count_nonzero((board == 0) & (regions != regions[-2, -2])) <= 4
        mirrored = np.where(board < 10, board, 0)
        assert (mirrored == mirrored.T).all()
        assert [board[row, column] for row, column, _ in start["hidden"]] == [2] * items
    assert {code for start in starts for *_, code in start["hidden"]} == {6, 7, 8}
    # The diagonal, the starts, the cells inward of each, and the wood between them never vary.
    fixed = (boards == boards[0]).all(0)
    size = len(fixed)
    assert np.count_nonzero(fixed) == (11 + 2 + 16 + 12 if size == 11 else 8 + 8)
    for record in recorded_games():
        board = np.array(record["initial"]["board"])
        if record["start"] == "generated" and len(board) == size:
            assert (board[fixed] == boards[0][fixed]).all()


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.filterwarnings("error")
def test_pettingzoo_accepts_it(variant):
    parallel_api_test(parallel_env(variant), num_cycles=1000)
    parallel_seed_test(lambda: parallel_env(variant))


@pytest.mark.parametrize(
    ("variant", "left", "returns"),
    [("ffa", [9, 29, 49, 49], [-1, -1, -1, 1]), ("team", [49] * 4, [-1, 1, -1, 1])],
)
def test_a_player_leaves_once_with_its_result(variant, left, returns):
    env = parallel_env(variant, render_mode="rgb_array")
    env.reset(seed=0)
    totals, ends, tick = dict.fromkeys(env.agents, 0), {}, 0
    first_picture = env.render()
    while env.agents:
        # Players 0 to 2 blow themselves up, 20 ticks apart.
        actions = {name: 5 * (tick == 20 * int(name[-1]) < 60) for name in env.agents}
        observations, rewards, terminated, _, _ = env.step(actions)
        for name, reward in rewards.items():
            assert observations[name] in env.observation_space(name)
            totals[name] += reward
            ends |= {name: tick} if terminated[name] else {}
        tick += 1
    assert [ends[name] for name in env.possible_agents] == left
    assert list(totals.values()) == returns
    assert first_picture.shape == (352, 352, 3) and (env.render() != first_picture).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"board": [[0] * 8] * 8}, "board must be 11 lists of 11"),
        ({"agents": [[1, 1, 1, 1, 2, 0]]}, "agents must be 4 lists"),
        ({"bombs": [[1, 11, 9, 2, 0, 0]]}, r"bombs has \[1, 11,"),
        ({"bombs": [[1, 1, 9, 2, 4, 0]]}, "bombs has"),
        ({"flames": [[-1, 0, 2]]}, "flames has"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(change, message):
    with pytest.raises(UserError, match=message):
        Game.from_state("ffa", Game("ffa", 0).state() | change)


@pytest.mark.parametrize("actions", [[0, 0, 0], [0, 0, 0, 6], [0, 0, 0, -1], [0, 0, 0, [1, 8, 0]]])
def test_a_bad_action_is_refused_and_changes_nothing(actions):
    game = Game("radio", 0)
    before = copy.deepcopy(game)
    with pytest.raises(UserError):
        game.step(actions)
    assert game.observations() == before.observations()


def test_without_its_extra_it_says_what_to_install():
    code = "import sys; sys.modules['numba'] = None; import impala.environments.pommerman"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "Pommerman needs numba. Install it with: pip install '.[pommerman]'" in errors
