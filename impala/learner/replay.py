"""Experience replay, uniform or prioritised (Schaul et al. 2016), and the transitions in it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from impala.errors import UserError
from impala.specs.frames import SMALLEST_SHARED_BYTES, FrameColumn, FrameStore
from impala.specs.trajectory import Array, Nest, Step, Trajectory

_BLOCK = 256  # Priorities are summed by blocks, so a draw reads one block and the sums.
_SMALLEST_ERROR = 1e-3  # Keeps every item in play.


class MaskedObservation(NamedTuple):
    observation: Nest
    action_mask: Array


class Transition(NamedTuple):
    """Its target is `reward` plus `discount` times the value of `after`."""

    before: MaskedObservation
    action: Nest
    reward: Array
    discount: Array
    after: MaskedObservation


def n_step_transitions(
    steps: Step, actions: Array, rewards: np.ndarray, discounting: float, n: int
) -> Transition:
    """Returns one for each valid one of the [T, B] `rewards`.

    Each spans `n` steps, or fewer if its episode or its unroll ends sooner.
    """
    starts, rows = np.nonzero(steps.valid[1:])
    ends, total, discount = starts.copy(), np.zeros(len(rows)), np.ones(len(rows))
    last = len(rewards)
    for _ in range(n):
        following = np.minimum(ends + 1, last)
        goes_on = (ends < last) & steps.valid[following, rows] & (discount > 0)
        total += goes_on * discount * rewards[following - 1, rows]
        discount *= np.where(goes_on, discounting * ~steps.terminated[following, rows], 1)
        ends += goes_on

    def seen(times: np.ndarray) -> MaskedObservation:
        shown = MaskedObservation(steps.observation, steps.action_mask)
        return tree.map_structure(lambda part: part[times, rows], shown)

    total, discount = total.astype(np.float32), discount.astype(np.float32)
    return Transition(seen(starts), actions[starts, rows], total, discount, seen(ends))


class Sample(NamedTuple):
    items: Nest
    places: np.ndarray
    weights: np.ndarray  # float32, at most 1: they undo the bias of the priorities


class ReplayBuffer:
    """The latest `capacity` items, which are nests like `example` without its leading axis.

    An item is drawn in proportion to its last error to the power `priority_exponent`.
    """

    def __init__(self, example: Nest, capacity: int, priority_exponent: float = 0.0) -> None:
        self.capacity = capacity
        self.store = FrameStore()
        self._example = example
        self._exponent = priority_exponent
        self.added = 0
        self._columns: list[Any] = [
            FrameColumn(self.store, capacity, part.shape[1:], part.dtype)
            if part[0].nbytes >= SMALLEST_SHARED_BYTES
            else np.zeros((capacity, *part.shape[1:]), part.dtype)
            for part in tree.flatten(example)
        ]
        self._priorities = np.zeros((-(-capacity // _BLOCK), _BLOCK))
        self._block_sums = np.zeros(len(self._priorities))
        self._highest = 1.0

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, items: Nest) -> None:
        parts = [part[-self.capacity :] for part in tree.flatten(items)]
        places = np.arange(self.added, self.added + len(parts[0])) % self.capacity
        for column, part in zip(self._columns if len(places) else (), parts, strict=False):
            column[places] = part
        self.added += len(places)
        if self._exponent:
            self._set_priorities(places, self._highest)

    def sample(
        self, count: int, random: np.random.Generator, importance_exponent: float = 1.0
    ) -> Sample:
        if self._exponent:
            places = self._draw(count, random)
            priorities = self._priorities.flat[places]
            weights = ((priorities.min() / priorities) ** importance_exponent).astype(np.float32)
        else:
            places, weights = random.integers(len(self), size=count), np.ones(count, np.float32)
        return Sample(self.take(places), places, weights)

    def take(self, places: np.ndarray) -> Nest:
        return tree.unflatten_as(self._example, [column[places] for column in self._columns])

    def report_errors(self, places: np.ndarray, errors: np.ndarray) -> None:
        if self._exponent:
            priorities = (np.abs(errors, dtype=float) + _SMALLEST_ERROR) ** self._exponent
            self._highest = max(self._highest, float(priorities.max()))
            self._set_priorities(places, priorities)

    def state(self) -> dict[str, np.ndarray]:
        arrays, frames = self.contents()
        return arrays | {"frames": np.frombuffer(b"".join(frames), np.uint8)}

    def contents(self) -> tuple[dict[str, np.ndarray], list[bytes]]:
        """Returns arrays that depend only on the items, and each frame once, without a copy."""
        size, arrays = len(self), {"added": np.array(self.added)}
        arrays["priorities"] = np.append(self._priorities.flat[:size], self._highest)
        renumbered: dict[int, int] = {}
        for index, column in enumerate(self._columns):
            if isinstance(column, FrameColumn):
                numbers = column.numbers[:size]
                fresh = [
                    renumbered.setdefault(n, len(renumbered)) for n in numbers.ravel().tolist()
                ]
                column = np.array(fresh, np.int64).reshape(numbers.shape)
            arrays[f"column_{index}"] = column[:size].copy()
        frames = [self.store.frames[number] for number in renumbered]
        arrays["frame_bounds"] = np.cumsum([0, *map(len, frames)])
        return arrays, frames

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Fills an empty replay with the `state` of one of the same capacity."""
        if min(int(arrays["added"]), self.capacity) != len(arrays["column_0"]):
            raise UserError("The saved replay had another buffer_size. Use the same one.")
        frames = np.split(arrays["frames"], arrays["frame_bounds"][1:-1])
        self.fill(arrays, [frame.tobytes() for frame in frames])

    def fill(self, arrays: Mapping[str, np.ndarray], frames: Sequence[bytes]) -> None:
        """Fills an empty replay with the newest of another's `contents` that fit."""
        self.added, saved = int(arrays["added"]), len(arrays["column_0"])
        kept = np.arange(saved)
        if len(self) != saved:
            kept = np.roll(kept, -self.added)[-self.capacity :]
            self.added = len(kept)
        for index, column in enumerate(self._columns):
            stored = arrays[f"column_{index}"][kept]
            if isinstance(column, FrameColumn):
                held = [self.store.hold(frames[number]) for number in stored.flat]
                column, stored = column.numbers, np.reshape(held, stored.shape)
            column[: len(kept)] = stored
        self._highest = float(arrays["priorities"][-1])
        priorities = arrays["priorities"][kept]
        if self._exponent:  # A replay that was uniform has none.
            priorities = np.where(priorities > 0, priorities, self._highest)
        self._set_priorities(np.arange(len(kept)), priorities)

    def _set_priorities(self, places: np.ndarray, priorities: Any) -> None:
        self._priorities.flat[places] = priorities
        blocks = np.unique(places // _BLOCK)
        self._block_sums[blocks] = self._priorities[blocks].sum(1)

    def _draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        blocks = random.choice(
            len(self._block_sums), count, p=self._block_sums / self._block_sums.sum()
        )
        running = self._priorities[blocks].cumsum(1)
        marks = (1 - random.random((count, 1))) * running[:, -1:]
        return blocks * _BLOCK + (running < marks).sum(1)


def mix_with_replay(
    batch: Trajectory,
    open_replay: Callable[[Nest], ReplayBuffer],
    count: int,
    random: np.random.Generator,
) -> Trajectory:
    """Stores a batch's unrolls, and returns it with `count` stored ones as further columns.

    An item is one step, so that a frame stack is stored once a frame. The replay's capacity must
    be a whole number of unrolls. `open_replay` returns it, given some items.
    """
    length = len(batch.steps.first)
    state = tree.map_structure(lambda part: np.tile(part, (length, 1, 1)), batch.initial_state)
    fresh = batch._replace(initial_state=state)
    items = tree.map_structure(
        lambda part: part.swapaxes(0, 1).reshape(part.shape[1] * length, *part.shape[2:]), fresh
    )
    replay = open_replay(items)
    replay.add(items)
    starts = length * random.integers(len(replay) // length, size=count)
    stored = replay.take(np.add.outer(np.arange(length), starts).ravel())
    mixed = tree.map_structure(
        lambda new, old: np.concatenate([new, old.reshape(length, count, *new.shape[2:])], 1),
        fresh,
        stored,
    )
    return mixed._replace(initial_state=tree.map_structure(lambda x: x[0], mixed.initial_state))
