"""What the harness tells a peer's driver."""

import json
import sys
from typing import Any, NamedTuple

from peer_trainers.workloads import WORKLOADS, Workload


class Job(NamedTuple):
    name: str  # A key of WORKLOADS.
    folder: str
    seed: int
    cores: int
    published: bool  # Learn on the peer's own settings, instead of doing the common work.
    options: dict[str, Any]  # Each driver lists its own.

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.name]

    def argument(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def from_command_line(cls) -> "Job":
        return cls(**json.loads(sys.argv[1]))
