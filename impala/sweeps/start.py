"""Starts or resumes a sweep, after refusing all that can be refused before a run begins."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from impala import launch
from impala.config.paths import absolute, default_logdir
from impala.config.schema import Config
from impala.environments.level_checks import require_extra
from impala.errors import UserError
from impala.reporting import console
from impala.runs import settings
from impala.storage.files import explaining_a_full_disk, require_writable
from impala.storage.folder import RunFolder
from impala.storage.sweeps import SweepState
from impala.sweeps.population import run_population
from impala.sweeps.settings import Sweep
from impala.sweeps.trials import run_trials

_TUNE_NEEDS = "ray", "fsspec", "pandas", "pyarrow", "pydantic", "requests"


def run_sweep(given: Mapping[str, Any]) -> None:
    """Takes the settings of the sweep and of its runs, by name."""
    given = dict(given)
    start = Config(**{name: given.pop(name) for name in ("logdir", "ray_address") if name in given})
    if "logdir" in start.given() and not start.logdir:
        raise UserError("logdir is empty. Pass --logdir=FOLDER, or leave it out.")
    default = default_logdir(str(given.get("level_name", "sweep"))).name
    folder = RunFolder.at(start.logdir or str(absolute("sweeps") / default))
    require_writable(folder.path, "logdir")
    with console.showing_messages(), explaining_a_full_disk(str(folder.path)):
        state = SweepState.load(folder.path)
        sweep = _checked(folder, given, start.ray_address, state)
        with folder.claim():
            if SweepState.load(folder.path) != state:
                raise UserError(f"Another sweep saved in {folder.path} just now. Run this again.")
            state = state or SweepState(folder.path, {})
            state.settings = sweep.stored()
            (run_population if sweep.population else run_trials)(sweep, state)


def _checked(
    folder: RunFolder, given: dict[str, Any], ray_address: str, state: SweepState | None
) -> Sweep:
    if not state and any(not path.name.startswith(".partial") for path in folder.path.glob("*")):
        raise UserError(f"{folder.path} has files, and holds no sweep. Pass another --logdir.")
    stored = state.settings | {"tracker": "none"} if state else {}
    sweep = Sweep.of(folder.path, stored | given, ray_address)
    # With absolute paths, it resumes from any directory and runs on any node.
    sweep = dataclasses.replace(sweep, shared=settings.checked(sweep.shared, has_factory=False))
    if sweep.population:
        require_extra("tune", *_TUNE_NEEDS)
    elif sweep.search:
        require_extra("optuna", "optuna")
    if state:
        _refuse_changes(Sweep.of(folder.path, state.settings), sweep)
        return sweep
    sweep.stored()
    first = next(iter(sweep.first_points()), {})
    points = [first, *(first | change for change in sweep.single_changes())]
    configs = [sweep.config_at(point).replace(logdir=folder.path) for point in points]
    algorithms = {
        settings.resolve(config, has_factory=False).config.algorithm for config in configs
    }
    made = _make_levels(configs)
    # Runs that each measured it, beside each other, could get different recipes.
    if algorithms == {"appo"} and made and not {"level_name", "step_cost"} & {*sweep.varied}:
        return dataclasses.replace(sweep, shared=sweep.shared.replace(step_cost=made[0].step_cost))
    return sweep


def _make_levels(configs: list[Config]) -> list[Config]:
    """Returns the first config of each level, filled in. That is too slow to do for all."""
    firsts = {config.level_name: config for config in reversed(configs)}.values()
    setups = list(map(launch.prepare, firsts))
    if not all(setup.can_start_copies for setup in setups):
        raise UserError("A sweep starts its own environments, so it cannot serve remote ones.")
    return [setup.config for setup in setups]


def _refuse_changes(before: Sweep, now: Sweep) -> None:
    """Results would not compare with the stored ones. There may only be more of them."""
    may_rise = {"trials", "confirm_seeds"} if now.search else {"seeds", "confirm_seeds"}
    old, new = before.stored(), now.stored()
    for name in new.keys() - {"cores_per_run"}:
        if old.get(name, "") == new[name] or (name in may_rise and new[name] > old[name]):
            continue
        was = json.dumps(old[name]) if name in old else "at its default"
        raise UserError(
            f"The sweep in {now.folder} has {name} {was}, not {json.dumps(new[name])}. Use a new "
            "--logdir, or leave the flag out."
        )
