"""Hosts a worker's rows as one EnvPool batch."""

from typing import Any

from impala.environments.base import Info
from impala.environments.envpool import EnvPoolBatch
from impala.py_process.heartbeat import own_heartbeat
from impala.specs.trajectory import Nest
from impala.workers.hosts import VectorHost


class EnvPoolHost(VectorHost):
    """Each row plays what it would play alone, since it gets the seed that it would have alone."""

    def _open_vector(self) -> Any:
        assignment = self._assignment
        own_heartbeat().beat_for_start_up()
        seeds = [assignment.seeds.for_row(plan.row, builds=1) for plan in assignment.plans]
        return EnvPoolBatch(**assignment.makers[0].kwargs, seeds=seeds)

    def _reset_vector(self) -> tuple[Nest, Info]:
        return self._vector.reset()  # EnvPool takes its seeds when it is made.
