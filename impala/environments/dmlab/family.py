"""From a run's settings to DeepMind Lab environments."""

import logging
from collections.abc import Sequence
from typing import Any

from impala.config.paths import absolute
from impala.config.schema import Config
from impala.environments.base import EnvMaker, Family
from impala.environments.dmlab.dataset import DUMMY, check_dataset, has_images, needs_images
from impala.environments.dmlab.engine import is_installed, require_engine
from impala.environments.dmlab.environment import PyProcessDmLab
from impala.environments.dmlab.level_cache import LevelCache, check_cache_folder
from impala.environments.dmlab.levels import (
    KNOWN_LEVELS,
    held_out_level,
    is_held_out,
    is_lab_level,
    script_name,
    training_level,
)
from impala.environments.level_checks import refuse_env_kwargs
from impala.errors import UserError

# The original trainer's value. It changes what each seed yields, so test episodes are unseen.
_TEST_MIXER_SEED = 0x600D5EED


def _known_levels() -> tuple[str, ...]:
    return KNOWN_LEVELS if is_installed() else ()


def _check(levels: Sequence[str], config: Config) -> None:
    for level in levels:
        _check_level(level, config)
        refuse_env_kwargs(level, config)
    for name, size in (("width", config.width), ("height", config.height)):
        if size % 4:
            raise UserError(
                f"DeepMind Lab needs a {name} that is a multiple of 4, not {size}. "
                f"Try --{name}={size + -size % 4}."
            )
    if config.level_cache_dir:
        check_cache_folder(str(absolute(config.level_cache_dir)))

    logger = logging.getLogger("impala")
    if has_images(config.dataset_path):
        check_dataset(str(absolute(config.dataset_path)))
    elif on_dummy := [level for level in dict.fromkeys(levels) if needs_images(level)]:
        logger.warning(
            "Without --dataset_path, %s will show plain colours in place of images, and get no "
            "normalised score. The returns are not comparable with published ones.",
            " and ".join(on_dummy),
        )
    if config.benchmark_mode:
        logger.warning("benchmark_mode plays random actions: it measures speed, not learning.")


def _check_level(level: str, config: Config) -> None:
    script_name(level)
    require_engine(level)
    if config.mode == "train" and is_held_out(level):
        raise UserError(
            f"{level} is held out for testing. Train on {training_level(level)}; "
            "--mode=test then plays the held-out level."
        )


def _maker(level: str, config: Config, is_test: bool) -> EnvMaker:
    settings: dict[str, Any] = {
        "width": config.width,
        "height": config.height,
        "logLevel": "WARN",
        "renderer": config.renderer,
        "gpuDeviceIndex": config.gpu_device_index,
        "benchmark_mode": config.benchmark_mode,
    }
    if has_images(config.dataset_path):
        settings["datasetPath"] = str(absolute(config.dataset_path))
    elif needs_images(level):
        settings["datasetPath"] = DUMMY
    if is_test:
        level = held_out_level(level)
        settings.update(allowHoldOutLevels=True, mixerSeed=_TEST_MIXER_SEED)
    cache = LevelCache(str(absolute(config.level_cache_dir))) if config.level_cache_dir else None
    return EnvMaker(
        PyProcessDmLab,
        {
            "level": script_name(level),
            "config": settings,
            "num_action_repeats": config.num_action_repeats,
            "seed": config.seed,
            "runfiles_path": None,
            "level_cache": cache,
        },
    )


# The engine holds the GIL through resets of many seconds, which would stall its neighbours.
FAMILY = Family("dmlab", is_lab_level, _known_levels, _check, _maker, one_per_process=True)
