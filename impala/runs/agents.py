"""Builds the networks of a run."""

import tensorflow as tf

from impala.config import Config
from impala.environments.games.opponents import Kind
from impala.environments.games.seating import ARCHIVE_PLACES
from impala.environments.spaces import Spaces
from impala.networks.agent import Agent
from impala.runs.hardware import Device
from impala.runs.setup import Setup


def build_agent(
    spaces: Spaces, config: Config, device: Device, for_acting: bool, num_levels: int = 1
) -> Agent:
    dtype = tf.as_dtype(device.precision)
    return Agent(spaces.observation, spaces.action, config, dtype, for_acting, num_levels)


def build_players(setup: Setup, device: Device) -> list[list[Agent]]:
    """Returns each policy's acting agents, as `games.seating` numbers them. Rivals are loaded."""
    places = ARCHIVE_PLACES if setup.seating and setup.seating.of_kind(Kind.ARCHIVE) else 0
    configs = [setup.config, *(rival.config for rival in setup.rivals), *[setup.config] * places]
    players = []
    for policy, spaces in setup.spaces.items():
        players.append([build_agent(spaces, config, device, for_acting=True) for config in configs])
        for agent, rival in zip(players[-1][1:], setup.rivals, strict=False):
            agent.load_weights(rival.weights[policy])
    return players
