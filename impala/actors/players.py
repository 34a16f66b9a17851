"""Inference over the rows of some workers, with a recurrent state for each row.

`decide` returns, for [B] rows, the live agent's state from before the step, the draws and their
log-probabilities. With no seed, every draw is the likeliest.
"""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from impala.environments.games.seating import LIVE
from impala.environments.sheet import Layout, Shown
from impala.networks.agent import Agent
from impala.trajectory import Nest

Decided = tuple[Nest, Nest, tf.Tensor]


class OnePlayer:
    """Decides for every row at once."""

    def __init__(self, agent: Agent, workers: int, rows: int, use_xla: bool) -> None:
        self._workers, self._rows = workers, rows
        # The last place belongs to no worker; padding reads and writes it.
        self._states = tf.nest.map_structure(
            lambda part: tf.Variable(tf.reshape(part, [workers + 1, rows, *part.shape[1:]])),
            agent.initial_state((workers + 1) * rows),
        )
        self._infer = tf.function(agent.act, jit_compile=True) if use_xla else agent.act

    def decide(self, shown: Shown, workers: tf.Tensor, seed: tf.Tensor | None) -> Decided:
        size = shown.status.shape[0] or tf.shape(shown.status)[0]
        places = workers[: size // self._rows] % (self._workers + 1)
        state = tf.nest.map_structure(
            lambda stored: tf.reshape(tf.gather(stored, places), [size, *stored.shape[2:]]),
            self._states,
        )
        draw, log_probability, next_state = self._infer(shown.step, state, seed)
        for stored, part in zip(*map(tf.nest.flatten, (self._states, next_state)), strict=True):
            stored.scatter_update(
                tf.IndexedSlices(tf.reshape(part, [-1, *stored.shape[1:]]), places)
            )
        return state, draw, log_probability


class SeatedPlayers:
    """Each agent decides for the rows that ask for it. Their number varies, so XLA is no use."""

    def __init__(self, agents: Sequence[Agent], workers: int, layout: Layout) -> None:
        self._agents, self._rows, self._has_pool = agents, layout.rows, bool(layout.pool)
        count = layout.pool or workers * layout.rows
        self._states = [
            tf.nest.map_structure(tf.Variable, agent.initial_state(count)) for agent in agents
        ]

    def decide(self, shown: Shown, workers: tf.Tensor, seed: tf.Tensor | None) -> Decided:
        size = tf.shape(shown.status)[0]
        # Padding asks for nobody, so it may borrow the first worker's ids.
        ids = tf.maximum(workers, 0)[:, None] * self._rows + tf.range(self._rows)
        ids = shown.row if self._has_pool else tf.reshape(ids, [-1])[:size]
        state = _take(self._states[0], ids)
        decided = tf.nest.map_structure(
            lambda spec: tf.zeros([size, *spec.shape], spec.dtype),
            (self._agents[0].actions.draw_specs(), tf.TensorSpec([], tf.float32)),
        )
        with tf.control_dependencies(tf.nest.flatten(state) if tf.inside_function() else []):
            for index in range(len(self._agents)):
                asking = tf.where(tf.cast(shown.player, tf.int32) == LIVE + index)
                own_seed = None if seed is None else seed + tf.constant([index, 0])
                fill_in = functools.partial(self._fill_in, index, shown, ids, asking, own_seed)
                decided = _change_if(tf.size(asking) > 0, fill_in, decided)
        return state, *decided

    def _fill_in(
        self,
        index: int,
        shown: Shown,
        ids: tf.Tensor,
        asking: tf.Tensor,
        seed: tf.Tensor | None,
        decided: Nest,
    ) -> Nest:
        states, (step, ids) = self._states[index], _take((shown.step, ids), asking[:, 0])
        draw, log_probability, next_state = self._agents[index].act(step, _take(states, ids), seed)
        for stored, part in zip(*map(tf.nest.flatten, (states, next_state)), strict=True):
            stored.scatter_update(tf.IndexedSlices(part, ids))
        return tf.nest.map_structure(
            lambda whole, part: tf.tensor_scatter_nd_update(whole, asking, part),
            decided,
            (draw, log_probability),
        )


def _change_if(condition: tf.Tensor, change: Callable[[Nest], Nest], nest: Nest) -> Nest:
    """A loop of one turn or none. `tf.cond` would block its thread until another ran the branch,
    and two actors could then wait for each other for ever.
    """
    return tf.while_loop(
        lambda is_due, _: is_due,
        lambda _, nest: (tf.constant(False), change(nest)),
        (condition, nest),
    )[1]


def _take(nest: Nest, rows: tf.Tensor) -> Nest:
    return tf.nest.map_structure(lambda part: tf.gather(part, rows), nest)
