"""The DeepMind Lab family. The engine is optional, and loads only when an environment is built."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from impala.config.paths import absolute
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


class DmLabSettings(NamedTuple):
    mode: str
    width: int
    height: int
    num_action_repeats: int
    renderer: str
    gpu_device_index: int
    benchmark_mode: bool
    dataset_path: str
    level_cache_dir: str
    env_kwargs: Mapping[str, Any]


def _known_levels() -> tuple[str, ...]:
    return KNOWN_LEVELS if is_installed() else ()


def _check(levels: Sequence[str], settings: DmLabSettings) -> None:
    for level in levels:
        _check_level(level, settings)
        refuse_env_kwargs(level, settings.env_kwargs)
    for name, size in (("width", settings.width), ("height", settings.height)):
        if size % 4:
            raise UserError(
                f"DeepMind Lab needs a {name} that is a multiple of 4, not {size}. "
                f"Try --{name}={size + -size % 4}."
            )
    if settings.level_cache_dir:
        check_cache_folder(str(absolute(settings.level_cache_dir)))

    logger = logging.getLogger("impala")
    if has_images(settings.dataset_path):
        check_dataset(str(absolute(settings.dataset_path)))
    elif on_dummy := [level for level in dict.fromkeys(levels) if needs_images(level)]:
        logger.warning(
            "Without --dataset_path, %s will show plain colours in place of images, and get no "
            "normalised score. The returns are not comparable with published ones.",
            " and ".join(on_dummy),
        )
    if settings.benchmark_mode:
        logger.warning("benchmark_mode plays random actions: it measures speed, not learning.")


def _check_level(level: str, settings: DmLabSettings) -> None:
    script_name(level)
    require_engine(level)
    if settings.mode == "train" and is_held_out(level):
        raise UserError(
            f"{level} is held out for testing. Train on {training_level(level)}; "
            "--mode=test then plays the held-out level."
        )


def _maker(level: str, settings: DmLabSettings, is_test: bool) -> EnvMaker:
    options: dict[str, Any] = {
        "width": settings.width,
        "height": settings.height,
        "logLevel": "WARN",
        "renderer": settings.renderer,
        "gpuDeviceIndex": settings.gpu_device_index,
        "benchmark_mode": settings.benchmark_mode,
    }
    if has_images(settings.dataset_path):
        options["datasetPath"] = str(absolute(settings.dataset_path))
    elif needs_images(level):
        options["datasetPath"] = DUMMY
    if is_test:
        level = held_out_level(level)
        options.update(allowHoldOutLevels=True, mixerSeed=_TEST_MIXER_SEED)
    cache = (
        LevelCache(str(absolute(settings.level_cache_dir))) if settings.level_cache_dir else None
    )
    arguments = {
        "level": script_name(level),
        "config": options,
        "num_action_repeats": settings.num_action_repeats,
        "level_cache": cache,
    }
    return EnvMaker(PyProcessDmLab, arguments)


# The engine holds the GIL through resets of many seconds, which would stall its neighbours.
FAMILY = Family(
    "dmlab",
    is_lab_level,
    _known_levels,
    _check,
    _maker,
    DmLabSettings,
    one_per_process=True,
    slow_because=(
        "DeepMind Lab compiles a map for each episode of many levels, which takes up to 40 s of "
        "CPU time. Fewer --num_actors wait less, and --level_cache_dir keeps the maps that recur."
    ),
    test_level=held_out_level,
    is_held_out=is_held_out,
)
