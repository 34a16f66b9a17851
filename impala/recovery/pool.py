"""The trainer's part: a pool that sends a new worker the very step that the old one failed in."""

import collections
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from impala.environments.families import Levels
from impala.py_process import PyProcess
from impala.recovery.host import TRIES, RecordingArguments, RecordingHost
from impala.recovery.journal import Journal
from impala.specs.trajectory import Episode
from impala.storage.files import under
from impala.workers.hosts import Assignment
from impala.workers.plan import LevelBalancer, RowPlan, Seeds
from impala.workers.pool import EnvironmentPool, PoolSettings, Round
from impala.workers.step_buffer import RowLayout

Arrays = Mapping[str, np.ndarray]


class RecordingPool(EnvironmentPool):
    """Has one player in each environment. In a test or a deterministic run, faults drop nothing.

    Args:
        stored: The `state` of an earlier start, to go on from if its workers were as many.

    Attributes:
        stored: That, or nothing if it does not fit.
        episode_seeds: Those of the start in which the present sequence of episodes began.
    """

    def __init__(
        self,
        levels: Levels,
        layouts: Sequence[RowLayout],
        plans: Sequence[Sequence[RowPlan]],
        seeds: Seeds,
        settings: PoolSettings,
        level_id: int | None,
        balancer: LevelBalancer | None,
        stored: Arrays,
    ) -> None:
        super().__init__(RecordingHost, levels, layouts, plans, seeds, settings, level_id, balancer)
        self._journal = Journal(layouts[0], len(plans))
        self._is_exact = settings.deterministic or seeds.is_test
        self._failures: collections.Counter[tuple[int, int]] = collections.Counter()  # By step.
        self.stored = stored if stored and self._journal.fits(under("journal/", stored)) else {}
        self._facts: dict[str, Any] = json.loads(str(self.stored.get("pool", "{}")))
        self.episode_seeds = seeds
        if self.stored and self._is_exact:
            self.episode_seeds = seeds._replace(resumes=self._facts["resumes"])

    def state(self) -> dict[str, np.ndarray]:
        """No actor may be in a round. The workers' steps in flight will be sent again."""
        facts = {
            "resumes": self.episode_seeds.resumes,
            "in_flight": self._exchange.in_flight(),
            "level_id": self.level_id,
            "calls": self.calls.count,
            "episodes": [episode.values() for episode in self.episodes],
        }
        state = {f"journal/{name}": array for name, array in self._journal.state().items()}
        state |= {f"arguments/{i}": x.copy() for i, x in enumerate(self._exchange.arguments)}
        state |= {name: array.copy() for name, array in self._arrays().items()}
        state["slots"] = slots = self.free_slots[0].held()
        state |= {f"store/{i}": x[slots] for i, x in enumerate(self.stores[0].memory.arrays)}
        return state | {"pool": np.array(json.dumps(facts))}

    def restore_level(self) -> None:
        """A teacher may have moved on from the level that the workers were being told."""
        self.level_id = self._facts["level_id"]

    def inherit_calls(self, calls: Sequence[str]) -> None:
        super().inherit_calls(calls[: self._facts.get("calls") if self._is_exact else None])
        self._inherited_calls = len(calls)

    def begin(self, workers: Sequence[int]) -> None:
        if not self.stored:
            return super().begin(workers)
        order = np.array(self._facts["in_flight"])
        arguments = under("arguments/", self.stored).values()
        self._exchange.send(order, [array[order] for array in arguments])

    def receive(self, size: int, timeout: float, in_order: bool = False) -> Round:
        steps = super().receive(size, timeout, in_order)
        self._journal.received[steps.workers] += 1
        return steps

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {"released_calls": self.calls.memory.arrays[0]}
        if self.stores[0].parts:
            arrays |= {"latest": self._latest[0], "promised": self._promised[0]}
        return arrays | (vars(self._balancer) if self._balancer else {})

    def _open_stores(self) -> None:
        super()._open_stores()
        if stored := self.stored:
            self._journal.restore(under("journal/", stored))
            for name, array in self._arrays().items():
                array[...] = stored[name]
            for index, frames in enumerate(self.stores[0].memory.arrays):
                frames[stored["slots"]] = stored[f"store/{index}"]
            self.episodes.extend(Episode(*values) for values in self._facts["episodes"])

    def _new_process(self, assignment: Assignment) -> PyProcess:
        recording = RecordingArguments(self._journal, self.episode_seeds, self._is_exact)
        process = PyProcess(RecordingHost, assignment, recording)
        process.inherit(self._journal.memory.descriptor)
        return process

    def _read_events(self, worker: int, events: dict[str, list]) -> None:
        super()._read_events(worker, events)
        for row in events.get("rebuilt", ()):
            self._causes.pop(row, None)
        for level, reason in events.get("not_rebuilt", ()):
            name = self.levels.names[level]
            text = f"{name} {reason}. So a fault or a resume costs it the episodes in progress."
            self._log.warn(f"{name} {reason}", text)
        if "lost" in events or "dropped" in events:
            super()._warn_of_difference()

    def _warn_of_difference(self) -> None:
        """A restart makes none, unless the new worker reports an episode lost."""

    def _count_death(self, worker: int, name: str, rows: Sequence[int], cause: str) -> None:
        self._failures[step := (worker, int(self._journal.received[worker]))] += 1
        tries, episodes = self._failures[step], self._journal.last(worker)[0]
        if not self._is_exact or tries >= TRIES:
            is_blamed = self._is_exact and tries == TRIES
            dropped = np.array(rows) % len(episodes) if is_blamed else slice(None)
            episodes["is_recorded"][dropped] = False
            episodes["number"][dropped] += 1  # The next seed may be what ended the worker.
        is_counted = not (self._is_exact and 1 < tries <= TRIES)
        self._count_fault(name, rows if is_counted else (), cause.partition("\n")[0], cause)

    def _start_again(self, worker: int) -> None:
        self._exchange.send(np.array([worker]), [x[[worker]] for x in self._exchange.arguments])
