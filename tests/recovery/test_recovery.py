import contextlib
import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from impala import Config
from impala.environments.doom.environment import PyProcessDoom
from impala.environments.families import find_levels
from impala.recovery import journal, points
from impala.storage import checkpoints, replays
from impala.train import train
from impala.workers.plan import ANY_LEVEL
from tests.pipeline import latest, read_lines
from tests.workers.pools import new_pool, play, rounds

DRIFT = "tests.recovery.levels:Drift-v0"
BOTH = f"{DRIFT},tests.recovery.levels:BriefDrift-v0"
# Rows do not fill batches evenly, so a checkpoint meets unrolls and batches at every stage.
BASE = {
    "level_name": DRIFT,
    "algorithm": "impala",
    "num_actors": 5,
    "batch_size": 2,
    "unroll_length": 6,
    "mlp_sizes": [8],
    "total_environment_frames": 600,
    "info_keys": ["early"],
    "deterministic": True,
}
REPLAY = {"replay_start": 30, "replay_batch_size": 7, "replay_ratio": 1.5, "replay_size": 200}
TEACHER = {"level_name": BOTH, "progress_signal": "advantage", "switch_tasks_every_k_frames": 30}
LSTM = {"core": "lstm", "core_size": 4}
IMAGES = {"env_kwargs": {"image": True}}
extended = pytest.mark.extended


class Runs:
    def __init__(self, folder, **settings):
        self.folder, self.faults = folder, folder / "faults"
        self.faults.mkdir()
        kwargs = {"faults": str(self.faults)} | settings.pop("env_kwargs", {})
        self.settings = BASE | settings | {"env_kwargs": kwargs}

    def train(self, name, *faults, **changes):
        for fault in faults:
            (self.faults / fault).touch()
        result = train(Config(logdir=self.folder / name, **self.settings | changes))
        assert not any(self.faults.iterdir())
        return result

    def episodes(self, name):
        lines = read_lines(self.folder / name / "episodes.jsonl")
        return [{key: line[key] for key in line.keys() - {"seconds"}} for line in lines]

    def assert_alike(self, *names):
        one, other = ((latest(self.folder / x).policies, self.episodes(x)) for x in names)
        assert len(one[1]) > 10
        np.testing.assert_equal(one, other)


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [
        pytest.param(
            TEACHER | LSTM | IMAGES | {"callbacks": ["tests.recovery.levels:Weather"]},
            id="teacher, memory, images and calls",
        ),
        pytest.param(
            {"level_name": BOTH, "algorithm": "ppo", "minibatches": 2, "max_episode_steps": 9},
            id="list, ppo and a time limit",
        ),
        pytest.param(
            {"algorithm": "appo", "noise_correlation": 0.7, "env_kwargs": {"box": True}},
            id="correlated noise",
        ),
        *(
            pytest.param(settings, id=name, marks=extended)
            for name, settings in {
                "appo": {"algorithm": "appo", "step_cost": "high", "epochs": 2} | IMAGES,
                "dqn": {"algorithm": "dqn", "priority_exponent": 0.6} | REPLAY | IMAGES,
                "sac": {"algorithm": "sac", "env_kwargs": {"box": True}} | REPLAY,
                "actor_critic": {"algorithm": "actor_critic"},
                "reinforce": {"algorithm": "reinforce"},
                "evaluations": TEACHER | {"eval_every": 140, "test_num_episodes": 2},
                "any level": TEACHER | {"progress_signal": "random", "actors_same_task": False},
            }.items()
        ),
    ],
)
def test_faults_and_stops_change_nothing(tmp_path, capsys, settings):
    runs = Runs(tmp_path, **settings)
    runs.train("calm")
    runs.train("rough", "raise-3", "raise-0", "die-7", stop_at_frames=290)
    assert latest(tmp_path / "rough").progress.restarts >= 2
    runs.train("rough", "die-2", "raise-1")  # These strike episodes that are being rebuilt.
    runs.assert_alike("calm", "rough")
    said = "".join(capsys.readouterr())
    assert "repeat" not in said and "differs" not in said


@pytest.mark.long
def test_a_resume_staggers_as_the_whole_run_would(tmp_path):
    sizes = {"max_episode_steps": 520, "unroll_length": 50, "total_environment_frames": 10_000}
    runs = Runs(tmp_path, stagger_resets=True, env_kwargs={"chance": 0}, **sizes)
    runs.train("calm")
    runs.train("rough", stop_at_frames=3800)  # Some rows have been cut, and others are due.
    runs.train("rough")
    runs.assert_alike("calm", "rough")
    assert len({episode["frames"] for episode in runs.episodes("calm")[-5:]}) == 5


@pytest.mark.long
@extended
def test_it_holds_for_hangs_and_in_one_process(tmp_path):
    runs = Runs(tmp_path, step_timeout=1)
    runs.train("calm")
    runs.train("rough", "hang-5")
    runs.assert_alike("calm", "rough")
    runs.train("eager", debug=True)
    for stop in 200, None:
        runs.train("eager and stopped", debug=True, stop_at_frames=stop)
    runs.assert_alike("eager", "eager and stopped")


@pytest.mark.long
def test_a_run_that_ends_between_two_files_goes_back_to_a_whole_point(tmp_path, monkeypatch):
    runs = Runs(tmp_path, replayed_unrolls=1, keep_checkpoint_every=100)
    runs.train("calm")

    def save_until_150(folder, algorithms, save=replays.save):
        if algorithms["default"].frames > 150:
            raise KeyboardInterrupt
        save(folder, algorithms)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(replays, "save", save_until_150)
        runs.train("rough", checkpoint_seconds=1e-9)
    assert len(list((tmp_path / "rough/checkpoints/resume").glob("frames-*"))) == 2
    runs.train("rough", checkpoint_seconds=600)
    runs.assert_alike("calm", "rough")
    assert len(list((tmp_path / "rough/checkpoints/resume").iterdir())) == 1


@pytest.mark.long
@extended
def test_a_target_is_reached_at_the_same_update(tmp_path):
    runs = Runs(tmp_path, target_return=-100, total_environment_frames=10**5)
    assert "target" in runs.train("calm").reason
    for stop in 900, None, None:
        runs.train("rough", stop_at_frames=stop)
    runs.assert_alike("calm", "rough")


@pytest.mark.long
@pytest.mark.parametrize(
    ("kwargs", "reason"),
    [
        ({"noise": "global"}, "did not repeat an episode"),
        pytest.param({"noise": "kept"}, "did not repeat an episode", marks=extended),
        ({"chance": 0}, "has an episode of more than 20 steps"),
    ],
)
def test_what_cannot_be_rebuilt_is_named_once(tmp_path, capsys, monkeypatch, kwargs, reason):
    is_endless = "chance" in kwargs
    monkeypatch.setattr(journal, "_MOST_STEPS", 20 if is_endless else 1000)
    runs = Runs(tmp_path, env_kwargs=kwargs)
    assert runs.train("run", "die-25", "raise-27").frames >= 600
    said = "".join(capsys.readouterr())
    assert said.count(f"{DRIFT} {reason}") == said.count("no longer repeatable") == 1


@pytest.mark.long
def test_ordinary_runs_and_tests_keep_their_episodes(tmp_path):
    sizes = {"num_actors": 4, "max_episode_steps": 120, "total_environment_frames": 1100}
    sizes["num_workers"] = 1  # On a busy machine, one of two can fall an episode behind.
    runs = Runs(tmp_path, deterministic=False, env_kwargs={"chance": 0}, **sizes)
    # Each row is then far into its second episode, and no start is long enough for a third.
    runs.train("run", stop_at_frames=700)
    assert len(runs.episodes("run")) == 4
    runs.train("run")
    assert [episode["length"] for episode in runs.episodes("run")] == [120] * 8

    def scores(*faults):
        runs.train("run", *faults, mode="test", test_num_episodes=6)
        return json.loads((tmp_path / "run" / "test.json").read_text())

    assert scores("die-50", "raise-90") == scores()

    folder, config = tmp_path / "run" / "checkpoints", Config(**runs.settings)
    saved = checkpoints.load_latest(folder)
    (point,) = map(checkpoints.read, checkpoints.newest_first(folder / "resume"))
    config = config.replace(**dict(zip(points._LAYOUT, points.facts_of(point)["layout"])))  # noqa: B905
    assert points.resume_from(folder, config, saved).acting
    later = saved._replace(progress=saved.progress._replace(frames=5000))
    assert not points.resume_from(folder, config, later).acting


@pytest.mark.parametrize("deterministic", [False, pytest.param(True, marks=extended)])
def test_a_seed_that_ends_its_worker_is_left_behind(deterministic):
    level = "tests.recovery.levels:BadMaps-v0"
    pool, _ = play(level, 1200, rows=1, debug=False, deterministic=deterministic)
    assert pool.restarts and len(pool.episodes) > 8


def test_each_short_episode_draws_its_level():
    with new_pool(BOTH, rows=1) as pool:
        pool.level_id, pool._balancer = ANY_LEVEL, None
        assert {int(step.level[0]) for step in itertools.islice(rounds(pool), 200)} == {0, 1}


@pytest.mark.parametrize(
    ("level", "settings"),
    [
        ("ALE/MsPacman-v5", {}),
        ("ALE/Pong-v5", {"env_wrappers": ["tests.toy_levels:pay_seven"]}),
        ("doom_defend_the_center", {}),
        ("craft_get_wood", {}),
        ("exchange", {"num_action_repeats": 1}),
        ("Hopper-v5", {"num_action_repeats": 1}),
        ("tests.recovery.levels:OldGenerator-v0", {"num_action_repeats": 1}),
    ],
)
@pytest.mark.parametrize("gently", [False, True])
def test_an_episode_follows_from_its_seed_alone(level, settings, gently):
    def play(environment, seed):
        assert environment.seed_episode(seed, gently)
        environment.action_space.seed(0)
        seen = [repr(environment.reset()[0])]
        for _ in range(60):
            observation, reward, *ends, _ = environment.advance(environment.action_space.sample())
            if any(ends):
                break
            seen.append((np.hstack([np.ravel(part) for part in observation]).tobytes(), reward))
        return seen

    (maker,) = find_levels(Config(level_name=level, **settings), False, None).makers
    used, fresh = maker.build(seed=1), maker.build(seed=2)
    try:
        assert play(used, seed=3) != (expected := play(fresh, seed=4))
        assert play(used, seed=4) == expected
    finally:
        used.close()
        fresh.close()


@pytest.mark.parametrize("steps_before", [6, 9, 30])
def test_dooms_weapon_does_not_bob_on_from_the_last_episode(steps_before):
    left, right, fire = 3, 2, 1

    def play(environment, actions):
        environment.seed_episode(1)
        environment.reset()
        return [environment.advance(action)[0].copy() for action in actions]

    with contextlib.closing(PyProcessDoom("doom_basic")) as doom:
        expected = play(doom, shots := [right, fire, left, fire])
        play(doom, (([left] * 3 + [right] * 3) * 5)[:steps_before])
        np.testing.assert_equal(play(doom, shots), expected)


@pytest.mark.long
@pytest.mark.parametrize("workload", ["cartpole-lstm", "cartpole-dqn", "atari"])
def test_a_short_form_of_the_chaos_benchmark(workload):
    script = Path(__file__).parents[2] / "benchmarks" / "chaos.py"
    flags = ["--deterministic", f"--workload={workload}", "--faults=2", "--kills=1"]
    subprocess.run([sys.executable, script, *flags, "--frames_between=200"], check=True)
