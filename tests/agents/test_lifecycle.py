import inspect
import json
import pickle
from pathlib import Path
from unittest import mock

import numpy as np
import pygame
import pytest
from gymnasium.spaces import Box, Discrete

from impala import UserError, agents
from impala.agents import Agent, AgentHook, CartPoleConfig, EpsilonGreedy
from impala.config.files import read_presets
from impala.specs.spaces import Spaces
from tests.agents.kinds import CLASSES, QUIET, build, changed, weights


@pytest.mark.parametrize("kind", CLASSES)
def test_only_training_changes_weights_and_every_copy_goes_on_alike(kind):
    agent = build(kind)
    start = weights(agent)
    with mock.patch.object(agent, "update_model", wraps=agent.update_model) as update:
        assert agent.play_episode(4).frames == 4  # It renders, with no display.
    assert not update.called and not changed(start, weights(agent))

    agent.train(4, 4, update_every=2, **QUIET)
    assert changed(start, weights(agent)) >= {name for name in start if name[-2:] in ("/w", "/b")}
    assert bool(changed(start, weights(agent))) == (kind != "random")
    assert agent.training_history.total_frames == 16

    loaded = type(agent).load(agent.save())
    assert AgentHook(agent).unhook() == AgentHook(agent, "hooked.pt").unhook() == agent
    assert Path(f"{kind}_CartPole-v1").exists() and loaded.ready and loaded == agent
    agent.unready()
    assert (agent.ready, agent.model, agent.env_builder._env) == (False, None, None)
    assert getattr(agent, "replay_buffer", None) is None
    assert pickle.loads(pickle.dumps(agent)) == loaded
    agent.check_ready()
    assert agent.env_builder._env is not None and agent == loaded
    for one in (agent, loaded):
        one.train(2, 6, **QUIET)
    assert not changed(weights(agent), weights(loaded))


@pytest.mark.parametrize(
    ("kind", "calls"), [("random", 0), ("reinforce", 0), ("linear_q", 4), ("dqn", 4)]
)
def test_when_each_kind_updates(kind, calls):
    agent = build(kind)
    with mock.patch.object(agent, "update_model") as update:
        agent.play_episode(4, training=True)
    assert update.call_count == calls


def test_updates_and_saves_go_by_the_index():
    agent = build("dqn")
    with mock.patch.multiple(agent, update_target_model=mock.DEFAULT, save=mock.DEFAULT) as calls:
        agent.train(3, 1, update_every=2, checkpoint_every=2, **QUIET)
        agent.train(3, 1, update_every=0, **QUIET)
    assert [call.call_count for call in calls.values()] == [2, 1]


def test_equality_sees_one_weight():
    agent = build("dqn")
    twin = agent.clone()
    assert twin == agent
    twin.target_model.named_weights()["policy/b"].assign([0, 1e-6])
    assert twin != agent
    twin.update_target_model()
    assert twin == agent


def test_the_limit_overrides_the_environments_own_and_is_not_terminal():
    agent = agents.DeepQAgent(
        **agents.MountainCarConfig("dqn").build() | {"buffer_size": 300, "reward_scale": 1}, seed=0
    )
    assert agent.play_episode(230, training=True).frames == 230
    stored = agent.replay_buffer.sample(2000, np.random.default_rng(0)).items
    assert set(stored.reward) == {-1} and set(stored.discount) == {np.float32(0.99)}

    agent = build("dqn", buffer_size=300, reward_scale=0.5)
    agent.play_episode(training=True)
    stored = agent.replay_buffer.sample(2000, np.random.default_rng(0)).items
    assert set(zip(stored.reward, stored.discount, strict=True)) == {
        (0.5, np.float32(0.99)),
        (-500, 0),
    }


def test_example_saves_plots_and_goes_on(capsys):
    config = CartPoleConfig("linear_q", folder="new/folder")
    agents.LinearQAgent.example(config, n_episodes=25, max_episode_steps=3)
    history = agents.LinearQAgent.example(
        config, n_episodes=1, max_episode_steps=4
    ).training_history
    assert "episode 26: reward 4 in 4 frames" in capsys.readouterr().out
    assert history.current_performance == pytest.approx((11 * 3 + 4) / 12)
    (axes,) = history.plot(["frames"]).axes
    assert axes.lines[0].get_ydata().tolist() == [3] * 25 + [4]


def test_a_display_gets_the_frames(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    agent = build("random")
    agent.play_episode(2)
    shown = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    assert np.array_equal(shown, agent.env.render())
    pygame.display.quit()
    monkeypatch.setenv("SDL_VIDEODRIVER", "no such driver")
    assert agent.play_episode(2).frames == 2


@pytest.mark.parametrize(("mode", "shape"), [("diff", (84, 84, 1)), ("stack", (3, 84, 84))])
def test_pong(mode, shape):
    small = {"buffer_size": 6, "replay_buffer_samples": 2}
    agent = agents.DeepQAgent(**agents.PongConfig(mode=mode).build() | small, seed=0)
    start = weights(agent)
    agent.train(1, 7, **QUIET)
    assert agent.observation_space.shape == shape and len(agent.replay_buffer.store.frames) <= 9
    assert "weights/torso/linear/b" in changed(start, weights(agent))
    assert Agent.load(agent.save()) == agent


def test_epsilon_schedules():
    def after(count, **settings):
        eps = EpsilonGreedy(0.8, 0.25, **settings)
        assert eps.select(lambda: "best", None) == "best"
        for _ in range(count):
            eps.select(int, int, training=True)
        return eps.eps_current

    assert after(2) == pytest.approx(0.45) and after(2, decay_schedule="linear") == pytest.approx(
        0.3
    )
    assert after(50) == 0.01
    assert after(2, perturb_increase_every=2, perturb_increase_mag=0.1) == pytest.approx(0.55)


def test_masks_bind_every_kind():
    for kind in (agents.RandomAgent, agents.TabularQAgent, agents.DeepQAgent, agents.PPOAgent):
        agent = kind("Taxi-v4", seed=0)
        mask = np.array([0, 0, 1, 0, 1, 0], np.int8)
        assert {agent.get_action(3, i % 2 == 0, mask) for i in range(60)} <= {2, 4}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: agents.DeepQAgent("Pendulum-v1"), "Use PPOAgent"),
        (lambda: agents.TabularQAgent("CartPole-v1"), "hash_function"),
        (lambda: agents.RandomAgent("CartPol-v1"), "Did you mean"),
        (lambda: build("random", env_wrappers=[lambda env: env]), "top of a module"),
        (lambda: build("ppo").handle_experience(np.zeros(4), 0, 1, np.zeros(4)), "take_action"),
        (lambda: build("random").get_action([1, 2]), "has the shape"),
        (lambda: Agent.load("absent"), "no saved agent"),
        (lambda: agents.DeepQAgent.load(build("random").save()), "holds a RandomAgent"),
        (lambda: AgentHook(object()), "takes an agent"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(UserError, match=message):
        call()


@pytest.mark.parametrize("preset", [CartPoleConfig, agents.MountainCarConfig, agents.PongConfig])
def test_each_preset_fits_its_agent_and_its_name(preset):
    kinds = list(read_presets([preset._file]))
    assert {"random", "dqn", "double_dqn", "dueling_dqn", "double_dueling_dqn"} <= set(kinds)
    for kind in kinds:
        settings = preset(kind).build()
        inspect.signature(CLASSES.get(kind, agents.DeepQAgent)).bind(**settings)
        if kind.endswith("dqn"):
            assert settings["double"] == ("double" in kind)
            assert settings["model_architecture"].dueling == ("dueling" in kind)
            assert settings["eps"] is not preset(kind).build()["eps"]


def test_an_unknown_preset_lists_the_known():
    with pytest.raises(NotImplementedError, match="random, linear_q, dqn"):
        CartPoleConfig("sarsa")


def test_a_file_is_versioned_data():
    path = Path(build("linear_q").save("agent.npz"))
    arrays = dict(np.load(path, allow_pickle=False))
    description = json.loads(str(arrays["description"]))
    assert description["format_version"] == 2
    for content in (path.read_bytes()[:-40], pickle.dumps([1]), b""):
        path.write_bytes(content)
        with pytest.raises(UserError, match="damaged"):
            Agent.load(path)
    np.savez(path, **arrays | {"description": json.dumps(description | {"format_version": 3})})
    with pytest.raises(UserError, match="Upgrade"):
        Agent.load(path)


def test_an_agent_saved_without_the_setting_flattens_stacked_images():
    spaces = Spaces(Box(0, 255, (2, 36, 36, 3), np.uint8), Discrete(2), False)
    new = agents.ReinforceAgent(
        env_spec="CartPole-v1", spaces=spaces, model_architecture=agents.ModelArchitecture((2,))
    )
    assert new.algorithm.config.torso == "nature"
    old = agents.ModelArchitecture((2,), stacked_images=False)
    data = agents.ReinforceAgent(
        env_spec="CartPole-v1", spaces=spaces, model_architecture=old
    ).to_data()
    del data.settings["model_architecture"]["settings"]["stacked_images"]
    assert data.build().algorithm.config.torso == "mlp"
