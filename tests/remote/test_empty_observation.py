"""A client with nothing to observe, like RELAAX's bandit template."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

from impala import Config, load
from impala.client import AgentProxy, AgentProxyException
from impala.train import train
from tests.pipeline import free_port
from tests.processes import wait_until

BEST_ARM = 2


def connects(proxy):
    with contextlib.suppress(AgentProxyException):
        proxy.connect(retry=1)
        return proxy.init() == "ready"


def pull_arms(port, dialect):
    """Never sends terminal, and plays until the server has gone."""
    proxy = AgentProxy(("127.0.0.1", port), dialect=dialect, timeout=60)
    wait_until(lambda: connects(proxy))
    with contextlib.suppress(AgentProxyException):
        while True:
            arm = proxy.update(None, [])
            for _ in range(10):
                arm = proxy.update(float(arm == BEST_ARM), [])


def serve(config, port, dialect):
    with ThreadPoolExecutor() as threads:
        client = threads.submit(pull_arms, port, dialect)
        result = train(config)
    client.result()
    return result


@pytest.mark.long
def test_it_trains_resumes_tests_and_exports(tmp_path):
    run = Config(serve=f":{(port := free_port())}", logdir=tmp_path, max_seconds=60)
    settings = {"learning_rate": 0.01, "unroll_length": 8, "batch_size": 2, "discounting": 0}
    spaces = {"observation_space": {"shape": [0]}, "action_space": {"n": 4}}
    first = run.replace(level_name="remote", total_environment_frames=600, **spaces, **settings)
    frames = serve(first, port, "binary").frames
    assert serve(run.replace(total_environment_frames=frames + 1), port, "json").frames > frames

    result = serve(run.replace(mode="test", test_num_episodes=20), port, "binary")
    assert sum(result.test["levels"]["remote"]["returns"]) > 160  # Chance gives 50.
    assert load(tmp_path).act([0], greedy=True) == BEST_ARM
    train(run.replace(mode="export"))
    policy = tf.saved_model.load(str(tmp_path / "export"))
    assert policy.act_greedy([[0.0]], [0.0], [True], policy.initial_state(1))[0] == BEST_ARM
