"""A client's connection to a server, and its loop over episodes, which outlasts a restart."""

import logging
import os
import random
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any

import impala.client.options as options
import impala.client.wire as wire
from impala.client.netstring import NetString

Address = str | tuple[str, int]

_PAUSE_SECONDS = 0.5, 6.0
_random = random.SystemRandom()  # The program's own `random` stays as it was seeded.

logger = logging.getLogger("impala.client")

_FIRST_ATTEMPTS, _LATER_ATTEMPTS = 6, 10


class AgentProxyException(Exception):
    """The connection failed, or the server refused a request."""


class Refusal(AgentProxyException):
    """The request itself is at fault, and the connection is still usable."""


def pause() -> None:
    """Waits for a random time, so that many clients do not come back at once."""
    time.sleep(_random.uniform(*_PAUSE_SECONDS))


def parse_address(address: Address) -> tuple[str, int]:
    try:
        host, port = address if isinstance(address, tuple) else address.split(":")
        if 0 <= int(port) < 2**16:
            return host, int(port)
    except (AttributeError, TypeError, ValueError):
        pass
    raise AgentProxyException("can't parse server address.")


class AgentProxy:
    """Each call sends one request and returns its reply, or raises `AgentProxyException`.

    Args:
        address: "host:port" or (host, port).
        token: The server's shared secret; by default the variable IMPALA_TOKEN.
        dialect: binary, json or binary_unversioned.
        timeout: Seconds that the server may stay silent, or None for no limit.
    """

    def __init__(
        self,
        address: Address,
        token: str | None = None,
        dialect: str = wire.BINARY,
        timeout: float | None = 300.0,
    ) -> None:
        if dialect not in wire.DIALECTS:
            raise ValueError(f"dialect is one of {', '.join(wire.DIALECTS)}, not {dialect!r}.")
        self.address = address
        self.skt: socket.socket | None = None
        self.transport: NetString | None = None
        self.metrics = Metrics(self._exchange, dialect)
        self._token = token or os.environ.get(wire.TOKEN_VARIABLE)
        self._dialect = dialect
        self._timeout = timeout

    def connect(self, retry: int = 6) -> None:
        """Makes `retry` attempts in all, a few seconds apart."""
        self.disconnect()
        address = parse_address(self.address)
        for attempts_left in reversed(range(max(1, retry))):
            try:
                self.skt = socket.socket()
                self.skt.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.skt.settimeout(self._timeout)
                self.skt.connect(address)
                self.transport = NetString(self.skt)
                return
            except Exception as error:
                self.disconnect()
                if not (attempts_left and isinstance(error, OSError)):
                    raise AgentProxyException(str(error)) from error
            pause()

    def disconnect(self) -> None:
        if self.skt:
            self.skt.close()
        self.skt = self.transport = None

    def init(self, exploit: bool = False) -> Any:
        """Comes first on each connection. With `exploit`, the server acts and does not learn."""
        token = {"token": self._token} if self._token else {}
        return self._exchange({"command": "init", "exploit": exploit, **token})

    def update(self, reward: Any = None, state: Any = None, terminal: Any = False) -> Any:
        """Returns the action for `state`. `reward` is the last action's; None begins an episode."""
        step = {"reward": reward, "state": state, "terminal": terminal}
        return self._exchange({"command": "update", **step})

    def reset(self) -> Any:
        return self._exchange({"command": "reset"})

    def _exchange(self, request: Mapping[str, Any]) -> Any:
        if self.transport is None:
            raise AgentProxyException("no connection is available.")
        try:
            payload = wire.encode(request, self._dialect)
        except Exception as error:
            raise Refusal(str(error)) from error
        try:
            self.transport.write_string(payload)
            reply = wire.decode(self.transport.read_string(), self._dialect)
        except BaseException as error:
            self.disconnect()  # A late reply would be taken for the next request's.
            if not isinstance(error, Exception):
                raise
            raise AgentProxyException(str(error)) from error
        if "response" not in reply:
            raise AgentProxyException("wring message format")  # Sic: callers compare it.
        if reply["response"] == "error":
            raise Refusal(reply.get("message", "unknown error"))
        return reply.get("data", reply["response"])


class Metrics:
    """Values for the server's TensorBoard, at `x` or else at its count of frames."""

    def __init__(self, exchange: Callable[[Mapping[str, Any]], Any], dialect: str) -> None:
        self.is_enabled: Callable[[str], bool] = lambda name: True
        self._exchange, self._dialect = exchange, dialect

    def scalar(self, name: str, y: float, x: int | None = None) -> None:
        self._send("scalar", {"name": name, "y": y, "x": x})

    def histogram(self, name: str, y: Any, x: int | None = None) -> None:
        self._send("histogram", {"name": name, "y": y, "x": x})

    def _send(self, method: str, metric: dict[str, Any]) -> None:
        if self.is_enabled(metric["name"]):
            if self._dialect != wire.JSON or method != "scalar":
                metric = {"data": [{"method": method, **metric}]}
            self._exchange({"command": "update_metrics", **metric})


class TrainingBase:
    """A subclass plays in `episode`, through `self.agent`. Settings come from `options`."""

    def __init__(self, address: Address | None = None) -> None:
        self.exploit = options.get("exploit")
        self.max_episodes = options.get("environment/max_episodes")
        self.infinite_run = options.get("environment/infinite_run")
        self.agent = AgentProxy(address or options.get("rlx_server_address"))
        self.agent.metrics.is_enabled = options.is_metric_enabled

    def episode(self, number: int) -> float | None:
        """Plays one. A result other than None becomes the metric episode_reward."""
        raise NotImplementedError(f"{type(self).__name__} must define episode(number).")

    def initialize_agent(self, retry: int = _FIRST_ATTEMPTS) -> None:
        self.agent.connect(retry)
        self.agent.init(self.exploit)

    def run(self) -> None:
        """An episode that is cut short is played again. Raises when ten in a row are."""
        try:
            self.initialize_agent()
            number = failures = 0
            while self.infinite_run or number < self.max_episodes:
                if failures:
                    self._reconnect()
                try:
                    if failures:
                        self.agent.init(self.exploit)
                    result = self.episode(number)
                    number, failures = number + 1, 0
                    self._report(result)
                except AgentProxyException as error:
                    if (failures := failures + 1) == _LATER_ATTEMPTS:
                        raise
                    logger.warning("Agent connection lost: %s", error)
        finally:
            self.agent.disconnect()

    def _reconnect(self) -> None:
        pause()
        try:
            self.agent.connect(_LATER_ATTEMPTS)
        except AgentProxyException as error:
            raise AgentProxyException("Can't reconnect, exiting...") from error

    def _report(self, result: float | None) -> None:
        try:
            if result is not None:
                self.agent.metrics.scalar("episode_reward", result)
        except Refusal as error:
            logger.warning("The episode's reward was not logged: %s", error)
