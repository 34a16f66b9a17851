"""From a level name to its family, its preset and its recipes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from impala.config import Config
from impala.config_files import read_presets
from impala.environments import atari, dmlab, doom, gym
from impala.environments.base import Family, Recipe
from impala.errors import UserError, suggestion

# The first family that owns a name gets it.
FAMILIES = (doom.FAMILY, atari.FAMILY, dmlab.FAMILY, gym.FAMILY)
SUITES = {"dmlab30": dmlab.DMLAB30}


class Levels(NamedTuple):
    """The levels of one run. A level's id is its index here."""

    names: Sequence[str]
    family: Family
    recipes: Sequence[Recipe]


def expand(level_name: str) -> tuple[list[str], Family]:
    """Returns the levels that a name, a list or a suite stands for, and their family."""
    parts = [part.strip() for part in level_name.split(",") if part.strip()]
    names = list(dict.fromkeys(name for part in parts for name in SUITES.get(part, [part])))
    if not names:
        raise UserError("level_name is empty. Try --level_name=doom_basic.")
    family = _family_of(names[0])
    for name in names:
        if (other := _family_of(name)) is not family:
            raise UserError(
                f"The levels of a run share one family, but {names[0]} is {family.name} and "
                f"{name} is {other.name}. Train them in separate runs."
            )
    return names, family


def preset(level_name: str) -> dict[str, Any]:
    """Returns the family's settings, overlaid with those for this level, or for lists."""
    names, family = expand(level_name)
    own = names[0].replace("/", "-") if len(names) == 1 else f"{family.name}_list"
    return read_presets([family.name, own])


def find_levels(config: Config, is_test: bool) -> Levels:
    """Checks that the levels can run with these settings, without building any."""
    names, family = expand(config.level_name)
    family.check(names, config)
    recipes = [family.recipe(name, config, is_test) for name in names]
    if is_test and family is dmlab.FAMILY:
        names = [dmlab.held_out_level(name) for name in names]
    return Levels(names, family, recipes)


def _family_of(name: str) -> Family:
    for family in FAMILIES:
        if family.owns(name):
            return family
    known = [*SUITES, *(level for family in FAMILIES for level in family.known_levels())]
    advice = suggestion(name, known) or (
        " Give a Gymnasium id (CartPole-v1, ALE/Pong-v5, my_module:MyEnv-v0), a Doom scenario "
        "(doom_basic) or a DeepMind Lab level (dmlab:my_level)."
    )
    raise UserError(f"Unknown level {name}.{advice}")
