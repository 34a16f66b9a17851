"""The acting loop: one graph that receives observations, infers, and sends actions back."""

import time
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from impala.actors.rows import Rows, rows_for
from impala.config import Config
from impala.environments.pool import EnvironmentPool, Episode
from impala.graphs import compile_step
from impala.networks.agent import Agent
from impala.py_process import Status
from impala.trajectory import Trajectory

# The longest that the loop stays in its graph, so that its caller can stop it.
_PATIENCE_SECONDS = 0.25
_SEEDS_FOR_A_POLICY = 1024  # One for each of its players.


class Actor:
    """Plays every row of a pool with its own copies of the policies.

    Args:
        agents: For each policy, what `Rows` takes.
        seed: Keys the sampling of actions.
        use_xla: Compiles inference. XLA needs one shape, so padding is then inferred too.
        is_test: Keeps no unrolls, and obeys `config.greedy`.

    Attributes:
        rows: By policy. They may load weights, in a graph or not, while `act` runs.

    In a test or a deterministic run, workers take turns. Each row's steps then meet the same draws,
    in the same batches, whatever the timing.
    """

    def __init__(
        self,
        pool: EnvironmentPool,
        agents: Sequence[Sequence[Agent]],
        config: Config,
        seed: int,
        use_xla: bool = False,
        is_test: bool = False,
    ) -> None:
        self.pool = pool
        self._seed = seed
        self._has_an_end = is_test and not pool.levels.family.is_remote
        self._greedy = is_test and config.greedy
        self._in_order = is_test or config.deterministic
        self._error: BaseException | None = None
        self._deadline = 0.0
        workers = len(pool.group)
        # Taking half of the workers leaves the other half stepping meanwhile.
        self._receive_size = (workers + 1) // 2
        self._rounds = tf.Variable(0, dtype=tf.int64)
        self._order = tf.Variable(pool.order or 0, dtype=tf.int64)
        self.rows = rows_for(pool.layouts, workers, agents, config, use_xla, is_test)
        pool.begin(list(range(workers)))
        self._run = compile_step(self._loop, config)

    @property
    def environment_seconds(self) -> float:
        """The time spent waiting for workers. Op determinism forbids a clock in the graph."""
        return self.pool.group.waited_seconds

    def give_order(self, order: int) -> None:
        """Says what the episodes that begin from now on are to be; see `EnvironmentPool.order`."""
        if order != self.pool.order:
            self.pool.order = order
            self._order.assign(order)

    def act(self) -> list[Trajectory]:
        """Plays until a batch is complete or a moment has passed, and returns the new batches."""
        self._deadline = time.monotonic() + _PATIENCE_SECONDS
        self._run()
        if self._error:
            raise self._error
        return [batch for rows in self.rows for batch in rows.take_batches()]

    def take_episodes(self) -> list[Episode]:
        """Returns the episodes that have ended since the last call."""
        episodes = list(self.pool.episodes)
        self.pool.episodes.clear()
        return episodes

    def _loop(self) -> None:
        tf.while_loop(lambda go_on: go_on, lambda _: [self._step()], [True], parallel_iterations=1)

    def _step(self) -> tf.Tensor:
        group = self.pool.group
        workers, status, output = group.receive(
            "step", self._receive_size, _PATIENCE_SECONDS, self._in_order
        )
        # A wait that ended with nothing is not a round.
        rounds = self._rounds.assign_add(tf.cast(workers[0] >= 0, tf.int64))
        arguments, shares = [], []
        to_file: list[tf.Tensor] = []
        for policy, (rows, packed) in enumerate(zip(self.rows, output.shown, strict=True)):
            actions, arrays = rows.decide(packed, workers, self._seed_for(policy, rounds))
            arguments += actions
            shares.append(slice(len(to_file), len(to_file) + len(arrays)))
            to_file += arrays
        self._shares = shares
        count = tf.shape(arguments[0])[0]
        if self.pool.order is not None:
            arguments.append(tf.fill([count], tf.cast(self._order, tf.int32)))
        if self.pool.balancer:
            levels = tf.numpy_function(self.pool.next_levels, [workers[:count]], tf.int32)
            arguments.append(tf.ensure_shape(levels, [None, self.pool.layouts[0].rows]))
        # A worker that failed gets no action: `_record` replaces it, and starts the new one.
        goes_on = status == Status.OK.value
        if self._has_an_end:  # Nor does one whose rows have played all their episodes.
            plays = list(map(Rows.are_in_play, self.rows, output.shown))
            goes_on &= tf.reduce_any([*plays, output.events != ""], 0)
        group.send("step", tf.where(goes_on, workers, -1)[:count], *arguments)
        results = [workers, status, output.events, *to_file]
        return tf.ensure_shape(tf.numpy_function(self._record, results, tf.bool), [])

    def _seed_for(self, policy: int, rounds: tf.Tensor) -> tf.Tensor | None:
        if self._greedy:
            return None
        key = tf.constant(self._seed + policy * _SEEDS_FOR_A_POLICY, tf.int64)
        return tf.cast(tf.stack([key, rounds]), tf.int32)  # XLA's sampler takes no other type.

    def _record(
        self, workers: np.ndarray, status: np.ndarray, events: np.ndarray, *arrays: np.ndarray
    ) -> bool:
        """Files one round of steps, and returns whether the loop should go on."""
        try:
            self.pool.review(workers, status, events)
        except Exception as error:
            self._error = error  # A graph would reduce it to text.
            return False
        has_batch = False
        for rows, share in zip(self.rows, self._shares, strict=True):
            has_batch |= rows.file(workers, arrays[share])
        return not has_batch and time.monotonic() < self._deadline
