"""Everything that is settled, or refused, before a worker starts or the disk changes."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from impala.config import FIELDS, Config
from impala.config_files import format_yaml, parse_yaml
from impala.environments.dmlab import scores_are_comparable
from impala.environments.families import Levels, expand, find_levels, preset
from impala.environments.host import bytes_per_step
from impala.environments.probe import probe_together
from impala.environments.spaces import Spaces
from impala.errors import UserError
from impala.networks.choice import choose_torso
from impala.runs import checkpoints
from impala.runs.checkpoints import Checkpoint
from impala.runs.folder import RunFolder, absolute

# These describe one start of the program, so the next does not inherit them.
_NOT_INHERITED = ("logdir", "mode", "debug", "profile")
# The stored weights make no sense if one of these changes.
_FIXED_WITH_WEIGHTS = ("torso", "core", "mlp_sizes", "core_size", "algorithm")
# With another of these, a resumed run would be another experiment under the same curves.
_FIXED_IN_TRAINING = (
    "level_name",
    "seed",
    "env_kwargs",
    "num_action_repeats",
    "width",
    "height",
    "sticky_actions",
    "noop_max",
    "full_action_space",
    "terminal_on_life_loss",
)


class Setup(NamedTuple):
    config: Config
    folder: RunFolder
    levels: Levels
    spaces: Spaces
    vectorized: bool
    checkpoint: Checkpoint | None
    checkpoint_files: list[Path]  # Those that existed when it was read.
    changes: dict[str, tuple[Any, Any]]  # Settings that differ from the stored ones: (old, new).


def prepare(given: Config) -> Setup:
    """Fills in the settings, probes the levels and reads the checkpoint. Raises `UserError`."""
    if given.task != -1:
        raise UserError(
            "Distributed runs (--job_name with --task) are not available in this release. Leave "
            "out --task to train on one machine."
        )
    _refuse_unstorable(given)
    given = _with_absolute_paths(given)
    is_test = given.mode == "test"
    folder = RunFolder.at(given.logdir)
    stored = folder.stored_settings()
    checkpoint_files = checkpoints.newest_first(folder.checkpoints)
    checkpoint = checkpoints.load_latest(folder.checkpoints)
    if is_test and checkpoint is None:
        raise UserError(f"{folder.path} has no checkpoint to test. Check --logdir, or train first.")

    # A start that never trained has nothing to protect, so its command may be corrected freely.
    before = Config(**stored) if stored and (checkpoint or folder.has_summaries()) else None
    if before:
        inherited = {k: v for k, v in before.given().items() if k not in _NOT_INHERITED}
        config = given.over(inherited)
        if config.torso == "auto":
            config = config.replace(torso=before.torso)
        _refuse_changes(before, config, folder)
    else:
        config = given.over(preset(given.level_name))

    levels = find_levels(config, is_test)
    spaces, has_vector_env = probe_together(levels.names, levels.recipes, config.debug)
    if checkpoint and spaces != (trained := Spaces.from_json(checkpoint.spaces)):
        raise UserError(
            f"The agent in {folder.path} was trained on {trained}, but {config.level_name} now has "
            f"{spaces}. Use the level as it was, or train in a new --logdir."
        )
    torso = choose_torso(spaces.observation, config)
    config = config.replace(torso=torso, logdir=str(folder.path))
    if not is_test:
        _refuse_oversized_unrolls(config, spaces)
    # A vector environment gives neither `info` nor masks row by row.
    needs_info = config.info_keys or spaces.has_action_mask
    vectorized = has_vector_env and config.native_vector_env and not (is_test or needs_info)
    changes = _differences(before, config) if before else {}
    return Setup(config, folder, levels, spaces, vectorized, checkpoint, checkpoint_files, changes)


def _with_absolute_paths(config: Config) -> Config:
    """So that the run resumes and tests from any directory."""
    paths = {name: getattr(config, name) for name in ("dataset_path", "level_cache_dir")}
    folders = {name: path for name, path in paths.items() if path not in ("", "dummy")}
    return config.replace(**{name: absolute(path) for name, path in folders.items()})


def _differences(before: Config, after: Config) -> dict[str, tuple[Any, Any]]:
    pairs = {name: (getattr(before, name), getattr(after, name)) for name in FIELDS}
    return {
        name: (old, new)
        for name, (old, new) in pairs.items()
        if name not in _NOT_INHERITED and _as_stored(old) != _as_stored(new)
    }


def _as_stored(value: Any) -> Any:
    """YAML gives back a tuple inside env_kwargs as a list."""
    return parse_yaml(format_yaml({"value": value}), "a setting")


def _refuse_unstorable(config: Config) -> None:
    try:
        format_yaml(dict(config.env_kwargs))
    except yaml.YAMLError as error:
        raise UserError(
            f"env_kwargs is stored with the run, so it takes only numbers, text, lists and "
            f"mappings, not {error.args[-1]!r}."
        ) from None


def _refuse_changes(before: Config, after: Config, folder: RunFolder) -> None:
    changes = _differences(before, after)
    if expand(before.level_name)[0] == expand(after.level_name)[0]:
        changes.pop("level_name", None)
    if scores_are_comparable(before) != scores_are_comparable(after):
        raise UserError(
            f"The run in {folder.path} has dataset_path={before.dataset_path!r} and benchmark_mode="
            f"{before.benchmark_mode}, which is another task. Use a new --logdir."
        )
    is_test = after.mode == "test"
    for name in _FIXED_WITH_WEIGHTS if is_test else _FIXED_IN_TRAINING + _FIXED_WITH_WEIGHTS:
        if name in changes:
            old, new = changes[name]
            fix = "Leave the flag out." if is_test else "Use a new --logdir, or leave the flag out."
            raise UserError(f"The run in {folder.path} has {name}={old}, not {new}. {fix}")


def _refuse_oversized_unrolls(config: Config, spaces: Spaces) -> None:
    # Every row's unroll, and the batches being filled, queued, staged and trained on.
    unrolls = config.num_actors + 4 * config.batch_size
    needed = unrolls * (config.unroll_length + 1) * bytes_per_step(spaces)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        raise UserError(
            f"These unrolls need {needed / 2**30:,.0f} GiB, and the machine has "
            f"{memory / 2**30:,.0f}. Lower --num_actors, --batch_size or --unroll_length."
        )
