"""Plays hooked agents without building a new network for each."""

import json
from typing import Any

from impala.agents.hook import AgentHook


class StandIns:
    def __init__(self) -> None:
        self._agents: dict[tuple[int, str], Any] = {}

    def playing(self, hook: AgentHook, place: int = 0) -> Any:
        """Returns an agent that is the hooked one until the next call with this `place`."""
        data = hook.data()
        key = place, json.dumps([data.kind, data.settings], sort_keys=True)
        if key in self._agents:
            self._agents[key].restore(data)
        else:
            self._agents[key] = data.build()
            self._agents[key].training = False
        return self._agents[key]
