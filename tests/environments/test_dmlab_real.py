"""The adapter on the real engine, for those who have built it."""

import os
import sys

import psutil
import pytest

from impala.config.schema import Config
from impala.environments.dmlab import FAMILY

pytestmark = pytest.mark.skipif(
    os.environ.get("IMPALA_TEST_REAL_DMLAB") != "1",
    reason="needs the DeepMind Lab engine and IMPALA_TEST_REAL_DMLAB=1",
)


@pytest.mark.parametrize(
    ("level", "is_test"),
    [
        ("rooms_watermaze", False),
        ("rooms_collect_good_objects_train", True),
        ("language_select_described_object", False),
        ("psychlab_continuous_recognition", False),
        ("seekavoid_arena_01", True),
    ],
)
def test_an_episode_on_the_real_engine(level, is_test, tmp_path):
    config = Config(level_cache_dir=str(tmp_path))
    FAMILY.check([level], config.select(FAMILY.settings))
    sockets = psutil.Process().net_connections("udp")
    env = FAMILY.maker(level, config.select(FAMILY.settings), is_test).build(seed=1)
    try:
        assert not hasattr(sys.modules["deepmind_lab"], "IS_STAND_IN")
        frame, instruction = env.initial()
        assert frame.shape == (72, 96, 3)
        assert bool(instruction) == any(tmp_path.iterdir()) == level.startswith("language_")
        assert psutil.Process().net_connections("udp") == sockets
        for step in range(5000):
            _, done, observation = env.step(step % 9)
            assert observation in env.observation_space
            if done:
                break
        assert done
    finally:
        env.close()
