"""Plays hooked agents without building a new network for each."""

import json
from typing import Any

import numpy as np

from impala.agents.hook import AgentHook


class OpponentCache:
    def __init__(self, random: np.random.Generator | None = None) -> None:
        self._random = random or np.random.default_rng(0)
        self._agents: dict[tuple[int, str], Any] = {}

    def playing(self, hook: AgentHook, place: int = 0) -> Any:
        """Returns an agent that is the hooked one until the next call with this `place`."""
        data = hook.data()
        key = place, json.dumps([data.kind, data.settings], sort_keys=True)
        if key in self._agents:
            self._agents[key].restore(data)
        else:
            # With the original's draws, it would mirror its every move.
            own = dict(np.random.default_rng(self._random.integers(2**63)).bit_generator.state)
            self._agents[key] = data._replace(random=own).build()
            self._agents[key].training = False
        return self._agents[key]
