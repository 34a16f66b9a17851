"""A learner whose actors are elsewhere: what it refuses, and how it sets up its hub."""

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

from impala.actors.fleet import cluster
from impala.actors.fleet.hub import SILENCE_SECONDS, Hub, own_version
from impala.config import FIELDS, Config
from impala.config_files import format_yaml
from impala.environments.games.opponents import Kind
from impala.environments.level_checks import require_extra
from impala.errors import UserError
from impala.runs.folder import atomic_write

if TYPE_CHECKING:
    from impala.actors.fleet.intake import Intake
    from impala.runs.setup import Setup

ADDRESS_FILE = ".ray_address"  # In the run folder: a private Ray, and the file of its token.

_HOST_AND_PORT = r"[\w.-]+:\d+"


def has_fleet(config: Config) -> bool:
    return config.mode == "train" and (bool(config.ray_address) or config.task >= 0)


def hub_name(config: Config) -> str:
    """Only the last part of the folder is sure to be the same on every machine."""
    return f"run {Path(config.logdir).name}"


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


def check_levels(setup: "Setup") -> None:
    if setup.levels.family.is_remote:
        raise UserError("Remote simulators connect to the learner itself. Leave out the fleet.")
    if setup.seating and (setup.rivals or setup.seating.of_kind(Kind.ARCHIVE)):
        raise UserError(
            "Frozen opponents stay on the learner's machine. In a fleet, --opponents takes naive "
            "and scripts."
        )
    address = setup.config.ray_address
    if ":" in address and setup.config.task < 0 and not cluster.is_listening(address):
        raise UserError(f"No Ray answers at {address}. Start one with: ray start --head")


class Fleet:
    """Starts the groups, which then load TensorFlow while the learner does."""

    def __init__(
        self, setup: "Setup", resumes: int, order: int | None, exits: contextlib.ExitStack
    ) -> None:
        config = self._config = setup.config
        address = config.ray_address or cluster.PRIVATE
        found = exits.enter_context(cluster.connected(address, _own_modules(config, setup.factory)))
        from impala.actors.fleet.nodes import Nodes
        from impala.runs.fleet_actor import play_on_node

        briefing = {
            "version": own_version(),
            "settings": format_yaml({name: getattr(config, name) for name in FIELDS}),
            "spaces": json.dumps({policy: own.to_json() for policy, own in setup.spaces.items()}),
            "resumes": resumes,
            "order": order,
        }
        self._hub = _start_hub(briefing, hub_name(config) if config.task >= 0 else None)
        self._nodes = None
        if config.task < 0:
            self._nodes = Nodes(self._hub, config.num_actors, play_on_node, setup.factory)
            self._nodes.supervise()
        elif address == cluster.PRIVATE:
            with atomic_write(path := setup.folder.path / ADDRESS_FILE) as file:
                file.write(json.dumps([found, os.environ[cluster.TOKEN_FILE]]).encode())
            exits.callback(path.unlink, missing_ok=True)

    def intake(self) -> "Intake":
        from impala.actors.fleet.intake import Intake

        return Intake(self._hub, self._config, self._nodes.supervise if self._nodes else _nothing)

    def dismiss(self) -> None:
        """Otherwise actors that the user started wait for the learner's next start."""
        import ray

        ray.wait([self._hub.finish.remote()], timeout=SILENCE_SECONDS)
        if self._nodes:
            self._nodes.close()


@contextlib.contextmanager
def open_fleet(setup: "Setup", resumes: int, order: int | None) -> Iterator[Fleet]:
    with contextlib.ExitStack() as exits:
        yield Fleet(setup, resumes, order, exits)


def _nothing() -> None:
    pass


def _start_hub(briefing: dict[str, Any], name: str | None) -> Any:
    import ray

    from impala.actors.fleet.nodes import on_node

    hub: Any = ray.remote(Hub)
    options = {"name": name, "max_concurrency": 100_000}  # Each group keeps two calls waiting.
    options |= on_node(ray.get_runtime_context().get_node_id())
    deadline = time.monotonic() + SILENCE_SECONDS
    while True:
        try:
            return hub.options(**options).remote(briefing)
        except ValueError:  # The name is taken, perhaps by a learner that has only just died.
            if time.monotonic() > deadline:
                raise UserError(f"The cluster has a {name} already. Rename --logdir.") from None
            time.sleep(1)


def _own_modules(config: Config, factory: Any) -> list[str]:
    """Returns the files and packages that settings or the factory name, unless installed."""
    names = [*config.level_name.split(","), *config.env_wrappers, *config.opponents]
    names = [name.strip() for name in (*names, config.torso, config.algorithm) if ":" in name]
    if factory and (module := getattr(factory, "func", factory).__module__) != "__main__":
        names.append(module)
    installed, paths = [*site.getsitepackages(), site.getusersitepackages()], set()
    for package in {re.split(r"[:.]", name.removeprefix("pettingzoo:"))[0] for name in names}:
        spec = package.isidentifier() and package != "impala" and importlib.util.find_spec(package)
        if spec and (path := next(iter(spec.submodule_search_locations or ()), spec.origin)):
            paths.add(path)
    return sorted(path for path in paths if not any(map(Path(path).is_relative_to, installed)))
