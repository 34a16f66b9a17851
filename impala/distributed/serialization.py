"""Unrolls and weights as bytes. No TensorFlow."""

import collections
import io
from collections.abc import Callable, Mapping, Sequence

import lz4.block
import numpy as np
import tree

from impala.specs.trajectory import Trajectory, Weights
from impala.workers.observation_store import ObservationStore

Serialized = list  # [the shape, whether it is compressed, its bytes]

_SMALLEST_COMPRESSED = 2**14
_PAYS_BELOW = 0.8  # Of the plain size.
_TURNS_BETWEEN_TRIES = 50


class Compressor:
    """Turns lists of like arrays into bytes, and compresses those for which that pays."""

    def __init__(self) -> None:
        self._plain_turns: collections.Counter[int] = collections.Counter()

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[Serialized]:
        return [self._pack(index, np.asarray(array)) for index, array in enumerate(arrays)]

    def _pack(self, index: int, array: np.ndarray) -> Serialized:
        data = array.tobytes()
        self._plain_turns[index] -= 1
        if len(data) >= _SMALLEST_COMPRESSED and self._plain_turns[index] < 0:
            if len(compressed := lz4.block.compress(data)) < _PAYS_BELOW * len(data):
                return [array.shape, True, compressed]
            self._plain_turns[index] = _TURNS_BETWEEN_TRIES
        return [array.shape, False, data]


def unpack(packed: Serialized, dtype: np.dtype) -> np.ndarray:
    shape, is_compressed, data = packed
    return np.frombuffer(lz4.block.decompress(data) if is_compressed else data, dtype).reshape(
        shape
    )


def take_frames(store: ObservationStore, batch: Trajectory) -> tuple[Trajectory, list[np.ndarray]]:
    """Returns a batch's frames, each once, after the batch with indices into them for slots."""
    slots = store.slots_in(batch.steps.observation)
    if not slots:
        return batch, []
    # Each unroll's frames lie together, so that compression finds what they repeat.
    listed = np.concatenate([own.swapaxes(0, 1) for own in slots], None)
    used = listed[np.sort(np.unique(listed, return_index=True)[1])]
    order = np.argsort(used).astype(np.int32)
    renumbered = with_slots(
        store, batch, lambda own: order[np.searchsorted(used, own, sorter=order)]
    )
    return renumbered, [frames[used] for frames in store.memory.arrays]


def with_slots(
    store: ObservationStore, batch: Trajectory, change: Callable[[np.ndarray], np.ndarray]
) -> Trajectory:
    paths = {stored.part.path for stored in store.parts}
    observation = tree.map_structure_with_path(
        lambda path, values: change(values) if path in paths else values, batch.steps.observation
    )
    return batch._replace(steps=batch.steps._replace(observation=observation))


def pack_weights(weights: Weights, versions: Mapping[str, int]) -> bytes:
    named = {f"{policy}/{name}": w for policy, own in weights.items() for name, w in own.items()}
    named |= {policy: np.array(version) for policy, version in versions.items()}
    np.savez(file := io.BytesIO(), allow_pickle=False, **named)
    return file.getvalue()


def unpack_weights(data: bytes, policy: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Returns the policy's weights and their version."""
    with np.load(io.BytesIO(data)) as arrays:
        own = [name for name in arrays if name.startswith(f"{policy}/")]
        return {name.removeprefix(f"{policy}/"): arrays[name] for name in own}, arrays[policy]
