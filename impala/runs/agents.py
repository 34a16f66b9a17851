"""Builds the networks of a run."""

from typing import TYPE_CHECKING, Any

import tensorflow as tf

from impala.config import Config
from impala.environments.games.opponents import Kind
from impala.environments.games.seating import ARCHIVE_PLACES
from impala.environments.spaces import Spaces
from impala.learner.algorithms import find_algorithm
from impala.networks.agent import Agent

if TYPE_CHECKING:
    from impala.runs.setup import Setup


def build_agent(
    spaces: Spaces, config: Config, precision: str = "float32", **options: Any
) -> Agent:
    heads = find_algorithm(config.algorithm).heads(spaces.observation, spaces.action, config)
    dtype = tf.as_dtype(precision)
    return Agent(spaces.observation, spaces.action, config, dtype, heads=heads, **options)


def build_players(setup: "Setup", precision: str) -> list[list[Agent]]:
    """Returns each policy's acting agents, as `games.seating` numbers them. Rivals are loaded."""
    places = ARCHIVE_PLACES if setup.seating and setup.seating.of_kind(Kind.ARCHIVE) else 0
    configs = [*(rival.config for rival in setup.rivals), *[setup.config] * places]
    explores, players = setup.config.mode == "train", []
    for policy, spaces in setup.spaces.items():
        live = build_agent(spaces, setup.config, precision, for_acting=True, explores=explores)
        others = [build_agent(spaces, config, precision, for_acting=True) for config in configs]
        for agent, rival in zip(others, setup.rivals, strict=False):
            agent.load_weights(rival.weights[policy])
        players.append([live, *others])
    return players
