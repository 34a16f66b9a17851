import collections
import dataclasses
import pickle
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.wrappers.utils import RunningMeanStd

from impala import UserError
from impala.agents import Agent, AgentHook
from tests.agents.kinds import QUIET, build, weights


@dataclasses.dataclass(slots=True)
class Peak:
    value: float


class Curious(gymnasium.Wrapper):
    """Every kind of state here changes what it shows or pays."""

    def __init__(self, env):
        super().__init__(env)
        self.visits = collections.defaultdict(int)
        self.recent = collections.deque(maxlen=5)
        self.random = np.random.default_rng(0)
        self.seen, self.peaks, self.moments, self.unknown = set(), {}, None, np.full(2, np.nan)

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        cell = tuple(np.sign(observation))
        self.visits[cell] += 1
        self.seen.add(observation.round(1).tobytes())
        self.recent.append(observation)
        self.steps = getattr(self, "steps", 0) + 1
        peak = self.peaks.setdefault(action, Peak(0.0))
        peak.value = max(peak.value, observation[1])
        self.moments = self.moments or RunningMeanStd()
        self.moments.update(observation)
        reward += 1 / self.visits[cell] + len(self.seen) + self.steps + peak.value
        noise = self.random.normal(0, 0.01) + self.moments.mean
        return np.float32(np.mean(self.recent, 0) + noise), reward, *rest


def centred(env):
    """Its state is in a closure."""
    total, count = np.zeros(4, np.float32), 0

    def centre(observation):
        nonlocal total, count
        total, count = total + observation, count + 1
        return observation - total / count

    return wrappers.TransformObservation(env, centre, env.observation_space)


def steps(agent):
    observation, _ = agent.env.reset(seed=5)
    shown = [observation]
    for action in (0, 1, 1, 0):
        shown += agent.env.step(action)[:2]
    return np.hstack(shown).tolist()


def unreadied(agent):
    agent.unready()
    agent.check_ready()
    return agent


@pytest.mark.parametrize(
    "copy",
    [
        lambda agent: Agent.load(agent.save()),
        lambda agent: pickle.loads(pickle.dumps(agent)),
        lambda agent: AgentHook.frozen(agent, "frozen.pt").unhook(),
        unreadied,
    ],
    ids=["saved", "pickled", "frozen", "unreadied"],
)
@pytest.mark.parametrize(
    "env_wrappers",
    [(wrappers.NormalizeObservation, "gymnasium.wrappers:NormalizeReward"), (Curious,), (centred,)],
    ids=["normalisers", "attributes", "closure"],
)
def test_a_copy_is_shown_and_paid_what_the_agent_would_be(env_wrappers, copy, caplog):
    agent, twin, new = (build("linear_q", env_wrappers=env_wrappers) for _ in range(3))
    for one in (agent, twin):
        one.train(3, 10, **QUIET)
    assert steps(copy(agent)) == steps(twin) != steps(new)
    assert not caplog.messages


def test_a_loaded_agent_is_equal_and_learns_alike_until_a_wrapper_differs():
    agent = build("linear_q", env_wrappers=(Curious, wrappers.NormalizeObservation))
    agent.train(3, 10, **QUIET)
    loaded = Agent.load(agent.save())
    assert loaded == agent
    for one in (agent, loaded):
        one.train(2, 10, **QUIET)
    np.testing.assert_equal(weights(loaded), weights(agent))
    twin = agent.clone()
    twin.env.obs_rms.count += 1
    assert twin != agent


class Locked(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.lock = threading.Lock()


def test_what_is_not_data_is_named_and_left_as_it_was_built(caplog):
    loaded = Agent.load(build("random", env_wrappers=[Locked]).save())
    assert "Locked.lock, a lock, is not saved" in caplog.text and not loaded.env.lock.locked()


def test_a_state_cannot_name_a_librarys_class():
    data = build("random", env_wrappers=[Curious]).to_data()
    state = '{"Curious": {"moments": ["object", "tempfile:TemporaryDirectory", {}]}}'
    data._replace(arrays={"wrappers/description": np.array(state)}).write("agent")
    with pytest.raises(UserError, match="standard library"):
        Agent.load("agent")
