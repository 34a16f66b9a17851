"""Saves and restores all that lies between the workers and the learner."""

import json
import weakref
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from impala.actors.source import Delivery, LocalSource, TrajectorySource
from impala.recovery.pool import RecordingPool
from impala.specs.trajectory import Episode, Trajectory
from impala.storage.files import under


def state_of(source: TrajectorySource) -> dict[str, np.ndarray] | None:
    """It is empty if the episodes are not recorded, and None if acting has failed."""
    if not (isinstance(source, LocalSource) and isinstance(source.actor.pool, RecordingPool)):
        return {}
    with source.paused() as waiting:
        if waiting is None:
            return None
        state = source.actor.pool.state()
        for name, part in source.actor.named_state().items():
            is_narrow = part.dtype == tf.bfloat16  # NumPy's files have no such type.
            values = tf.cast(part, tf.float32) if is_narrow else part
            state[f"actor/{name}"] = np.asarray(values).copy()
        for index, (batch, _) in enumerate(waiting):
            parts = enumerate(tf.nest.flatten(batch))
            state |= {f"batch_{index}/{i}": np.asarray(part).copy() for i, part in parts}
        episodes = [[episode.values() for episode in own] for _, own in waiting]
        return state | {"waiting": np.array(json.dumps(episodes))}


def restore(source: TrajectorySource, specs: Trajectory, is_exact: bool) -> bool:
    """Comes before the source is entered. Returns whether its pool had a state to go on from.

    Args:
        specs: Those of a batch.
        is_exact: Whether the actor also gets the weights and the level that it had.
    """
    if not isinstance(source, LocalSource):
        return False
    if not (isinstance(pool := source.actor.pool, RecordingPool) and pool.stored):
        return False
    stored, pool.stored = pool.stored, {}
    for name, part in source.actor.named_state().items():
        if isinstance(part, np.ndarray):
            part[...] = stored[f"actor/{name}"]
        elif is_exact or "/weights/" not in name:
            part.assign(tf.cast(stored[f"actor/{name}"], part.dtype))
    if is_exact:
        pool.restore_level()
    store = pool.stores[0]
    held: list[weakref.ref[np.ndarray]] = []
    for index, episodes in enumerate(json.loads(str(stored["waiting"]))):
        batch = tf.nest.pack_sequence_as(specs, list(under(f"batch_{index}/", stored).values()))
        held += map(weakref.ref, store.slots_in(batch.steps.observation))
        source.deliver_first(Delivery(batch, [Episode(*values) for values in episodes]))

    def slots_in_batches() -> Iterator[np.ndarray]:
        return (slots for ref in held if (slots := ref()) is not None)

    pool.free_slots[0].holders.append(slots_in_batches)
    return True
