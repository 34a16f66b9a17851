"""The quick check that comes before every run."""

import pytest

from impala import Config, RunError, UserError, launch
from impala.environments.gym import PyProcessGym
from impala.train import train
from tests.pipeline import SMALL, latest, read_lines
from tests.toy_levels import level


def mistaken(name):
    return f"tests.mistaken_levels:{name}"


@pytest.fixture
def prepare(tmp_path):
    return lambda name, **settings: launch.prepare(
        Config(level_name=mistaken(name), logdir=tmp_path / "run", **settings)
    )


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("OldReset", {}, r"in reset.*old Gym interface.*return \(observation, info\)"),
        ("BareReset", {}, r"reset returned \[0.\].*old Gym interface"),
        ("OldStep", {}, "four values.*old Gym interface"),
        ("OldStep", {"max_episode_steps": 5}, "four values.*old Gym interface"),
        ("ArrayReward", {"size": 2}, r"reward is \[0.5 0.5\]. Return one number"),
        ("Misshapen", {}, r"step 7 .* shape \(2,\), not \(1,\).* change the space"),
    ],
)
def test_a_mistake_is_one_line_before_the_run_begins(prepare, tmp_path, name, kwargs, message):
    with pytest.raises(RunError, match=message) as caught:
        prepare(name, env_kwargs=kwargs)
    assert "\n" not in str(caught.value) and not (tmp_path / "run").exists()


def test_an_exception_comes_with_the_users_frames_only(prepare):
    with pytest.raises(RunError, match=r"step 6 of an episode\. ZeroDivisionError") as caught:
        prepare("Raises", env_kwargs={"max_episode_steps": 99})
    frames = [line.split()[-1] for line in str(caught.value).splitlines() if "File " in line]
    assert frames == ["step", "play", "pay"]


def test_a_fault_beyond_the_time_limit_is_never_met(prepare):
    assert not prepare("Raises", max_episode_steps=5).mistake


@pytest.mark.parametrize("dies", [False, True])
def test_a_fault_that_does_not_return_is_left_to_the_workers(prepare, tmp_path, dies):
    (token := tmp_path / "token").touch()
    assert not prepare("RaisesOnce", env_kwargs={"token": str(token), "dies": dies}).mistake
    assert not token.exists()


@pytest.mark.parametrize(("seconds", "length"), [(0.05, 1), (0.6, 1), (0.6, 50)])
def test_a_slow_first_step_does_not_make_a_level_slow(tmp_path, seconds, length):
    kwargs = {"seconds": seconds, "length": length}
    config = Config(level_name=level("CompilesFirst"), env_kwargs=kwargs, logdir=tmp_path)
    assert launch.prepare(config).config.step_cost != "high"


def test_a_level_that_breaks_after_its_first_episode_is_left_to_the_workers(prepare):
    assert not prepare("PlaysOnce").mistake


def test_a_mask_in_mid_episode_is_found_and_obeyed(prepare):
    assert prepare("LateMask").spaces["default"].has_action_mask


def test_copies_must_fit_in_one_process_only_if_they_will_share_one(prepare):
    with pytest.raises(UserError, match=r"(?s)Loaded twice.*share a worker process.*--num_workers"):
        prepare("OnePerProcess", num_actors=3, num_workers=2)
    prepare("OnePerProcess", num_actors=3, num_workers=3)


@pytest.mark.parametrize("repeats", [1, 2])
def test_a_reward_of_one_element_is_a_number(repeats):
    env = PyProcessGym(mistaken("ArrayReward"), num_action_repeats=repeats)
    env.reset()
    reward = env.advance(0)[1]
    assert type(reward) is float and reward == 0.5 * repeats


@pytest.mark.long
def test_each_open_copy_has_its_own_index_through_restarts_and_evaluations(tmp_path):
    kwargs = {"index": "{env_index}", "lock": f"{tmp_path}/{{env_index}}.lock"}
    settings = {"total_environment_frames": 1500, "eval_every": 700, "test_num_episodes": 4}
    run = tmp_path / "run"
    train(
        Config(
            level_name=mistaken("NeedsIndex"), env_kwargs=kwargs, logdir=run, **settings, **SMALL
        )
    )
    assert latest(run).progress.restarts > 0
    assert {round(line["return"]) for line in read_lines(run / "episodes.jsonl")} == {0, 1, 2, 3}
    assert {lock.stem for lock in tmp_path.glob("*.lock")} == set("01234567")
