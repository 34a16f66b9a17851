"""Resolves a run's settings from the caller's, the stored ones and the presets."""

from typing import Any

import yaml

from impala.config import FIELDS, Config
from impala.config_files import format_yaml, parse_yaml
from impala.environments import atari
from impala.environments.dmlab import scores_are_comparable
from impala.environments.dmlab.dataset import has_images
from impala.environments.families import FACTORY_LEVEL, expand, preset
from impala.environments.games.opponents import RUN_PREFIX, SCHEMES
from impala.errors import UserError
from impala.paths import absolute
from impala.runs import sizes
from impala.runs.folder import RunFolder

Changes = dict[str, tuple[Any, Any]]

# These describe one start of the program, so the next does not inherit them.
_NOT_INHERITED = (
    "logdir",
    "output",
    "mode",
    "debug",
    "profile",
    "checkpoint",
    "video",
    "accept_anyone",
    "job_name",
    "task",
    "ray_address",
    "num_devices",
)
_NETWORK = (
    "torso",
    "core",
    "mlp_sizes",
    "mlp_activation",
    "text_gates",
    "stacked_images",
    "core_size",
    "normalize_observations",
    "policies",
)
# The stored weights make no sense if one of these changes.
_FIXED_WITH_WEIGHTS = (*_NETWORK, "algorithm", "popart", "dueling")
# With another of these, a resumed run would be another experiment under the same curves.
_FIXED_IN_TRAINING = (
    "level_name",
    "seed",
    "env_kwargs",
    "env_wrappers",
    "action_mask_key",
    "init_from",
    "num_action_repeats",
    "width",
    "height",
    "sticky_actions",
    "noop_max",
    "full_action_space",
    "terminal_on_life_loss",
    "all_buttons",
    "candles",
)


def checked(given: Config, has_factory: bool) -> Config:
    """Returns the caller's settings in the form in which they are stored."""
    try:
        format_yaml(given.given())
    except yaml.YAMLError as error:
        raise UserError(
            f"env_kwargs and spaces are stored with the run, so they take only numbers, text, "
            f"lists and mappings, not {error.args[-1]!r}."
        ) from None
    if has_factory:
        if given.given().get("level_name", FACTORY_LEVEL) != FACTORY_LEVEL:
            raise UserError("Pass either level_name or env_factory, not both.")
        given = given.replace(level_name=FACTORY_LEVEL)
    # So that the run resumes and tests from any directory.
    paths = [name for name in ("level_cache_dir", "init_from", "candles") if getattr(given, name)]
    paths += ["dataset_path"] if has_images(given.dataset_path) else []
    changes: dict[str, Any] = {name: absolute(getattr(given, name)) for name in paths}
    for name in given.given().keys() & {"opponents", "eval_opponents"}:
        changes[name] = list(map(_with_absolute_folder, getattr(given, name)))
    if given.mode == "test" and "opponents" in changes:
        changes.setdefault("eval_opponents", changes["opponents"])
    return given.replace(**changes)


def for_new_run(given: Config, source: Config | None) -> Config:
    """Lays `given` over the level's preset, and over the network of any run to start from."""
    base = preset(given.level_name, given.algorithm)
    if source:
        base |= {name: getattr(source, name) for name in _NETWORK}
    if given.over(base).popart:
        base["reward_clipping"] = "none"
    config = _with_torso_of(source, given.over(base))
    _refuse_unread(given, config, Config())
    names, family = expand(config.level_name)
    chances = {atari.sticky_actions(name, config.sticky_actions) for name in names}
    if family is atari.FAMILY and len(chances) == 1:  # So that the run's files record the value.
        config = config.replace(sticky_actions=chances.pop())
    config = sizes.for_new_run(config, given, Config(**base))
    for name in _NETWORK if source else ():
        if (new := getattr(config, name)) != (old := getattr(source, name)):
            raise UserError(
                f"The run in {given.init_from} has {name}={old}, not {new}, so its weights would "
                "not fit. Leave the flag out."
            )
    return config


def for_stored_run(given: Config, before: Config, folder: RunFolder) -> tuple[Config, Changes]:
    """Lays `given` over the run's own settings, and returns what that changes too."""
    inherited = {k: v for k, v in before.given().items() if k not in _NOT_INHERITED}
    config = _with_torso_of(before, given.over(inherited))
    config = sizes.with_batches_for_actors(config, given, before)
    changes = {
        name: (old, new)
        for name in FIELDS
        if name not in _NOT_INHERITED
        and (old := getattr(before, name)) != (new := getattr(config, name))
        and _as_stored(old) != _as_stored(new)
    }
    if scores_are_comparable(before) != scores_are_comparable(config):
        raise UserError(
            f"The run in {folder.path} has dataset_path={before.dataset_path!r} and benchmark_mode="
            f"{before.benchmark_mode}, which is another task. Use a new --logdir."
        )
    _refuse_unread(given, config, before)
    is_test = config.mode == "test"
    for name in _FIXED_WITH_WEIGHTS if is_test else _FIXED_IN_TRAINING + _FIXED_WITH_WEIGHTS:
        if name in changes:
            old, new = changes[name]
            if name == "level_name" and expand(old)[0] == expand(new)[0]:
                continue
            fix = "Leave the flag out." if is_test else "Use a new --logdir, or leave the flag out."
            raise UserError(f"The run in {folder.path} has {name}={old}, not {new}. {fix}")
    return config, changes


def _refuse_unread(given: Config, config: Config, before: Config) -> None:
    """Refuses a change to a setting of a teacher or an archive that the run does not have."""
    changed = {name for name, value in given.given().items() if value != getattr(before, name)}
    for name in changed & {"gamma", "switch_tasks_every_k_frames", "teacher_memory"}:
        if config.progress_signal == "none":
            hint = "The discount is --discounting." if name == "gamma" else "Leave it out."
            raise UserError(f"--{name} is for a teacher, which needs --progress_signal. {hint}")
    for name in changed & {"delta", "archive_every", "archive_size"}:
        readers = tuple(scheme for scheme in SCHEMES if name != "delta" or "delta" in scheme)
        if not any(opponent.lower().startswith(readers) for opponent in config.opponents):
            raise UserError(f"--{name} needs one of {', '.join(readers)} among --opponents.")


def _with_absolute_folder(opponent: str) -> str:
    folder = opponent.removeprefix(RUN_PREFIX)
    return opponent if folder == opponent else f"{RUN_PREFIX}{absolute(folder)}"


def _with_torso_of(trained: Config | None, config: Config) -> Config:
    """Weights that exist already have settled what an automatic torso is."""
    return config.replace(torso=trained.torso) if trained and config.torso == "auto" else config


def _as_stored(value: Any) -> Any:
    """YAML gives back a tuple inside env_kwargs as a list."""
    return parse_yaml(format_yaml({"value": value}), "a setting")
