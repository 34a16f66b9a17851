"""The meeting point of a learner and its groups: a Ray actor on the learner's node."""

import asyncio
import contextlib
import functools
import hashlib
import importlib.metadata
import importlib.util
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import impala

Message = dict[str, Any]

POLL_SECONDS = 0.5
SILENCE_SECONDS = 30.0  # After this, either side counts the other as gone.


@functools.cache
def own_version() -> str:
    """Two checkouts may share a version number, so it ends in a digest of the source."""
    digest = hashlib.sha256()
    for path in sorted(Path(impala.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{importlib.metadata.version('impala')}+{digest.hexdigest()[:8]}"


class Hub:
    """Holds the newest weights, and one message of unrolls from each group at most."""

    def __init__(self, run_info: Message) -> None:
        self._run_info = run_info
        self._joins = self._takes = 0
        self._news: Message = {"serial": 0, "weights": None, "level_id": None, "finished": False}
        self._messages: list[Message] = []
        self._notices: list[str] = []
        self._heard: dict[str, float] = {}
        self._changed = asyncio.Condition()

    # What groups call.

    async def join(self) -> Message:
        self._joins += 1
        return {**self._run_info, "ticket": self._joins}

    async def tell(self, notice: str) -> None:
        self._notices.append(notice)

    async def news(self, name: str, known: int) -> Message:
        """Returns at once if it is newer than the serial `known`, and otherwise after a moment."""
        self._heard[name] = time.monotonic()
        await self._wait(lambda: self._news["serial"] > known, POLL_SECONDS)
        if self._news["finished"]:
            await self.forget(name)
        return self._news

    async def offer(self, message: Message) -> None:
        """Returns when the learner has taken it."""
        self._messages.append(message)
        takes = self._takes
        await self._announce()
        await self._wait(lambda: self._takes > takes or self._news["finished"], None)

    # What the learner calls.

    async def publish(self, news: Message) -> None:
        self._news = {**self._news, **news, "serial": self._news["serial"] + 1}
        await self._announce()

    async def forget(self, name: str) -> None:
        self._heard.pop(name, None)
        await self._announce()

    async def take(self) -> Message:
        await self._wait(lambda: bool(self._messages), POLL_SECONDS)
        groups = [name for name, at in self._heard.items() if _is_recent(at)]
        taken: Message = {"messages": self._messages, "notices": self._notices, "groups": groups}
        taken["cpu_seconds"] = time.process_time()
        self._messages, self._notices, self._takes = [], [], self._takes + 1
        await self._announce()
        return taken

    async def finish(self) -> None:
        """Returns when every group has heard, or after a few seconds."""
        await self.publish({"finished": True})
        await self._wait(lambda: not any(map(_is_recent, self._heard.values())), 10 * POLL_SECONDS)

    async def _announce(self) -> None:
        async with self._changed:
            self._changed.notify_all()

    async def _wait(self, is_over: Callable[[], bool], seconds: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds), self._changed:
                await self._changed.wait_for(is_over)


def _is_recent(moment: float) -> bool:
    return time.monotonic() - moment < SILENCE_SECONDS


def hub_name(logdir: str) -> str:
    """Only the last part of the folder is sure to be the same on every machine."""
    return f"run {Path(logdir).name}"
