"""From a level name to its family, its preset and the makers of its environments."""

import pickle
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec

from impala.config.files import read_presets
from impala.config.schema import Config
from impala.config.user_code import check_name
from impala.environments import atari, atari_scores, craft, dmlab, doom, exchange, gym
from impala.environments.base import EnvMaker, Family
from impala.environments.dmlab.levels import is_held_out
from impala.environments.games import pommerman_family, zoo
from impala.environments.gym_adapter import Wrapped
from impala.environments.video import Recorded
from impala.errors import UserError, suggestion


def _refuse_to_make(*_: Any) -> NoReturn:
    raise UserError("The level remote waits for simulators to connect. Name one that can start.")


# Only its name and its preset are here. The rest is in `impala.remote`.
REMOTE = Family("remote", "remote".__eq__, lambda: ["remote"], _refuse_to_make, _refuse_to_make)

# The first family that owns a name gets it.
FAMILIES = (
    doom.FAMILY,
    atari.FAMILY,
    zoo.FAMILY,
    dmlab.FAMILY,
    gym.FAMILY,
    pommerman_family.FAMILY,
    craft.FAMILY,
    exchange.FAMILY,
    REMOTE,
)
SUITES = {
    "dmlab30": dmlab.DMLAB30,
    "atari57": atari_scores.ATARI57,
    "doom": doom.SUITE,
    "craft": craft.SUITE,
}
FACTORY_LEVEL = "factory"  # Stands for the `env_factory` of `train`.

EnvFactory = Callable[..., gymnasium.Env]


class Levels(NamedTuple):
    """The levels of one run. A level's id is its index here."""

    names: Sequence[str]
    family: Family
    makers: Sequence[EnvMaker]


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
    if family.is_game and len(names) > 1:
        raise UserError(f"A run plays one game of several players. Pick one of {level_name}.")
    return names, family


def preset(level_name: str, algorithm: str = "impala") -> dict[str, Any]:
    """Returns the family's settings, overlaid with those for this level, or for lists and suites.

    The algorithm's come over those, in the same order.
    """
    names, family = expand(level_name)
    own = names[0].replace("/", "-").replace(":", "-") if len(names) == 1 else f"{family.name}_list"
    if family is zoo.FAMILY:
        own = re.sub(r"_v(?=\d+$)", "-v", own)  # PettingZoo takes both spellings.
    for_algorithm = (f"{algorithm}/{name}" for name in ("default", family.name, own))
    suites = [suite for suite in SUITES if suite in map(str.strip, level_name.split(","))]
    return read_presets([family.name, own, *(f"{suite}_suite" for suite in suites), *for_algorithm])


def find_levels(config: Config, is_test: bool, factory: EnvFactory | None = None) -> Levels:
    """Checks that the levels can run with these settings, without building any."""
    names, family = expand(config.level_name)
    for wrapper in config.env_wrappers:
        check_name(wrapper, "env_wrappers")
    family.check([name for name in names if name != FACTORY_LEVEL], config)
    makers = [_maker(name, family, config, is_test, factory) for name in names]
    if is_test and family is dmlab.FAMILY:
        names = [dmlab.held_out_level(name) for name in names]
    return Levels(names, family, makers)


def names_held_out_level(level_name: str) -> bool:
    names, family = expand(level_name)
    return family is dmlab.FAMILY and any(map(is_held_out, names))


def recorded(levels: Levels, folder: Path) -> Levels:
    """Returns levels that write a video of each episode."""
    makers = [
        EnvMaker(Recorded, {"name": name, "maker": maker, "folder": folder})
        for name, maker in zip(levels.names, levels.makers, strict=True)
    ]
    return levels._replace(makers=makers)


def _maker(
    name: str, family: Family, config: Config, is_test: bool, factory: EnvFactory | None
) -> EnvMaker:
    if name == FACTORY_LEVEL:
        if factory is None:
            raise UserError(
                f"The level {name} stands for a Python function, which is not stored. Pass it as "
                "train(config, env_factory=...), or name another level with --level_name."
            )
        _check_factory(factory)
        return gym.maker_from(name, EnvSpec(name, factory), config)
    maker = family.maker(name, config, is_test)
    # Those of Gymnasium and PettingZoo go straight on the user's own environment.
    if config.env_wrappers and family not in (gym.FAMILY, zoo.FAMILY):
        return EnvMaker(Wrapped, {"name": name, "maker": maker, "wrappers": config.env_wrappers})
    return maker


def _check_factory(factory: EnvFactory) -> None:
    advice = "Pass a function that creates the environment; each worker calls it."
    if not callable(factory):
        raise UserError(f"env_factory is {factory}, which cannot be called. {advice}")
    try:
        cloudpickle.dumps(factory)
    except (TypeError, pickle.PicklingError) as error:
        raise UserError(f"env_factory cannot be sent to a worker: {error}. {advice}") from None


def _family_of(name: str) -> Family:
    if name == FACTORY_LEVEL:
        return gym.FAMILY
    for family in FAMILIES:
        if family.owns(name):
            return family
    known = [*SUITES, *(level for family in FAMILIES for level in family.known_levels())]
    advice = suggestion(name, known) or (
        " Give a Gymnasium id (CartPole-v1, ALE/Pong-v5, my_module:MyEnv-v0), a Doom scenario "
        "(doom_basic) or a DeepMind Lab level (dmlab:my_level)."
    )
    raise UserError(f"Unknown level {name}.{advice}")
