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
from impala.config.paths import absolute
from impala.config.schema import REMOTE as REMOTE_GROUP
from impala.config.schema import Config, settings_with
from impala.config.user_code import check_name
from impala.config.user_files import file_in, with_absolute_files
from impala.environments import atari, craft, dmlab, doom, envpool, exchange, gym
from impala.environments.base import EnvMaker, Family
from impala.environments.dmlab.dataset import has_images
from impala.environments.dmlab.levels import DMLAB30
from impala.environments.games import pommerman_family, zoo
from impala.environments.video import Recorded, Recording
from impala.environments.window import require_display
from impala.errors import UserError, suggestion


def _refuse_to_make(*_: Any) -> NoReturn:
    raise UserError("The level remote waits for simulators to connect. Name one that can start.")


class _NoSettings(NamedTuple):
    """Empty, since the trainer builds no remote simulator."""


# Only its name and its preset are here. The rest is in `impala.remote`.
REMOTE = Family(
    "remote",
    "remote".__eq__,
    lambda: ["remote"],
    _refuse_to_make,
    _refuse_to_make,
    _NoSettings,
    exclusive_settings=settings_with(group=REMOTE_GROUP.title),
)

# The first family that owns a name gets it.
FAMILIES = (
    doom.FAMILY,
    atari.FAMILY,
    zoo.FAMILY,
    dmlab.FAMILY,
    envpool.FAMILY,
    gym.FAMILY,
    pommerman_family.FAMILY,
    craft.FAMILY,
    exchange.FAMILY,
    REMOTE,
)
SUITES = {
    "dmlab30": DMLAB30,
    "atari57": atari.ATARI57,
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
    settings: Any = None  # An instance of `family.settings`.

    @property
    def protocol(self) -> str:
        """The rules under which scores are measured, if the family has a choice of them."""
        return self.family.protocol(self.settings)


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


def preset(level_name: str, algorithm: str = "impala", more: Sequence[str] = ()) -> dict[str, Any]:
    return read_presets(preset_names(level_name, algorithm, more))


def preset_names(level_name: str, algorithm: str, more: Sequence[str] = ()) -> list[str]:
    """Names the family's preset, and then those for this level, or for lists and suites.

    The algorithm's come over those: its default, any `more`, the family's and the level's.
    """
    names, family = expand(level_name)
    own = names[0].replace("/", "-").replace(":", "-") if len(names) == 1 else f"{family.name}_list"
    if family is zoo.FAMILY:
        own = re.sub(r"_v(?=\d+$)", "-v", own)  # PettingZoo takes both spellings.
    folder = "impala" if ":" in algorithm else algorithm  # A user's own mostly extends that.
    given = set(map(str.strip, level_name.split(",")))
    return [
        family.name,
        own,
        *(f"{suite}_suite" for suite in SUITES if suite in given),
        f"{folder}/default",
        *more,
        f"{folder}/{family.name}",
        f"{folder}/{own}",
    ]


def find_levels(config: Config, is_test: bool, factory: EnvFactory | None = None) -> Levels:
    """Checks that the levels can run with these settings, without building any."""
    names, family = expand(config.level_name)
    for wrapper in config.env_wrappers:
        check_name(wrapper, "env_wrappers")
    settings: Any = config.select(family.settings)
    family.check([name for name in names if name != FACTORY_LEVEL], settings)
    makers = [
        _factory_maker(factory, settings)
        if name == FACTORY_LEVEL
        else family.maker(name, settings, is_test)
        for name in names
    ]
    # Gymnasium's and PettingZoo's makers put the wrappers straight on the user's environment.
    if config.env_wrappers and family not in (gym.FAMILY, zoo.FAMILY):
        makers = [
            EnvMaker(gym.Wrapped, {"name": name, "maker": maker, "wrappers": config.env_wrappers})
            for name, maker in zip(names, makers, strict=True)
        ]
    if is_test:
        names = list(map(family.test_level, names))
    return Levels(names, family, makers, settings)


def names_held_out_level(level_name: str) -> bool:
    """Returns whether any of these levels is reserved for tests."""
    names, family = expand(level_name)
    return any(map(family.is_held_out, names))


def settings_of_other_families(family: Family) -> list[str]:
    """Names the settings that have no effect on this family, because only another reads them."""
    return [name for other in FAMILIES if other is not family for name in other.exclusive_settings]


def with_level_defaults(config: Config) -> Config:
    """Fills in each setting whose default depends on the level, if all the levels agree on it."""
    names, family = expand(config.level_name)
    first, *others = (family.level_defaults(name, config.select(family.settings)) for name in names)
    agreed = {key: value for key, value in first.items() if all(o[key] == value for o in others)}
    return config.replace(**agreed)


def absolute_paths(config: Config) -> dict[str, Any]:
    """Returns the settings that name a simulator's files, with each path made absolute."""
    paths = [name for name in ("level_cache_dir", "candles") if getattr(config, name)]
    paths += ["dataset_path"] if has_images(config.dataset_path) else []
    changes: dict[str, Any] = {name: absolute(getattr(config, name)) for name in paths}
    for name in config.given().keys() & {"level_name", "eval_levels", "spaces_from"}:
        changes[name] = with_absolute_files(doom.with_absolute_files(getattr(config, name)))
    return changes


def refuse_another_task(before: Config, after: Config, folder: Path) -> None:
    """Refuses to move a stored run between DeepMind Lab's published tasks and altered ones."""

    def is_published(config: Config) -> bool:
        return has_images(config.dataset_path) and not config.benchmark_mode

    if is_published(before) != is_published(after):
        raise UserError(
            f"The run in {folder} has dataset_path={before.dataset_path!r} and benchmark_mode="
            f"{before.benchmark_mode}, which is another task. Use a new --logdir."
        )


def recording_for(config: Config, videos: Path | None) -> Recording | None:
    """Returns where a test's pictures go, if anywhere."""
    if config.render:
        require_display()
    recording = Recording(videos, "gif" if config.video == "gif" else "mp4", config.render)
    return recording if videos or config.render else None


def recorded(levels: Levels, recording: Recording | None) -> Levels:
    """Returns levels that record or show each episode, if that is asked for."""
    if recording is None:
        return levels
    makers = [
        EnvMaker(Recorded, {"name": name, "maker": maker, "recording": recording})
        for name, maker in zip(levels.names, levels.makers, strict=True)
    ]
    return levels._replace(makers=makers)


def _factory_maker(factory: EnvFactory | None, settings: gym.GymSettings) -> EnvMaker:
    if factory is None:
        raise UserError(
            f"The level {FACTORY_LEVEL} stands for a Python function, which is not stored. Pass it "
            "as train(config, env_factory=...), or name another level with --level_name."
        )
    advice = "Pass a function that creates the environment; each worker calls it."
    if not callable(factory):
        raise UserError(f"env_factory is {factory}, which cannot be called. {advice}")
    try:
        cloudpickle.dumps(factory)
    except (TypeError, pickle.PicklingError) as error:
        raise UserError(f"env_factory cannot be sent to a worker: {error}. {advice}") from None
    return gym.maker_from(FACTORY_LEVEL, EnvSpec(FACTORY_LEVEL, factory), settings)


def _family_of(name: str) -> Family:
    if name == FACTORY_LEVEL or file_in(name):
        return gym.FAMILY
    for family in FAMILIES:
        if family.owns(name):
            return family
    if name.endswith(".py"):
        raise UserError(f"Name a class or a function in that file too, as in {name}:MyEnv.")
    known = [*SUITES, *(level for family in FAMILIES for level in family.known_levels())]
    advice = suggestion(name, known) or (
        " Give a Gymnasium id (CartPole-v1, ALE/Pong-v5, my_module:MyEnv-v0), a class "
        "(path/to/file.py:MyEnv), a Doom scenario (doom_basic) "
        "or a DeepMind Lab level (dmlab:my_level). --list_levels shows the built-in ones."
    )
    raise UserError(f"Unknown level {name}.{advice}")
