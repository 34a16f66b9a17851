"""Turns Ctrl-C and SIGTERM into a request, so that a run can save before it stops."""

import signal
import threading
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopRequest:
    """Holds back the first signal until exit. A second one acts at once."""

    def __init__(self) -> None:
        self._signal: signal.Signals | None = None
        self._previous: dict[int, Any] = {}

    @property
    def signal_name(self) -> str | None:
        return self._signal.name if self._signal else None

    def __enter__(self) -> "StopRequest":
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
