"""Settles who plays in a game of several players."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from impala.actors.guide import Weights
from impala.config import Config
from impala.environments.families import Levels
from impala.environments.games.opponents import (
    RUN_PREFIX,
    Kind,
    opponents_in_tests,
    parse_opponents,
)
from impala.environments.games.seating import Seating, share_policies
from impala.environments.level_checks import require_extra
from impala.environments.probe import probe_game
from impala.environments.spaces import Spaces
from impala.errors import UserError
from impala.paths import absolute
from impala.runs.folder import RunFolder
from impala.runs.stored import describe_spaces, open_agent
from impala.trajectory import DEFAULT_POLICY


class Rival(NamedTuple):
    """An opponent with a network that never changes."""

    config: Config
    weights: Weights


def take_seats(
    config: Config, levels: Levels, videos: Path | None
) -> tuple[dict[str, Spaces], Seating]:
    """Returns each policy's spaces, and the seating for the config's mode."""
    in_tests = opponents_in_tests(config)
    opponents = in_tests if config.mode == "test" else parse_opponents(config.opponents)
    if any(opponent.name == "psro" for opponent in opponents):
        require_extra("pettingzoo", "scipy")
    scripts = [one.name for one in dict.fromkeys(opponents + in_tests) if one.kind is Kind.SCRIPT]
    roster = probe_game(levels.recipes[0], scripts, config)
    if len(roster.sides) < 2 and any(one.kind is Kind.ARCHIVE for one in opponents):
        raise UserError(f"{config.level_name} has one side, so no opponents. Leave them out.")
    spaces, policy_of = share_policies(roster, config.policies)
    return spaces, Seating(roster, policy_of, opponents, config.reward_shaping, videos)


def open_rivals(seating: Seating | None, spaces: Mapping[str, Spaces]) -> list[Rival]:
    rivals = []
    for opponent in seating.of_kind(Kind.RIVAL) if seating else ():
        folder = RunFolder(absolute(opponent.name.removeprefix(RUN_PREFIX)))
        stored = open_agent(folder, "latest")
        # A policy that played every seat can play any role.
        names = {name: name if name in stored.spaces else DEFAULT_POLICY for name in spaces}
        if any(stored.spaces.get(names[name], ())[:2] != own[:2] for name, own in spaces.items()):
            raise UserError(
                f"The opponent in {folder.path} was trained on {describe_spaces(stored.spaces)}, "
                f"but this game has {describe_spaces(spaces)}. Pick a run of the same game, with "
                "the same --policies."
            )
        weights = stored.checkpoint.weights()
        rivals.append(Rival(stored.config, {name: weights[names[name]] for name in spaces}))
    return rivals
