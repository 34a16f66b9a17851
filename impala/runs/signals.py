"""Turns Ctrl-C, SIGTERM and a time limit into a request, so that a run saves before it stops."""

import math
import signal
import threading
import time
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopRequest:
    """Holds back the first signal until exit. A second one acts at once.

    `max_seconds` count from entry.
    """

    def __init__(self, max_seconds: float | None = None) -> None:
        self._max_seconds = math.inf if max_seconds is None else max_seconds
        self._deadline = math.inf
        self._signal: signal.Signals | None = None
        self._previous: dict[int, Any] = {}

    @property
    def signal_name(self) -> str | None:
        return self._signal.name if self._signal else None

    def time_is_up(self) -> bool:
        return time.monotonic() >= self._deadline

    def is_due(self) -> bool:
        return self._signal is not None or self.time_is_up()

    def __enter__(self) -> "StopRequest":
        self._deadline = time.monotonic() + self._max_seconds
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in _SIGNALS}
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self._signal and not error_type:
            self._raise()

    def _note(self, number: int, _: object) -> None:
        if self._signal:
            self._raise()
        self._signal = signal.Signals(number)

    def _raise(self) -> None:
        # Exceptions, unlike the default action, let the workers be closed.
        if self._signal == signal.SIGINT:
            raise KeyboardInterrupt
        raise SystemExit(128 + signal.SIGTERM)
