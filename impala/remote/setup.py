"""A run on remote simulators: its settings, its declared spaces, and serving in test mode."""

import collections
import contextlib
import dataclasses
import ipaddress
import logging
import math
import os
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from gymnasium import spaces

from impala.client.proxy import AgentProxyException, parse_address
from impala.client.wire import TOKEN_VARIABLE
from impala.config.paths import absolute, unused
from impala.config.schema import Config
from impala.environments.families import REMOTE, EnvFactory, Levels, find_levels, preset
from impala.errors import UserError
from impala.remote.host import RemotePool
from impala.reporting.scores import PlayedEpisodes
from impala.result import Result
from impala.runs import checks
from impala.runs.evaluation import record_test, testing_actor
from impala.runs.setup import Setup
from impala.runs.signals import StopRequest
from impala.specs.spaces import Spaces, require_supported, widest_bounds
from impala.specs.trajectory import DEFAULT_POLICY, Episode
from impala.workers.plan import RowPlan, Seeds, training_plans
from impala.workers.pool import PoolSettings
from impala.workers.probe import ProbeSettings, probe
from impala.workers.step_buffer import RowLayout

if TYPE_CHECKING:
    from impala.actors.source import LocalSource, TrajectorySource
    from impala.reporting.logs import Events

logger = logging.getLogger("impala")

_MOST_ROWS, _ROWS_BYTES = 128, 2**21
_MOST_EPISODES_KEPT = 100_000
_LOOPBACK = "127.0.0.1"
_SHORTEST_TOKEN = 16
# These need a simulator that the run can start and step by itself.
_UNUSABLE = (
    "deterministic",
    "video",
    "render",
    "eval_every",
    "env_kwargs",
    "env_wrappers",
    "info_keys",
    "num_workers",
)
_FORMS = (
    "{n: 2}, {nvec: [3, 2]}, {shape: [4]} with any of dtype, low and high, or {parts: {NAME: ...}}"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RemoteSetup(Setup):
    can_start_copies = follows_the_machine = False

    declared: Any  # As `RemoteHost` takes it.

    @classmethod
    def probe(cls, config: Config, factory: EnvFactory | None, videos: Path | None = None) -> Self:
        _check(config)
        levels = Levels([REMOTE.name], REMOTE, [])
        checks.refuse_what_levels_lack(config, levels)
        own, declared = _find_spaces(config)
        return cls(config=config, levels=levels, spaces={DEFAULT_POLICY: own}, declared=declared)

    def layouts(self, environments: int) -> list[RowLayout]:
        own = self.spaces[DEFAULT_POLICY]
        # Each round copies every row, in use or not.
        rows = min(_MOST_ROWS, _ROWS_BYTES // RowLayout(own, 1).bytes_in_a_row() + 1)
        return [RowLayout(own, min(rows, environments), total_rows=environments)]

    def new_pool(
        self, plans: list[RowPlan], seeds: Seeds, level_id: int | None = None
    ) -> RemotePool:
        config = self.config
        server = {
            "address": _address(config.serve),
            "idle": config.client_idle_seconds,
            "accept_anyone": config.accept_anyone,
        }
        layouts, settings = self.layouts(len(plans)), config.select(PoolSettings)
        return RemotePool(server, self.declared, self.levels, layouts, [plans], seeds, settings)

    def write_events(self, source: "TrajectorySource", events: "Events", frames: int) -> None:
        _write_metrics(cast(RemotePool, cast("LocalSource", source).actor.pool), events, frames)


def run_server(setup: Setup) -> Result:
    """Test mode: acts for whoever connects, until it is stopped or meets a limit that was given."""
    assert setup.checkpoint is not None
    config, progress, given = setup.config, setup.checkpoint.progress, setup.given.given()
    logger.info("Serving %s at %s frames.", config.logdir, f"{progress.frames:,}")
    wanted = given.get("test_num_episodes", math.inf)
    episodes: collections.deque[Episode] = collections.deque(maxlen=_MOST_EPISODES_KEPT)
    plans = training_plans(config.num_actors, num_levels=1)
    stop = StopRequest(given.get("max_seconds"))
    with testing_actor(setup, plans, setup.checkpoint.weights()) as actor, stop:
        from impala.reporting.logs import Events

        served = absolute(config.output or config.logdir) / "served"
        folder = unused(served / time.strftime("%Y-%m-%d-%H%M%S"))
        with contextlib.closing(Events(folder, {})) as events:
            while wanted and not stop.is_due():
                actor.act()
                _write_metrics(cast(RemotePool, actor.pool), events, progress.frames)
                for episode in actor.take_episodes():
                    if wanted:
                        wanted -= 1
                        episodes.append(episode)
        if episodes:
            return record_test(setup, PlayedEpisodes(episodes, actor.pool.lost_episodes))
    return Result(setup.folder.path, progress.frames, progress.seconds)


def _write_metrics(pool: RemotePool, events: "Events", frames: int) -> None:
    if metrics := pool.metrics:
        for name, x, y in (metrics.popleft() for _ in range(len(metrics))):
            scalar = events.point if x is None else events.scalar
            write: Any = events.buckets if isinstance(y, list) else scalar
            write(f"client/{name}", y, frames if x is None else x)
        events.flush()  # No update need follow.


def _address(text: str) -> tuple[str, int]:
    try:
        host, port = parse_address(text if ":" in text else f":{text}")
        return socket.gethostbyname(host or _LOOPBACK), port
    except (AgentProxyException, OSError, UnicodeError):
        raise UserError(
            f"--serve takes an IPv4 address or a name of this machine and a port, as in "
            f"{_LOOPBACK}:7001, not {text!r}."
        ) from None


def _check(config: Config) -> None:
    if config.has_fleet:
        raise UserError("Remote simulators connect to the learner itself. Leave out the fleet.")
    for name in _UNUSABLE:
        if not config.is_default(name):
            raise UserError(f"--{name} cannot apply to remote simulators. Leave it out.")
    host, port = _address(config.serve)
    token = os.environ.get(TOKEN_VARIABLE)
    if token and len(token) < _SHORTEST_TOKEN:
        raise UserError(
            f"{TOKEN_VARIABLE} is easy to guess. Use {_SHORTEST_TOKEN} random characters or more."
        )
    if token and config.accept_anyone:
        raise UserError(f"Either unset {TOKEN_VARIABLE} or leave out --accept_anyone.")
    if not (ipaddress.ip_address(host).is_loopback or token or config.accept_anyone):
        raise UserError(
            f"Other machines can reach {host}. Set {TOKEN_VARIABLE} to the same secret here and "
            "for the clients, or pass --accept_anyone."
        )
    try:
        # It only binds: a waiting client would take a listener for the server, and be cut off.
        with socket.socket() as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((host, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UserError(f"Cannot listen on {host}:{port}: {reason}. Change --serve.") from None


def _find_spaces(config: Config) -> tuple[Spaces, Any]:
    """The protocol carries no spaces, so they are declared, or else taken from `spaces_from`."""
    found: dict[str, Any] = {}
    names, maker = ("observation_space", "action_space"), None
    if config.spaces_from:
        # Doom's preset adds variables to the screen, which a run's clients may not be sending.
        other = Config(level_name=config.spaces_from, game_variables=("auto",))
        other = other.over(preset(config.spaces_from))
        levels = find_levels(other, is_test=False)
        if levels.family.is_game:
            raise UserError(f"--spaces_from needs a level of one player, not {other.level_name}.")
        found = dict(zip(names, probe(levels, other.select(ProbeSettings)).spaces, strict=False))
        maker = levels.makers[0]
    for name in names:
        if declaration := getattr(config, name):
            found[name] = declared_space(name, declaration)
        elif name not in found:
            raise UserError(
                f"Clients do not say what their {name} is. Pass --spaces_from=CartPole-v1, or "
                "--observation_space='{shape: [4]}' and --action_space='{n: 2}'."
            )
    observation, action = (found[name] for name in names)
    # A bandit shows nothing. As in RELAAX, the network reads [0].
    if config.observation_space and observation.shape == (0,):
        observation = spaces.Box(0, 0, (1,), np.float32)
    require_supported(config.level_name, observation, action)
    # In the form that a checkpoint keeps.
    stored = Spaces.from_json(Spaces(observation, action, has_action_mask=False).to_json())
    return stored, observation if config.observation_space else maker


def declared_space(name: str, declaration: Mapping[str, Any]) -> spaces.Space:
    try:
        return _build(declaration)
    except (AssertionError, AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{name} is {declaration}: {error}. Write {_FORMS}.") from None


def _build(declaration: Mapping[str, Any]) -> spaces.Space:
    match {str(key).lower(): value for key, value in declaration.items()}:
        case {"n": count, **rest} if not rest:
            return spaces.Discrete(count)
        case {"nvec": counts, **rest} if not rest:
            return spaces.MultiDiscrete(counts)
        case {"parts": parts, **rest} if not rest:
            return spaces.Dict({key: _build(part) for key, part in parts.items()})
        case {"shape": shape, **rest} if rest.keys() <= {"dtype", "low", "high"}:
            return _box(tuple(shape) if isinstance(shape, list | tuple) else (shape,), **rest)
    raise ValueError("these keys describe no space")


def _box(shape: tuple[int, ...], dtype: Any = "float32", **bounds: Any) -> spaces.Box:
    dtype = np.dtype(dtype)
    if dtype.kind not in "iuf":
        raise ValueError(f"{dtype} is no type of number")
    low, high = (
        np.broadcast_to(bounds.get(name, default), shape).astype(dtype)
        for name, default in zip(("low", "high"), widest_bounds(dtype), strict=True)
    )
    return spaces.Box(low, high, shape, dtype)
