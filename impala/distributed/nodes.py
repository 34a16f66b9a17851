"""Keeps one group running on every node of the cluster that has CPUs."""

import collections
import logging
import time
from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from impala.errors import RunError, UserError

logger = logging.getLogger("impala")

_LOOK_SECONDS = 1.0
_MOST_FAILURES = 3  # In quick succession; the node is then left alone.
_QUICK_SECONDS = 300.0


def on_node(node_id: str) -> dict[str, Any]:
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, False)}


class Nodes:
    """The first nodes share `environments`. A later one gets as many for each CPU, on top of those:
    to share them out again, the others would have to abandon their episodes.

    Args:
        play: Runs a group, given the hub, its name, the range of its rows, and `more`.
    """

    def __init__(self, hub: Any, environments: int, play: Callable[..., None], *more: Any) -> None:
        self._hub, self._environments, self._more = hub, environments, more
        self._play: Any = ray.remote(max_calls=1, max_retries=0)(play)
        self._rows: dict[str, range] = {}
        self._for_a_cpu = self._dealt = 0.0
        self._running: dict[Any, tuple[str, str, float]] = {}  # Node, name and starting time.
        self._failures: collections.Counter[str] = collections.Counter()
        self._looked = -_LOOK_SECONDS

    def supervise(self) -> None:
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        self._looked = time.monotonic()
        nodes = {n["NodeID"]: n for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")}
        for task in self._ended(0):
            self._review(task, nodes)
        cpus = {node: facts["Resources"]["CPU"] for node, facts in nodes.items()}
        if cpus and not self._for_a_cpu:
            self._for_a_cpu = self._environments / sum(cpus.values())
        for node in nodes.keys() - {node for node, *_ in self._running.values()}:
            if node not in self._rows:
                first = round(self._dealt)
                self._dealt += self._for_a_cpu * cpus[node]
                self._rows[node] = range(first, max(first + 1, round(self._dealt)))
            if self._failures[node] < _MOST_FAILURES:
                name = f"Node {nodes[node]['NodeManagerAddress']} ({node[:6]})"
                play = self._play.options(**on_node(node))
                task = play.remote(self._hub, name, self._rows[node], *self._more)
                self._running[task] = node, name, time.monotonic()

    def close(self) -> None:
        """Gives groups that have heard of the end a moment to close their simulators."""
        self._ended(5)

    def _ended(self, seconds: float) -> list[Any]:
        tasks = list(self._running)
        return ray.wait(tasks, num_returns=len(tasks), timeout=seconds)[0] if tasks else []

    def _review(self, task: Any, nodes: dict[str, Any]) -> None:
        node, name, started = self._running.pop(task)
        self._hub.forget.remote(name)
        try:
            return ray.get(task)
        except ray.exceptions.RayError as error:
            reason = getattr(error, "cause", None) or error
            is_final = isinstance(reason, UserError | RunError)
            if not is_final:
                reason = error
            if "No module named 'impala" in str(error):
                reason, is_final = "It lacks this version of impala. Install the same one.", True
        if node not in nodes:
            return
        is_quick = time.monotonic() - started < _QUICK_SECONDS
        self._failures[node] = _MOST_FAILURES if is_final else self._failures[node] * is_quick + 1
        # While any node has been lost and not failed, another like it may come.
        if all(self._failures[known] >= _MOST_FAILURES for known in self._rows):
            raise RunError(f"No node can play. {name}: {reason}")
        logger.warning("%s has stopped playing: %s", name, reason)
