"""Craft (Andreas et al. 2017): gather and combine things in a grid world, over 24 tasks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from impala.environments.base import EnvMaker, Family
from impala.environments.craft.level import (
    CraftLab,
    EnvironmentFactory,
    PyProcessCraftLab,
    read_cookbook,
)
from impala.environments.level_checks import require_known, require_known_keys

__all__ = ["CraftLab", "EnvironmentFactory"]

# The level craft_make_plank plays the task make[plank].
_TASKS = {
    f"craft_{task.replace('[', '_').rstrip(']')}": task for task in sorted(read_cookbook().goals)
}
SUITE = list(_TASKS)


class CraftSettings(NamedTuple):
    seed: int
    num_action_repeats: int
    env_kwargs: Mapping[str, Any]


def _check(levels: Sequence[str], settings: CraftSettings) -> None:
    for level in levels:
        require_known(level, _TASKS, "Craft level", "Try craft_get_wood, or craft for all 24.")
    require_known_keys(
        settings.env_kwargs, ("max_steps", "reuse_environments"), "Craft's env_kwargs"
    )


def _maker(level: str, settings: CraftSettings, is_test: bool) -> EnvMaker:
    arguments = {
        "env_sampler": EnvironmentFactory(seed=settings.seed, **settings.env_kwargs),
        "initial_env_name": _TASKS[level],
        # make[bow] and make[flag] share a bucket in the instruction encoder. These names do not.
        "config": {"labels": {task: name for name, task in _TASKS.items()}},
        "num_action_repeats": settings.num_action_repeats,
    }
    return EnvMaker(PyProcessCraftLab, arguments)


FAMILY = Family(
    "craft", lambda level: level.startswith("craft_"), SUITE.copy, _check, _maker, CraftSettings
)
