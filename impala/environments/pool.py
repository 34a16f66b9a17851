"""The trainer's handle on its environments: worker processes, their reports and their faults."""

import collections
import contextlib
import json
import logging
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from impala.config import Config
from impala.environments.base import Family
from impala.environments.families import Levels
from impala.environments.games.host import GameHost
from impala.environments.games.seating import Seating
from impala.environments.host import Assignment, Host
from impala.environments.plan import RowPlan, Seeds, split_among_workers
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
        oldest_orders: By worker, the oldest draw of the league that it may still be playing.
        metrics, clients: What remote simulators have sent, and how many are connected.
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
    ) -> None:
        self.levels = levels
        self.spaces = spaces
        self.seating = seating
        self.order = order
        self.episodes: collections.deque[Episode] = collections.deque()
        self.metrics: collections.deque[Metric] = collections.deque()
        self.clients = 0
        self.restarts = 0
        self._config = config
        self._seeds = seeds
        self._host: type[Host] = GameHost if seating else VectorHost if vectorized else SerialHost
        if levels.family.is_remote:
            self._host, num_workers = RemoteHost, 1
        self._plans = split_among_workers(plans, num_workers)
        self.layouts = layouts_for(spaces, levels.family, seating, len(self._plans[0]))
        self.oldest_orders = [0] * len(self._plans)
        self._episodes_done = [0] * len(plans)
        self._causes: dict[int, list[str]] = {}
        self._exits = contextlib.ExitStack()

    def __enter__(self) -> "EnvironmentPool":
        debug = self._config.debug
        with contextlib.ExitStack() as exits:
            self._scratch = None if debug else exits.enter_context(contextlib.closing(Scratch()))
            self._workers = list(map(self._new_worker, range(len(self._plans))))
            self.group = PyProcessGroup(self._workers)
            exits.callback(self.group.close, _CLOSE_SECONDS)
            self.group.start(wait=False, in_process=debug)
            exits.enter_context(Watchdog(self._workers.copy, self._config.step_timeout))
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def begin(self, workers: Sequence[int]) -> None:
        """Sends new workers their first call, which resets whatever the actions."""
        actions = [
            np.zeros((len(workers), layout.rows, *part.space.shape), part.space.dtype)
            for layout in self.layouts
            for part in parts_of(layout.spaces.action)
        ]
        orders = [] if self.order is None else [np.full(len(workers), self.order, np.int32)]
        self.group.send("step", workers, *actions, *orders)

    def review(self, workers: np.ndarray, status: np.ndarray, events: np.ndarray) -> None:
        """Collects finished episodes, and replaces dead workers."""
        for worker, outcome, text in zip(workers.tolist(), status.tolist(), events, strict=True):
            if text:
                self._read_events(worker, json.loads(text))
            elif outcome == _FAILED:
                self._replace(worker)

    def scalars(self) -> dict[str, float]:
        return {"clients": self.clients} if self.levels.family.is_remote else {}

    def _read_events(self, worker: int, events: dict[str, list]) -> None:
        for notice in events.get("notices", ()):
            logger.info("%s", notice)
        self.metrics.extend(events.get("metrics", ()))
        self.clients = events.get("clients", [self.clients])[-1]
        for order in events.get("oldest_order", ()):
            self.oldest_orders[worker] = order
        for fields in events.get("episodes", ()):
            episode = Episode(**fields)
            self.episodes.append(episode)
            self._episodes_done[episode.row] += 1
            self._causes.pop(episode.row, None)
        for fault in events.get("faults", ()):
            name = f"Environment {fault['row']} ({self.levels.names[fault['level']]})"
            self._count_fault(name, [fault["row"]], fault["cause"])

    def _replace(self, worker: int) -> None:
        plans = self._plans[worker]
        ids = {plan.level(self._episodes_done[plan.row]) for plan in plans}
        levels = ", ".join(name for level, name in enumerate(self.levels.names) if level in ids)
        if self.seating or self.order is not None:  # Then the plans do not name levels.
            levels = self._config.level_name
        rows = [plan.row for plan in plans]
        name = f"Worker {worker} ({levels})"
        old_pid, index = self._workers[worker].pid, unfinished_note(self._workers[worker])
        if index >= 0:
            # It alone takes the blame, or its neighbours' episodes would keep clearing it.
            rows = [rows[index]]
            name += f", while in environment {rows[0]},"
        self._count_fault(name, rows, str(self.group.error(worker)))
        self._workers[worker] = self._new_worker(worker)
        self.group.replace(worker, self._workers[worker])
        if self._scratch and old_pid:
            self._scratch.clear(old_pid)
        self.begin([worker])

    def _count_fault(self, name: str, rows: Sequence[int], cause: str) -> None:
        for row in rows:
            self._causes.setdefault(row, []).append(cause.rstrip())
        causes = min((self._causes[row] for row in rows), key=len)
        if len(causes) >= MAX_FAULTS_IN_A_ROW:
            raise RunError(
                f"{name} failed {len(causes)} times without finishing an episode. "
                f"The first cause:\n{causes[0]}"
            )
        self.restarts += 1
        logger.warning("%s failed and is being replaced:\n%s", name, cause.rstrip())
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
            recipes=self.levels.recipes,
            layouts=self.layouts,
            plans=plans,
            episodes_done=[self._episodes_done[plan.row] for plan in plans],
            seeds=self._seeds._replace(worker_restarts=self.restarts),
            info_keys=self._config.info_keys,
            raise_faults=self._config.debug,
            core=self._core_for(worker),
            scratch=self._scratch.folder if self._scratch else None,
            seating=self.seating,
            order=self.order,
        )
        return PyProcess(self._host, assignment)
