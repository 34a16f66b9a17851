"""Sizes that follow from others, and from the machine."""

import pytest

from impala import Config, UserError, launch
from impala.runs import machine, settings
from impala.storage.folder import RunFolder
from impala.train import train
from tests.toy_levels import Huge


def new_run(**given):
    return settings.for_new_run(Config(**given), None)


@pytest.mark.parametrize(
    ("given", "batch_size", "unroll_length"),
    [
        ({"num_actors": 100}, 64, 32),
        ({"num_actors": 2000}, 2000, 16),
        ({"num_actors": 2000, "batch_size": 10}, 10, 32),
        ({"num_actors": 2000, "unroll_length": 64}, 2000, 64),
        ({"num_actors": 2000, "core": "lstm"}, 2000, 32),
        ({"num_actors": 2001, "algorithm": "ppo"}, 2002, 16),
        ({"num_actors": 48, "level_name": "rooms_watermaze"}, 24, 100),
    ],
)
def test_batches_follow_the_actors(given, batch_size, unroll_length):
    config = new_run(**{"level_name": "CartPole-v1", **given})
    assert (config.batch_size, config.unroll_length) == (batch_size, unroll_length)


def test_a_resume_changes_its_batch_only_for_many_more_actors(tmp_path):
    stored = Config(level_name="CartPole-v1", num_actors=2000, batch_size=100)
    for actors, batch_size in ((2000, 100), (8000, 400)):
        config, _ = settings.for_stored_run(Config(num_actors=actors), stored, RunFolder(tmp_path))
        assert config.batch_size == batch_size


@pytest.mark.long
def test_cartpole_learns_with_2000_actors(tmp_path):
    config = Config(level_name="CartPole-v1", logdir=tmp_path, algorithm="impala", num_actors=2000)
    assert train(config).mean_return > 50  # Random play gets 22.


@pytest.mark.parametrize(
    ("gibibytes", "given", "actors"), [(512, {}, 150), (24, {}, 28), (24, {"num_actors": 48}, 48)]
)
def test_dmlab30_has_the_originals_recipe_with_the_actors_that_fit(
    monkeypatch, gibibytes, given, actors
):
    monkeypatch.setattr(machine, "memory_bytes", lambda: gibibytes * 2**30)
    config = new_run(level_name="dmlab30", **given)
    assert (config.num_actors, config.batch_size) == (actors, 32)
    assert (config.entropy_cost, config.learning_rate) == (0.00334, 0.000319)
    assert (config.reward_clipping, config.total_environment_frames) == ("soft_asymmetric", 1e10)


@pytest.mark.parametrize("level_name", ["Acrobot-v1", "CartPole-v1", "doom_basic", "ALE/Pong-v5"])
@pytest.mark.parametrize("budget", [{}, {"total_environment_frames": 5e4}])
def test_exploration_ends_well_inside_the_budget(level_name, budget):
    config = new_run(level_name=level_name, algorithm="dqn", **budget)
    assert config.exploration_frames <= 0.2 * config.total_environment_frames
    assert (
        new_run(level_name=level_name, algorithm="dqn", exploration_frames=1e9).exploration_frames
        == 1e9
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"env_factory": Huge, "num_actors": 1, "batch_size": 1}, "The network would take"),
        # Neither the replay nor the unrolls alone are too much.
        (
            {
                "level_name": "ALE/Pong-v5",
                "algorithm": "dqn",
                "replay_size": 1e6,
                "num_actors": 2e4,
            },
            "Lower --replay_size",
        ),
    ],
)
def test_memory_counts_the_network_and_the_replay(tmp_path, monkeypatch, given, message):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 8 * 2**30)
    factory = given.pop("env_factory", None)
    with pytest.raises(UserError, match=message):
        launch.prepare(Config(logdir=tmp_path, **given), factory)


@pytest.mark.parametrize(
    ("level_name", "cores", "has_gpu", "given", "expected"),
    [
        ("ALE/Pong-v5", 2, True, {}, (24, 12, 16, 7e-4)),
        ("QbertNoFrameskip-v4", 2, False, {}, (24, 12, 16, 7e-4)),
        ("ALE/Pong-v5", 16, False, {}, (24, 12, 16, 7e-4)),
        ("ALE/Pong-v5", 16, True, {}, (48, 24, 8, 7e-4)),
        ("ALE/Pong-v5", 64, True, {}, (192, 48, 8, 9.9e-4)),
        ("ALE/Pong-v5", 64, True, {"learning_rate": 0.1}, (192, 48, 8, 0.1)),
        ("ALE/Pong-v5", 64, True, {"deterministic": True}, (24, 12, 16, 7e-4)),
        ("ALE/Pong-v5", 64, True, {"batch_size": 6}, (24, 6, 16, 7e-4)),
        ("ALE/Pong-v5", 64, True, {"torso": "mlp"}, (24, 12, 16, 7e-4)),
        ("doom_take_cover", 256, True, {}, (128, 32, 32, 6e-4)),
    ],
)
def test_a_preset_grows_with_the_machine(monkeypatch, level_name, cores, has_gpu, given, expected):
    monkeypatch.setattr(machine, "available_cores", lambda: cores)
    monkeypatch.setattr(machine, "has_gpu_device", lambda: has_gpu)
    monkeypatch.setattr(machine, "memory_bytes", lambda: 2**38)
    given = Config(level_name=level_name, algorithm="impala", **given)
    config = settings.for_this_machine(settings.for_new_run(given, None), given)
    sizes = config.num_actors, config.batch_size, config.unroll_length, config.learning_rate
    assert sizes == expected
    budget = settings.for_new_run(given, None).total_environment_frames
    assert config.total_environment_frames == budget * (1 if config.num_actors == 24 else 2)
