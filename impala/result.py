"""What `train` tells its caller."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

# Gets each line of metrics.jsonl. Returning True saves and stops the run.
SummaryCallback = Callable[[dict[str, Any]], object]


class Result(NamedTuple):
    logdir: Path
    frames: int  # Trained on, over all starts; in a test or an export, those of the checkpoint.
    seconds: float  # Likewise.
    # Of this start's last 100 episodes, if it had any; in a test, the mean over its levels.
    mean_return: float | None = None
    reason: str = ""  # Why training stopped.
    test: dict[str, Any] | None = None  # What a test wrote to test.json.
