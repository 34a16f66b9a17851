"""Tells the user of faults and warnings: each once in a run, however many environments meet it."""

import collections
import contextlib
import logging
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import impala

logger = logging.getLogger("impala")

_EPISODES_TO_SHOW_A_KEY = 100
_PATIENCE_SECONDS = 15.0
_OWN_FRAME = f'File "{Path(impala.__file__).parent}/'
_FRAME = re.compile(r'File ".*", line \d+')
# What differs between two faults of one cause: arrays, addresses and numbers.
_VALUES = re.compile(r"\[.*\]|0x\w+|[-+]?\d[\d.e+-]*", re.DOTALL)


class PoolLog:
    def __init__(self, info_keys: Sequence[str]) -> None:
        self._faults: collections.Counter[tuple] = collections.Counter()
        self._warned: set[str] = set()
        self._lacking_keys, self._existing_keys = list(info_keys), set[str]()
        self._episodes = 0

    def fault(self, name: str, summary: str, cause: str) -> None:
        """Shows a cause the first time, and its summary the 100th, the 1,000th and so on.

        Args:
            cause: The whole account, with any traceback.
        """
        stack = tuple(frame for frame in _FRAME.findall(cause) if not frame.startswith(_OWN_FRAME))
        is_known_stack = stack and any(stack == known for known, _ in self._faults)
        self._faults[key := (stack, _VALUES.sub("", summary))] += 1
        if (count := self._faults[key]) == 1:
            shown = summary if is_known_stack else cause.rstrip()
            logger.warning("%s failed and is being replaced:\n%s", name, shown)
        elif count >= 100 and str(count).rstrip("0") == "1":
            logger.warning("Environments have now failed %d times like this: %s", count, summary)

    def warn(self, topic: str, text: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            logger.warning("%s", text)

    def follow_info_keys(self, events: Mapping[str, list]) -> None:
        if self._lacking_keys:
            found = events.get("found_keys", ())
            self._lacking_keys = [key for key in self._lacking_keys if key not in found]
            self._existing_keys.update(events.get("existing_keys", ()))
            self._episodes += len(events.get("episodes", ()))
            if self._episodes >= _EPISODES_TO_SHOW_A_KEY:
                self.warn_of_lacking_keys()

    def warn_of_lacking_keys(self) -> None:
        if self._lacking_keys and (self._episodes or self._existing_keys):
            existing = ", ".join(sorted(self._existing_keys)) or "none"
            self.warn(
                "info_keys",
                f"--info_keys names {', '.join(self._lacking_keys)}, under which info has not yet "
                f"held a finite number. Its keys: {existing}.",
            )


class Silence:
    """Says what a run is waiting for while no environment steps, at ever longer intervals."""

    def __init__(self, reason: str) -> None:
        self._reason = reason
        self._since: float | None = None
        self._patience = _PATIENCE_SECONDS

    def follow(self, has_steps: bool) -> None:
        if has_steps:
            self._since = None
        elif self._since is None:
            self._since, self._patience = time.monotonic(), _PATIENCE_SECONDS
        elif (waited := time.monotonic() - self._since) >= self._patience:
            self._patience = 2 * waited
            logger.info("Waiting for the environments, for %.0f s now. %s", waited, self._reason)


_open_logs: dict[str, PoolLog] = {}


@contextlib.contextmanager
def log_for(logdir: str, info_keys: Sequence[str]) -> Iterator[PoolLog]:
    """Yields a run's log. An evaluation's pool shares that of training, and so repeats nothing."""
    if log := _open_logs.get(logdir):
        yield log
        return
    log = _open_logs[logdir] = PoolLog(info_keys)
    try:
        yield log
        log.warn_of_lacking_keys()
    finally:
        del _open_logs[logdir]
