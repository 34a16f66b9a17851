"""The worker of a server. Each step answers the clients that it last showed, and shows the next."""

import collections
import contextlib
import heapq
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import tree

from impala.environments.base import Recipe
from impala.environments.games.seating import LIVE, NOBODY
from impala.environments.host import Assignment, Host
from impala.environments.remote.server import Connection, Server
from impala.environments.remote.session import Session, Showing
from impala.environments.remote.values import BadRequest, StateReader
from impala.environments.sheet import RowStatus

STALL_SECONDS = 2.0  # After so long without a step, a client's transitions are trained on.
_WAIT_SECONDS = 0.1  # For a request. Returning without one shows that nothing hangs.
_CHORE_SECONDS = 0.25
_WARNING_SECONDS = 5.0  # Between two, so that a client cannot flood the log.


class RemoteHost(Host):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        (layout,), (self._sheet,) = assignment.layouts, self._sheets
        self.is_test = assignment.seeds.is_test
        self.max_episode_steps = assignment.max_episode_steps
        settings = dict(assignment.recipes[0].kwargs)
        if isinstance(declared := settings.pop("declared"), Recipe):
            with contextlib.closing(declared.build(seed=0)) as environment:
                declared = environment.observation_space
        self._checkers[0].declare(slice(None), declared)
        self.read_state = StateReader(declared, assignment.action_mask_key, layout.spaces.action)
        self.metric_names: set[str] = set()
        self._observations = tree.flatten(self._sheet.step.observation)
        self._last_actions = [
            np.zeros((layout.pool, *part.shape[1:]), part.dtype)
            for part in self._sheet.last_actions
        ]
        self._free_rows = list(range(layout.pool))  # A heap, so that few rows' memory is touched.
        self._sessions: dict[int, Session] = {}
        self._waiting: collections.deque[Showing] = collections.deque()
        self._answering: list[Showing] = []
        self._chores_done = self._warned = -_WARNING_SECONDS
        self._server = Server(**settings, admit=self._admit, refused=self._warn)
        self.report("notices", f"Waiting for clients on {self._server.address}.")

    def close(self) -> None:
        self._server.close()

    def show(self, showing: Showing) -> None:
        self._waiting.append(showing)
        self._server.wake()

    def release(self, row: int) -> None:
        del self._sessions[row]
        heapq.heappush(self._free_rows, row)
        self.report("clients", len(self._sessions))

    @staticmethod
    def as_lists(action: Any) -> Any:
        return tree.map_structure(lambda part: np.asarray(part).tolist(), action)

    def _advance(self, actions: Sequence[np.ndarray]) -> None:
        self._answer(actions)
        if (now := time.monotonic()) - self._chores_done >= _CHORE_SECONDS:
            # While the trainer was busy, clients had no chance to speak.
            self._server.drop_silent(passed := min(now - self._chores_done, 2 * _CHORE_SECONDS))
            self._chores_done = now
            for session in self._sessions.values():
                session.idle_seconds += passed
                if session.idle_seconds >= STALL_SECONDS:
                    session.rest()
        self._server.poll(0 if self._waiting else _WAIT_SECONDS)
        self._fill_sheet()

    def _answer(self, actions: Sequence[np.ndarray]) -> None:
        count = len(self._answering)
        places = np.flatnonzero(self._sheet.player[:count])
        for stored, values in zip(self._last_actions, actions, strict=True):
            stored[self._sheet.row[places]] = values[places]
        # A choice goes out as a plain integer.
        parts = [part[:count].tolist() if part.ndim == 1 else part[:count] for part in actions]
        for showing, action in zip(self._answering, self._sheet.by_row(parts), strict=True):
            if showing.on_action:
                showing.on_action(action)

    def _fill_sheet(self) -> None:
        sheet, waiting, taken = self._sheet, self._waiting, dict[int, Showing]()
        while waiting and len(taken) < len(sheet.status) and waiting[0].row not in taken:
            showing = waiting.popleft()
            for index, stored in enumerate(self._observations):
                blank = "" if stored.dtype.kind == "O" else 0
                stored[len(taken)] = showing.state[index] if showing.state else blank
            taken[showing.row] = showing
        self._answering = list(taken.values())
        sheet.status[:], sheet.player[:] = RowStatus.IDLE, NOBODY
        if count := len(taken):
            step = sheet.step
            flags = step.first, step.terminated, step.truncated, step.valid
            targets = sheet.row, sheet.status, step.reward, *flags
            for stored, column in zip(targets, zip(*self._answering, strict=True), strict=False):
                stored[:count] = column
            sheet.player[:count] = np.where(sheet.status[:count] == RowStatus.RESTS, NOBODY, LIVE)
            for shown, stored in zip(sheet.last_actions, self._last_actions, strict=True):
                shown[:count] = stored[sheet.row[:count]]
            # Faults were refused on arrival, which leaves the warning of values beyond bounds.
            self._checkers[0].check_observations(step.terminated | (sheet.player == NOBODY))

    def _admit(self, connection: Connection) -> Session:
        if not self._free_rows:
            raise BadRequest(
                f"The server has its limit of {len(self._sessions)} clients. Raise --num_actors."
            )
        row = heapq.heappop(self._free_rows)
        self._sessions[row] = Session(self, connection, row)
        self.report("clients", len(self._sessions))
        return self._sessions[row]

    def _warn(self, client: str, reason: str) -> None:
        if (now := time.monotonic()) - self._warned >= _WARNING_SECONDS:
            self._warned = now
            self.report("notices", f"Refused {client}: {reason}")
