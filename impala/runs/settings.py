"""Fills in a run's settings: from the caller's, the stored ones, the presets and the machine."""

import logging
import math
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import yaml

from impala.config.fields import Scope
from impala.config.files import format_yaml, parse_yaml
from impala.config.opponents import RUN_PREFIX, SCHEMES
from impala.config.paths import DEFAULT_RUNS, absolute, default_logdir
from impala.config.schema import FIELDS, REPLAY, Config, settings_with
from impala.environments import families
from impala.environments.families import FACTORY_LEVEL, expand, preset
from impala.errors import UserError
from impala.networks.architecture import SMALLEST_SIDE
from impala.recovery import points
from impala.runs import machine
from impala.runs.checks import refuse_contradictions
from impala.specs.spaces import continuous_values
from impala.storage import checkpoints
from impala.storage.checkpoints import Checkpoint
from impala.storage.files import require_writable
from impala.storage.folder import RunFolder
from impala.storage.stored_run import StoredRun, open_run

Changes = dict[str, tuple[Any, Any]]

_NOT_INHERITED, _NETWORK = settings_with(scope=Scope.START), settings_with(scope=Scope.NETWORK)
_ONLY_FOR_IMPALA = settings_with(algorithms=("impala",))

logger = logging.getLogger("impala")
_SHORTEST_UNROLL = 16
_ENGINE_BYTES = 600 * 2**20  # One DeepMind Lab process, on its largest levels.
_ENVIRONMENT_BYTES = 150 * 2**20  # Any other simulator, with its share of a worker.
_MEMORY_FOR_ENGINES = 0.7
_GROWN = "num_actors", "batch_size", "unroll_length", "learning_rate", "total_environment_frames"
_FOR_A_WORKER, _MOST_GROWTH, _SHORTEST_SCALED_UNROLL, _HIGHEST_LAG = 4, 8, 8, 4
_SHARE_OF_EXPLORATION = 0.2
_STEP_COSTS = {"low": 30e-6, "medium": 1e-3, "high": math.inf}  # The most seconds of each class.
_ADAPTED_BY = {"learning_rate": "target_kl", "entropy_cost": "adapt_entropy"}


class Start(NamedTuple):
    """What a start of a run knows before it looks at the levels."""

    given: Config  # As the caller passed it.
    config: Config  # With every setting filled in.
    folder: RunFolder
    checkpoint: Checkpoint | None
    checkpoint_files: Sequence[Path]  # Those that existed when it was read.
    changes: Changes  # The settings that differ from the stored ones: (old, new).
    init_from: StoredRun | None
    is_new: bool


def resolve(given: Config, has_factory: bool) -> Start:
    """Reads the run folder and fills in the settings. It changes nothing on the disk."""
    config = checked(given, has_factory)
    is_test = config.mode == "test"
    folder = RunFolder.at(config.logdir)
    if not is_test:
        require_writable(folder.path, "logdir")
    elif config.output or config.video:
        require_writable(absolute(config.output or config.logdir), "output")
    stored = folder.stored_settings()
    checkpoint_files = checkpoints.newest_first(folder.checkpoints)
    checkpoint = checkpoints.load(folder.checkpoints, config.checkpoint if is_test else "latest")
    if is_test and checkpoint is None:
        raise UserError(f"{folder.path} has no checkpoint to test. Check --logdir, or train first.")

    # A start that never trained has nothing to protect, so its command may be corrected freely.
    has_trained = checkpoint or folder.has_lines("metrics.jsonl")
    before = Config(**stored) if stored and has_trained else None
    source = None
    changes: Changes = {}
    init_from = config.init_from or (before.init_from if before else "")
    if init_from and not checkpoint:
        source = open_run(RunFolder(absolute(init_from)), config.checkpoint)
    if before:
        config, changes = for_stored_run(config, before, folder)
    else:
        config = for_new_run(config, source.config if source else None)
    refuse_contradictions(config)
    config = config.replace(logdir=str(folder.path))
    if checkpoint and config.mode == "train":
        checkpoint = points.resume_from(folder.checkpoints, config, checkpoint)
    return Start(
        given, config, folder, checkpoint, checkpoint_files, changes, source, before is None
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
    changes = families.absolute_paths(given)
    if given.init_from:
        changes["init_from"] = absolute(given.init_from)
    for name in given.given().keys() & {"opponents", "eval_opponents"}:
        changes[name] = list(map(_with_absolute_folder, getattr(given, name)))
    if given.mode == "test" and "opponents" in changes:
        changes.setdefault("eval_opponents", changes["opponents"])
    return given.replace(**changes)


def for_new_run(given: Config, source: Config | None) -> Config:
    """Lays `given` over the level's preset, and over the network of any run to start from."""
    algorithm = _algorithm_for(given)
    base = preset(given.level_name, algorithm) | {"algorithm": algorithm}
    base |= _unadapted(given.given())
    if source:
        base |= {name: getattr(source, name) for name in _NETWORK}
        base.pop("noise_correlation", None)  # It would only upset a trained policy.
        if "game_variables" in base:  # The weights fit only what their own run was shown.
            base["game_variables"] = source.game_variables
    if given.over(base).popart:
        base["reward_clipping"] = "none"
    config = _with_torso_of(source, given.over(base))
    _refuse_unread(given, config, Config())
    config = families.with_level_defaults(config)  # So that the run's files record the values.
    config = fit_new_run(config, given, Config(**base))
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
    if config.step_cost == "auto":
        config = config.replace(step_cost=before.step_cost)
    config = with_batches_for_actors(config, given, before)
    changes = {
        name: (old, new)
        for name in FIELDS
        if name not in _NOT_INHERITED
        and (old := getattr(before, name)) != (new := getattr(config, name))
        and _as_stored(old) != _as_stored(new)
    }
    families.refuse_another_task(before, config, folder.path)
    _refuse_unread(given, config, before)
    is_test = config.mode == "test"
    for name, (old, new) in changes.items():
        is_free = FIELDS[name].metadata["scope"] <= (
            Scope.EXPERIMENT if is_test else Scope.TRAINING
        )
        if not (is_free or (name == "level_name" and expand(old)[0] == expand(new)[0])):
            fix = "Leave the flag out." if is_test else "Use a new --logdir, or leave the flag out."
            raise UserError(f"The run in {folder.path} has {name}={old}, not {new}. {fix}")
    return config, changes


def _algorithm_for(given: Config) -> str:
    """Returns the one that is given or the family's, unless the other flags need plain IMPALA."""
    algorithm = given.over(preset(given.level_name)).algorithm
    if "algorithm" in given.given():
        return algorithm
    # One learner cannot replay as fast as a fleet plays.
    is_outrun = given.has_fleet and preset(given.level_name, algorithm).get("replayed_unrolls")
    return "impala" if is_outrun or given.given().keys() & _ONLY_FOR_IMPALA else algorithm


def _unadapted(chosen: Collection[str]) -> dict[str, Any]:
    """A value that the user has chosen is used as it is, so its controller is off."""
    switches = (switch for name, switch in _ADAPTED_BY.items() if name in chosen)
    return {switch: FIELDS[switch].metadata["default"] for switch in switches}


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


def with_logdir(config: Config, factory: Callable[..., Any] | None) -> Config:
    given = config.given()
    if "logdir" in given:
        if not config.logdir:
            raise UserError("logdir is empty. Pass --logdir=FOLDER, or leave it out.")
        return config
    if factory:
        name = getattr(getattr(factory, "func", factory), "__name__", "")
        folder = default_logdir(f"{FACTORY_LEVEL}-{name}")
    elif config.mode == "train" or "level_name" in given:
        folder = default_logdir(config.level_name)
    else:
        folder = max(absolute(DEFAULT_RUNS).glob("*/"), key=_last_saved, default=Path(DEFAULT_RUNS))
    former_default = Path(tempfile.gettempdir(), "agent")
    if not _last_saved(folder) and _last_saved(former_default):
        logger.warning(
            "Runs now go to runs/LEVEL. To resume or test the one in %s, pass --logdir=%s.",
            *[former_default] * 2,
        )
    return config.replace(logdir=folder)


def _last_saved(folder: Path) -> float:
    """Returns the time of a run's last checkpoint, or 0."""
    try:
        with os.scandir(folder / "checkpoints") as files:
            return max((f.stat().st_mtime for f in files if f.name.endswith(".npz")), default=0)
    except OSError:
        return 0


def fit_new_run(config: Config, given: Config, preset: Config) -> Config:
    chosen = given.given()
    if "exploration_frames" not in chosen and config.algorithm == "dqn":
        most = math.ceil(_SHARE_OF_EXPLORATION * config.total_environment_frames)
        config = config.replace(exploration_frames=min(config.exploration_frames, most))
    follows_machine = not (config.deterministic or config.has_fleet)
    if "num_actors" not in chosen and follows_machine and _has_engines(config):
        most = max(1, int(_MEMORY_FOR_ENGINES * machine.memory_bytes() / _ENGINE_BYTES))
        config = config.replace(num_actors=min(config.num_actors, most))
    return with_batches_for_actors(config, given, preset)


def with_batches_for_actors(config: Config, given: Config, before: Config) -> Config:
    """Keeps the policy lag as it was `before`, if there are now over twice as many actors.

    Batches get wider, and unrolls shorter, so that a frame budget still has some updates.
    """
    chosen = given.given()
    # DQN and SAC learn from old steps anyway.
    if "batch_size" in chosen or config.mode != "train" or config.algorithm in REPLAY.algorithms:
        return config
    if config.num_actors <= 2 * before.num_actors:
        return config
    lag = max(1, before.num_actors / before.batch_size)  # In updates.
    parts = config.num_devices * (config.minibatches if config.algorithm == "ppo" else 1)
    batch_size = parts * math.ceil(config.num_actors / lag / parts)
    length = config.unroll_length
    # An LSTM's gradient and REINFORCE's return reach only as far as the unroll does.
    if "unroll_length" not in chosen and config.core == "none" and config.algorithm != "reinforce":
        length = max(min(length, _SHORTEST_UNROLL), length * config.batch_size // batch_size)
    return config.replace(batch_size=batch_size, unroll_length=length)


def for_this_level(
    config: Config, given: Config, actions: Iterable[gymnasium.Space], seconds: float | None
) -> Config:
    """Gives a new run of APPO the presets for its spaces, and for a step of so many `seconds`."""
    if config.algorithm != "appo":
        return config
    cost = config.step_cost
    if cost == "auto":
        cost = "medium"
        if seconds is not None and not config.deterministic:
            cost = next(name for name, most in _STEP_COSTS.items() if seconds <= most)
    before = preset(config.level_name, "appo")
    base = preset(config.level_name, "appo", appo_presets(cost, config.torso, actions))
    left_out = {*given.given(), *(_NETWORK if config.init_from else ())}
    chosen = {k: v for k, v in base.items() if k not in left_out and (k, v) not in before.items()}
    config = config.replace(**chosen, step_cost=cost)
    if "batch_size" not in chosen:
        return config
    return with_batches_for_actors(config, given, Config(**base))


def appo_presets(step_cost: str, torso: str, actions: Iterable[gymnasium.Space]) -> list[str]:
    """Names the presets that depend on what the probe finds. Later ones win."""
    names = [f"appo/{step_cost}_cost"]
    if any(continuous_values(space) > 1 for space in actions):
        names.append("appo/continuous")
    if torso in SMALLEST_SIDE:
        names.append("appo/convolutional")
    if torso == "grid":
        names.append("appo/grid")
    return names


def for_this_machine(config: Config, given: Config) -> Config:
    """Gives a new run enough environments for its cores, if the user chose none of the sizes."""
    sizes = {"num_actors", "batch_size", "unroll_length", "num_workers"}
    if config.deterministic or config.has_fleet or sizes & given.given().keys():
        return config
    # The rule suits IMPALA on images. Small networks learn less well in wider batches.
    if config.algorithm != "impala" or config.torso not in ("shallow", "nature", "deep"):
        return config
    workers = machine.busy_workers(config, machine.available_cores(), machine.has_gpu_device())
    most = int(_MEMORY_FOR_ENGINES * machine.memory_bytes() / _ENVIRONMENT_BYTES)
    grown = scaled(config, min(_FOR_A_WORKER * workers, most))
    grown = grown.replace(
        **{name: getattr(config, name) for name in _GROWN if name in given.given()}
    )
    if names := [name for name in _GROWN if getattr(grown, name) != getattr(config, name)]:
        flags = " ".join(f"--{name}={getattr(grown, name)}" for name in names)
        logger.info("For this machine, the preset grows to %s.", flags)
    return grown


def scaled(config: Config, environments: int) -> Config:
    """Returns a preset for about so many environments, with updates as like its own as can be.

    It doubles them up to three times. The first doubling halves the unroll and the second doubles
    the policy lag, where there is room, so that only then do updates grow, and the rate with them.
    """
    actors, batch, length = config.num_actors, config.batch_size, config.unroll_length
    # An LSTM's gradient reaches only as far as the unroll does.
    may_shorten = config.core == "none" and length >= 2 * _SHORTEST_SCALED_UNROLL
    while 2 * actors <= min(environments, _MOST_GROWTH * config.num_actors):
        actors *= 2
        if may_shorten:
            batch, length, may_shorten = 2 * batch, length // 2, False
        elif actors > _HIGHEST_LAG * batch:
            batch *= 2
    if actors == config.num_actors:
        return config
    growth = batch * length / (config.batch_size * config.unroll_length)
    return config.replace(
        num_actors=actors,
        batch_size=batch,
        unroll_length=length,
        learning_rate=float(f"{config.learning_rate * math.sqrt(growth):.3g}"),
        # A wider layout takes up to twice the frames to learn as much.
        total_environment_frames=2 * config.total_environment_frames,
    )


def engines_beside(training: int) -> int:
    """Returns how many engines an evaluation may start while those of training are open."""
    room = int(0.9 * machine.memory_bytes() / _ENGINE_BYTES) - training
    return min(training, max(2, room))


def _has_engines(config: Config) -> bool:
    return expand(config.level_name)[1].one_per_process
