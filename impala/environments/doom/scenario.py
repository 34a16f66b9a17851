"""A scenario as the engine will get it: the values of its .cfg, with its files and map found."""

import re
from pathlib import Path
from typing import Any

from impala.environments.doom.cfg import read_cfg
from impala.environments.doom.levels import cfg_path, vizdoom_folder
from impala.environments.doom.wad import maps_in
from impala.errors import UserError

_FILE_KEYS = ("doom_scenario_path", "doom_game_path")
_DEFAULT_GAME, _DEFAULT_MAP = "freedoom2.wad", "MAP01"


def load_scenario(level: str) -> dict[str, Any]:
    path = cfg_path(level)
    values = read_cfg(path)
    files = {key: _find_file(path, key, values[key]) for key in _FILE_KEYS if key in values}
    game = files.get("doom_game_path", vizdoom_folder() / _DEFAULT_GAME)
    maps = maps_in(game)
    if "doom_scenario_path" in files:  # It may hold only monsters or textures.
        maps = maps_in(files["doom_scenario_path"]) or maps
    first = _DEFAULT_MAP if _DEFAULT_MAP in maps or not maps else maps[0]
    name = values.get("doom_map", first).upper()
    # The name becomes part of a console command.
    if name not in maps or not re.fullmatch(r"[\w-]+", name, re.ASCII):
        raise UserError(
            f"{path} plays the map {name!r}, but the maps to play are: "
            f"{', '.join(maps) or 'none'}. Set doom_map to one, named in letters and digits."
        )
    return values | {key: str(file) for key, file in files.items()} | {"doom_map": name}


def _find_file(cfg: Path, key: str, written: str) -> Path:
    """Looks beside the .cfg, as Windows would too, and then among ViZDoom's own files."""
    relative = Path(written.replace("\\", "/"))
    for folder in cfg.parent, vizdoom_folder() / "scenarios", vizdoom_folder():
        path = folder / relative
        try:
            alike = (one for one in path.parent.iterdir() if one.name.lower() == path.name.lower())
            if found := next((one for one in (path, *sorted(alike)) if one.is_file()), None):
                return found
        except OSError:
            continue
    raise UserError(
        f"{cfg} has {key} = {written}, but there is no file {cfg.parent / relative}. "
        "Put it there, or correct the line."
    )
