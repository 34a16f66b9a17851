"""The worker's part: it seeds and records episodes, and rebuilds them by playing them again."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import tree

from impala.environments.base import Environment, Info
from impala.recovery.journal import EPISODE, Journal
from impala.specs.spaces import parts_of
from impala.specs.trajectory import Nest
from impala.workers.hosts import Assignment, SerialHost
from impala.workers.plan import Seeds
from impala.workers.step_buffer import RowStatus, StepBuffer

TRIES = 3  # For one step. A fault that comes back so often belongs to the episode.

# An ordinary run records an episode only after one this long, and rebuilds for only so long.
_SHORTEST_WORTH_RECORDING, _MOST_SECONDS = 100, 30.0
_DOES_NOT_REPEAT = (
    "did not repeat an episode from its seed and its actions. It may draw from a global generator, "
    "or keep state between episodes"
)

_Result = TypeVar("_Result")


class RecordingArguments(NamedTuple):
    journal: Journal
    seeds: Seeds  # For the episodes.
    is_exact: bool  # As in a test or a deterministic run, where no fault may cost an episode.


class _Lost(Exception):
    """An episode cannot be rebuilt. Any text tells the user why."""


class RecordingHost(SerialHost):
    """A new one goes on from the last step in the journal, and is then sent the next again."""

    def __init__(self, assignment: Assignment, recording: RecordingArguments) -> None:
        self._journal, self._episode_seeds, self._is_exact = recording
        self._logs = [log[assignment.worker] for log in self._journal.logs]
        self._deadline = math.inf if self._is_exact else time.monotonic() + _MOST_SECONDS
        super().__init__(assignment)

    def _open(self) -> None:
        assignment, buffer = self._assignment, self._buffer
        episodes, records = self._journal.last(assignment.worker)
        self._episodes = episodes.copy()
        self._episode_bytes = self._episodes.view(np.uint8).reshape(-1, EPISODE.itemsize)
        self._lengths, self._returns = self._episodes["length"], self._episodes["return"]
        self._stagger_at = self._episodes["stagger_at"]
        self._rows = np.arange(len(episodes))
        self._was_short = np.zeros(len(episodes), bool)
        self._checksums = _Checksums(assignment, buffer)
        if self._journal.received[assignment.worker]:
            buffer.packed.record[:], self._has_new_rows = records, True
            self._read_new_calls()
            for index in np.flatnonzero((self._status != RowStatus.IDLE) & ~self._step.truncated):
                self._take_over(int(index))
        waiting = [index for index, hosted in enumerate(self._hosted) if not hosted.playing]
        self._for_each(waiting, self._prepare)

    def _advance(self, actions: Sequence[np.ndarray], level_ids: np.ndarray | None = None) -> None:
        checksums, calls, *parts = self._logs
        now = self._rows, np.minimum(self._lengths, self._journal.limit)
        checksums[now] = self._episodes["checksum"]
        if self._calls:
            calls[now] = len(self._calls)
        for log, values in zip(parts, actions, strict=True):
            log[now] = values
        super()._advance(actions, level_ids)
        self._episodes["checksum"] = self._checksums(slice(None))
        record = self._buffer.packed.record
        self._journal.write_next(self._assignment.worker, self._episode_bytes, record)

    def _report_episode(self, index: int, level: int) -> None:
        self._was_short[index] = self._lengths[index] < _SHORTEST_WORTH_RECORDING
        super()._report_episode(index, level)

    def _draw_level(self, index: int, count: int) -> int:
        if not self._is_exact:
            return super()._draw_level(index, count)
        return int(np.random.default_rng([self._next_seed(index), 1]).integers(count))

    def _prepare(self, index: int) -> Environment | None:
        prepare = super()._prepare
        try:
            return prepare(index)
        except Exception as error:
            if not self._journal.received[self._assignment.worker]:  # It may never be able to.
                raise
            return self._try_again(index, error, lambda: prepare(index))

    def _fail(self, index: int, error: Exception) -> None:
        super()._fail(index, error)
        self.report("dropped", self._hosted[index].plan.row)

    def _next_seed(self, index: int) -> int:
        row, number = self._hosted[index].plan.row, self._episodes["number"].item(index)
        return self._episode_seeds.for_episode(row, number)

    def _reset(self, index: int) -> tuple[Nest, Info]:
        hosted, episode = self._hosted[index], self._episodes[index]
        if self._was_short[index] and not self._is_exact:
            episode["is_recorded"] = False
            return hosted.environment.reset()
        seed = self._next_seed(index)
        episode["number"] += 1
        episode["seed"], episode["calls"] = seed, len(self._calls)

        def reset() -> tuple[Nest, Info]:
            environment = self._environment_for(index, hosted.level)
            episode["is_recorded"] = environment.seed_episode(seed, gently=not self._is_exact)
            return environment.reset()

        try:
            return reset()
        except Exception as error:
            return self._try_again(index, error, reset)

    def _advance_after(self, error: Exception, index: int, action: Nest) -> tuple:
        try:
            return self._try_again(index, error, lambda: self._rebuild(index).advance(action))
        except Exception:
            self.report_lost(self._hosted[index].plan.row)
            raise

    def _try_again(self, index: int, error: Exception, attempt: Callable[[], _Result]) -> _Result:
        """Makes the attempt in new environments, and raises the first error if all of them fail."""
        for _ in range(TRIES - 1 if self._is_exact and not self._settings.debug else 0):
            self._beat(index)
            self._discard(self._hosted[index])
            try:
                result = attempt()
            except _Lost as lost:
                self._explain(index, lost)
                break
            except Exception:
                continue
            self._report_fault(index, error)
            self.report("rebuilt", self._hosted[index].plan.row)
            return result
        raise error

    def _take_over(self, index: int) -> None:
        """Rebuilds the episode that an earlier worker was playing, or has the row start afresh."""
        hosted = self._hosted[index]
        self.report_playing(hosted.plan.row, level := int(self._step.level[index]))
        hosted.level = level
        try:
            try:
                self._rebuild(index)
            except _Lost:
                raise
            except Exception as error:
                self._try_again(index, error, lambda: self._rebuild(index))
            self.report("rebuilt", hosted.plan.row)
        except Exception as error:
            self._explain(index, error)
            self.report_lost(hosted.plan.row)
            self._stagger_at[index] = 0  # It starts together with the other rows that are lost.
            self._buffer.set_idle(index)
            self._discard(hosted)

    def _explain(self, index: int, error: Exception) -> None:
        if isinstance(error, _Lost) and error.args:
            self.report("not_rebuilt", (self._hosted[index].level, str(error)))

    def _rebuild(self, index: int) -> Environment:
        episode, record = self._episodes[index], self._buffer.packed.record[index]
        if not episode["is_recorded"] or time.monotonic() > self._deadline:
            raise _Lost
        if episode["length"] > (limit := self._journal.limit):
            raise _Lost(f"has an episode of more than {limit:,} steps, too many to record")
        before, calls = record.copy(), self._calls
        try:
            environment = self._hosted[index].playing = self._play_again(index, calls)
        finally:
            record[:], self._calls = before, calls
        return environment

    def _play_again(self, index: int, calls: list[bytes]) -> Environment:
        """Its observations go to the row's free slot, which the coming step overwrites."""
        hosted, episode = self._hosted[index], self._episodes[index]
        length, differs = int(episode["length"]), _Lost(_DOES_NOT_REPEAT)
        checksums, call_counts, *parts = (log[index, :length] for log in self._logs)
        checksums = np.append(checksums, episode["checksum"])
        self._calls = calls[: episode["calls"]]
        environment = self._environment_for(index, hosted.level)
        environment.seed_episode(int(episode["seed"]))
        self._beat(index)
        (observation, info), total = environment.reset(), 0.0
        for step, calls_made in enumerate([*call_counts.tolist(), len(calls)]):
            hosted.write(observation)
            if self._checksums(index) != checksums[step]:
                raise differs
            if info:
                self._read_info(index, environment, info, terminated=False)
            if calls_made > (first := len(self._calls)):
                self._calls = calls[:calls_made]
                self._make_calls(environment.adapted, first)
            if step < length:
                self._beat(index)
                action = tree.unflatten_as(self._step.last_action, [x[step].copy() for x in parts])
                observation, reward, terminated, truncated, info = environment.advance(action)
                total += float(reward)
                if terminated or truncated:
                    raise differs
                if time.monotonic() > self._deadline:
                    raise _Lost
        if total != episode["return"]:
            raise differs
        return environment


class _Checksums:
    """Sums the bytes of the rows' observations, text aside, with a weight for each place."""

    def __init__(self, assignment: Assignment, buffer: StepBuffer) -> None:
        (layout,), (store,) = assignment.layouts, assignment.stores
        packing, stored = layout.packing(), {one.part.path for one in store.parts}
        mask = packing.allocate(1)
        for part in parts_of(layout.spaces.observation):
            values = part.pick(packing.views(mask).step.observation)
            if part.path not in stored and values.dtype.kind != "O":
                values.reshape(-1).view(np.uint8)[:] = 0xFF
        self._mask, self._record = mask.record[0].view(np.uint64), _as_words(buffer.packed.record)
        self._weights = _weights(len(self._mask))
        self._stored = []
        for (part, _), frames in zip(store.parts, map(_as_words, store.memory.arrays), strict=True):
            newest = part.pick(buffer.step.observation).slots[:, -1]
            self._stored.append((frames, newest, _weights(frames.shape[1])))

    def __call__(self, rows: int | slice) -> np.ndarray:
        sums = (self._record[rows] & self._mask) @ self._weights
        for frames, slots, weights in self._stored:
            sums ^= frames[slots[rows]] @ weights
        return sums


def _as_words(array: np.ndarray) -> np.ndarray:
    rows = array.reshape(len(array), -1).view(np.uint8)
    return rows.view(f"u{math.gcd(8, rows.shape[1])}")


def _weights(size: int) -> np.ndarray:
    # Odd, so that a change to any one word changes the sum.
    return np.random.PCG64(0).random_raw(size) | np.uint64(1)
