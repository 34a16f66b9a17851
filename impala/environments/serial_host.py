"""Steps a worker's environments one after another, and rebuilds any that raises."""

import contextlib
import dataclasses
import functools
import numbers
import random
import traceback
from collections.abc import Callable, Sequence

import numpy as np

from impala.environments.base import Environment, Info
from impala.environments.host import Assignment, OnePlayerHost
from impala.environments.plan import ANY_LEVEL, RowPlan
from impala.environments.sheet import RowStatus, check_shapes, store
from impala.py_process.pulse import own_pulse
from impala.spaces import flat_mask
from impala.trajectory import Nest

_IDLE = RowStatus.IDLE.value  # NumPy is slow to compare with an enum's member.


@dataclasses.dataclass(slots=True)
class _Row:
    plan: RowPlan
    episodes_done: int
    builds: int = 0
    level: int = -1
    environment: Environment | None = None
    playing: Environment | None = None  # The environment, while it is within an episode.


class SerialHost(OnePlayerHost):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._rows = list(map(_Row, assignment.plans, assignment.episodes_done))
        self._beat = own_pulse().beat
        observations = self._step.observation
        self._store: Callable[[int, Nest], None] = functools.partial(store, observations)
        if isinstance(observations, np.ndarray):
            self._store = observations.__setitem__
        self._has_new_rows = False
        self._draws = random.Random(assignment.seeds.for_row(assignment.plans[0].row, builds=0))
        # Building now overlaps with the trainer's own start-up.
        for index in range(len(self._rows)):
            try:
                self._prepare(index)
            except Exception:
                self._fail(index)

    def close(self) -> None:
        for row in self._rows:
            self._discard(row)

    def _play(self, actions: Sequence[np.ndarray]) -> None:
        step, beat, store_observation = self._step, self._beat, self._store
        step.first[:] = step.terminated[:] = step.truncated[:] = False
        step.valid[:] = True
        if self._has_new_rows:
            self._status[self._status == RowStatus.STARTS] = RowStatus.CONTINUES
            self._has_new_rows = False
        rewards = np.zeros(len(step.reward))
        ended, moves = [], self._sheet.by_row(actions)
        # The loop that every training step passes through: anything rare happens outside it.
        for index, (row, action) in enumerate(zip(self._rows, moves, strict=False)):
            try:
                if row.playing is None:
                    step.valid[index] = False
                    self._begin_episode(index)
                    continue
                beat(index)
                observation, rewards[index], terminated, truncated, info = row.playing.advance(
                    action
                )
                if info:
                    self._read_info(index, info)
                if terminated or truncated:
                    ended.append((index, terminated))
                if not terminated:
                    store_observation(index, observation)
            except Exception:
                self._fail(index)
        step.reward[:] = rewards
        self._fail_non_finite()
        self._returns += rewards
        self._lengths += step.valid
        for index, terminated in ended:
            if self._rows[index].playing:
                self._end_episode(index, terminated)
        if ended:
            self._fail_non_finite()

    def _fail_non_finite(self) -> None:
        for index, text in self._sheet.take_non_finite().items():
            try:
                raise FloatingPointError(text)
            except FloatingPointError:
                if self._rows[index].playing:
                    self._fail(index)

    def _end_episode(self, index: int, terminated: bool) -> None:
        row = self._rows[index]
        self._report_episode(index, row.level)
        row.episodes_done += 1
        row.playing = None
        if not terminated:
            self._step.truncated[index] = True  # A closing step; the next call resets.
            return
        self._step.terminated[index] = True
        try:
            self._begin_episode(index)
        except Exception:
            self._fail(index)

    def _begin_episode(self, index: int) -> None:
        row = self._rows[index]
        environment = self._prepare(index)
        if environment is None:
            self._status[index] = RowStatus.IDLE
            return
        self._forget_episode(index)
        self._beat(index)
        observation, info = environment.reset()
        check_shapes(self._step.observation, observation)
        self._store(index, observation)
        self._step.action_mask[index] = True
        self._read_info(index, info)
        self._step.first[index] = True
        self._step.level[index] = row.level
        row.playing = environment
        if self._status[index] == _IDLE:
            self._status[index] = RowStatus.STARTS
            self._has_new_rows = True

    def _prepare(self, index: int) -> Environment | None:
        """Returns the environment for the row's next episode, if it has one."""
        row = self._rows[index]
        level = row.plan.level(row.episodes_done) if self._order is None else self._order
        if level == ANY_LEVEL:
            level = self._draws.randrange(len(self._assignment.recipes))
        self._beat(index)
        if level != row.level:
            self._discard(row)
        if level is not None and row.environment is None:
            row.level = level
            row.builds += 1
            own_pulse().beat_for_start_up(index)
            seed = self._assignment.seeds.for_row(row.plan.row, row.builds)
            row.environment = self._assignment.recipes[level].build(seed)
        return row.environment

    def _read_info(self, index: int, info: Info) -> None:
        if info.get("life_lost"):
            self._step.terminated[index] = True
        if "action_mask" in info and self._step.action_mask.shape[1]:
            self._step.action_mask[index] = flat_mask(info["action_mask"])
        for key in self._assignment.info_keys:
            if isinstance(value := info.get(key), numbers.Real | np.bool_):
                self._infos[index][key] = float(value)

    def _fail(self, index: int) -> None:
        """Called while handling the row's exception. The next step builds the row again."""
        self._beat(index)
        row = self._rows[index]
        self._report_fault(row.plan.row, row.level, traceback.format_exc())
        self._status[index] = RowStatus.IDLE
        self._discard(row)

    @staticmethod
    def _discard(row: _Row) -> None:
        environment, row.environment, row.playing = row.environment, None, None
        if environment:
            # A broken simulator often cannot close, and the others still have to.
            with contextlib.suppress(Exception):
                environment.close()
