"""Everything that is settled, or refused, before a worker starts or the disk changes."""

from pathlib import Path
from typing import NamedTuple

from impala.config import Config
from impala.environments.families import EnvFactory, Levels, find_levels, recorded
from impala.environments.host import bytes_per_step
from impala.environments.probe import probe_together
from impala.environments.spaces import Spaces
from impala.errors import UserError
from impala.networks.choice import VALUE_HEAD, choose_torso
from impala.paths import absolute
from impala.runs import checkpoints, hardware, settings
from impala.runs.checkpoints import DEFAULT_POLICY, Arrays, Checkpoint
from impala.runs.folder import RunFolder
from impala.runs.stored import StoredAgent, fits, open_agent
from impala.spaces import mask_key


class Setup(NamedTuple):
    given: Config  # As the caller passed it.
    config: Config
    folder: RunFolder
    levels: Levels
    spaces: Spaces
    vectorized: bool
    checkpoint: Checkpoint | None
    checkpoint_files: list[Path]  # Those that existed when it was read.
    changes: settings.Changes  # Settings that differ from the stored ones: (old, new).
    initial_weights: Arrays | None  # From `init_from`.
    evaluation: tuple[Config, Levels] | None  # For `eval_every`.


def prepare(given: Config, factory: EnvFactory | None = None) -> Setup:
    """Fills in the settings, probes the levels and reads the checkpoint. Raises `UserError`."""
    config = settings.checked(given, has_factory=factory is not None)
    is_test = config.mode == "test"
    folder = RunFolder.at(config.logdir)
    stored = folder.stored_settings()
    checkpoint_files = checkpoints.newest_first(folder.checkpoints)
    checkpoint = checkpoints.load(folder.checkpoints, config.checkpoint if is_test else "latest")
    if is_test and checkpoint is None:
        raise UserError(f"{folder.path} has no checkpoint to test. Check --logdir, or train first.")

    # A start that never trained has nothing to protect, so its command may be corrected freely.
    before = Config(**stored) if stored and (checkpoint or folder.has_summaries()) else None
    source = None
    changes: settings.Changes = {}
    init_from = config.init_from or (before.init_from if before else "")
    if init_from and not checkpoint:
        source = open_agent(RunFolder(absolute(init_from)), config.checkpoint)
    if before:
        config, changes = settings.for_stored_run(config, before, folder)
    else:
        config = settings.for_new_run(config, source.config if source else None)
    settings.refuse_contradictions(config)

    levels = find_levels(config, is_test, factory)
    if checkpoint and config.video:
        levels = recorded(levels, folder.videos(checkpoint.progress.frames))
    spaces, has_vector_env = probe_together(levels.names, levels.recipes, config)
    if checkpoint:
        _require_fit(checkpoint, folder, spaces, config)
    mask_key(spaces.observation, spaces.action, config.action_mask_key)
    torso = choose_torso(spaces.observation, config)
    config = config.replace(torso=torso, logdir=str(folder.path))
    if not is_test:
        _refuse_oversized_unrolls(config, spaces)
    # A vector environment gives neither `info` nor masks row by row.
    needs_info = config.info_keys or spaces.has_action_mask
    return Setup(
        given,
        config,
        folder,
        levels,
        spaces,
        has_vector_env and config.native_vector_env and not (is_test or needs_info),
        checkpoint,
        checkpoint_files,
        changes,
        _initial_weights(source, spaces, config) if source else None,
        _evaluation(config, spaces, factory) if config.eval_every and not is_test else None,
    )


def _require_fit(checkpoint: Checkpoint, folder: RunFolder, spaces: Spaces, config: Config) -> None:
    if not fits(checkpoint, spaces):
        raise UserError(
            f"The agent in {folder.path} was trained on {Spaces.from_json(checkpoint.spaces)}, but "
            f"{config.level_name} now has {spaces}. Use the level as it was, or train afresh in a "
            "new --logdir."
        )


def _initial_weights(source: StoredAgent, spaces: Spaces, config: Config) -> Arrays:
    _require_fit(source.checkpoint, source.folder, spaces, config)
    weights = source.checkpoint.policies[DEFAULT_POLICY].weights
    if config.popart or source.config.popart:
        # Its outputs are in the units of particular levels.
        return {name: w for name, w in weights.items() if not name.startswith(f"{VALUE_HEAD}/")}
    return weights


def _evaluation(
    config: Config, spaces: Spaces, factory: EnvFactory | None
) -> tuple[Config, Levels]:
    config = config.replace(mode="test", level_name=config.eval_levels or config.level_name)
    levels = find_levels(config, is_test=True, factory=factory)
    if config.eval_levels:
        found = probe_together(levels.names, levels.recipes, config).spaces
        if found != spaces:
            raise UserError(
                f"The agent has {spaces}, but {config.eval_levels} has {found}. Pass other "
                "--eval_levels."
            )
    return config, levels


def _refuse_oversized_unrolls(config: Config, spaces: Spaces) -> None:
    # Every row's unroll, and the batches being filled, queued, staged and trained on.
    unrolls = config.num_actors + 4 * config.batch_size
    needed = unrolls * (config.unroll_length + 1) * bytes_per_step(spaces)
    memory = hardware.memory_bytes()
    if needed > memory:
        raise UserError(
            f"These unrolls need {needed / 2**30:,.0f} GiB, and the machine has "
            f"{memory / 2**30:,.0f}. Lower --num_actors, --batch_size or --unroll_length."
        )
