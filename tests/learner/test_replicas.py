"""Two logical devices need a process of their own, which is this file as a script."""

import subprocess
import sys
from pathlib import Path

import pytest

from impala.learner.learner import restore


@pytest.mark.long
def test_an_update_on_two_devices_equals_that_on_one(tmp_path):
    command = [sys.executable, "-m", "tests.learner.test_replicas", tmp_path]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])


def compare(folder):
    import numpy as np
    import tensorflow as tf

    two = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
    tf.config.set_visible_devices([], "GPU")
    from tests.pipeline import batches, pipeline

    # Time limits make the shares' counts of valid steps unequal, which a mean has to allow for.
    settings = {"level_name": "CartPole-v1", "env_kwargs": {"max_episode_steps": 14}}
    settings |= {"num_actors": 4, "batch_size": 4, "unroll_length": 20, "native_vector_env": False}
    settings |= {"core": "lstm", "core_size": 8, "popart": True, "normalize_observations": True}
    with (
        pipeline(folder, **settings) as (single, *_),
        pipeline(folder, **settings, num_devices=2) as (shared, *_),
    ):
        before = single.weights()["default"]["policy/w"]
        for batch in batches(single, 4):
            expected, found = single.update(batch), shared.update(batch)
            for name in expected:
                np.testing.assert_allclose(found[name], expected[name], 1e-3, 1e-5, err_msg=name)
        (state,), algorithm = single.state().values(), shared.algorithms["default"]
        assert np.abs(state.weights["policy/w"] - before).max() > 1e-3
        variables = algorithm.model.named_weights() | algorithm.named_state()
        for name, expected in (state.weights | state.learner).items():
            assert [copy.device[-5:] for copy in variables[name].values] == ["CPU:0", "CPU:1"]
            for copy in variables[name].values:
                np.testing.assert_allclose(copy.numpy(), expected, 1e-3, 1e-5, err_msg=name)
        restore(algorithm, state)
        np.testing.assert_array_equal(variables["policy/w"].values[1], state.weights["policy/w"])
        acting = shared.actor.rows["default"].networks[0].named_weights()["policy/w"]
        np.testing.assert_allclose(acting, state.weights["policy/w"], 1e-3, 1e-5)


if __name__ == "__main__":
    compare(sys.argv[1])
