"""Everything that is settled, or refused, before a worker starts or the disk changes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from impala.actors.guide import Weights
from impala.config import Config
from impala.environments.families import (
    EnvFactory,
    Levels,
    find_levels,
    names_held_out_level,
    recorded,
)
from impala.environments.games.opponents import opponents_in_tests
from impala.environments.games.seating import Seating
from impala.environments.pool import layouts_for
from impala.environments.probe import probe_together
from impala.environments.spaces import Spaces
from impala.errors import UserError
from impala.networks.choice import VALUE_HEAD, choose_torso
from impala.paths import absolute, unused
from impala.runs import checkpoints, checks, fleet, games, settings
from impala.runs.checkpoints import Checkpoint
from impala.runs.folder import RunFolder, require_writable
from impala.runs.remote_spaces import remote_spaces
from impala.runs.stored import (
    StoredAgent,
    describe_spaces,
    fits,
    masks_as_trained,
    open_agent,
    spaces_in,
)
from impala.spaces import mask_key
from impala.trajectory import DEFAULT_POLICY


class Setup(NamedTuple):
    given: Config  # As the caller passed it.
    config: Config
    folder: RunFolder
    levels: Levels
    spaces: Mapping[str, Spaces]  # By policy.
    seating: Seating | None  # In a game.
    rivals: list[games.Rival]
    vectorized: bool
    factory: EnvFactory | None
    checkpoint: Checkpoint | None = None
    checkpoint_files: Sequence[Path] = ()  # Those that existed when it was read.
    changes: Mapping[str, tuple[Any, Any]] = {}  # Settings unlike the stored ones: (old, new).
    initial_weights: Weights | None = None  # From `init_from`.
    evaluation: "Setup | None" = None  # For `eval_every`.
    videos: Path | None = None


def prepare(given: Config, factory: EnvFactory | None = None) -> Setup:
    """Fills in the settings, probes the levels and reads the checkpoint. Raises `UserError`."""
    config = settings.checked(given, has_factory=factory is not None)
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
    changes: settings.Changes = {}
    init_from = config.init_from or (before.init_from if before else "")
    if init_from and not checkpoint:
        source = open_agent(RunFolder(absolute(init_from)), config.checkpoint)
    if before:
        config, changes = settings.for_stored_run(config, before, folder)
    else:
        config = settings.for_new_run(config, source.config if source else None)
    checks.refuse_contradictions(config)

    if fleet.has_fleet(config):
        fleet.check(config)
    videos = None
    if checkpoint and config.video:
        output = absolute(config.output or config.logdir)
        videos = unused(output / "videos" / f"frames-{checkpoint.progress.frames}")
    setup = for_levels(config, factory, videos)
    if checkpoint:
        setup = setup._replace(spaces=masks_as_trained(setup.spaces, spaces_in(checkpoint)))
    spaces, family = setup.spaces, setup.levels.family
    if fleet.has_fleet(config):
        fleet.check_levels(setup)
    checks.refuse_what_the_algorithm_lacks(config, spaces.values())
    if checkpoint:
        _require_fit(checkpoint, folder, spaces, config)
    config = config.replace(torso=_torso_for(spaces, config), logdir=str(folder.path))
    if not is_test:
        environments = 1 if fleet.has_fleet(config) else config.num_actors
        layouts = layouts_for(spaces, family, setup.seating, environments)
        checks.refuse_what_memory_lacks(config, layouts)
    setup = setup._replace(
        given=given,
        config=config,
        checkpoint=checkpoint,
        checkpoint_files=checkpoint_files,
        changes=changes,
        videos=videos,
        initial_weights=_initial_weights(source, spaces, config) if source else None,
    )
    if config.eval_every and not is_test:
        return setup._replace(evaluation=_evaluation(setup, factory))
    return setup


def for_levels(config: Config, factory: EnvFactory | None, videos: Path | None = None) -> Setup:
    """Returns the part that needs no run folder, for settings that are already filled in."""
    is_test = config.mode == "test"
    levels = find_levels(config, is_test, factory)
    checks.refuse_what_levels_lack(config, levels)
    seating, vectorized = None, False
    if levels.family.is_game:
        spaces, seating = games.take_seats(config, levels, videos)
    elif levels.family.is_remote:
        spaces = {DEFAULT_POLICY: remote_spaces(config)}
    else:
        levels = recorded(levels, videos) if videos else levels
        own, has_vector_env = probe_together(levels.names, levels.recipes, config)
        spaces = {DEFAULT_POLICY: own}
        # A vector environment gives neither `info` nor masks row by row.
        needs_info = config.info_keys or own.has_action_mask
        vectorized = has_vector_env and config.native_vector_env and not (is_test or needs_info)
    folder, rivals = RunFolder(absolute(config.logdir)), games.open_rivals(seating, spaces)
    return Setup(config, config, folder, levels, spaces, seating, rivals, vectorized, factory)


def _torso_for(spaces: Mapping[str, Spaces], config: Config) -> str:
    for own in spaces.values():
        mask_key(own.observation, own.action, config.action_mask_key)
    torsos = {choose_torso(own.observation, config) for own in spaces.values()}
    return torsos.pop() if len(torsos) == 1 else "auto"  # Then each policy picks its own.


def _require_fit(
    checkpoint: Checkpoint, folder: RunFolder, spaces: Mapping[str, Spaces], config: Config
) -> None:
    if not fits(checkpoint, spaces):
        raise UserError(
            f"The agent in {folder.path} was trained on {describe_spaces(spaces_in(checkpoint))}, "
            f"but {config.level_name} now has {describe_spaces(spaces)}. Use the level as it was, "
            "or train afresh in a new --logdir."
        )


def _initial_weights(source: StoredAgent, spaces: Mapping[str, Spaces], config: Config) -> Weights:
    _require_fit(source.checkpoint, source.folder, masks_as_trained(spaces, source.spaces), config)
    # Under PopArt, the value head's outputs are in the units of particular levels.
    left_out = f"{VALUE_HEAD}/" if config.popart or source.config.popart else ()
    return {
        policy: {name: weight for name, weight in own.items() if not name.startswith(left_out)}
        for policy, own in source.checkpoint.weights().items()
    }


def _evaluation(setup: Setup, factory: EnvFactory | None) -> Setup:
    config, seating = setup.config, setup.seating
    config = config.replace(mode="test", level_name=config.eval_levels or config.level_name)
    levels = setup.levels  # Held-out data is left for test mode, unless it is asked for by name.
    if config.eval_levels:
        levels = find_levels(config, names_held_out_level(config.eval_levels), factory)
    if seating:
        seating = seating._replace(opponents=opponents_in_tests(config))
    elif levels.family.is_game:
        raise UserError(f"{config.eval_levels} has several players. Pass other --eval_levels.")
    elif config.eval_levels:
        found = probe_together(levels.names, levels.recipes, config).spaces
        if found[:2] != (own := setup.spaces[DEFAULT_POLICY])[:2]:
            raise UserError(
                f"The agent has {own}, but {config.eval_levels} has {found}. Pass other "
                "--eval_levels."
            )
    rivals = games.open_rivals(seating, setup.spaces)
    return setup._replace(config=config, levels=levels, seating=seating, rivals=rivals)
