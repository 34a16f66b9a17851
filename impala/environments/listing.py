"""Lists the names that `--level_name` takes."""

import functools
import re
import textwrap
from collections.abc import Callable, Iterable

import gymnasium

from impala.environments import envpool, gym_packages
from impala.environments.dmlab.engine import require_engine
from impala.environments.dmlab.levels import KNOWN_LEVELS
from impala.environments.families import FAMILIES, SUITES
from impala.environments.games import zoo
from impala.environments.level_checks import require_extra
from impala.errors import UserError

_OWN = "Your own: my_module:MyEnv-v0, path/to/file.py:MyEnv, my.cfg or pettingzoo:my_module."


def describe_levels(text: str) -> str:
    """Returns the levels that have `text` in their name or in their group's, group by group.

    Levels from other packages are many and slow to import, so they wait until `text` asks.
    """
    text = text.strip().lower()
    groups = {family.name: list(family.known_levels()) for family in FAMILIES}
    groups = {name: levels for name, levels in groups.items() if levels} | {"suites": [*SUITES]}
    optional = {name: find for name, find in _optional().items() if name not in groups}
    sections = []
    for name, find in optional.items() if text else ():
        try:
            groups[name] = list(find())
        except UserError as error:
            sections += [f"{name}:\n  {error}"] if text in name else []
    for name, levels in groups.items():
        if found := sorted({level for level in levels if text in name or text in level.lower()}):
            lines = textwrap.wrap(
                "  ".join(found), 78, break_long_words=False, break_on_hyphens=False
            )
            sections.append("\n  ".join([f"{name}:", *lines]))
    if not sections:
        raise UserError(f"No level has {text} in its name. --list_levels alone shows the groups.")
    more = (
        f"For more, pass --list_levels=TEXT, with part of a name or one of {', '.join(optional)}."
    )
    return "\n".join(sections if text else [*sections, "", textwrap.fill(f"{more} {_OWN}", 80)])


def _optional() -> dict[str, Callable[[], Iterable[str]]]:
    packages = {one.extra: functools.partial(_registered, one) for one in gym_packages.PACKAGES}
    return packages | {"envpool": _envpool_ids, "pettingzoo": _games, "dmlab": _lab_levels}


def _registered(package: gym_packages.Package) -> list[str]:
    require_extra(package.extra, *(module.partition(".")[0] for module in package.modules))
    gym_packages.register_ids(package)
    return [env_id for env_id in gymnasium.registry if re.match(package.ids, env_id)]


def _envpool_ids() -> list[str]:
    require_extra("envpool", "envpool")
    from envpool import list_all_envs

    return [envpool.PREFIX + task for task in list_all_envs()]


def _games() -> list[str]:
    require_extra("pettingzoo", "pettingzoo")
    import pettingzoo

    return [zoo.PREFIX + game for game in pettingzoo.aec_registry]


def _lab_levels() -> Iterable[str]:
    require_engine("Each of its levels")
    return KNOWN_LEVELS
