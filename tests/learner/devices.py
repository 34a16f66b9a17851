"""Checks the path that GPUs take: on them if there are any, and otherwise on logical CPUs.

Devices are set up once for a process, so this is a program: python -m tests.learner.devices CASE...
"""

import itertools
import os
import sys
import tempfile
from unittest import mock

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import numpy as np
import tensorflow as tf

ALGORITHMS = {
    "impala": {"popart": True},
    "appo": {"epochs": 2, "minibatches": 2, "normalize_observations": True},
    "ppo": {"epochs": 1, "minibatches": 2},
    "actor_critic": {},
    "reinforce": {},
    "dqn": {"replay_start": 8, "replay_batch_size": 15, "replay_ratio": 2, "core": "none"},
    "sac": {"replay_start": 8, "replay_batch_size": 4, "replay_ratio": 2, "mlp_sizes": [8]},
}
NETWORKS = {
    # Time limits make the shares' counts of valid steps unequal, which a mean has to allow for.
    "mlp": {"level_name": "CartPole-v1", "max_episode_steps": 3, "normalize_observations": True},
    "text": {"env_kwargs": {"text": True}, "torso": "shallow", "core": "lstm"},
    "deep": {"torso": "deep", "deterministic": True},
    "box": {"env_kwargs": {"box_actions": True}, "torso": "nature"},
}
LEFT_OUT = {"dqn-box", "sac-text", "sac-deep", "sac-box"}
CASES = [
    case for case in map("-".join, itertools.product(ALGORITHMS, NETWORKS)) if case not in LEFT_OUT
]
SMALL = {
    "level_name": "tests.toy_levels:Screen-v0",
    "num_actors": 4,
    "num_workers": 2,
    "batch_size": 4,
    "unroll_length": 4,
    "core_size": 8,
    "precision": "float32",
    # Its steps follow the gradient's size, so rounding cannot turn into a step of its own.
    "optimizer": "rmsprop",
    "learning_rate": 0.3,
}


def two_devices():
    """Returns their names. One GPU is split in two."""
    gpus = tf.config.list_physical_devices("GPU")
    if len(gpus) < 2:
        halves = [tf.config.LogicalDeviceConfiguration(2048 if gpus else None)] * 2
        tf.config.set_logical_device_configuration(
            (gpus or tf.config.list_physical_devices())[0], halves
        )
    tf.config.experimental.enable_tensor_float_32_execution(False)
    return [device.name for device in tf.config.list_logical_devices("GPU" if gpus else "CPU")][:2]


def compare(case, names):
    """Updates with XLA, on one device and on two, must equal those on the CPU without it."""
    from impala.networks import graphs
    from impala.runs.machine import Device
    from tests.pipeline import batches, pipeline

    algorithm, network = case.split("-")
    settings = {**SMALL, "algorithm": algorithm, **NETWORKS[network], **ALGORITHMS[algorithm]}
    if algorithm == "sac":
        settings |= {"level_name": "Pendulum-v1", "learning_rate": 0.03}
    if case == "reinforce-mlp":  # With no critic, CartPole's equal returns give it no gradient.
        settings["level_name"] = "Pendulum-v1"
    with tempfile.TemporaryDirectory() as folder:
        with (
            mock.patch.object(graphs, "has_gpu", lambda: False),
            pipeline(folder, device=Device("/CPU:0", False, "float32"), **settings) as (plain, *_),
        ):
            before = plain.weights()["default"]["policy/w"]
            played = list(batches(plain, 2))
            expected = list(map(plain.update, played))
            played = [plain.source.read("default", batch) for batch in played]
        (state,) = plain.state().values()
        assert np.abs(state.weights["policy/w"] - before).max() > 1e-3
        if settings.get("deterministic"):
            tf.config.experimental.enable_op_determinism()
        for count in (1, 2):
            device = Device(names[-count], True, "float32", tuple(names) if count == 2 else ())
            with (
                mock.patch.object(graphs, "has_gpu", lambda: True),
                pipeline(folder, device=device, num_devices=count, **settings) as (run, *_),
            ):
                assert next(batches(run, 1)).steps.valid.any()
                # The batches of the run above have been read already.
                run.source.read = lambda _, batch: batch
                run.source.batch_specs["default"] = tf.nest.map_structure(
                    lambda part: tf.TensorSpec(part.shape, part.dtype), played[0]
                )
                learner = type(run.learner)(
                    run.algorithms, run.source, run._settings, device.name, True
                )
                for batch, metrics in zip(played, expected, strict=True):
                    learner.update(batch)
                    ((_, found),) = learner.take_metrics().values()
                    for name in metrics:
                        np.testing.assert_allclose(
                            found[name], metrics[name], 2e-3, 1e-4, err_msg=name
                        )
            (own,) = learner.state().values()
            for name, value in (state.weights | state.learner).items():
                found = (own.weights | own.learner)[name]
                np.testing.assert_allclose(found, value, 2e-3, 1e-4, err_msg=name)


def frame_moves(graph):
    """Lists the devices between which frames pass, on their way to the compiled network."""
    sources = {"GatherV2": "Tparams", "_Arg": "T"}
    frames = {
        node.name: node.device
        for node in graph.node
        if node.op in sources and node.attr[sources[node.op]].type == tf.uint8.as_datatype_enum
    }
    edges = [(name.partition(":")[0], node) for node in graph.node for name in node.input]
    for _ in range(20):
        for source, node in edges:
            if source in frames and not node.op.endswith(("PartitionedCall", "Shape")):
                frames[node.name] = node.device
    moves = {(source, node.device) for source, node in edges if source in frames}
    return [(frames[source][-5:], end[-5:]) for source, end in moves if frames[source] != end]


def count_transfers(names):
    """Frames go to the device once for inference and once for learning, and none comes back."""
    from tensorflow.python.eager import context

    from impala.networks import graphs
    from impala.runs.machine import Device
    from tests.pipeline import batches, pipeline

    def frame_transfers(work):
        context.enable_run_metadata()
        result = work()
        ran = context.export_run_metadata().function_graphs
        context.disable_run_metadata()
        assert ran  # Only a function's first call reports its graph.
        return result, [move for one in ran for move in frame_moves(one.post_optimization_graph)]

    settings = {**SMALL, "torso": "shallow", "core": "lstm"}
    device = Device(names[1], True, "float32")
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(graphs, "has_gpu", lambda: True),
        pipeline(folder, device=device, **settings) as (run, *_),
    ):
        once = [("CPU:0", names[1][-5:])]
        played, in_acting = frame_transfers(run.actor.act)
        assert in_acting == once, in_acting
        played = played or list(batches(run, 1))
        batch, in_staging = frame_transfers(lambda: run.source._staging.stage("default", played[0]))
        assert in_staging == once, in_staging
        assert batch.steps.observation["image"].device.endswith(names[1][-5:])
        assert batch.initial_state.hidden.device.endswith(names[1][-5:])
        _, in_update = frame_transfers(lambda: run.update(batch))
        assert in_update == [], in_update


if __name__ == "__main__":
    devices = two_devices()
    # Deterministic ops cannot be turned off again, so those cases come last.
    for name in sorted(sys.argv[1:] or ["transfers", *CASES], key=lambda name: "deep" in name):
        count_transfers(devices) if name == "transfers" else compare(name, devices)
        print(f"{name} passes on {' and '.join(devices)}.", flush=True)
