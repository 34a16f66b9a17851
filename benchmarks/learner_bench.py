"""Times the learner's update, by default for the deep agent at the paper's batch.

python benchmarks/learner_bench.py                  # on the GPU, if TensorFlow sees one
python benchmarks/learner_bench.py --dump FOLDER    # StableHLO for learner_bench_jax.py
"""

import argparse
import json
import os
import statistics
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from impala.config.schema import Config

if TYPE_CHECKING:
    from impala.learner.algorithms import Impala
    from impala.networks.policy_network import PolicyNetwork
    from impala.specs.trajectory import Trajectory

OBSERVATIONS = {
    "lab": spaces.Tuple((spaces.Box(0, 255, (72, 96, 3), np.uint8), spaces.Text(64))),
    "doom": spaces.Box(0, 255, (72, 96, 3), np.uint8),
    "atari": spaces.Box(0, 255, (84, 84, 4), np.uint8),
    "cartpole": spaces.Box(-1, 1, (4,), np.float32),
}
NUM_ACTIONS = 9
CHECK_SHAPE = (4, 2)  # The unroll length and batch size of the dump's small program.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--observation", choices=OBSERVATIONS, default="lab")
    parser.add_argument("--torso", choices=("deep", "shallow", "nature", "mlp"), default="deep")
    parser.add_argument("--core", choices=("lstm", "none"), default="lstm")
    parser.add_argument("--optimizer", choices=("rmsprop", "adam"), default="rmsprop")
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--unroll_length", type=int, default=100)
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--xla", action=argparse.BooleanOptionalAction, help="default: on a GPU")
    parser.add_argument("--threads", type=int, default=0, help="inside an op; default: all cores")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--dump", type=Path, help="write StableHLO here instead of timing")
    return parser.parse_args()


def build(
    arguments: argparse.Namespace, unroll_length: int, batch_size: int, for_xla: bool
) -> tuple["PolicyNetwork", "Impala", "Trajectory"]:
    from synthetic import random_batch

    from impala.learner.algorithms import Impala
    from impala.networks.policy_network import PolicyNetwork

    space = OBSERVATIONS[arguments.observation]
    config = Config(torso=arguments.torso, core=arguments.core, optimizer=arguments.optimizer)
    actions = spaces.Discrete(NUM_ACTIONS)
    agent = PolicyNetwork(space, actions, config, arguments.precision, for_xla=for_xla)
    return agent, Impala(agent, config), random_batch(agent, space, unroll_length, batch_size)


def measure(arguments: argparse.Namespace) -> None:
    import tensorflow as tf

    on_gpu = bool(tf.config.list_physical_devices("GPU"))
    xla = on_gpu if arguments.xla is None else arguments.xla
    _, learner, batch = build(arguments, arguments.unroll_length, arguments.batch_size, xla)
    batch = tf.nest.map_structure(tf.identity, batch)  # Onto the device, outside the timing.
    update = tf.function(learner.update, jit_compile=xla)
    seconds, cpu_seconds = [], []
    for _ in range(1 + arguments.repeats):
        start, cpu_start = time.perf_counter(), time.process_time()
        if not update(batch)["finite"]:  # Reading a result waits for the device.
            raise SystemExit("The update is not finite.")
        seconds.append(time.perf_counter() - start)
        cpu_seconds.append(time.process_time() - cpu_start)

    samples = arguments.unroll_length * arguments.batch_size
    first, *rest = seconds
    median = statistics.median(rest)
    print(f"{'GPU' if on_gpu else 'CPU'}, {arguments.precision}, XLA {'on' if xla else 'off'}")
    print(f"first call  {first:.2f} s")
    print(f"update      {median * 1e3:.1f} ms ({min(rest) * 1e3:.1f} to {max(rest) * 1e3:.1f})")
    print(f"speed       {samples / median:,.0f} samples/s")
    print(f"CPU time    {statistics.median(cpu_seconds[1:]) / samples * 1e6:.1f} us a sample")


def dump(arguments: argparse.Namespace) -> None:
    """Writes a small program with its inputs and the CPU's results, and a full-size one."""
    import tensorflow as tf

    folder = arguments.dump
    folder.mkdir(parents=True, exist_ok=True)
    full_shape = (arguments.unroll_length, arguments.batch_size)
    manifest: dict[str, Any] = {
        "precision": arguments.precision,
        "samples": full_shape[0] * full_shape[1],
    }
    for program, shape in (("full", full_shape), ("small", CHECK_SHAPE)):
        agent, learner, batch = build(arguments, *shape, for_xla=True)
        update = tf.function(learner.update, jit_compile=True)
        text = update.experimental_get_compiler_ir(batch)(stage="stablehlo")
        (folder / f"{program}.mlir").write_text(text)

        # XLA takes the batch, less its empty arrays, then the variables in the order of capture.
        # It returns the metrics by name, then the variables that it changed.
        read_only = {"base_rate": learner.base_rate, "entropy_cost": learner.entropy_cost}
        variables = agent.named_weights() | learner.named_state() | read_only
        names = {id(variable.handle): name for name, variable in variables.items()}
        graph = update.get_concrete_function(batch)
        state = [names[id(handle)] for handle in graph.captured_inputs]
        arrays = [tensor.numpy() for tensor in tf.nest.flatten(batch)]
        inputs = {f"batch/{i}": array for i, array in enumerate(arrays) if array.size}
        inputs |= {name: variables[name].numpy() for name in state}
        manifest[program] = {
            "inputs": {name: np.shape(value) for name, value in inputs.items()},
            "outputs": sorted(graph.structured_outputs) + [n for n in state if n not in read_only],
        }

    np.savez_compressed(folder / "inputs.npz", **inputs)
    # The reference runs without XLA, so that the comparison also covers the compiler.
    metrics = tf.function(learner.update)(batch)
    np.savez_compressed(folder / "results.npz", **metrics, **agent.named_weights())
    (folder / "manifest.json").write_text(json.dumps(manifest))
    print(f"Next: python benchmarks/learner_bench_jax.py {folder}")


def main() -> None:
    arguments = parse_arguments()
    # TensorFlow reads these once, as it is imported. With no actor beside it, ops run in turn.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", "-1")
    if arguments.threads:
        os.environ["TF_NUM_INTRAOP_THREADS"] = str(arguments.threads)
    if arguments.dump:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        dump(arguments)
    else:
        measure(arguments)


if __name__ == "__main__":
    main()
