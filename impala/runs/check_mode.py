"""`--mode=check`: reports on a level before anything trains on it. No TensorFlow, and no files."""

import logging
import statistics
import time
from collections.abc import Iterator

from impala.config.paths import absolute
from impala.config.schema import Config
from impala.environments.families import REMOTE, EnvFactory, expand, find_levels
from impala.errors import RunError, UserError
from impala.networks.architecture import NetworkSettings, choose_torso, input_scale
from impala.result import Result
from impala.runs import checks, machine, settings
from impala.specs.spaces import parts_of
from impala.storage.folder import RunFolder
from impala.workers.full_check import CheckSettings, LevelCheck, Seeding, check_level

logger = logging.getLogger("impala")

_LARGE_INPUT, _LARGE_RETURN, _FAINT_BYTES = 100, 2000, 0.1
_SEEDING = {
    Seeding.OBEYED: "obeyed",
    Seeding.NO_EFFECT: "has no effect: every seed played the same",
    Seeding.GLOBAL: "obeyed only through the global generators",
    Seeding.IGNORED: "not obeyed",
    Seeding.UNKNOWN: "unknown, because of a fault",
}
_SEEDING_FIX = "Call super().reset(seed=seed) in reset, and draw every number from self.np_random."


def run_check(given: Config, factory: EnvFactory | None) -> Result:
    """Raises `RunError`, after the report, if a level has mistakes."""
    began = time.monotonic()
    config = filled_in(settings.checked(given, has_factory=factory is not None))
    levels = find_levels(config, is_test=False, factory=factory)
    checks.refuse_what_levels_lack(config, levels)
    shares = machine.shares_a_process(config, levels.family.one_per_process, config.num_actors)
    mistakes, returns = [], []
    for name, maker in zip(levels.names, levels.makers, strict=True):
        logger.info("Playing %s with random actions.", name)
        check = check_level(name, maker, config.select(CheckSettings), shares)
        rows = dict(_rows(check, config))
        width = max(map(len, rows))
        logger.info("%s", "\n".join(f"  {key:{width}}  {text}" for key, text in rows.items()))
        for advice in _advice(check, config):
            logger.warning("%s", advice)
        mistakes += check.mistakes
        returns += check.findings.returns
    if mistakes:
        raise RunError("\n".join(mistakes))
    logger.info("No mistakes found.")
    mean = statistics.fmean(returns) if returns else None
    return Result(absolute(config.logdir), 0, time.monotonic() - began, mean)


def filled_in(given: Config) -> Config:
    """Takes the settings of the run in `logdir` if no level is named, or else of a new run."""
    folder = RunFolder.at(given.logdir)
    names_a_level = "level_name" in given.given()
    stored = None if names_a_level else folder.stored_settings()
    if not (names_a_level or stored):
        raise UserError(f"{folder.path} has no run to check. Pass --level_name, or check --logdir.")
    # A run's limit on training is no limit for the check.
    config = given.over(stored | {"max_seconds": None}) if stored else given
    family = expand(config.level_name)[1]
    if family.is_game or family is REMOTE:
        raise UserError(
            f"--mode=check plays levels of one player that it can start, and {config.level_name} "
            "is not one. Train it for a few frames instead."
        )
    if config.video or config.output:
        raise UserError("--mode=check writes no files. Leave out --video and --output.")
    return config if stored else settings.for_new_run(config, source=None)


def _rows(check: LevelCheck, config: Config) -> Iterator[tuple[str, str]]:
    found = check.findings
    for name, space in (check.declared | {"reward": ""}).items():
        seen = "seen {:.4g} to {:.4g}".format(*found.ranges[name]) if name in found.ranges else ""
        yield name, ", ".join(filter(None, (space, seen))) or "none seen"
    yield "actions", f"{check.spaces.action}{', masked' * check.spaces.has_action_mask}"
    yield "episodes", f"{len(found.lengths)} ended in {found.steps:,} steps"
    for name, values in ("length", found.lengths), ("return", found.returns):
        if values:
            yield (
                name,
                f"{min(values):.6g} to {max(values):.6g}, mean {statistics.fmean(values):.6g}",
            )
    if found.steps:
        yield "speed", f"{found.steps / found.seconds:,.0f} steps/s in one environment"
    yield "seed", _SEEDING[check.seeding]
    yield "torso", choose_torso(check.spaces.observation, config.select(NetworkSettings))


def _advice(check: LevelCheck, config: Config) -> Iterator[str]:
    """Yields what does not stop a run, but may spoil it."""
    found = check.findings
    yield from (f"{warning} Widen the bounds." for warning in found.warnings.values())
    if not (found.lengths or check.mistakes):
        yield "No episode ended. Raise --max_seconds or, if none can, pass --max_episode_steps."
    if check.seeding is Seeding.IGNORED:
        yield f"The same seed and actions played differently, so no run repeats. {_SEEDING_FIX}"
    if check.seeding is Seeding.GLOBAL:
        yield f"What the level draws will depend on --num_workers. {_SEEDING_FIX}"
    network = config.select(NetworkSettings)
    for part in () if config.normalize_observations else parts_of(check.spaces.observation):
        name = part.name("observation")
        if name not in found.ranges or not hasattr(part.space, "high"):
            continue
        largest, scale = max(map(abs, found.ranges[name])), input_scale(part.space, network)
        if largest * scale > _LARGE_INPUT:
            yield f"{name} reaches {largest:.4g}. Pass --normalize_observations."
        elif scale < 1 and 0 < largest * scale < _FAINT_BYTES:
            yield (
                f"{name} reaches only {largest:g}, but is divided by its declared top of "
                f"{1 / scale:g}. Declare the true top, or pass --normalize_observations."
            )
    largest = max(map(abs, found.returns), default=0) * config.reward_scale
    if largest > _LARGE_RETURN and config.reward_clipping == "none" and not config.has_popart:
        scale = 100 * config.reward_scale / largest
        yield f"Returns this large are hard to learn. Try --reward_scale={scale:.0e}."
