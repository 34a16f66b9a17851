"""Level names: which exist, which are held out, and what the engine calls them."""

import re

from impala.errors import UserError, suggestion

# In the original trainer's order, which decides the level that each actor plays.
DMLAB30 = (
    "rooms_collect_good_objects_train",
    "rooms_exploit_deferred_effects_train",
    "rooms_select_nonmatching_object",
    "rooms_watermaze",
    "rooms_keys_doors_puzzle",
    "language_select_described_object",
    "language_select_located_object",
    "language_execute_random_task",
    "language_answer_quantitative_question",
    "lasertag_one_opponent_small",
    "lasertag_three_opponents_small",
    "lasertag_one_opponent_large",
    "lasertag_three_opponents_large",
    "natlab_fixed_large_map",
    "natlab_varying_map_regrowth",
    "natlab_varying_map_randomized",
    "skymaze_irreversible_path_hard",
    "skymaze_irreversible_path_varied",
    "psychlab_arbitrary_visuomotor_mapping",
    "psychlab_continuous_recognition",
    "psychlab_sequential_comparison",
    "psychlab_visual_search",
    "explore_object_locations_small",
    "explore_object_locations_large",
    "explore_obstructed_goals_small",
    "explore_obstructed_goals_large",
    "explore_goal_locations_small",
    "explore_goal_locations_large",
    "explore_object_rewards_few",
    "explore_object_rewards_many",
)
_TWINS = {
    "rooms_collect_good_objects_train": "rooms_collect_good_objects_test",
    "rooms_exploit_deferred_effects_train": "rooms_exploit_deferred_effects_test",
}
_SUITE = (*DMLAB30, *_TWINS.values())
KNOWN_LEVELS = (
    *_SUITE,
    "lt_chasm",
    "lt_hallway_slope",
    "lt_horseshoe_color",
    "lt_space_bounce_hard",
    "nav_maze_random_goal_01",
    "nav_maze_random_goal_02",
    "nav_maze_random_goal_03",
    "nav_maze_static_01",
    "nav_maze_static_02",
    "nav_maze_static_03",
    "seekavoid_arena_01",
    "stairway_to_melon",
)

_PREFIX = "dmlab:"
_SUITE_FOLDER = "contributed/dmlab30/"
# The engine joins the name to its levels folder, so dots and a leading slash could leave it.
_SCRIPT_NAME = re.compile(r"[\w-]+(/[\w-]+)*", re.ASCII)


def is_lab_level(name: str) -> bool:
    """Returns whether a name is a stock level, or has the form of a contributed or user's one."""
    return name in KNOWN_LEVELS or name.startswith((_PREFIX, "contributed/"))


def short_name(name: str) -> str:
    """Returns the one spelling of a level that the tables here use."""
    name = name.removeprefix(_PREFIX)
    bare = name.removeprefix(_SUITE_FOLDER)
    return bare if bare in _SUITE else name


def held_out_level(name: str) -> str:
    """Returns the level on which `name` is tested: its twin if it has one, or else itself."""
    return _TWINS.get(short_name(name), name)


def is_held_out(name: str) -> bool:
    return short_name(name) in _TWINS.values()


def training_level(name: str) -> str:
    """Returns the short name of the level that is trained on before a test on `name`."""
    name = short_name(name)
    return next((train for train, test in _TWINS.items() if test == name), name)


def script_name(name: str) -> str:
    """Returns the engine's name for a level. Raises UserError if it cannot be one."""
    short = short_name(name)
    if short in _SUITE:
        return _SUITE_FOLDER + short
    if not _SCRIPT_NAME.fullmatch(short):
        raise UserError(
            f"{name!r} is not a DeepMind Lab level name. Name a script inside the engine's "
            "game_scripts/levels folder, without .lua, as in dmlab:my_levels/maze."
        )
    if short.startswith(_SUITE_FOLDER):
        nearest = suggestion(short.removeprefix(_SUITE_FOLDER), _SUITE)
        raise UserError(f"Unknown DMLab-30 level {name}.{nearest}")
    return short
