"""Finds the spaces of a run's levels before any worker starts."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from impala.environments.base import EnvMaker
from impala.environments.families import Levels
from impala.environments.isolation import call_isolated
from impala.errors import UserError
from impala.specs.spaces import Spaces
from impala.workers.hosts import has_vector_env


class ProbeSettings(NamedTuple):
    step_timeout: float | None
    seed: int
    debug: bool


class Probed(NamedTuple):
    spaces: Spaces
    has_vector_env: bool


def probe(levels: Levels, settings: ProbeSettings) -> Probed:
    """Returns what the levels share. Refuses levels that one network cannot play."""
    described = call_isolated(functools.partial(_describe, levels.makers), *settings)
    first, *others = (Probed(Spaces.from_json(spaces), vector) for spaces, vector in described)
    for name, other in zip(levels.names[1:], others, strict=True):
        if other.spaces[:2] != first.spaces[:2]:
            raise UserError(
                f"One network plays every level of a run, but {levels.names[0]} has "
                f"{first.spaces}, and {name} has {other.spaces}. Train them in separate runs."
            )
    has_masks = any(level.spaces.has_action_mask for level in (first, *others))
    spaces = first.spaces._replace(has_action_mask=has_masks)
    return Probed(spaces, first.has_vector_env and not others)


def _describe(makers: Sequence[EnvMaker]) -> list[tuple[Any, bool]]:
    found = ((maker, maker.find_spaces()) for maker in makers)
    return [(spaces.to_json(), has_vector_env(maker, spaces)) for maker, spaces in found]
