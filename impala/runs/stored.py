"""Opens a run's agent without its environment."""

from typing import TYPE_CHECKING, NamedTuple

from impala.config import Config
from impala.environments import gym
from impala.environments.families import expand, find_levels
from impala.environments.probe import probe_together
from impala.environments.spaces import Spaces
from impala.errors import UserError
from impala.runs import checkpoints, hardware
from impala.runs.checkpoints import DEFAULT_POLICY, Checkpoint
from impala.runs.folder import RunFolder

if TYPE_CHECKING:
    from impala.networks.agent import Agent


class StoredAgent(NamedTuple):
    folder: RunFolder
    config: Config
    spaces: Spaces
    checkpoint: Checkpoint

    def build(self) -> "Agent":
        """Returns it in float32, ready to act."""
        hardware.start_tensorflow(self.config)
        from impala.networks.agent import Agent

        agent = Agent(self.spaces.observation, self.spaces.action, self.config, for_acting=True)
        agent.load_weights(self.checkpoint.policies[DEFAULT_POLICY].weights)
        return agent


def open_agent(folder: RunFolder, which: str) -> StoredAgent:
    settings = folder.stored_settings()
    checkpoint = checkpoints.load(folder.checkpoints, which)
    if not (settings and checkpoint):
        raise UserError(f"{folder.path} has no checkpoint. Check the path, or train first.")
    config, spaces = Config(**settings), Spaces.from_json(checkpoint.spaces)
    if checkpoint.format_version == 1 and expand(config.level_name)[1] is gym.FAMILY:
        # That format counted actions from 0, so only the level knows where they start.
        levels = find_levels(config, is_test=False)
        now = probe_together(levels.names, levels.recipes, config).spaces
        spaces = now if fits(checkpoint, now) else spaces
    return StoredAgent(folder, config, spaces, checkpoint)


def fits(checkpoint: Checkpoint, spaces: Spaces) -> bool:
    """Returns whether the checkpoint was trained on these spaces."""
    described = spaces.to_json()
    if checkpoint.format_version == 1 and described["action"].get("start"):
        described["action"] |= {"start": 0, "dtype": "int64"}
    return Spaces.from_json(described) == Spaces.from_json(checkpoint.spaces)
