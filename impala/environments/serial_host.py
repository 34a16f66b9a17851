"""Steps a worker's environments one after another, and rebuilds any that raises."""

import contextlib
import dataclasses
import random
from collections.abc import Sequence

import numpy as np

from impala.environments.base import Environment, Info
from impala.environments.checker import Write
from impala.environments.host import Assignment, OnePlayerHost
from impala.environments.info_keys import InfoReader
from impala.environments.plan import ANY_LEVEL, RowPlan
from impala.environments.sheet import RowStatus
from impala.py_process.pulse import own_pulse

_IDLE = RowStatus.IDLE.value  # NumPy is slow to compare with an enum's member.


@dataclasses.dataclass(slots=True)
class _Row:
    plan: RowPlan
    episodes_done: int
    builds: int = 0
    level: int = -1
    environment: Environment | None = None
    playing: Environment | None = None  # The environment, while it is within an episode.
    write: Write = dataclasses.field(init=False)  # Stores the environment's observations.


class SerialHost(OnePlayerHost):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._rows = list(map(_Row, assignment.plans, assignment.episodes_done))
        self._beat = own_pulse().beat
        self._info_reader = InfoReader(assignment.info_keys, self.report)
        self._has_new_rows = False
        self._draws = random.Random(assignment.seeds.for_row(assignment.plans[0].row, builds=0))
        # Building now overlaps with the trainer's own start-up.
        for index in range(len(self._rows)):
            try:
                self._prepare(index)
            except Exception as error:
                self._fail(index, error)

    def close(self) -> None:
        for row in self._rows:
            self._discard(row)

    def _play(self, actions: Sequence[np.ndarray]) -> None:
        step, beat = self._step, self._beat
        for flags in step.first, step.terminated, step.truncated:
            flags.fill(False)
        step.valid.fill(True)
        if self._has_new_rows:
            self._status[self._status == RowStatus.STARTS] = RowStatus.CONTINUES
            self._has_new_rows = False
        rewards = np.zeros(len(step.reward))
        ended: dict[int, bool] = {}  # By row, whether it has terminated.
        moves = self._sheet.by_row(actions)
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
                    self._read_info(index, row.playing, info, terminated)
                if terminated:
                    ended[index] = step.terminated[index] = True
                    continue
                row.write(observation)
                if truncated:
                    ended[index], step.truncated[index] = False, True
            except Exception as error:
                self._fail(index, error)
        step.reward[:] = rewards
        self._returns += rewards
        self._lengths += step.valid
        is_cut = self._cut_long_episodes(ended) if self._assignment.max_episode_steps else ()
        self._fail_bad_rows()
        for index, terminated in ended.items():
            try:
                self._end_episode(index, terminated, index in is_cut)
            except Exception as error:
                self._fail(index, error)
        if ended:
            self._fail_bad_rows()

    def _cut_long_episodes(self, ended: dict[int, bool]) -> set[int]:
        """Adds the rows that have met the time limit to `ended`, and returns them."""
        at_limit = (self._lengths == self._assignment.max_episode_steps).nonzero()[0].tolist()
        cut = [index for index in at_limit if index not in ended]
        for index in cut:
            ended[index], self._step.truncated[index] = False, True
        return set(cut)

    def _fail_bad_rows(self) -> None:
        for index, error in self._checker.take_faults().items():
            if self._rows[index].playing:
                self._fail(index, error)

    def _end_episode(self, index: int, terminated: bool, is_cut: bool) -> None:
        row = self._rows[index]
        if row.playing is None:  # Its last step was at fault.
            return
        if is_cut:
            row.playing.cut_short()
        self._report_episode(index, row.level)
        row.episodes_done += 1
        row.playing = None
        if terminated:
            self._begin_episode(index)
        else:  # This is a closing step, and the next call resets.
            self.report_playing(row.plan.row, None)

    def _begin_episode(self, index: int) -> None:
        row = self._rows[index]
        environment = self._prepare(index)
        if environment is None:
            self._status[index] = RowStatus.IDLE
            self.report_playing(row.plan.row, None)
            return
        self._forget_episode(index)
        self._beat(index)
        observation, info = environment.reset()
        row.write(observation)
        self._step.action_mask[index] = True
        if info:
            self._read_info(index, environment, info, terminated=False)
        self._step.first[index] = True
        self._step.level[index] = row.level
        row.playing = environment
        self.report_playing(row.plan.row, row.level)
        if self._status[index] == _IDLE:
            self._status[index] = RowStatus.STARTS
            self._has_new_rows = True

    def _prepare(self, index: int) -> Environment | None:
        """Returns the environment for the row's next episode, if it has one."""
        row = self._rows[index]
        level = row.plan.level(row.episodes_done) if self._order is None else self._order
        if isinstance(level, list):
            level = level[index]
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
            row.write = self._checker.writer(index, row.environment.observation_space)
        return row.environment

    def _read_info(
        self, index: int, environment: Environment, info: Info, terminated: bool
    ) -> None:
        if environment.has_lives and info.get("life_lost"):
            self._step.terminated[index] = True
        if (mask := info.get("action_mask")) is not None and not terminated:
            self._checker.write_mask(index, mask)
        if self._assignment.info_keys:
            self._infos[index] |= self._info_reader.read(info)

    def _fail(self, index: int, error: Exception) -> None:
        """The next step builds the row again."""
        self._beat(index)
        row = self._rows[index]
        if row.playing is None:  # It failed between two episodes.
            self.report_playing(row.plan.row, None)
        self._report_fault(row.plan.row, row.level, error)
        self._status[index] = RowStatus.IDLE
        self._discard(row)

    @staticmethod
    def _discard(row: _Row) -> None:
        environment, row.environment, row.playing = row.environment, None, None
        if environment:
            # A broken simulator often cannot close, and the others still have to.
            with contextlib.suppress(Exception):
                environment.close()
