"""The parts of a fleet that need no cluster."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

from impala import Config, UserError
from impala.actors.source import batch_spec
from impala.config.files import format_yaml
from impala.config.schema import FIELDS
from impala.distributed import fleet, serialization
from impala.distributed.group import agreed_settings
from impala.distributed.hub import own_version
from impala.distributed.source import Batcher, _Intake
from impala.networks.architecture import NetworkSettings
from impala.specs.spaces import Spaces
from impala.specs.trajectory import Decision, Step, Trajectory
from impala.workers.observation_store import ObservationStore
from impala.workers.step_buffer import RowLayout


def test_each_frame_travels_once_and_lasts_as_long_as_its_batch():
    space, random = Box(0, 255, (40, 40, 4), np.uint8), np.random.default_rng(0)
    layout = RowLayout(Spaces(space, Discrete(2), False), 1, stacked_frames=4)
    spec = batch_spec(layout, Config(core="none").select(NetworkSettings), 8, 2)
    blank = tf.nest.map_structure(lambda s: np.zeros(s.shape, s.dtype.as_numpy_dtype), spec)
    store, intake = ObservationStore(layout.stored_parts(), 100), _Intake(layout, spec, max_lag=9)
    (frames,), kept = store.memory.arrays, []
    for turn in range(120):
        frames[:] = random.integers(256, size=frames.shape)
        order = random.permutation(100)[:24].reshape(12, 2).astype(np.int32)
        slots = np.stack([order[start : start + 9] for start in range(4)], -1)
        sent = blank._replace(steps=blank.steps._replace(observation=slots))
        batch, (travelling,) = serialization.take_frames(store, sent)
        assert len(travelling) == 24
        packed = serialization.Compressor()([*tf.nest.flatten(batch), travelling])
        (arrived,) = intake.add(intake.unpack(packed), updates=0)
        kept += [(arrived, np.moveaxis(frames[slots], 2, -1))] * (turn % 30 == 0)
    for batch, expected in kept:
        np.testing.assert_array_equal(intake.read(batch.steps).observation, expected)


def test_only_what_shrinks_is_compressed():
    noise = np.random.default_rng(0).integers(256, size=(5, 2, 40, 40, 3), dtype=np.uint8)
    arrays = [noise, noise // 255, np.zeros((5, 2, 0), bool), np.ones((2, 7), np.float32)[:, ::2]]
    packed = serialization.Compressor()(arrays)
    assert [is_compressed for _, is_compressed, _ in packed] == [False, True, False, False]
    for own, array in zip(packed, arrays, strict=True):
        np.testing.assert_array_equal(serialization.unpack(own, array.dtype), array)


def unrolls(*versions):
    marks = np.tile(versions, (3, 1))
    return Trajectory((marks[0],), Step(*[marks] * 9), Decision(*[marks] * 4))


def test_unrolls_are_joined_in_order_and_stale_ones_are_dropped_and_counted():
    batcher = Batcher(batch_size=3, max_lag=10)
    arriving = unrolls(11, 12), unrolls(9, 13, 14), unrolls(1), unrolls(10, 15, 16, 17, 18, 19)
    batches = [batch for some in arriving for batch in batcher.add(some, updates=20)]
    expected = [[11, 12, 13], [14, 10, 15], [16, 17, 18]]
    assert [batch.initial_state[0].tolist() for batch in batches] == expected
    assert [batch.steps.reward[-1].tolist() for batch in batches] == expected
    assert batcher.dropped == 2


def test_an_actor_takes_the_learners_settings_and_may_not_contradict_them():
    learner = Config(level_name="CartPole-v1", unroll_length=5, torso="mlp")
    settings = format_yaml({name: getattr(learner, name) for name in FIELDS})
    run_info = {"version": own_version(), "settings": settings}
    agreed = agreed_settings(Config(task=3, num_workers=7, torso="auto", logdir="a"), run_info)
    assert (agreed.unroll_length, agreed.num_workers, agreed.torso) == (5, 7, "mlp")
    for name in "unroll_length", "seed":
        with pytest.raises(UserError, match=f"has {name}=6, and the learner"):
            agreed_settings(Config(**{name: 6}), run_info)
    with pytest.raises(UserError, match=r"and the learner 0\.0\.1\. Install the same"):
        agreed_settings(learner, run_info | {"version": "0.0.1"})


@pytest.mark.parametrize("inherited", ["local", "ray://head:10001", "http://head:8265"])
def test_auto_refuses_a_ray_address_variable_that_names_no_head(monkeypatch, inherited):
    monkeypatch.setenv("RAY_ADDRESS", "head:6379")
    fleet.check(Config(ray_address="auto"))
    monkeypatch.setenv("RAY_ADDRESS", inherited)
    fleet.check(Config(ray_address="head:6379"))
    with pytest.raises(UserError, match=f"follows RAY_ADDRESS, which is {inherited}"):
        fleet.check(Config(ray_address="auto"))


WITH_A_MOCKED_START = """
import json, os, pathlib, signal
from unittest import mock
from impala.distributed import cluster

def init(address, **options):
    found = pathlib.Path("~/ray_bootstrap_config.yaml").expanduser().exists()
    facts = {"address": address, "found": found}
    print(json.dumps({**facts, **options, **os.environ}))
    signal.signal(signal.SIGTERM, print)  # Ray sets one too.
    return mock.MagicMock()

def privacy(real=cluster.privacy):
    with real() as starting:
        global ray
        import ray
        ray.init = init
        yield starting

before = dict(os.environ)
with mock.patch.object(cluster, "privacy", cluster.contextlib.contextmanager(privacy)):
    with cluster.connected("local"):
        assert os.environ["HOME"] == before["HOME"]
assert not {"RAY_AUTH_MODE", "RAY_USAGE_STATS_ENABLED"} & {*os.environ}
assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
"""


def test_a_ray_that_we_start_is_private_with_no_wrapper(tmp_path):
    command = [sys.executable, "-c", WITH_A_MOCKED_START]
    handed = json.loads(subprocess.check_output(command, env={"HOME": str(tmp_path)}))
    expected = {
        "address": "local",
        "_node_ip_address": "127.0.0.1",
        "include_dashboard": False,
        "found": True,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_AUTH_MODE": "token",
    }
    assert {name: handed[name] for name in expected} == expected
    assert not list(tmp_path.glob("*ray*"))
