"""One client's commands, as the steps of its row.

request                          step
update with the reward None      first, not valid: what went before was truncated
update with a reward             valid
update with terminal             valid and terminated; a closing step
update after a refused one       not valid, since something happened in between
update at `max_episode_steps`    valid and truncated; then the same state again, as a first step
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from impala.environments.remote.metrics import read_metrics
from impala.environments.remote.server import Connection, Message
from impala.environments.remote.values import BadRequest, describe, read_flag, read_number
from impala.environments.sheet import RowStatus

if TYPE_CHECKING:
    from impala.environments.remote.host import RemoteHost

_IDLE, _CONTINUES, _STARTS, _RESTS = map(int, RowStatus)


class Showing(NamedTuple):
    """What one place of the sheet is to show."""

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
    def __init__(self, host: "RemoteHost", connection: Connection, row: int) -> None:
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
            self._host.show(Showing(self._row, _RESTS))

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
            self._host.report_playing(self._row, level=0)
        status, self._status = _IDLE if self._exploits else self._status, _CONTINUES
        self._has_untrained_steps = not self._exploits
        valid, send = follows and not first, self._send_nothing if terminal else self._send
        is_cut = self._length == self._host.max_episode_steps and not terminal
        step = Showing(self._row, status, reward, first, terminal, is_cut, valid, state, send)
        self._host.show(step._replace(on_action=None) if is_cut else step)
        if terminal or is_cut:
            self._end_episode()
        if is_cut:  # The protocol cannot make a client reset, so its next steps are a new episode.
            self._begin_episode()
            self._host.show(Showing(self._row, status, first=True, state=state, on_action=send))
        return None

    def _begin_episode(self) -> None:
        self._is_playing, self._is_whole, self._return, self._length = True, True, 0.0, 0

    def _is_counted(self) -> bool:
        return self._host.is_test or not self._exploits

    def _end_episode(self) -> None:
        if not self._is_whole:  # Its return lacks a reward.
            self._host.report_lost(self._row)
        elif self._is_playing and self._length and self._is_counted():
            episode = {"row": self._row, "level": 0, "info": {}, "length": self._length}
            self._host.report("episodes", episode | {"episode_return": self._return})
        self._host.report_playing(self._row, None)
        self._is_playing = False

    def _send(self, action: Any) -> None:
        self._connection.send_action(self._host.as_lists(action) if self._wants_lists else action)

    def _send_nothing(self, _: Any) -> None:
        self._connection.send_action(None)
