"""The spaces of remote simulators: declared, or taken from another level."""

from typing import Any

from impala.config import Config
from impala.environments.families import find_levels, preset
from impala.environments.probe import probe_together
from impala.environments.remote.declared import declared_space
from impala.environments.spaces import Spaces
from impala.errors import UserError
from impala.spaces import require_supported

_DECLARED = "observation_space", "action_space"


def remote_spaces(config: Config) -> Spaces:
    """A declared space beats that of `spaces_from`."""
    found: dict[str, Any] = {}
    if config.spaces_from:
        other = Config(level_name=config.spaces_from).over(preset(config.spaces_from))
        levels = find_levels(other, is_test=False)
        if levels.family.is_game or levels.family.is_remote:
            raise UserError(f"--spaces_from needs a level of one player, not {other.level_name}.")
        probed = probe_together(levels.names, levels.recipes, other).spaces
        found = dict(zip(_DECLARED, probed, strict=False))
    for name in _DECLARED:
        if declaration := getattr(config, name):
            found[name] = declared_space(name, declaration)
        elif name not in found:
            raise UserError(
                f"Clients do not say what their {name} is. Pass --spaces_from=CartPole-v1, or "
                "--observation_space='{shape: [4]}' and --action_space='{n: 2}'."
            )
    observation, action = (found[name] for name in _DECLARED)
    require_supported(config.level_name, observation, action)
    # In the form that a checkpoint keeps.
    return Spaces.from_json(Spaces(observation, action, has_action_mask=False).to_json())
