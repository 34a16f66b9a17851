"""The trainer's handle on its environments: worker processes, their reports and their faults."""

import collections
import contextlib
import functools
import json
import logging
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from impala.environments import isolation
from impala.environments.families import Levels
from impala.environments.isolation import explaining_limits, refuse_at_a_limit
from impala.errors import RunError
from impala.py_process import ArraySpec, PyProcess
from impala.py_process.exchange import Exchange
from impala.py_process.scratch import Scratch
from impala.py_process.watchdog import Watchdog, unfinished_note
from impala.specs.packing import Packed
from impala.specs.spaces import parts_of
from impala.specs.trajectory import Episode
from impala.workers.hosts import Assignment, Host, HostSettings
from impala.workers.method_calls import CallLog
from impala.workers.observation_store import FreeSlots, ObservationStore, capacity_for
from impala.workers.plan import LevelBalancer, RowPlan, Seeds
from impala.workers.pool_log import Silence, log_for
from impala.workers.probe import MAX_FAULTS_IN_A_ROW
from impala.workers.step_buffer import RowLayout

logger = logging.getLogger("impala")

_CLOSE_SECONDS = 3.0


class PoolSettings(NamedTuple):
    level_name: str
    logdir: str
    deterministic: bool
    step_timeout: float | None
    unroll_length: int
    batch_size: int
    host: HostSettings


class Round(NamedTuple):
    """The steps of the workers that were ready together."""

    workers: np.ndarray
    rows: tuple[Packed, ...]  # For each policy, the `RowOutputs` of those workers, end to end.
    events: np.ndarray  # Each worker's JSON, or b"".
    failed: list[int]  # Further workers, which have died.


class EnvironmentPool:
    """Worker processes, each of which has the rows of `layouts`: one layout for each policy.

    An actor takes their steps with `receive`, answers with `send`, and then passes the round to
    `review`. Entering starts the workers without waiting for them.

    Args:
        plans: For each worker, those of its environments.
        level_id: The level of every new episode, if a teacher picks it.
        balancer: Picks each row's levels instead.

    Attributes:
        stores, free_slots: For each policy, where its large observations are.
        calls: Calls of the environments' methods. Each worker makes them before its next step.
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
        self.restarts = self._passes = 0
        self._host, self._plans, self._seeds = host, plans, seeds
        self._settings, self._balancer = settings, balancer
        self._episodes_done = [0] * sum(map(len, plans))
        self._causes: dict[int, list[str]] = {}
        self._in_progress: dict[int, Sequence] = {}  # By row, its episode's group.
        self.num_workers = len(plans)
        self.calls, self._inherited_calls = CallLog(len(plans)), 0
        self._last_events = np.full(len(plans), b"", object)
        self._packings = [layout.packing() for layout in layouts]
        self._exits = contextlib.ExitStack()
        self._silence = Silence(reason) if (reason := levels.family.slow_because) else None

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
            # Its environments seed the caller's generators. A test's `Evaluator` restores them.
            if debug and not self.follows_test_plans:
                exits.enter_context(isolation.keeping_global_seeds())
            self._scratch = None if debug else exits.enter_context(contextlib.closing(Scratch()))
            self._open_stores()
            workers = list(map(self._new_worker, range(self.num_workers)))
            examples = self._arguments(np.zeros(0, int), self._no_actions(0))
            specs = [ArraySpec(example.shape[1:], example.dtype) for example in examples]
            self._exchange = Exchange(workers, "step", specs, in_process=debug)
            exits.callback(self._exchange.close, _CLOSE_SECONDS)
            self._exchange.start()
            self._workers = self._exchange.processes
            exits.enter_context(Watchdog(self._workers.copy, settings.step_timeout))
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        for free_slots in self.free_slots:  # They refer back, which would keep the stores alive.
            free_slots.holders.clear()
        self._exits.__exit__(*error)

    def inherit_calls(self, calls: Sequence[str]) -> None:
        """Takes those of earlier starts, before it is entered. They precede the first reset."""
        self.calls.catch_up(calls)
        self._inherited_calls = len(calls)

    def begin(self, workers: Sequence[int]) -> None:
        """Sends new workers their first call, which resets whatever the actions."""
        self.send(np.array(workers), self._no_actions(len(workers)))

    def has_played_plans(self) -> bool:
        return self.follows_test_plans and not self._exchange.in_flight()

    def play_plans_again(self) -> None:
        """Starts a test's plans afresh, once they have been played. The seeds go on, so are new."""
        self._passes += 1
        self._episodes_done = [0] * len(self._episodes_done)
        self.lost_episodes = collections.Counter()
        self.begin(range(self.num_workers))

    def receive(self, size: int, timeout: float, in_order: bool = False) -> Round:
        """Returns the steps of some workers, which `Exchange.receive` picks by these arguments."""
        workers, (*arrays, events), failed = self._exchange.receive(size, timeout, in_order)
        merged = (array.reshape(-1, *array.shape[2:]) for array in arrays)
        rows = tuple(
            Packed(next(merged), tuple(next(merged) for _ in packing.apart))
            for packing in self._packings
        )
        for policy, latest in self._latest.items():
            latest[workers] = rows[policy].record.reshape(-1, *latest.shape[1:])
        return Round(workers, rows, events, failed)

    def send(self, workers: np.ndarray, actions: Sequence[np.ndarray]) -> None:
        """Steps these workers. `actions` are [workers, rows, ...], as `Host.step` lists them."""
        self.calls.release(workers)
        self._exchange.send(workers, self._arguments(workers, actions))

    def step_argument(self, workers: np.ndarray) -> np.ndarray | None:
        """Returns what these workers are told beside the actions, if anything."""
        return self._level_ids(workers)

    def _level_ids(self, workers: np.ndarray) -> np.ndarray | None:
        """Returns the level of each row's next episode, unless the rows follow their plans."""
        size = self.layouts[0].rows
        if self._balancer:
            return self._balancer.next_levels.take(self._rows_of(workers), mode="clip")
        if self.level_id is None:
            return None
        return np.full((len(workers), size), self.level_id, np.int32)

    def review(self, steps: Round) -> None:
        """Collects finished episodes, and replaces dead workers."""
        if self._silence:
            self._silence.follow(has_steps=len(steps.workers) > 0)
        if self._balancer:
            rows = self._rows_of(steps.workers).ravel()
            self._balancer.count_step(rows[rows < len(self._episodes_done)])
        self._last_events[steps.workers] = steps.events
        for place in steps.events.nonzero()[0].tolist():
            self._read_events(int(steps.workers[place]), json.loads(steps.events[place]))
        for worker in steps.failed:
            self._replace(worker)

    def scalars(self) -> dict[str, float]:
        """Returns values for the run's summaries."""
        return {}

    def _rows_of(self, workers: np.ndarray) -> np.ndarray:
        return workers[:, None] * self.layouts[0].rows + np.arange(self.layouts[0].rows)

    def _no_actions(self, workers: int) -> list[np.ndarray]:
        return [
            np.zeros((workers, layout.rows, *part.space.shape), part.space.dtype)
            for layout in self.layouts
            for part in parts_of(layout.spaces.action)
        ]

    def _arguments(self, workers: np.ndarray, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        arguments = list(actions)
        for policy, promised in self._promised.items():
            slots = self.free_slots[policy].take(len(workers) * promised.shape[1])
            promised[workers] = slots = slots.reshape(-1, promised.shape[1])
            arguments.append(slots)
        if (more := self.step_argument(workers)) is not None:
            arguments.append(more)
        if self.follows_test_plans:
            arguments.append(np.full(len(workers), self._passes, np.int32))
        return arguments

    def _open_stores(self) -> None:
        self.stores, self.free_slots = [], []
        # By policy, for those with large observations: each row's last record, and its free slot.
        self._latest: dict[int, np.ndarray] = {}
        self._promised: dict[int, np.ndarray] = {}
        sizes = self._settings.unroll_length, self._settings.batch_size
        for policy, layout in enumerate(self.layouts):
            shape = self.num_workers, layout.rows
            capacity = capacity_for(layout.total_rows or math.prod(shape), *sizes)
            self.stores.append(ObservationStore(layout.stored_parts(), capacity))
            self.free_slots.append(FreeSlots(math.prod(shape), capacity))
            if self.stores[policy].parts:
                self._latest[policy] = np.zeros((*shape, self._packings[policy].size), np.uint8)
                self._promised[policy] = np.zeros(shape, np.int32)
                self.free_slots[policy].holders.append(functools.partial(self._held_slots, policy))

    def _held_slots(self, policy: int) -> list[np.ndarray]:
        """Returns the slots that workers may still use."""
        latest = Packed(self._latest[policy], (None,) * len(self._packings[policy].apart))
        observation = self._packings[policy].views(latest).step.observation
        return [self._promised[policy], *self.stores[policy].slots_in(observation)]

    def _read_events(self, worker: int, events: dict[str, list]) -> None:
        for notice in events.get("notices", ()):
            logger.info("%s", notice)
        self._warn(events)
        for number, method, cause in events.get("failed_calls", ()):
            # The checkpoint keeps a failed call too, and it must not end every resume.
            if number >= self._inherited_calls:
                raise RunError(f"A callback's call of {method} failed in an environment. {cause}")
            self._log.warn(f"call {method}", f"A stored call of {method} is left out. {cause}")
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
                f"{self._settings.level_name} gave an action mask in mid-run, but none when it "
                "was first tried, so the agent has no place for one. Give one from reset on, "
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
        self._count_death(worker, name, rows, str(self._exchange.error(worker)))
        self._exchange.replace(worker, self._new_worker(worker))
        self._last_events[worker] = b""
        if self._scratch and old_pid:
            self._scratch.clear(old_pid)
        self._start_again(worker)

    def _start_again(self, worker: int) -> None:
        self.begin([worker])

    def _count_death(self, worker: int, name: str, rows: Sequence[int], cause: str) -> None:
        if not self._host.reports_ends_apart:
            for row, *_ in json.loads(self._last_events[worker] or "{}").get("episodes", ()):
                self._in_progress[row] = ()
        for plan in self._plans[worker]:
            if group := self._in_progress.pop(plan.row, None):
                self.lost_episodes[tuple(group)] += 1
        self._count_fault(name, rows, cause.partition("\n")[0], cause)

    def _count_fault(self, name: str, rows: Sequence[int], summary: str, cause: str) -> None:
        if not any(self._episodes_done):  # Later, a new environment may well fit again.
            refuse_at_a_limit(cause)
        self._log.fault(name, summary, cause)
        for row in rows:
            self._causes.setdefault(row, []).append(summary)
        causes = min((self._causes[row] for row in rows), key=len, default=[])
        if len(causes) >= MAX_FAULTS_IN_A_ROW:
            raise RunError(
                f"{name} failed {len(causes)} times without finishing an episode. "
                f"The first cause: {causes[0]}"
            )
        self.restarts += 1
        self._warn_of_difference()

    def _warn_of_difference(self) -> None:
        if self._settings.deterministic and not self._seeds.is_test:
            text = "After this restart, the run is no longer repeatable bit for bit."
            self._log.warn("deterministic", text)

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
            stores=self.stores,
            calls=self.calls,
            worker=worker,
            plans=plans,
            episodes_done=[self._episodes_done[plan.row] for plan in plans],
            seeds=self._seeds._replace(worker_restarts=self.restarts),
            settings=self._settings.host,
            core=self._core_for(worker),
            scratch=self._scratch.folder if self._scratch else None,
            level_ids=None if level_ids is None else level_ids[0].tolist(),
        )
        process = self._new_process(assignment)
        for memory in *(store.memory for store in self.stores), self.calls.memory:
            process.inherit(memory.descriptor)
        return process

    def _new_process(self, assignment: Assignment) -> PyProcess:
        return PyProcess(self._host, assignment)
