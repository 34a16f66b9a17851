"""Opens a run's policies without their environment, and compares their spaces with a level's."""

from collections.abc import Mapping
from typing import NamedTuple

from impala.config.schema import Config
from impala.errors import UserError
from impala.specs.spaces import Spaces
from impala.specs.trajectory import DEFAULT_POLICY
from impala.storage import checkpoints
from impala.storage.checkpoints import Checkpoint
from impala.storage.folder import RunFolder


class StoredRun(NamedTuple):
    folder: RunFolder
    config: Config
    spaces: Mapping[str, Spaces]  # By policy.
    checkpoint: Checkpoint


def open_run(folder: RunFolder, which: str) -> StoredRun:
    settings = folder.stored_settings()
    checkpoint = checkpoints.load(folder.checkpoints, which)
    if not (settings and checkpoint):
        raise UserError(f"{folder.path} has no checkpoint. Check the path, or train first.")
    return StoredRun(folder, Config(**settings), spaces_in(checkpoint), checkpoint)


def spaces_in(checkpoint: Checkpoint) -> dict[str, Spaces]:
    return {policy: Spaces.from_json(data) for policy, data in checkpoint.spaces.items()}


def masks_as_trained(
    spaces: Mapping[str, Spaces], trained: Mapping[str, Spaces]
) -> dict[str, Spaces]:
    """A policy has masks if it was trained with them. The pool warns of any that go unused."""
    return {
        policy: own._replace(has_action_mask=trained.get(policy, own).has_action_mask)
        for policy, own in spaces.items()
    }


def fits(checkpoint: Checkpoint, spaces: Mapping[str, Spaces]) -> bool:
    """Returns whether the checkpoint was trained on these spaces."""
    described = {policy: own.to_json() for policy, own in spaces.items()}
    return spaces_in(checkpoint._replace(spaces=described)) == spaces_in(checkpoint)


def describe_spaces(spaces: Mapping[str, Spaces]) -> str:
    return "; ".join(
        str(own) if policy == DEFAULT_POLICY else f"{own} for {policy}"
        for policy, own in spaces.items()
    )
