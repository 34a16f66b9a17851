"""A pool's seeds, its count of lost episodes, and how it tells of faults and limits."""

import itertools
import os
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from impala import RunError
from impala.environments import create_environment
from impala.py_process import PyProcessHook
from impala.workers.pool_log import PoolLog
from tests.toy_games import LEVEL as GAME
from tests.toy_levels import Told, level
from tests.workers.pools import TRAINING, new_pool, play, returns, rounds, told

IN_WORKERS = {"debug": False}


def advance(steps, count):
    list(itertools.islice(steps, count))


def kill(pool):
    os.kill(pool._workers[0].pid, signal.SIGKILL)


@pytest.mark.parametrize("debug", [False, True])
def test_global_generators_follow_the_seed_and_differ_between_environments(debug):
    def draws(seeds):
        return returns(play(level("Dice"), 3, rows=4, workers=2, seeds=seeds, debug=debug)[0])

    first = draws(TRAINING)
    assert draws(TRAINING) == first
    assert len({*first, *draws(TRAINING._replace(seed=2))}) == 16


def test_a_replaced_worker_repeats_no_draw():
    with new_pool(level("Dice"), **IN_WORKERS) as pool:
        advance(steps := rounds(pool), 3)
        kill(pool)
        advance(steps, 4)
    assert pool.restarts == 1 and len(set(returns(pool))) == len(pool.episodes) == 8


def test_debugging_leaves_the_callers_generators_as_they_were():
    before = random.getstate(), np.random.get_state()[1].tolist()
    play(level("Dice"), 3)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_the_probe_and_a_flow_environment_are_seeded():
    class Shapeless(Told):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.action_space = Discrete(np.random.randint(2, 10**6))

    name = told(Shapeless)
    assert new_pool(name, **IN_WORKERS).layouts == new_pool(name, **IN_WORKERS).layouts
    envs = [create_environment(level("Dice"), seed) for seed in (1, 1, 2)]
    with PyProcessHook():
        first, same, other = (env.step(0, env.initial()[1])[0].reward for env in envs)
    assert first == same != other


@pytest.mark.parametrize(("fault", "lost"), [("raise", 0), ("nan", 1), ("die", 0)])
def test_a_test_rebuilds_episodes_or_counts_them_lost_and_plays_others(tmp_path, fault, lost):
    (tmp_path / "token").touch()
    kwargs = {"fault": fault, "token": str(tmp_path / "token")}
    settings = {"env_kwargs": kwargs, "test_num_episodes": 2, **IN_WORKERS}
    pool, _ = play(level("Faulty"), 14, seeds=TRAINING._replace(is_test=True), **settings)
    assert list(pool.lost_episodes.elements()) == [(0,)] * lost and returns(pool) == [6, 6]


def test_a_dead_worker_loses_only_episodes_in_progress():
    """After four steps the first level and the third have no more to play."""
    names = ",".join([told(), told(length=9), level("Brief")])
    settings = {"seeds": TRAINING._replace(is_test=True), "test_num_episodes": 1, **IN_WORKERS}
    with new_pool(names, rows=3, **settings) as pool:
        advance(steps := rounds(pool), 5)
        pool._journal.last(0)[0]["is_recorded"] = False  # As if they could not be rebuilt.
        kill(pool)
        advance(steps, 2)
    assert list(pool.lost_episodes.elements()) == [(1,)]


@pytest.mark.parametrize(("played", "lost"), [(4, 2), (5, 0), (6, 2)])
def test_a_vector_environment_loses_its_episodes_in_progress(played, lost):
    with new_pool(told(vector=True), **IN_WORKERS) as pool:
        advance(steps := rounds(pool), played)
        kill(pool)
        advance(steps, 1)
    assert list(pool.lost_episodes.elements()) == [(0,)] * lost


def test_a_lost_game_names_its_opponent():
    settings = {"env_kwargs": {"nan_at": 2}, **IN_WORKERS}
    with new_pool(GAME, rows=1, **settings) as pool:
        advance(steps := rounds(pool), 4)
        assert list(pool.lost_episodes.elements()) == [(0, "naive")]
        kill(pool)
        advance(steps, 1)
    assert list(pool.lost_episodes.elements()) == [(0, "naive")] * 2 and not pool.episodes


@pytest.mark.parametrize(
    ("fault", "cause"), [("raise", "the simulator broke"), ("die", "signal 9")]
)
def test_one_cause_is_told_once(fault, cause, caplog):
    with pytest.raises(RunError, match=cause) as end:
        play(level("Faulty"), 99, workers=2, env_kwargs={"fault": fault}, **IN_WORKERS)
    (warning,) = caplog.messages
    assert cause in warning and ("Traceback" in warning) == (fault == "raise")
    assert "\n" not in str(end.value)


def test_another_cause_is_told_too_and_a_frequent_one_is_counted(caplog):
    log = PoolLog(())
    for number in range(100):
        log.fault("It", f"KeyError: {number}", f'File "a.py", line 1\nKeyError: {number}')
    log.fault("It", "OSError: lost", 'File "a.py", line 1\nOSError: lost')
    log.fault("It", "KeyError: 5", 'File "a.py", line 2\nKeyError: 5')
    assert [text.partition("replaced:\n")[2] or text for text in caplog.messages] == [
        'File "a.py", line 1\nKeyError: 0',
        "Environments have now failed 100 times like this: KeyError: 99",
        "OSError: lost",
        'File "a.py", line 2\nKeyError: 5',
    ]


def test_an_evaluation_repeats_no_warning_of_its_run_but_the_next_run_does(caplog):
    name = told(space=Box(1, 2, (1,)))
    with new_pool(name) as pool:
        advance(rounds(pool), 1)
        play(name, 1)
    assert len(caplog.messages) == 1
    play(name, 1)
    assert len(caplog.messages) == 2


@pytest.mark.parametrize("limit", [16, 100])
def test_too_few_file_descriptors_give_one_plain_message(tmp_path, limit):
    flags = ["--level_name=CartPole-v1", "--num_workers=32", f"--logdir={tmp_path}"]
    run = subprocess.run(
        [
            "sh",
            "-c",
            f'ulimit -n {limit}; exec "$@"',
            "",
            sys.executable,
            "-m",
            "impala.train",
            *flags,
        ],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 1
    assert run.stderr == (
        f"Error: Too many open files for the limit of {limit}. Raise it with ulimit -n, or lower "
        "--num_workers or --num_actors.\n"
    )


@pytest.mark.parametrize("place", ["process", "thread", "environment"])
def test_too_few_threads_give_one_plain_message(monkeypatch, caplog, place):
    """The limit does not bind root, so these raise what Python raises at it."""

    def no_thread(*_):
        raise RuntimeError("can't start new thread")

    def no_process(*_):
        raise BlockingIOError(11, "Resource temporarily unavailable")

    class Threaded(Told):
        def begin(self):
            self.play = no_thread

    pool = new_pool(told(Threaded), **IN_WORKERS)
    if place == "process":
        monkeypatch.setattr(subprocess, "_fork_exec", no_process)
    elif place == "thread":
        monkeypatch.setattr(threading.Thread, "start", no_thread)
    with pytest.raises(RunError, match=r"^[^\n]*ulimit -u[^\n]*--num_workers[^\n]*$"), pool:
        advance(rounds(pool), 2)
    assert not caplog.messages
