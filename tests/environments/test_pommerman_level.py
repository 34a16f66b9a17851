"""What the trainer is shown of Pommerman."""

import numpy as np
import pytest

from impala import UserError
from impala.environments import FlowEnvironment, PyProcessPommerMan
from impala.environments.pommerman import Game, codes, level
from impala.environments.pommerman.state import neighbours_on
from impala.py_process import PyProcess, PyProcessHook


def planes_of(variant, bombs):
    """Player 0 stands at (5, 5) of an empty board, with wood at (5, 7)."""
    board, places = np.zeros((11, 11), int), [(5, 5), (5, 4), (6, 5), (0, 10)]
    board[5, 7] = codes.WOOD
    for seat, place in enumerate(places):
        board[place] = codes.FIRST_AGENT + seat
    agents = [[*place, 1, 1, 2, 0] for place in places]
    state = {
        "step": 0,
        "board": board,
        "hidden": [],
        "agents": agents,
        "bombs": bombs,
        "flames": [],
    }
    grids, facts = Game.from_state(variant, state).views()
    shown, partner = np.zeros(level.SHAPE, np.uint8), codes.VARIANTS[variant].partner_code(0)
    level.draw_planes(grids[0], facts[0], partner, neighbours_on(11), shown)
    return lambda plane: {tuple(at): shown[(*at, plane)] for at in np.argwhere(shown[..., plane])}


def test_planes_are_centred_and_fog_hides_a_far_enemy():
    free, team = planes_of("ffa", []), planes_of("team", [])
    assert (free(level.ENEMY), free(level.FAR_ENEMY)) == ({(4, 3): 10, (5, 4): 10}, {(0, 8): 10})
    assert (team(level.ENEMY), team(level.PARTNER)) == ({(4, 3): 10}, {(5, 4): 10})
    assert team(level.FAR_ENEMY) == {} and team(level.WOOD) == {(4, 6): 10}


def test_danger_follows_a_chain_of_bombs_and_stops_at_wood():
    danger = planes_of("ffa", [[5, 6, 9, 4, 0, 0], [4, 6, 1, 2, 1, 0]])(level.DANGER)
    assert danger[4, 4] == danger[4, 6] == danger[7, 5] == 10 and (4, 7) not in danger


def test_a_seat_plays_through_a_process():
    env = FlowEnvironment(
        PyProcess(PyProcessPommerMan, {"variant": "team", "opponent": "still"}, 1)
    )
    with PyProcessHook():
        output, state = env.initial()
        assert output.observation.shape == level.SHAPE
        for _ in range(800):
            output, state = env.step(codes.STOP, state)
        assert (output.done, output.info) == (True, (-1, 800))
    with pytest.raises(UserError, match="Did you mean variant"):
        PyProcessPommerMan({"varient": "ffa"})


def test_an_observation_outlives_the_next_step():
    env = PyProcessPommerMan({"opponent": "still"})
    first = env.initial()
    kept = first.copy()
    assert (env.step(codes.LAY_BOMB)[2] != kept).any() and (first == kept).all()
