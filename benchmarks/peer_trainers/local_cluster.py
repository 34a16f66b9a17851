"""A Ray cluster of several nodes on this machine, as private as the one that a run starts."""

import contextlib
from collections.abc import Iterator
from typing import Any

from impala.distributed.cluster import privacy

_NODE = {"node_ip_address": "127.0.0.1", "object_store_memory": 2**28}


def add_node(cluster: Any) -> Any:
    return cluster.add_node(num_cpus=1, **_NODE)


@contextlib.contextmanager
def local_cluster(head_cpus: int) -> Iterator[Any]:
    """Processes that start within it inherit its token."""
    with privacy() as starting, starting:
        from ray.cluster_utils import Cluster

        head = {"num_cpus": head_cpus, "include_dashboard": False, **_NODE}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            yield cluster
        finally:
            cluster.shutdown()
