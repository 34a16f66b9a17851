"""Turns Ctrl-C, SIGTERM, SIGHUP and a time limit into a request, so that a run saves first."""

import math
import signal
import threading
import time
from typing import Any, NoReturn


class StopRequest:
    """A context that delays the first signal until its exit. A second signal acts at once.

    `max_seconds` count from entering it.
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

    def lift_time_limit(self) -> None:
        self._deadline = math.inf

    def is_due(self) -> bool:
        return self._signal is not None or self.time_is_up()

    def __enter__(self) -> "StopRequest":
        self._deadline = time.monotonic() + self._max_seconds
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
                numbers.append(signal.SIGHUP)
            self._previous = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self._signal and not error_type:
            _raise(self._signal)

    def _note(self, number: int, _: object) -> None:
        # A dropped connection sends SIGHUP twice, from the shell and from the kernel.
        if self._signal and signal.SIGHUP not in (number, self._signal):
            _raise(self._signal)
        self._signal = signal.Signals(number)


def _raise(number: signal.Signals) -> NoReturn:
    # Exceptions, unlike the default action, let the workers be closed.
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
