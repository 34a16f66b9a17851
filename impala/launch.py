"""Picks the parts that a start needs, and runs its mode.

Only this file knows of games, remote simulators and fleets together. `runs/` is the plain case.
"""

import contextlib
import sys
from collections.abc import Sequence

from impala.config.fields import Scope
from impala.config.flags import FIRST_COMMANDS, Command
from impala.config.schema import Config, settings_with
from impala.distributed import fleet, group
from impala.environments.dmlab.engine import is_installed
from impala.environments.families import REMOTE, EnvFactory, expand
from impala.environments.listing import describe_levels
from impala.errors import UserError
from impala.multiagent.setup import GameSetup
from impala.remote.setup import RemoteSetup, run_server
from impala.reporting import console, trackers
from impala.result import Result, SummaryCallback
from impala.runs import settings
from impala.runs.callbacks import Callback
from impala.runs.check_mode import filled_in, run_check
from impala.runs.dry_run import Layer, describe_settings, preset_layers, stored_layer
from impala.runs.evaluation import run_test
from impala.runs.export import run_export
from impala.runs.setup import Setup
from impala.runs.training import open_local_source, run_training
from impala.storage.files import explaining_a_full_disk
from impala.storage.folder import RunFolder
from impala.storage.stored_run import open_run

_ONLY_IN_MODE = {"render": "test", "onnx": "export"}


def run(
    config: Config,
    on_summary: SummaryCallback | None,
    factory: EnvFactory | None,
    callbacks: Sequence[Callback] = (),
) -> Result:
    _refuse_another_modes_flags(config)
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
                result = run_server(setup) if isinstance(setup, RemoteSetup) else run_test(setup)
                trackers.track_test(setup.config, result, setup.videos)
                return result
            source = fleet.open_fleet_source if config.has_fleet else open_local_source
            return run_training(setup, on_summary, source, callbacks)


def prepare(given: Config, factory: EnvFactory | None = None) -> Setup:
    """Fills in the settings, probes the levels and reads the checkpoint. Raises `UserError`."""
    start = _resolve(given, factory)
    if start.config.has_fleet:
        fleet.require_cluster(start.config)
    return setup_for(start.config).prepare(start, factory)


def dry_run(command: Command) -> None:
    """Prints the settings that the command would use. It joins no cluster and writes no file."""
    _refuse_another_modes_flags(command.config)
    # Only the settings go to the output, which can then be saved as a config file.
    with console.showing_messages(), contextlib.redirect_stdout(sys.stderr):
        config, layers = _as_started(settings.with_logdir(command.config, None))
    console.say(describe_settings(command, config, layers))


def list_levels(text: str) -> None:
    console.say(describe_levels(text))


def _as_started(given: Config) -> tuple[Config, list[Layer]]:
    """Returns the settings that a start fills in, and the files that it fills them from."""
    if given.mode == "check":
        config = filled_in(settings.checked(given, has_factory=False))
        is_new = "level_name" in given.given()
        return config, preset_layers(config) if is_new else [stored_layer(given.logdir)]
    if given.mode == "export":
        stored = open_run(RunFolder.at(given.logdir), given.checkpoint).config
        own = {name: getattr(given, name) for name in settings_with(scope=Scope.START)}
        return stored.replace(**own), [stored_layer(given.logdir)]
    start = _resolve(given, None)
    setup = setup_for(start.config).prepare(start)
    if not start.is_new:
        return setup.config, [stored_layer(given.logdir)]
    layers = preset_layers(setup.config, [spaces.action for spaces in setup.spaces.values()])
    if start.init_from:
        layers.append(stored_layer(setup.config.init_from, only_network=True))
    return setup.config, layers


def _resolve(given: Config, factory: EnvFactory | None) -> settings.Start:
    start = settings.resolve(given, has_factory=factory is not None)
    names_a_level = factory or "level_name" in given.given()
    if start.is_new and not (names_a_level or is_installed()):
        raise UserError(
            "Name a level with --level_name. The default one needs DeepMind Lab, which is not "
            f"installed. To start, try:\n{FIRST_COMMANDS}\n"
            "--list_levels shows the levels, and --help the main flags."
        )
    if start.config.has_fleet:
        fleet.check(start.config)
    return start


def _refuse_another_modes_flags(config: Config) -> None:
    for name, mode in _ONLY_IN_MODE.items():
        if getattr(config, name) and config.mode != mode:
            raise UserError(f"--{name} would have no effect. Pass it with --mode={mode}.")


def setup_for(config: Config) -> type[Setup]:
    family = expand(config.level_name)[1]
    return GameSetup if family.is_game else RemoteSetup if family is REMOTE else Setup
