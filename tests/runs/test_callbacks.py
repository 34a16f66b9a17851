"""Callbacks hear of a run's events, and what they change outlasts restarts and resumes."""

import shutil

import gymnasium
import numpy as np
import pytest

import impala
from impala import Callback, Config, RunError, UserError
from impala.train import main, train
from impala.workers.method_calls import encode_call, make_call
from tests.pipeline import SMALL, latest, read_lines
from tests.steered_levels import Paid
from tests.toy_callbacks import Raise
from tests.toy_levels import level

PAID = {"level_name": "tests.steered_levels:Paid", "num_workers": 1, **SMALL}
PAID |= {"algorithm": "impala"}
RAISE = "tests.toy_callbacks:Raise"


class Witness(Callback):
    every_frames = 160

    def __init__(self, faults):
        self.faults, self.heard = faults, []

    def on_start(self, run):
        self.heard.append(("start", run.frames))
        self.first_weights = run.policy().network.named_weights()["policy/b"].numpy()

    def on_episode(self, run, episode):
        self.heard.append(("episode", episode))

    def on_frames(self, run):
        self.heard.append(("frames", run.frames))
        run.log("done", run.frames / 160)
        if run.frames == 480:
            run.learning_rate, run.entropy_cost = 0, 2
            (self.faults / "raise").touch()
        if run.frames == 640:
            (self.faults / "die").touch()

    def on_summary(self, run, summary):
        self.heard.append(("summary", summary))
        if summary["frames"] > 960 and summary["restarts"] == 2:
            self.state["summaries_left"] = self.state.get("summaries_left", 10) - 1
            if not self.state["summaries_left"]:
                run.stop()

    def on_evaluation(self, run, scores):
        self.heard.append(("evaluation", scores["mean_return"]))

    def on_checkpoint(self, run, path):
        self.heard.append(("checkpoint", path))

    def on_end(self, run):
        self.heard.append(("end", run.frames))
        self.policy = run.policy()

    def of(self, kind):
        return [value for heard, value in self.heard if heard == kind]


@pytest.fixture(scope="module")
def steered(tmp_path_factory):
    logdir, witness = tmp_path_factory.mktemp("run"), Witness(tmp_path_factory.mktemp("faults"))
    settings = {"env_kwargs": {"faults": str(witness.faults)}, "callbacks": [RAISE], **PAID}
    settings |= {"eval_every": 400, "test_num_episodes": 1, "total_environment_frames": 10**6}
    return train(Config(logdir=logdir, **settings), callbacks=[witness]), witness


def test_it_hears_each_event_logs_and_stops_the_run(steered):
    result, witness = steered
    assert result.reason == "Stopped by the callback"
    assert (witness.heard[0], witness.heard[-1]) == (("start", 0), ("end", result.frames))
    assert witness.of("episode") == read_lines(result.logdir / "episodes.jsonl")
    assert witness.of("summary") == read_lines(result.logdir / "metrics.jsonl")
    assert witness.of("frames") == list(range(160, result.frames + 1, 160))
    assert witness.of("checkpoint")[-1].name == f"frames-{result.frames:012d}.npz"
    logged = [line["callback/done"] for line in witness.of("summary") if "callback/done" in line]
    assert logged == list(range(1, result.frames // 160 + 1))


def test_calls_reach_training_environments_once_and_outlast_restarts(steered):
    result, witness = steered
    episodes = witness.of("episode")
    assert {line["return"] for line in episodes} == {0, 1, 11}
    assert {line["return"] for line in episodes if line["frames"] > 480} == {11}
    assert witness.of("evaluation") == [0] * (result.frames // 400)


def test_it_changes_the_learning_rate_and_the_entropy_bonus(steered):
    summaries = steered[1].of("summary")
    assert summaries[0]["learning_rate"] > 0 == summaries[-1]["learning_rate"]
    assert summaries[-1]["entropy_loss"] == pytest.approx(-2 * summaries[-1]["entropy"])


def test_it_acts_with_the_present_weights(steered):
    result, witness = steered
    weights = witness.policy.network.named_weights()["policy/b"].numpy()
    np.testing.assert_equal(weights, latest(result.logdir).weights()["default"]["policy/b"])
    assert np.any(weights != witness.first_weights)
    observation = np.ones(1, np.float32)
    expected = impala.load(result.logdir).act(observation, greedy=True)
    assert witness.policy.act(observation, greedy=True) == expected


def test_a_resume_keeps_the_changes_until_a_flag_overrides_one(steered, tmp_path):
    result, _ = steered
    logdir = shutil.copytree(result.logdir, tmp_path / "run")
    more = ["--entropy_cost=0.5", f"--total_environment_frames={result.frames + 160}"]
    assert main([f"--logdir={logdir}", "--eval_every=none", *more]) == 0
    episodes = read_lines(logdir / "episodes.jsonl")
    assert {line["return"] for line in episodes if line["frames"] > result.frames} == {11}
    summaries = read_lines(logdir / "metrics.jsonl")
    assert {line["learning_rate"] for line in summaries if line["frames"] > result.frames} == {0}
    assert summaries[-1]["entropy_loss"] == pytest.approx(-0.5 * summaries[-1]["entropy"])
    # The training environments pay 11, and must not be what scores the weights.
    assert {line.get("validation/mean_return", 0) for line in summaries} == {0}
    states = latest(logdir).progress.callbacks["states"]
    assert states == {
        "Raise": {"times": result.frames // 160 + 1},
        "Witness": {"summaries_left": 0},
    }


@pytest.mark.long
def test_a_failed_call_ends_the_run_but_not_its_resume(tmp_path, capsys):
    config = Config(level_name=level("Chain"), logdir=tmp_path, num_workers=1, **SMALL)
    with pytest.raises(RunError, match=r"call of raise_pay failed.*no public raise_pay"):
        train(config, callbacks=[Raise()])
    frames = latest(tmp_path).progress.frames + 32
    assert train(config.replace(total_environment_frames=frames)).frames == frames
    assert capsys.readouterr().err.count("A stored call of raise_pay is left out") == 1


@pytest.mark.extended
def test_a_target_is_not_confirmed_on_environments_that_a_call_made_easy(tmp_path):
    settings = {"target_return": 0.5, "total_environment_frames": 480, **PAID}
    assert train(Config(logdir=tmp_path, callbacks=[RAISE], **settings)).reason == "Finished"
    summaries = read_lines(tmp_path / "metrics.jsonl")
    assert {x["validation/mean_return"] for x in summaries if "validation/mean_return" in x} == {0}


@pytest.mark.extended
@pytest.mark.parametrize("debug", [False, True])
def test_calls_keep_a_deterministic_run_repeatable(tmp_path, debug):
    settings = PAID | {"deterministic": True, "num_workers": 2, "total_environment_frames": 480}
    returns = []
    for name in "ab":
        train(Config(logdir=tmp_path / name, callbacks=[RAISE], debug=debug, **settings))
        returns.append([line["return"] for line in read_lines(tmp_path / name / "episodes.jsonl")])
    assert returns[0] == returns[1] and set(returns[0]) == {0, 1, 11}
    assert read_lines(tmp_path / "a" / "metrics.jsonl")[-1]["policy_lag"] < 5


@pytest.mark.ray
@pytest.mark.extended
def test_calls_reach_a_fleet(tmp_path):
    class Stop(Callback):
        def on_episode(self, run, episode):
            if episode["return"] == 11:
                run.stop()

    config = Config(logdir=tmp_path, ray_address="local", callbacks=[RAISE], max_seconds=90, **PAID)
    assert train(config, callbacks=[Stop()]).reason == "Stopped by the callback"


@pytest.mark.extended
@pytest.mark.parametrize(
    ("settings", "call", "length"),
    [
        ({"level_name": "CartPole-v1"}, ("x_threshold", 0.0), 1),
        ({"level_name": "pettingzoo:classic/rps-v2"}, ("max_cycles", 2), 2),
    ],
)
def test_calls_reach_vector_environments_and_games(tmp_path, settings, call, length):
    class Shorten(Callback):
        def on_start(self, run):
            run.call_environments("set_wrapper_attr", *call)

    config = Config(logdir=tmp_path, total_environment_frames=320, **settings, **SMALL)
    train(config, callbacks=[Shorten()])
    assert read_lines(tmp_path / "episodes.jsonl")[-1]["length"] == length


def test_a_call_passes_through_wrappers():
    env = gymnasium.wrappers.TimeLimit(Paid(), 5)
    make_call(env, encode_call("raise_pay", [np.float32(2)], {}))
    assert env.unwrapped.pay == 2
    make_call(env, encode_call("set_wrapper_attr", ["pay", 7], {}))
    assert env.unwrapped.pay == 7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('["close", [], {}]', "belongs to gymnasium"),
        ('["__init__", [], {}]', "no public __init__"),
        ('["set_wrapper_attr", ["render_mode", "human"], {}]', "a name and a number"),
        ('["set_wrapper_attr", ["gravty", 1], {}]', "no public gravty"),
    ],
)
def test_a_stored_call_runs_only_the_users_own_code(call, message):
    with pytest.raises(UserError, match=message):
        make_call(gymnasium.make("CartPole-v1"), call)


def test_arguments_that_cannot_be_stored_are_refused():
    with pytest.raises(UserError, match="numbers, text"):
        encode_call("raise_pay", [object()], {})


@pytest.mark.parametrize(
    ("names", "objects", "message"),
    [
        (["nowhere:Raise"], [], "Cannot import nowhere"),
        (["os:getcwd"], [], "standard library"),
        ([], [Raise], "list of impala.Callback objects"),
    ],
)
def test_a_wrong_callback_is_refused_before_the_run_begins(tmp_path, names, objects, message):
    config = Config(logdir=tmp_path / "run", callbacks=names, debug=True, **PAID)
    with pytest.raises(UserError, match=message):
        train(config, callbacks=objects)
    assert not (tmp_path / "run").exists()
