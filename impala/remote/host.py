"""The worker that serves remote clients, and how their requests become steps.

request                          step
update with the reward None      first, not valid: what went before was truncated
update with a reward             valid
update with terminal             valid and terminated; a closing step
update after a refused one       not valid, since something happened in between
update at `max_episode_steps`    valid and truncated; then the same state again, as a first step
"""

import collections
import contextlib
import heapq
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from impala.environments.base import EnvMaker
from impala.py_process import PyProcess
from impala.remote.requests import (
    BadRequest,
    Metric,
    StateReader,
    describe,
    read_flag,
    read_metrics,
    read_number,
)
from impala.remote.server import ClientConnection, Message, Server
from impala.workers.hosts import Assignment, Host
from impala.workers.pool import EnvironmentPool
from impala.workers.step_buffer import LIVE, NOBODY, RowStatus

_IDLE, _CONTINUES, _STARTS, _RESTS = map(int, RowStatus)
STALL_SECONDS = 2.0  # After so long without a step, a client's transitions are trained on.
_WAIT_SECONDS = 0.1  # For a request. Returning without one shows that nothing hangs.
_CHORE_SECONDS = 0.25
_WARNING_SECONDS = 5.0  # Between two, so that a client cannot flood the log.


class QueuedStep(NamedTuple):
    """A client's step, waiting for a row of the buffer."""

    row: int
    status: int
    reward: float = 0.0
    first: bool = False
    terminated: bool = False
    truncated: bool = False
    valid: bool = False
    state: list[Any] | None = None
    on_action: Callable[[Any], None] | None = None


class Session:
    """One client: turns its requests into steps, and keeps the totals of its episode."""

    def __init__(self, host: "RemoteHost", connection: ClientConnection, row: int) -> None:
        self._connection = connection
        self.idle_seconds = 0.0  # Since its last step; other requests do not count.
        self._host, self._row = host, row
        self._exploits = self._wants_lists = False
        self._status = _STARTS
        self._is_playing = self._missed_a_step = self._has_untrained_steps = False
        self._return, self._length = 0.0, 0
        self._is_whole = True  # No update of this episode has been refused.
        self._metric_names: set[str] = set()

    def answer(self, request: Message) -> Message | None:
        command = request.get("command")
        match command if isinstance(command, str) else None:
            case "update":
                return self._update(request)
            case "init":
                exploits = read_flag("exploit", request.get("exploit"))
                self._wants_lists = read_flag("lists", request.get("lists"))
                self._end_episode()
                self.rest()
                self._exploits, self._status = exploits, _STARTS
                return {"response": "ready"}
            case "reset":
                self._end_episode()
            case "update_metrics":
                for metric in read_metrics(request, self._metric_names, self._host.metric_names):
                    self._host.report("metrics", metric)
            case _:
                raise BadRequest("unknown command")
        return {"response": "done"}

    def rest(self) -> None:
        """Has the transitions so far trained on, without waiting for their unroll to end."""
        if self._has_untrained_steps:
            self._has_untrained_steps = False
            self._host.enqueue(QueuedStep(self._row, _RESTS))

    def leave(self) -> None:
        self.rest()
        self._host.report_lost(self._row)
        self._host.release(self._row)

    def _update(self, request: Message) -> Message | None:
        follows = self._is_playing and not self._missed_a_step
        was_whole = self._is_whole
        self._missed_a_step, self._is_whole = True, False  # Unless this update proves good.
        try:
            reward, state, terminal = request["reward"], request["state"], request["terminal"]
        except KeyError as error:
            raise BadRequest(f"update needs {describe(error.args[0])} among its keys.") from None
        terminal = read_flag("terminal", terminal)
        if reward is None and not terminal:
            self._is_whole = was_whole
            self._end_episode()
        reward = 0.0 if reward is None else read_number("reward", reward)
        state = None if terminal else self._host.read_state(state)
        self._missed_a_step, self._is_whole, self.idle_seconds = False, was_whole, 0.0
        if first := not self._is_playing:
            if terminal:
                return {"response": "action", "data": None}
            self._begin_episode()
            reward = 0.0
        else:
            self._return += reward
            self._length += 1
        if self._is_counted():
            self._host.report_playing(self._row, 0)
        status, self._status = _IDLE if self._exploits else self._status, _CONTINUES
        self._has_untrained_steps = not self._exploits
        valid, send = follows and not first, self._send_nothing if terminal else self._send
        is_cut = self._length == self._host.max_episode_steps and not terminal
        step = QueuedStep(self._row, status, reward, first, terminal, is_cut, valid, state, send)
        self._host.enqueue(step._replace(on_action=None) if is_cut else step)
        if terminal or is_cut:
            self._end_episode()
        if is_cut:  # The protocol cannot make a client reset, so its next steps are a new episode.
            self._begin_episode()
            self._host.enqueue(
                QueuedStep(self._row, status, first=True, state=state, on_action=send)
            )
        return None

    def _begin_episode(self) -> None:
        self._is_playing, self._is_whole, self._return, self._length = True, True, 0.0, 0

    def _is_counted(self) -> bool:
        return self._host.is_test or not self._exploits

    def _end_episode(self) -> None:
        if not self._is_whole:  # Its return lacks a reward.
            self._host.report_lost(self._row)
        elif self._is_playing and self._length and self._is_counted():
            self._host.report("episodes", (self._row, 0, self._return, self._length, {}))
        self._host.report_playing(self._row)
        self._is_playing = False

    def _send(self, action: Any) -> None:
        self._connection.send_action(self._host.as_lists(action) if self._wants_lists else action)

    def _send_nothing(self, _: Any) -> None:
        self._connection.send_action(None)


class RemoteHost(Host):
    """Each step answers the clients whose steps it last gave, and gives those that wait.

    Args:
        server: The settings of `Server`.
        declared: The observation space with its bounds, or the maker of a level that has it.
    """

    def __init__(self, assignment: Assignment, server: Mapping[str, Any], declared: Any) -> None:
        super().__init__(assignment)
        (layout,), (self._buffer,) = assignment.layouts, self._buffers
        self.is_test = assignment.seeds.is_test
        self.max_episode_steps = self._settings.max_episode_steps
        if isinstance(declared, EnvMaker):
            with contextlib.closing(declared.build(seed=0)) as environment:
                declared = environment.observation_space
        self._checkers[0].declare(slice(None), declared)
        mask_key = self._settings.action_mask_key
        self.read_state = StateReader(declared, mask_key, layout.spaces.action)
        self.metric_names: set[str] = set()
        self._observations = tree.flatten(self._buffer.step.observation)
        self._last_actions = [
            np.zeros((layout.total_rows, *part.shape[1:]), part.dtype)
            for part in self._buffer.last_actions
        ]
        # A heap, so that few rows' memory is touched.
        self._free_rows = list(range(layout.total_rows))
        self._sessions: dict[int, Session] = {}
        self._waiting: collections.deque[QueuedStep] = collections.deque()
        self._answering: list[QueuedStep] = []
        self._chores_done = self._warned = -_WARNING_SECONDS
        self._server = Server(**server, admit=self._admit, refused=self._warn)
        self.report("notices", f"Waiting for clients on {self._server.address}.")

    def close(self) -> None:
        self._server.close()

    def enqueue(self, queued: QueuedStep) -> None:
        self._waiting.append(queued)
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
        self._fill_buffer()

    def _answer(self, actions: Sequence[np.ndarray]) -> None:
        count = len(self._answering)
        places = np.flatnonzero(self._buffer.player[:count])
        for stored, values in zip(self._last_actions, actions, strict=True):
            stored[self._buffer.row[places]] = values[places]
        # A choice goes out as a plain integer.
        parts = [part[:count].tolist() if part.ndim == 1 else part[:count] for part in actions]
        for queued, action in zip(self._answering, self._buffer.by_row(parts), strict=True):
            if queued.on_action:
                queued.on_action(action)

    def _fill_buffer(self) -> None:
        buffer, waiting, taken = self._buffer, self._waiting, dict[int, QueuedStep]()
        while waiting and len(taken) < len(buffer.status) and waiting[0].row not in taken:
            queued = waiting.popleft()
            for index, stored in enumerate(self._observations):
                blank = "" if stored.dtype.kind == "O" else 0
                stored[len(taken)] = queued.state[index] if queued.state else blank
            taken[queued.row] = queued
        self._answering = list(taken.values())
        buffer.status[:], buffer.player[:] = RowStatus.IDLE, NOBODY
        if count := len(taken):
            step = buffer.step
            flags = step.first, step.terminated, step.truncated, step.valid
            targets = buffer.row, buffer.status, step.reward, *flags
            for stored, column in zip(targets, zip(*self._answering, strict=True), strict=False):
                stored[:count] = column
            buffer.player[:count] = np.where(buffer.status[:count] == RowStatus.RESTS, NOBODY, LIVE)
            for shown, stored in zip(buffer.last_actions, self._last_actions, strict=True):
                shown[:count] = stored[buffer.row[:count]]
            # Faults were refused on arrival, which leaves the warning of values beyond bounds.
            self._checkers[0].check_observations(step.terminated | (buffer.player == NOBODY))

    def _admit(self, connection: ClientConnection) -> Session:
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


class RemotePool(EnvironmentPool):
    """A pool of one `RemoteHost`.

    Attributes:
        clients: How many are connected.
        metrics: What they have sent for TensorBoard, for the caller to take.
    """

    def __init__(self, server: Mapping[str, Any], declared: Any, *arguments: Any) -> None:
        super().__init__(RemoteHost, *arguments)
        self._server, self._declared = server, declared
        self.clients = 0
        self.metrics: collections.deque[Metric] = collections.deque()

    @property
    def active_environments(self) -> int:
        return self.clients

    def scalars(self) -> dict[str, float]:
        return {"clients": self.clients}

    def _read_events(self, worker: int, events: dict[str, list]) -> None:
        super()._read_events(worker, events)
        self.metrics.extend(events.get("metrics", ()))
        self.clients = events.get("clients", [self.clients])[-1]

    def _new_process(self, assignment: Assignment) -> PyProcess:
        return PyProcess(RemoteHost, assignment, self._server, self._declared)
