"""Looks for batch sizes at which a network is far slower than at their neighbours.

python benchmarks/cliffs.py                  # every torso and precision; exits 1 on a cliff
python benchmarks/cliffs.py --torso deep --precision float32
"""

import argparse
import itertools
import sys
import timeit
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from gymnasium import spaces

from impala.config.schema import Config
from impala.runs.machine import start_tensorflow

Calls = Mapping[int, Callable[[], object]]

SHAPES = {
    "mlp": (17,),
    "board": (11, 11, 18),
    "grid": (10, 10, 4),
    "shallow": (72, 96, 3),
    "nature": (84, 84, 4),
    "deep": (72, 96, 3),
}
PRECISIONS = ("float32", "bfloat16")
ACTIONS = spaces.Discrete(9)
BATCHES = range(1, 65)
UPDATE_BATCHES = (1, 2, 3, 4, 8)
UNROLL_LENGTH = 4
CLIFF = 3.0  # Times what other batch sizes imply. A batch's remainder alone can cost twice.
TRIES = 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--torso", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--precision", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--threads", type=int, default=1, help="inside an op")
    return parser.parse_args()


def workloads(torso: str, precision: str) -> Iterator[tuple[str, Calls]]:
    """Yields acting, in one graph for all sizes, and the update, in a graph for each."""
    import tensorflow as tf
    from synthetic import random_batch

    from impala.learner.algorithms import Impala
    from impala.networks.graphs import compile_step
    from impala.networks.policy_network import PolicyNetwork
    from impala.networks.serving import ServedPolicy

    space, config = spaces.Box(0, 255, SHAPES[torso], np.uint8), Config(torso=torso, core="lstm")
    served = ServedPolicy(PolicyNetwork(space, ACTIONS, config, precision, for_acting=True), space)
    act = compile_step(lambda *x: served.act(*x, None, None), config, *served.input_specs)

    def acting(size: int) -> Callable[[], object]:
        frames = tf.constant(np.stack([space.sample() for _ in range(size)]))
        inputs = frames, tf.zeros([size]), tf.zeros([size], tf.bool), served.initial_state(size)
        return lambda: act(*inputs)[0].numpy()

    yield "act", {size: acting(size) for size in BATCHES}
    learner = Impala(PolicyNetwork(space, ACTIONS, config, precision), config)

    def updating(size: int) -> Callable[[], object]:
        batch = random_batch(learner.model, space, UNROLL_LENGTH, size)
        specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, batch)
        update = compile_step(learner.update, config, specs)
        return lambda: update(batch)["finite"].numpy()

    yield "update", {size: updating(size) for size in UPDATE_BATCHES}


def slowdowns(seconds: Mapping[int, float]) -> dict[int, float]:
    """Returns each size's time over the least that the other sizes imply for it.

    A batch need take no longer than a larger one does, nor than several smaller ones.
    """
    return {
        size: own / min(other * max(1, size / rows) for rows, other in seconds.items())
        for size, own in seconds.items()
    }


def least_seconds(call: Callable[[], object], repeats: int) -> float:
    """Other processes only ever add time, so the least is the best estimate."""
    return min(timeit.repeat(call, number=1, repeat=repeats))


def measure(calls: Calls) -> dict[int, float]:
    seconds = {size: least_seconds(call, 3) for size, call in calls.items()}
    for _ in range(TRIES):
        for size, slowdown in slowdowns(seconds).items():
            if size == 1 or slowdown > CLIFF / 2:
                seconds[size] = min(seconds[size], least_seconds(calls[size], 5))
    return seconds


def main() -> int:
    arguments = parse_arguments()
    start_tensorflow(Config(num_threads=arguments.threads))
    print(
        "| Torso | Precision | Call | Batch of 1, ms | Of 2 | Of 8 | Worst slowdown | Cliffs at |"
    )
    print("|---" * 8 + "|")
    has_cliff = False
    for torso, precision in itertools.product(arguments.torso, arguments.precision):
        for name, calls in workloads(torso, precision):
            seconds = measure(calls)
            ratios = slowdowns(seconds)
            cliffs = [str(size) for size, ratio in ratios.items() if ratio > CLIFF]
            has_cliff |= bool(cliffs)
            cells = [torso, precision, name, *(f"{seconds[size] * 1e3:.2f}" for size in (1, 2, 8))]
            cells += [f"{max(ratios.values()):.1f}", ", ".join(cliffs) or "none"]
            print(f"| {' | '.join(cells)} |", flush=True)
    return int(has_cliff)


if __name__ == "__main__":
    sys.exit(main())
