"""The trainer's handle on its environments: worker processes, their reports and their faults."""

import collections
import contextlib
import json
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from impala.config import Config
from impala.environments import global_random
from impala.environments.base import Family
from impala.environments.families import Levels
from impala.environments.games.host import GameHost
from impala.environments.games.seating import Seating
from impala.environments.host import Assignment, Host, LostEpisode
from impala.environments.limits import explaining_limits, refuse_at_a_limit
from impala.environments.plan import LevelBalancer, RowPlan, Seeds, split_among_workers
from impala.environments.pool_log import log_for
from impala.environments.remote.declared import with_declared_space
from impala.environments.remote.host import RemoteHost
from impala.environments.remote.metrics import Metric
from impala.environments.scratch import Scratch
from impala.environments.serial_host import SerialHost
from impala.environments.sheet import Layout
from impala.environments.spaces import Spaces
from impala.environments.vector_host import VectorHost
from impala.errors import RunError
from impala.py_process import PyProcess, PyProcessGroup, Status
from impala.py_process.watchdog import Watchdog, unfinished_note
from impala.spaces import parts_of

logger = logging.getLogger("impala")

# A row that fails this often without finishing an episode in between will not get better.
MAX_FAULTS_IN_A_ROW = 4
_CLOSE_SECONDS = 3.0
_MOST_PLACES, _PLACES_BYTES = 128, 2**21
_FAILED = Status.FAILED.value


class Episode(NamedTuple):
    row: int
    level: int
    episode_return: float  # Raw, over the whole game.
    length: int  # Agent steps.
    info: dict[str, float]
    # Of a game of several players, whose return is the mean over the learner's seats:
    seats: Mapping[str, tuple[float, int]] = {}  # Each one's return and length.
    opponent: str = ""
    draw: int | None = None  # Against the archive, the league's count of draws.
    outcome: str | None = None  # Against another player: win, tie or loss.


def layouts_for(
    spaces: Mapping[str, Spaces], family: Family, seating: Seating | None, environments: int
) -> list[Layout]:
    if family.is_remote:
        (own,) = spaces.values()
        # Each round copies every place, in use or not.
        places = min(_MOST_PLACES, _PLACES_BYTES // Layout(own, 1).bytes_in_a_row() + 1)
        return [Layout(own, min(places, environments), pool=environments)]
    return [
        Layout(own, environments, seating.rows_in_a_game(policy) if seating else 0)
        for policy, own in enumerate(spaces.values())
    ]


class EnvironmentPool:
    """Each process in `group` shows the rows of `layouts`, which has an entry for each policy.

    Actors step it with `group.send("step", ...)` and `group.receive("step", ...)`, and pass what
    they receive to `review`. Entering starts the workers without waiting for them.

    Attributes:
        order: If a teacher or a league directs the run, what workers are to be told with each step.
        balancer: In a list of levels with no teacher. Workers are then told `next_levels`.
        oldest_orders: By worker, the oldest draw of the league that it may still be playing.
        metrics, clients: What remote simulators have sent, and how many are connected.
        lost_episodes: Those that a fault, a dead worker or a client's leaving has cut off.
    """

    def __init__(
        self,
        levels: Levels,
        spaces: Mapping[str, Spaces],
        plans: list[RowPlan],
        seeds: Seeds,
        num_workers: int,
        config: Config,
        vectorized: bool = False,
        seating: Seating | None = None,
        order: int | None = None,
        level_steps: Sequence[int] = (),
    ) -> None:
        self.levels = levels
        self.spaces = spaces
        self.seating = seating
        self.order = order
        self.episodes: collections.deque[Episode] = collections.deque()
        self.metrics: collections.deque[Metric] = collections.deque()
        self.lost_episodes: collections.Counter[LostEpisode] = collections.Counter()
        self.clients = 0
        self.restarts = 0
        self._config = config
        self._seeds = seeds
        self._recipes = levels.recipes
        vectorized = vectorized and config.max_episode_steps is None
        self._host: type[Host] = GameHost if seating else VectorHost if vectorized else SerialHost
        if levels.family.is_remote:
            self._host, num_workers = RemoteHost, 1
            self._recipes = [with_declared_space(levels.recipes[0], config)]
        self._plans = split_among_workers(plans, num_workers)
        self.layouts = layouts_for(spaces, levels.family, seating, len(self._plans[0]))
        self.balancer = None
        if len(levels.names) > 1 and order is None and not seeds.is_test:
            first_levels = [plan.levels[0] for plan in plans]
            self.balancer = LevelBalancer(first_levels, level_steps or [0] * len(levels.names))
        self.oldest_orders = [0] * len(self._plans)
        self._episodes_done = [0] * len(plans)
        self._causes: dict[int, list[str]] = {}
        self._playing: dict[int, Any] = {}  # By row: the fields of a `LostEpisode`, or None.
        self._last_events = [b""] * len(self._plans)
        self._exits = contextlib.ExitStack()

    def __enter__(self) -> "EnvironmentPool":
        debug = self._config.debug
        with contextlib.ExitStack() as exits:
            exits.enter_context(explaining_limits(workers=0 if debug else len(self._plans)))
            self._log = exits.enter_context(log_for(self._config.logdir, self._config.info_keys))
            if debug:  # Or each evaluation would send training's generators back to one state.
                exits.enter_context(global_random.restored())
            self._scratch = None if debug else exits.enter_context(contextlib.closing(Scratch()))
            self._workers = list(map(self._new_worker, range(len(self._plans))))
            self.group = PyProcessGroup(self._workers)
            exits.callback(self.group.close, _CLOSE_SECONDS)
            self.group.start(wait=False, in_process=debug)
            exits.enter_context(Watchdog(self._workers.copy, self._config.step_timeout))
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
        orders = [] if self.order is None else [np.full(len(workers), self.order, np.int32)]
        orders += [self.next_levels(np.array(workers))] if self.balancer else []
        self.group.send("step", workers, *actions, *orders)

    def next_levels(self, workers: np.ndarray) -> np.ndarray:
        """Returns [workers, rows] int32: the level of each row's next episode."""
        assert self.balancer is not None
        rows = workers[:, None] * self.layouts[0].rows + np.arange(self.layouts[0].rows)
        return self.balancer.next_levels.take(rows, mode="clip")

    def review(self, workers: np.ndarray, status: np.ndarray, events: np.ndarray) -> None:
        """Collects finished episodes, and replaces dead workers."""
        for worker, outcome, text in zip(workers.tolist(), status.tolist(), events, strict=True):
            if self.balancer and outcome == Status.OK:
                size = self.layouts[0].rows
                self.balancer.count_step(slice(worker * size, (worker + 1) * size))
            if text:
                self._read_events(worker, json.loads(text))
            elif outcome == _FAILED:
                self._replace(worker)
            self._last_events[worker] = text

    def scalars(self) -> dict[str, float]:
        return {"clients": self.clients} if self.levels.family.is_remote else {}

    def _read_events(self, worker: int, events: dict[str, list]) -> None:
        for notice in events.get("notices", ()):
            logger.info("%s", notice)
        self._warn(events)
        self._playing.update(events.get("playing", ()))
        for fields in events.get("lost", ()):
            self.lost_episodes[LostEpisode(*fields)] += 1
        self.metrics.extend(events.get("metrics", ()))
        self.clients = events.get("clients", [self.clients])[-1]
        for order in events.get("oldest_order", ()):
            self.oldest_orders[worker] = order
        for fields in events.get("episodes", ()):
            episode = Episode(**fields)
            self.episodes.append(episode)
            self._episodes_done[episode.row] += 1
            self._causes.pop(episode.row, None)
            if self.balancer:
                self.balancer.end_episode(episode.row, episode.level, episode.length)
        for fault in events.get("faults", ()):
            name = f"Environment {fault['row']} ({self.levels.names[fault['level']]})"
            self._count_fault(name, [fault["row"]], fault["summary"], fault["cause"])

    def _warn(self, events: dict[str, list]) -> None:
        self._log.follow_info_keys(events)
        for topic in "beyond_bounds", "maskless_actions":
            for text in events.get(topic, ()):
                self._log.warn(topic, text)
        if "unused_masks" not in events:
            return
        if not (self._seeds.resumes or self._seeds.is_test):
            raise RunError(
                f"{self._config.level_name} gave an action mask in mid-run, but none at its reset "
                "or first step, so the agent has no place for one. Give one from reset on, "
                "and start again in a new --logdir."
            )
        self._log.warn(
            "unused_masks",
            f"{self._config.level_name} gives action masks, but this agent was trained without "
            "them, so they are ignored. To use them, train in a new --logdir.",
        )

    def _replace(self, worker: int) -> None:
        plans = self._plans[worker]
        ids = {plan.level(self._episodes_done[plan.row]) for plan in plans}
        levels = ", ".join(name for level, name in enumerate(self.levels.names) if level in ids)
        if (
            self.seating or self.balancer or self.order is not None
        ):  # Then the plans do not name levels.
            levels = self._config.level_name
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
            for episode in json.loads(self._last_events[worker] or "{}").get("episodes", ()):
                self._playing[episode["row"]] = None
        for plan in self._plans[worker]:
            if fields := self._playing.pop(plan.row, None):
                self.lost_episodes[LostEpisode(*fields)] += 1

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
        if self._config.deterministic and self.restarts == 1:
            logger.warning("After this restart, the run is no longer repeatable bit for bit.")

    def _core_for(self, worker: int) -> int | None:
        cores = sorted(os.sched_getaffinity(0))
        # Only if every core gets as many, or runs that share a machine would crowd the first ones.
        is_even = len(self._plans) % len(cores) == 0
        pins = self.levels.family.shares_a_core and is_even and not self._config.debug
        return cores[worker % len(cores)] if pins else None

    def _new_worker(self, worker: int) -> PyProcess:
        plans = self._plans[worker]
        assignment = Assignment(
            recipes=self._recipes,
            layouts=self.layouts,
            plans=plans,
            episodes_done=[self._episodes_done[plan.row] for plan in plans],
            seeds=self._seeds._replace(worker_restarts=self.restarts),
            info_keys=self._config.info_keys,
            raise_faults=self._config.debug,
            core=self._core_for(worker),
            scratch=self._scratch.folder if self._scratch else None,
            seating=self.seating,
            order=self.next_levels(np.array([worker]))[0].tolist() if self.balancer else self.order,
            max_episode_steps=self._config.max_episode_steps,
            action_mask_key=self._config.action_mask_key,
        )
        return PyProcess(self._host, assignment)
