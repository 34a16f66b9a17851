"""A learner whose actors are a fleet: what it refuses, and how it starts its hub and groups."""

import contextlib
import importlib.util
import json
import os
import re
import site
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from impala.config.files import format_yaml
from impala.config.schema import FIELDS, Config
from impala.distributed import cluster
from impala.distributed.group import play_on_node
from impala.distributed.hub import SILENCE_SECONDS, Hub, hub_name, own_version
from impala.environments.level_checks import require_extra
from impala.errors import UserError
from impala.runs import machine
from impala.runs.setup import Setup
from impala.storage.files import atomic_write
from impala.workers.plan import Seeds

if TYPE_CHECKING:
    from impala.distributed.source import FleetSource

_HOST_AND_PORT = r"[\w.-]+:\d+"


def check(config: Config) -> None:
    for name in "deterministic", "debug", "forced_policy_lag":
        if getattr(config, name):
            raise UserError(f"--{name} is not available with actors in a fleet. Leave it out.")
    if config.job_name == "learner" and config.task > 0:
        raise UserError("A run has one learner. Pass --task=0.")
    if not re.fullmatch(f"|auto|local|{_HOST_AND_PORT}", config.ray_address):
        raise UserError(f"--ray_address is HOST:PORT, auto or local, not {config.ray_address!r}.")
    # Ray would obey it, and start a cluster that is not private or turn to its client mode.
    inherited = os.environ.get("RAY_ADDRESS", "")
    if config.ray_address == "auto" and not re.fullmatch(f"|auto|{_HOST_AND_PORT}", inherited):
        raise UserError(
            f"--ray_address=auto follows RAY_ADDRESS, which is {inherited}. Unset it, or pass the "
            "head's HOST:PORT."
        )
    require_extra("ray", "ray", "lz4")


def require_cluster(config: Config) -> None:
    address = config.ray_address
    if ":" in address and config.task < 0 and not cluster.is_listening(address):
        raise UserError(f"No Ray answers at {address}. Start one with: ray start --head")


@contextlib.contextmanager
def open_fleet_source(
    setup: Setup, seeds: Seeds, level_id: int | None
) -> Iterator[tuple["FleetSource", machine.Device]]:
    """Starts the groups first, so that they load TensorFlow while the learner does."""
    config, nodes = setup.config, None
    address = config.ray_address or cluster.PRIVATE
    with contextlib.ExitStack() as exits:
        found = exits.enter_context(cluster.connected(address, own_modules(config, setup.factory)))
        import ray

        from impala.distributed.nodes import Nodes

        run_info = {
            "version": own_version(),
            "settings": format_yaml({name: getattr(config, name) for name in FIELDS}),
            "spaces": json.dumps({policy: own.to_json() for policy, own in setup.spaces.items()}),
            "resumes": seeds.resumes,
            "level_id": level_id,
            "calls": setup.stored_by_callbacks.get("calls", ()),
        }
        hub = _start_hub(run_info, hub_name(config.logdir) if config.task >= 0 else None)
        if config.task < 0:
            nodes = Nodes(hub, config.num_actors, play_on_node, type(setup), setup.factory)
            nodes.supervise()
        elif address == cluster.PRIVATE:
            with atomic_write(path := setup.folder.path / cluster.ADDRESS_FILE) as file:
                file.write(json.dumps([found, os.environ[cluster.TOKEN_FILE]]).encode())
            exits.callback(path.unlink, missing_ok=True)
        device = machine.start_tensorflow(config)
        from impala.distributed.source import FleetSource

        parts = setup.batch_specs(), setup.episode_type, device.name, config.max_policy_lag
        yield FleetSource(hub, nodes, setup.layouts(1), *parts), device
        # Only after a good end: otherwise actors that the user started wait for the next start.
        ray.wait([hub.finish.remote()], timeout=SILENCE_SECONDS)
        if nodes:
            nodes.close()


def _start_hub(run_info: dict[str, Any], name: str | None) -> Any:
    import ray

    from impala.distributed.nodes import on_node

    hub: Any = ray.remote(Hub)
    options = {"name": name, "max_concurrency": 100_000}  # Each group keeps two calls waiting.
    options |= on_node(ray.get_runtime_context().get_node_id())
    deadline = time.monotonic() + SILENCE_SECONDS
    while True:
        try:
            return hub.options(**options).remote(run_info)
        except ValueError:  # The name is taken, perhaps by a learner that has only just died.
            if time.monotonic() > deadline:
                raise UserError(f"The cluster has a {name} already. Rename --logdir.") from None
            time.sleep(1)


def own_modules(config: Config, factory: Any) -> list[str]:
    """Returns the files and packages that settings or the factory name, unless installed."""
    names = [*config.level_name.split(","), *config.env_wrappers, *config.opponents]
    names += config.callbacks
    names = [name.strip() for name in (*names, config.torso, config.algorithm) if ":" in name]
    if factory and (module := getattr(factory, "func", factory).__module__) != "__main__":
        names.append(module)
    installed, paths = [*site.getsitepackages(), site.getusersitepackages()], set()
    for package in {re.split(r"[:.]", name.removeprefix("pettingzoo:"))[0] for name in names}:
        spec = package.isidentifier() and package != "impala" and importlib.util.find_spec(package)
        if spec and (path := next(iter(spec.submodule_search_locations or ()), spec.origin)):
            paths.add(path)
    return sorted(path for path in paths if not any(map(Path(path).is_relative_to, installed)))
