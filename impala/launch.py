"""Picks the parts that a start needs, and runs its mode.

Only this file knows of games, remote simulators and fleets together. `runs/` is the plain case.
"""

from impala.config.schema import Config
from impala.distributed import fleet, group
from impala.environments.families import REMOTE, EnvFactory, expand
from impala.multiagent.setup import GameSetup
from impala.remote.setup import RemoteSetup, run_server
from impala.reporting import console
from impala.result import Result, SummaryCallback
from impala.runs import settings
from impala.runs.check_mode import run_check
from impala.runs.evaluation import run_test
from impala.runs.export import run_export
from impala.runs.setup import Setup
from impala.runs.training import open_local_source, run_training
from impala.storage.files import explaining_a_full_disk


def run(config: Config, on_summary: SummaryCallback | None, factory: EnvFactory | None) -> Result:
    with console.showing_messages():
        config = settings.with_logdir(config, factory)
        if config.mode == "check":
            return run_check(config, factory)
        with explaining_a_full_disk(config.output or config.logdir):
            if config.mode == "export":
                return run_export(config)
            if config.has_fleet and config.job_name == "actor" and config.task >= 0:
                fleet.check(config)
                return group.run_actor(config, setup_for, factory)
            setup = prepare(config, factory)
            if config.mode == "test":
                return run_server(setup) if isinstance(setup, RemoteSetup) else run_test(setup)
            source = fleet.open_fleet_source if config.has_fleet else open_local_source
            return run_training(setup, on_summary, source)


def prepare(given: Config, factory: EnvFactory | None = None) -> Setup:
    """Fills in the settings, probes the levels and reads the checkpoint. Raises `UserError`."""
    start = settings.resolve(given, has_factory=factory is not None)
    if start.config.has_fleet:
        fleet.check(start.config)
        fleet.require_cluster(start.config)
    return setup_for(start.config).prepare(start, factory)


def setup_for(config: Config) -> type[Setup]:
    family = expand(config.level_name)[1]
    return GameSetup if family.is_game else RemoteSetup if family is REMOTE else Setup
