"""Progress files. Peers write the same two as our trainer, so one reader judges everybody."""

import json
import time
from pathlib import Path
from typing import Any

METRICS = "metrics.jsonl"
EPISODES = "episodes.jsonl"


class Journal:
    """Records a peer's updates and episodes as they happen."""

    def __init__(self, folder: str) -> None:
        self._began = time.time()
        self._metrics = (Path(folder) / METRICS).open("a", buffering=1)
        self._episodes = (Path(folder) / EPISODES).open("a", buffering=1)

    def update(self, steps: int) -> None:
        """Call right after an update, with all the agent steps trained on so far."""
        now = time.time()
        line = {"steps": steps, "seconds": now - self._began, "time": now}
        self._metrics.write(json.dumps(line) + "\n")

    def episode(self, frames: int, raw_return: float) -> None:
        line = {"frames": frames, "seconds": time.time() - self._began, "return": raw_return}
        self._episodes.write(json.dumps(line) + "\n")


class Tail:
    """Follows a file of JSON lines that another process is writing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def read(self) -> list[dict[str, Any]]:
        """Returns the lines completed since the last call."""
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            file.seek(self._offset)
            data = file.read()
        complete = data[: data.rfind(b"\n") + 1]
        self._offset += len(complete)
        return [json.loads(line) for line in complete.splitlines()]
