"""The trainer's handle on its environments: worker processes, their reports and their faults."""

import collections
import contextlib
import json
import logging
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from impala.environments import isolation
from impala.environments.families import Levels
from impala.environments.isolation import explaining_limits, refuse_at_a_limit
from impala.errors import RunError
from impala.py_process import PyProcess, PyProcessGroup, Status
from impala.py_process.scratch import Scratch
from impala.py_process.watchdog import Watchdog, unfinished_note
from impala.specs.spaces import parts_of
from impala.specs.trajectory import Episode
from impala.workers.hosts import Assignment, Host, HostSettings, VectorHost
from impala.workers.plan import LevelBalancer, RowPlan, Seeds
from impala.workers.pool_log import log_for
from impala.workers.step_buffer import RowLayout

logger = logging.getLogger("impala")

# A row that fails this often without finishing an episode in between will not get better.
MAX_FAULTS_IN_A_ROW = 4
_CLOSE_SECONDS = 3.0
_OK, _FAILED = Status.OK.value, Status.FAILED.value


class PoolSettings(NamedTuple):
    level_name: str
    logdir: str
    deterministic: bool
    step_timeout: float | None
    host: HostSettings


class EnvironmentPool:
    """Worker processes, each of which has the rows of `layouts`: one layout for each policy.

    An actor steps them with `group.send("step", ...)` and `group.receive("step", ...)`, and passes
    what it receives to `review`. Entering starts the workers without waiting for them.

    Args:
        plans: For each worker, those of its environments.
        level_id: The level of every new episode, if a teacher picks it.
        balancer: Picks each row's levels instead.

    Attributes:
        episodes: Those that have finished, for the caller to take.
        lost_episodes: Counts of those that a fault has cut off, by `Episode.group`.
    """

    _episode_type: type[Episode] = Episode

    def __init__(
        self,
        host: type[Host],
        levels: Levels,
        layouts: Sequence[RowLayout],
        plans: Sequence[Sequence[RowPlan]],
        seeds: Seeds,
        settings: PoolSettings,
        level_id: int | None = None,
        balancer: LevelBalancer | None = None,
    ) -> None:
        self.levels, self.layouts, self.level_id = levels, layouts, level_id
        self.episodes: collections.deque[Episode] = collections.deque()
        self.lost_episodes: collections.Counter[tuple] = collections.Counter()
        self.restarts = 0
        self._host, self._plans, self._seeds = host, plans, seeds
        self._settings, self._balancer = settings, balancer
        self._episodes_done = [0] * sum(map(len, plans))
        self._causes: dict[int, list[str]] = {}
        self._in_progress: dict[int, Sequence] = {}  # By row, its episode's group.
        self._last_events = [b""] * len(plans)
        self._exits = contextlib.ExitStack()

    @property
    def active_environments(self) -> int:
        return len(self._episodes_done)

    @property
    def follows_test_plans(self) -> bool:
        """Whether each row falls idle after a fixed list of episodes."""
        return not self._plans[0][0].repeats

    def __enter__(self) -> Self:
        settings, debug = self._settings, self._settings.host.debug
        with contextlib.ExitStack() as exits:
            exits.enter_context(explaining_limits(workers=0 if debug else len(self._plans)))
            self._log = exits.enter_context(log_for(settings.logdir, settings.host.info_keys))
            if debug:  # Or each evaluation would send training's generators back to one state.
                exits.enter_context(isolation.keeping_global_seeds())
            self._scratch = None if debug else exits.enter_context(contextlib.closing(Scratch()))
            self._workers = list(map(self._new_worker, range(len(self._plans))))
            self.group = PyProcessGroup(self._workers)
            exits.callback(self.group.close, _CLOSE_SECONDS)
            self.group.start(wait=False, in_process=debug)
            exits.enter_context(Watchdog(self._workers.copy, settings.step_timeout))
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._exits.__exit__(*error)

    def begin(self, workers: Sequence[int]) -> None:
        """Sends new workers their first call, which resets whatever the actions."""
        actions = [
            np.zeros((len(workers), layout.rows, *part.space.shape), part.space.dtype)
            for layout in self.layouts
            for part in parts_of(layout.spaces.action)
        ]
        if (more := self.step_argument(np.array(workers))) is not None:
            actions.append(more)
        self.group.send("step", workers, *actions)

    def step_argument(self, workers: np.ndarray) -> np.ndarray | None:
        """Returns what these workers are told beside the actions, if anything."""
        return self._level_ids(workers)

    def _level_ids(self, workers: np.ndarray) -> np.ndarray | None:
        """Returns the level of each row's next episode, unless the rows follow their plans."""
        size = self.layouts[0].rows
        if self._balancer:
            rows = workers[:, None] * size + np.arange(size)
            return self._balancer.next_levels.take(rows, mode="clip")
        if self.level_id is None:
            return None
        return np.full((len(workers), size), self.level_id, np.int32)

    def review(self, workers: np.ndarray, status: np.ndarray, events: np.ndarray) -> None:
        """Collects finished episodes, and replaces dead workers."""
        for worker, outcome, text in zip(workers.tolist(), status.tolist(), events, strict=True):
            if self._balancer and outcome == _OK:
                size = self.layouts[0].rows
                self._balancer.count_step(slice(worker * size, (worker + 1) * size))
            if text:
                self._read_events(worker, json.loads(text))
            elif outcome == _FAILED:
                self._replace(worker)
            self._last_events[worker] = text

    def scalars(self) -> dict[str, float]:
        """Returns values for the run's summaries."""
        return {}

    def _read_events(self, worker: int, events: dict[str, list]) -> None:
        for notice in events.get("notices", ()):
            logger.info("%s", notice)
        self._warn(events)
        self._in_progress.update(events.get("playing", ()))
        self.lost_episodes.update(map(tuple, events.get("lost", ())))
        for fields in events.get("episodes", ()):
            self.episodes.append(episode := self._episode_type(*fields))
            self._episodes_done[episode.row] += 1
            self._causes.pop(episode.row, None)
            if self._balancer:
                self._balancer.end_episode(episode.row, episode.level, episode.length)
        for row, level, summary, cause in events.get("faults", ()):
            name = f"Environment {row} ({self.levels.names[level]})"
            self._count_fault(name, [row], summary, cause)

    def _warn(self, events: dict[str, list]) -> None:
        self._log.follow_info_keys(events)
        for topic in "beyond_bounds", "maskless_actions":
            for text in events.get(topic, ()):
                self._log.warn(topic, text)
        if "unused_masks" not in events:
            return
        if not (self._seeds.resumes or self._seeds.is_test):
            raise RunError(
                f"{self._settings.level_name} gave an action mask in mid-run, but none at its "
                "reset or first step, so the agent has no place for one. Give one from reset on, "
                "and start again in a new --logdir."
            )
        self._log.warn(
            "unused_masks",
            f"{self._settings.level_name} gives action masks, but this agent was trained without "
            "them, so they are ignored. To use them, train in a new --logdir.",
        )

    def _replace(self, worker: int) -> None:
        plans = self._plans[worker]
        levels = self._settings.level_name
        if len(self.levels.names) > 1 and self.follows_test_plans:
            ids = {plan.level(self._episodes_done[plan.row]) for plan in plans}
            levels = ", ".join(name for level, name in enumerate(self.levels.names) if level in ids)
        rows = [plan.row for plan in plans]
        name = f"Worker {worker} ({levels})"
        old_pid, index = self._workers[worker].pid, unfinished_note(self._workers[worker])
        if index >= 0:
            # It alone takes the blame, or its neighbours' episodes would keep clearing it.
            rows = [rows[index]]
            name += f", while in environment {rows[0]},"
        self._lose_episodes_of(worker)
        cause = str(self.group.error(worker))
        self._count_fault(name, rows, cause.partition("\n")[0], cause)
        self._workers[worker] = self._new_worker(worker)
        self.group.replace(worker, self._workers[worker])
        if self._scratch and old_pid:
            self._scratch.clear(old_pid)
        self.begin([worker])

    def _lose_episodes_of(self, worker: int) -> None:
        if self._host is VectorHost:  # It saves itself the cost of saying which rows are closing.
            for row, *_ in json.loads(self._last_events[worker] or "{}").get("episodes", ()):
                self._in_progress[row] = ()
        for plan in self._plans[worker]:
            if group := self._in_progress.pop(plan.row, None):
                self.lost_episodes[tuple(group)] += 1

    def _count_fault(self, name: str, rows: Sequence[int], summary: str, cause: str) -> None:
        if not any(self._episodes_done):  # Later, a new environment may well fit again.
            refuse_at_a_limit(cause)
        self._log.fault(name, summary, cause)
        for row in rows:
            self._causes.setdefault(row, []).append(summary)
        causes = min((self._causes[row] for row in rows), key=len)
        if len(causes) >= MAX_FAULTS_IN_A_ROW:
            raise RunError(
                f"{name} failed {len(causes)} times without finishing an episode. "
                f"The first cause: {causes[0]}"
            )
        self.restarts += 1
        if self._settings.deterministic and self.restarts == 1:
            logger.warning("After this restart, the run is no longer repeatable bit for bit.")

    def _core_for(self, worker: int) -> int | None:
        cores = sorted(os.sched_getaffinity(0))
        # Only if every core gets as many, or runs that share a machine would crowd the first ones.
        is_even = len(self._plans) % len(cores) == 0
        pins = self.levels.family.shares_a_core and is_even and not self._settings.host.debug
        return cores[worker % len(cores)] if pins else None

    def _new_worker(self, worker: int) -> PyProcess:
        plans = self._plans[worker]
        level_ids = self._level_ids(np.array([worker]))
        assignment = Assignment(
            makers=self.levels.makers,
            layouts=self.layouts,
            plans=plans,
            episodes_done=[self._episodes_done[plan.row] for plan in plans],
            seeds=self._seeds._replace(worker_restarts=self.restarts),
            settings=self._settings.host,
            core=self._core_for(worker),
            scratch=self._scratch.folder if self._scratch else None,
            level_ids=None if level_ids is None else level_ids[0].tolist(),
        )
        return self._new_process(assignment)

    def _new_process(self, assignment: Assignment) -> PyProcess:
        return PyProcess(self._host, assignment)
