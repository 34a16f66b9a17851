"""Times PyProcess calls beside the original trainer's method and Gymnasium's AsyncVectorEnv.

The baseline is a pipe and pickle behind `tf.numpy_function`. The floor is the same op with no
process behind it. Every graph contender runs in a loop inside `tf.function`. Contenders take
turns, and the median of the rounds is reported. Needs an otherwise idle machine.
"""

import argparse
import contextlib
import math
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import gymnasium
import numpy as np

from impala import Config
from impala.py_process import ArraySpec, PyProcess, PyProcessGroup
from impala.runs.machine import start_tensorflow

FRAME = (72, 96, 3)
WARM_UP_CALLS = 10
BASELINE = "pipe and pickle (baseline)"

Shape = tuple[int, ...]
Contender = Callable[[int], object]  # Makes that many calls.


class Camera(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, shape: Shape) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self._frame = np.ones(shape, np.uint8)

    def frame(self) -> np.ndarray:
        return self._frame

    def reset(self, **_: Any) -> tuple:
        return self._frame, {}

    def step(self, action: int) -> tuple:
        return self._frame, 0.0, False, False, {}

    @staticmethod
    def _tensor_specs(method_name: str, kwargs: dict, constructor_kwargs: dict) -> ArraySpec:
        return ArraySpec(constructor_kwargs["shape"], np.uint8)


def serve_pipe(pipe: Connection, shape: Shape) -> None:
    camera = Camera(shape)
    while request := pipe.recv():
        pipe.send(getattr(camera, request[0])(*request[1:]))


@contextlib.contextmanager
def pipes(count: int, shape: Shape) -> Iterator[list[Callable[[], np.ndarray]]]:
    pairs = [multiprocessing.Pipe() for _ in range(count)]
    children = [
        multiprocessing.get_context("forkserver").Process(target=serve_pipe, args=(end, shape))
        for _, end in pairs
    ]
    for child in children:
        child.start()

    def caller(pipe: Connection) -> Callable[[], np.ndarray]:
        def call() -> np.ndarray:
            pipe.send(("frame",))
            return pipe.recv()

        return call

    try:
        yield [caller(pipe) for pipe, _ in pairs]
    finally:
        for (pipe, _), child in zip(pairs, children, strict=True):
            pipe.send(None)
            child.join()


def in_function_loop(make_ops: Callable[[], Any]) -> Contender:
    import tensorflow as tf

    def loop(calls: tf.Tensor) -> None:
        tf.while_loop(lambda done: done < calls, lambda done: (make_ops(), [done + 1])[1], [0])

    graph = tf.function(loop, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32))
    return lambda count: graph(tf.constant(count))


def in_session_loop(make_ops: Callable[[], Any]) -> Contender:
    """As the original ran. Unlike `tf.function`, a v1 graph lets separate ops overlap."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        calls = tf.compat.v1.placeholder(tf.int32, [])

        def body(done: tf.Tensor) -> list[tf.Tensor]:
            with tf.control_dependencies(tf.nest.flatten(make_ops())):
                return [done + 1]

        tf.compat.v1.disable_control_flow_v2()
        loop = tf.while_loop(lambda done: done < calls, body, [0], parallel_iterations=1)
        tf.compat.v1.enable_control_flow_v2()
    session = tf.compat.v1.Session(graph=graph)
    return lambda count: session.run(loop, {calls: count})


def compare(count: int, shape: Shape, calls: int, rounds: int) -> dict[str, float]:
    """Returns each contender's seconds for one call of all `count` processes."""
    import tensorflow as tf

    def numpy_ops(callbacks: list[Callable[[], np.ndarray]]) -> Callable[[], Any]:
        return lambda: [tf.numpy_function(call, [], tf.uint8) for call in callbacks]

    with contextlib.ExitStack() as stack:
        processes = [PyProcess(Camera, shape) for _ in range(count)]
        group = stack.enter_context(PyProcessGroup(processes))
        vector = gymnasium.vector.AsyncVectorEnv(
            [lambda: Camera(shape)] * count, context="forkserver"
        )
        stack.callback(vector.close)
        vector.reset()
        actions = np.zeros(count, int)

        def step_vector(calls: int) -> None:
            for _ in range(calls):
                vector.step(actions)

        ops = {
            BASELINE: numpy_ops(stack.enter_context(pipes(count, shape))),
            "PyProcess, an op each": lambda: [process.proxy.frame() for process in processes],
            "no process (floor)": numpy_ops([Camera(shape).frame] * count),
        }
        if count > 1:
            ops["PyProcessGroup, one op"] = lambda: group.proxy.frame()
        contenders = {name: in_function_loop(make_ops) for name, make_ops in ops.items()}
        contenders["AsyncVectorEnv, no TensorFlow"] = step_vector
        if count > 1:
            contenders["baseline in a v1 session"] = in_session_loop(ops[BASELINE])
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        for contender in contenders.values():
            contender(WARM_UP_CALLS)
        share = math.ceil(calls / rounds)
        for _ in range(rounds):
            for name, contender in contenders.items():
                started = time.perf_counter()
                contender(share)
                seconds[name].append((time.perf_counter() - started) / share)
    return {name: statistics.median(values) for name, values in seconds.items()}


def report(title: str, seconds: dict[str, float]) -> None:
    print(f"\n{title}")
    for name, value in seconds.items():
        print(f"  {name:<32}{1e6 * value:>12,.0f} µs{seconds[BASELINE] / value:>8.2f}x", flush=True)


def main() -> None:
    cases = ["process_one", "process_many", "sizes"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--rounds", type=int, default=10, help="turns that each contender gets")
    arguments = parser.parse_args()
    # Children fork from a server that has NumPy and has never seen TensorFlow.
    multiprocessing.set_forkserver_preload(["__main__", "gymnasium"])
    start_tensorflow(Config(torso="mlp"))
    if "process_one" in arguments.cases:
        report("process_one: 72x96x3, 10,000 calls", compare(1, FRAME, 10_000, arguments.rounds))
    if "process_many" in arguments.cases:
        report("process_many: 200 processes, 500 calls", compare(200, FRAME, 500, arguments.rounds))
    if "sizes" in arguments.cases:
        for size in (10**3, 10**4, 10**5, 10**6, 10**7):
            calls = min(3000, 10**9 // size)
            report(f"One process, {size:,} bytes", compare(1, (size,), calls, arguments.rounds))


if __name__ == "__main__":
    main()
