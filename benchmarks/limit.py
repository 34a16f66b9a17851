"""The speed limit: cores divided by the CPU time of one step's three parts, each measured alone.

Takes the flags of `impala.train` and prints one line of JSON. Nothing here pays for transport,
queues or logging, and each part has the caches to itself. With --in_turn first, as many
environments as the run has take turns, so that each finds its caches cold.
"""

import contextlib
import itertools
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import psutil

from impala import launch
from impala.config.flags import parse_flags
from impala.runs import machine, setup

SECONDS_EACH = 2.0


def cpu_microseconds(work: Callable[[], object], samples: int) -> float:
    """Returns the CPU time for each sample, with that of child processes such as Doom's engine."""
    children = psutil.Process().children(recursive=True)

    def used() -> float:
        return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)

    for _ in range(3):
        work()
    before, deadline, calls = used(), time.monotonic() + SECONDS_EACH, 0
    while time.monotonic() < deadline:
        work()
        calls += 1
    return 1e6 * (used() - before) / (calls * samples)


def time_environment(run: setup.Setup, count: int) -> float:
    (spaces,) = run.spaces.values()
    spaces.action.seed(0)
    actions = [spaces.action.sample() for _ in range(200)]
    # As in training, Doom's engine shares a core with its caller, which is quickest.
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    with contextlib.ExitStack() as exits:
        build = run.levels.makers[0].build
        envs = [exits.enter_context(contextlib.closing(build(seed))) for seed in range(count)]
        for env in envs:
            env.reset()
        turns = itertools.cycle(envs)

        def play() -> None:
            for action, env in zip(actions, turns, strict=False):
                _, _, terminated, truncated, _ = env.advance(action)
                if terminated or truncated:
                    env.reset()

        microseconds = cpu_microseconds(play, len(actions))
    os.sched_setaffinity(0, cores)
    return microseconds


def time_networks(run: setup.Setup) -> tuple[float, float]:
    """Returns (inference, update), at the batch sizes that the run would use."""
    config = run.config.replace(num_threads=1)
    device = machine.start_tensorflow(config)
    import tensorflow as tf
    from synthetic import random_batch

    from impala.learner.algorithms import Impala, build_network
    from impala.networks.graphs import GraphSettings, compile_step

    (spaces,) = run.spaces.values()
    agent = build_network(spaces, config, device.precision)
    actor = build_network(spaces, config, device.precision, for_acting=True)

    def batch_of(size: int) -> object:
        batch = random_batch(agent, spaces.observation, config.unroll_length, size)
        return tf.nest.map_structure(tf.convert_to_tensor, batch)

    rows, repeats = config.num_actors // 2, 20
    sample = batch_of(rows)
    step = tf.nest.map_structure(lambda part: part[0], sample.steps)

    def compiled(function: Callable[[Any], object], example: object) -> Callable[[], object]:
        """Compiles as training does. The example stays an argument, or it would be folded."""
        parts = tf.nest.flatten(example)
        run = compile_step(
            lambda *parts: function(tf.nest.pack_sequence_as(example, parts)),
            config.select(GraphSettings),
            *map(tf.TensorSpec.from_tensor, parts),
        )
        return lambda: run(*parts)

    def act(inputs: tuple) -> tf.Tensor:
        # Inside a graph loop, as when training, so that the call itself is not counted.
        def body(draw: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return draw + 1, total + actor.act(*inputs, tf.stack([draw, draw]))[1]

        return tf.while_loop(lambda draw, _: draw < repeats, body, (0, tf.zeros([rows])))

    update = compiled(Impala(agent, config).update, batch_of(config.batch_size))
    return (
        cpu_microseconds(compiled(act, (step, sample.initial_state)), rows * repeats),
        cpu_microseconds(update, config.unroll_length * config.batch_size),
    )


def main() -> None:
    in_turn = sys.argv[1:2] == ["--in_turn"]
    run = launch.prepare(parse_flags(sys.argv[1 + in_turn :]))
    environments = run.config.num_actors if in_turn else 1
    parts = (time_environment(run, environments), *time_networks(run))
    cores = machine.available_cores()
    result = dict(zip(("environment_us", "inference_us", "update_us"), parts, strict=True))
    print(json.dumps({**result, "cores": cores, "steps_per_second": 1e6 * cores / sum(parts)}))


if __name__ == "__main__":
    main()
