"""Level names: ViZDoom's own scenarios, and the paths of users' .cfg files."""

import importlib.util
from pathlib import Path

from impala.config.paths import absolute
from impala.environments.level_checks import require_known
from impala.errors import UserError

_PREFIX = "doom_"

# ViZDoom's other scenarios are multi-player (cig, multi, multi_duel) or need game files that it
# does not ship (doom, doom2, oblige).
LEVELS = (
    "doom_basic",
    "doom_basic_audio",
    "doom_basic_notifications",
    "doom_deadly_corridor",
    "doom_deathmatch",
    "doom_defend_the_center",
    "doom_defend_the_line",
    "doom_freedoom1",
    "doom_freedoom2",
    "doom_health_gathering",
    "doom_health_gathering_supreme",
    "doom_learning",
    "doom_my_way_home",
    "doom_predict_position",
    "doom_rocket_basic",
    "doom_simpler_basic",
    "doom_take_cover",
)

# One of each task that can be learned from the screen.
SUITE = (
    "doom_basic",
    "doom_deadly_corridor",
    "doom_defend_the_center",
    "doom_defend_the_line",
    "doom_health_gathering",
    "doom_my_way_home",
    "doom_predict_position",
    "doom_take_cover",
)


def is_file(level: str) -> bool:
    return level.lower().endswith((".cfg", ".wad"))


def is_doom_level(level: str) -> bool:
    is_in_a_module = ":" in level  # As in doom_envs:MyEnv.
    return is_file(level) or (level.startswith(_PREFIX) and not is_in_a_module)


def vizdoom_folder() -> Path:
    """Finds the package without loading it."""
    spec = importlib.util.find_spec("vizdoom")
    assert spec and spec.origin
    return Path(spec.origin).parent


def cfg_path(level: str) -> Path:
    if level.lower().endswith(".wad"):
        raise UserError(
            f"{level} holds maps, but no buttons or rewards. Give --level_name a .cfg file that "
            f"has the line: doom_scenario_path = {Path(level).name}"
        )
    if is_file(level):
        return absolute(level)
    advice = f"The scenarios are {', '.join(LEVELS)}, or the path of a .cfg file."
    require_known(level, LEVELS, "Doom scenario", advice)
    return vizdoom_folder() / "scenarios" / f"{level.removeprefix(_PREFIX)}.cfg"


def with_absolute_files(level_name: str) -> str:
    """Returns a list of levels that means the same from any directory."""
    levels = [level.strip() for level in level_name.split(",")]
    if not any(map(is_file, levels)):
        return level_name
    levels = [str(absolute(level)) if is_file(level) else level for level in levels]
    for level in levels:
        if "," in level:
            raise UserError(f"Commas separate levels, so move {level} to a path that has none.")
    return ",".join(levels)
