"""One policy's part of the acting loop: from its rows' steps to decisions, and on to unrolls."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from impala.actors import records
from impala.actors.players import OnePlayer, SeatedPlayers
from impala.actors.unrolls import UnrollBuffer
from impala.config import Config
from impala.environments.sheet import Layout, RowStatus, Shown
from impala.networks.agent import Agent
from impala.packing import Packed, Packing
from impala.py_process import ArraySpec
from impala.trajectory import Array, Decision, Trajectory

_IDLE, _CONTINUES, _STARTS, _RESTS = map(int, RowStatus)


class Rows:
    """Holds `layout.rows` rows of each of `workers`.

    Args:
        policy: The index of the policy in its run.
        agents: Built `for_acting`: the live one, then in a game those of the other players.
    """

    def __init__(
        self,
        layout: Layout,
        workers: int,
        policy: int,
        agents: Sequence[Agent],
        config: Config,
        use_xla: bool,
        is_test: bool,
    ) -> None:
        self.agents = agents
        self._policy = policy
        self._rows = rows = layout.rows
        self._row_ids = np.arange(workers * rows).reshape(workers, rows)
        self._version = tf.Variable(0, dtype=tf.int64)
        self._pool = layout.pool
        is_seated = bool(layout.rows_in_a_game or layout.pool)
        self._use_xla = use_xla and not is_seated
        self._players = (
            SeatedPlayers(agents, workers, layout)
            if is_seated
            else OnePlayer(agents[0], workers, rows, use_xla)
        )
        self._blank_state = agents[0].initial_state(1)
        self._num_state_parts = len(tf.nest.flatten(self._blank_state))
        self._shown = layout.packing()
        self._decided = _decision_packing(agents[0])
        self._status_column = self._shown.column_of(lambda shown: shown.status)
        self._row_column = self._shown.column_of(lambda shown: shown.row) if layout.pool else 0
        self._unrolls = None if is_test else self._make_unroll_buffer(config)

    def load_weights(self, weights: Mapping[str, Array], version: Array) -> None:
        self.agents[0].load_weights(weights)
        self._version.assign(version)

    def decide(
        self, packed: Packed, workers: tf.Tensor, seed: tf.Tensor | None
    ) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Returns the [workers, rows, ...] parts of the actions, and the arrays for `file`."""
        packed = self._as_rows(packed, workers)
        shown = self._prepare(packed)
        # Otherwise the weights would be read before the wait, and be stale by its end.
        with tf.control_dependencies([workers] if tf.inside_function() else []):
            version = self._version.read_value()
            state, draw, log_probability = self._players.decide(shown, workers, seed)
        actions = [
            tf.reshape(part, [-1, self._rows, *part.shape[1:]])
            for part in tf.nest.flatten(self.agents[0].actions.for_environment(draw))
        ]
        if not self._unrolls:
            return actions, []
        size = shown.status.shape[0] or tf.shape(shown.status)[0]
        policy, version = tf.fill([size], self._policy), tf.fill([size], version)
        decision = Decision(draw, log_probability, policy, version)
        record = tf.concat([packed.record, *records.pack(self._decided, decision)], 1)
        return actions, [*tf.nest.flatten(state), record, *self._shown.pick_apart(shown)]

    def are_in_play(self, packed: Packed) -> tf.Tensor:
        """Returns [workers] bool: whether any of a worker's rows shows a step."""
        record = tf.reshape(packed.record, [-1, self._shown.size])
        status, _, player, _ = records.unpack(self._shown, packed._replace(record=record))
        flags = tf.stack(tf.nest.flatten((status, player)), 1) != 0
        return tf.reduce_any(tf.reshape(flags, [packed.record.shape[0], -1]), 1)

    def file(self, workers: np.ndarray, arrays: Sequence[np.ndarray]) -> bool:
        """Adds one round to the unrolls, and returns whether a batch is complete."""
        if not self._unrolls:
            return False
        parts = self._num_state_parts
        status = arrays[parts][:, self._status_column]
        rows: np.ndarray
        if self._pool:
            rows = arrays[parts][:, self._row_column : self._row_column + 4].view(np.int32)[:, 0]
        else:
            rows = self._row_ids.take(workers[: len(status) // self._rows], 0).ravel()
        resting = rows[:0]
        if np.count_nonzero(status != _CONTINUES):
            self._unrolls.restart(rows[status == _STARTS])
            resting, shown = rows[status == _RESTS], (status == _CONTINUES) | (status == _STARTS)
            rows, arrays = rows[shown], [array[shown] for array in arrays]
        self._unrolls.add(rows, arrays[parts:], arrays[:parts])
        if len(resting):
            valid = self._shown.column_of(lambda shown: shown.step.valid)
            self._unrolls.flush(resting, valid, self._shown.column_of(lambda s: s.step.first))
        return bool(self._unrolls.batches)

    def take_batches(self) -> list[Trajectory]:
        batches = []
        while self._unrolls and self._unrolls.batches:
            batches.append(self._as_trajectory(*self._unrolls.batches.popleft()))
        return batches

    def _as_rows(self, packed: Packed, workers: tf.Tensor) -> Packed:
        """Merges [workers, rows] into one axis, and cuts off the padding where that pays."""
        places = workers.shape[0]
        packed = tf.nest.map_structure(
            lambda part: tf.reshape(part, [places * self._rows, *part.shape[2:]]), packed
        )
        if self._use_xla or places == 1:
            return packed
        size = self._rows * tf.maximum(1, tf.math.count_nonzero(workers >= 0, dtype=tf.int32))
        return tf.nest.map_structure(lambda part: part[:size], packed)

    def _prepare(self, packed: Packed) -> Shown:
        shown = records.unpack(self._shown, packed)
        observation = self.agents[0].prepare(shown.step.observation)
        return shown._replace(step=shown.step._replace(observation=observation))

    def _make_unroll_buffer(self, config: Config) -> UnrollBuffer:
        blank = tf.nest.map_structure(tf.constant, self._shown.allocate(1))
        apart = self._shown.pick_apart(self._prepare(blank))
        record = np.zeros(self._shown.size + self._decided.size, np.uint8)
        fields = [record, *(part.numpy()[0] for part in apart)]
        state = [part.numpy()[0] for part in tf.nest.flatten(self._blank_state)]
        sizes = config.unroll_length, config.batch_size
        count = self._pool or self._row_ids.size
        unrolls = UnrollBuffer(fields, state, count, *sizes, staggers=not self._pool)
        self.batch_spec = tf.nest.map_structure(
            lambda part: tf.TensorSpec(part.shape, tf.as_dtype(part.dtype)),
            self._as_trajectory(*unrolls.allocate(config.batch_size)),
        )
        return unrolls

    def _as_trajectory(self, state: list[np.ndarray], fields: list[np.ndarray]) -> Trajectory:
        record, *apart = fields
        return Trajectory(
            tf.nest.pack_sequence_as(self._blank_state, state),
            self._shown.views(Packed(record, tuple(apart))).step,
            self._decided.views(Packed(record[..., self._shown.size :], ())),
        )


def rows_for(
    layouts: Sequence[Layout],
    workers: int,
    agents: Sequence[Sequence[Agent]],
    config: Config,
    use_xla: bool = False,
    is_test: bool = False,
) -> list[Rows]:
    return [
        Rows(layout, workers, policy, own, config, use_xla, is_test)
        for policy, (layout, own) in enumerate(zip(layouts, agents, strict=True))
    ]


def _decision_packing(agent: Agent) -> Packing:
    draw = tf.nest.map_structure(
        lambda spec: ArraySpec(spec.shape, spec.dtype.as_numpy_dtype), agent.actions.draw_specs()
    )
    scalars = (ArraySpec([], dtype) for dtype in (np.float32, np.int32, np.int64))
    return Packing(Decision(draw, *scalars), largest=math.inf)
