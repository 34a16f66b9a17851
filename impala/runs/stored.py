"""Opens a run's agent without its environment."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from impala.config import Config
from impala.environments import gym
from impala.environments.families import expand, find_levels
from impala.environments.probe import probe_together
from impala.environments.spaces import Spaces
from impala.errors import UserError
from impala.runs import checkpoints, runtime
from impala.runs.checkpoints import Checkpoint
from impala.runs.folder import RunFolder
from impala.trajectory import DEFAULT_POLICY

if TYPE_CHECKING:
    from impala.networks.agent import Agent


class StoredAgent(NamedTuple):
    folder: RunFolder
    config: Config
    spaces: Mapping[str, Spaces]  # By policy.
    checkpoint: Checkpoint

    def build(self, policy: str) -> "Agent":
        """Returns it in float32, ready to act."""
        runtime.start_tensorflow(self.config.replace(num_devices=1))
        from impala.runs.agents import build_agent

        agent = build_agent(self.spaces[policy], self.config, for_acting=True)
        agent.load_weights(self.checkpoint.policies[policy].weights)
        return agent


def open_agent(folder: RunFolder, which: str) -> StoredAgent:
    settings = folder.stored_settings()
    checkpoint = checkpoints.load(folder.checkpoints, which)
    if not (settings and checkpoint):
        raise UserError(f"{folder.path} has no checkpoint. Check the path, or train first.")
    config, spaces = Config(**settings), spaces_in(checkpoint)
    if checkpoint.format_version == 1 and expand(config.level_name)[1] is gym.FAMILY:
        # That format counted actions from 0, so only the level knows where they start.
        levels = find_levels(config, is_test=False)
        now = {DEFAULT_POLICY: probe_together(levels.names, levels.recipes, config).spaces}
        now = masks_as_trained(now, spaces)
        spaces = now if fits(checkpoint, now) else spaces
    return StoredAgent(folder, config, spaces, checkpoint)


def spaces_in(checkpoint: Checkpoint) -> dict[str, Spaces]:
    return {policy: Spaces.from_json(data) for policy, data in checkpoint.spaces.items()}


def masks_as_trained(
    spaces: Mapping[str, Spaces], trained: Mapping[str, Spaces]
) -> dict[str, Spaces]:
    """A policy that was trained without masks goes on without them. The pool warns of it."""
    maskless = {policy for policy, own in trained.items() if not own.has_action_mask}
    return {
        policy: own._replace(has_action_mask=False) if policy in maskless else own
        for policy, own in spaces.items()
    }


def fits(checkpoint: Checkpoint, spaces: Mapping[str, Spaces]) -> bool:
    """Returns whether the checkpoint was trained on these spaces."""
    described = {policy: own.to_json() for policy, own in spaces.items()}
    for data in described.values():
        if checkpoint.format_version == 1 and data["action"].get("start"):
            data["action"] |= {"start": 0, "dtype": "int64"}
    return spaces_in(checkpoint._replace(spaces=described)) == spaces_in(checkpoint)


def describe_spaces(spaces: Mapping[str, Spaces]) -> str:
    return "; ".join(
        str(own) if policy == DEFAULT_POLICY else f"{own} for {policy}"
        for policy, own in spaces.items()
    )
