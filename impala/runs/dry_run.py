"""Writes out the settings that a command would use, under the places that they come from."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from impala.config.fields import Scope
from impala.config.files import format_yaml, read_presets
from impala.config.flags import Command
from impala.config.schema import ATARI, DOOM, EXCHANGE, FIELDS, GAMES, LAB, Config, settings_with
from impala.environments.families import expand, preset_names, settings_of_other_families
from impala.runs.settings import appo_presets
from impala.storage.folder import RunFolder

_DEFAULTS = "Defaults"
_WORKED_OUT = "Worked out from the level, the machine and the other settings"
_NOT_INHERITED = settings_with(scope=Scope.START)


class Layer(NamedTuple):
    title: str
    settings: Config


def describe_settings(command: Command, config: Config, layers: Sequence[Layer]) -> str:
    """Returns a config file for `config`, which is the command's with every setting filled in.

    Args:
        layers: What lies between the defaults and the given settings. Later ones win.
    """
    given = (f"From {source}" for source in command.sources.values())
    order = (_DEFAULTS, *(title for title, _ in layers), _WORKED_OUT, *given)
    sections: dict[str, dict[str, Any]] = {title: {} for title in order}
    unread = _unread(config) - command.sources.keys()
    for name in FIELDS:
        value = getattr(config, name)
        titles = [title for title, own in layers if own.given().get(name, ...) == value]
        title = titles[-1] if titles else _DEFAULTS if config.is_default(name) else _WORKED_OUT
        # An export ignores flags that would change the run's own settings.
        if name in command.sources and (config.mode != "export" or name in _NOT_INHERITED):
            title = f"From {command.sources[name]}"
        if not (name in unread and config.is_default(name)):
            sections[title][name] = value
    written = (f"# {title}\n{format_yaml(own)}" for title, own in sections.items() if own)
    return "\n".join(written).rstrip()


def preset_layers(config: Config, actions: Collection[Any] = ()) -> list[Layer]:
    """Returns the presets of a new run. `actions` are the spaces that the probe has found."""
    is_appo = config.algorithm == "appo"
    more = appo_presets(config.step_cost, config.torso, actions) if is_appo else []
    return [
        Layer(f"From the preset impala/configs/{name}.yaml", Config(**read_presets([name])))
        for name in preset_names(config.level_name, config.algorithm, more)
    ]


def stored_layer(logdir: str, only_network: bool = False) -> Layer:
    """Returns what a run passes on to its next start or, with `init_from`, to a new run."""
    stored = (folder := RunFolder.at(logdir)).stored_settings() or {}
    names = settings_with(scope=Scope.NETWORK) if only_network else stored.keys() - _NOT_INHERITED
    return Layer(f"From {folder.path / 'config.yaml'}", Config(**{n: stored[n] for n in names}))


def _unread(config: Config) -> set[str]:
    """Names the settings that only other levels and other algorithms read."""
    family = expand(config.level_name)[1]
    read = family.settings.__annotations__
    names = settings_of_other_families(family)
    names += [] if family.is_game else settings_with(group=GAMES.title)
    for group in ATARI, DOOM, LAB, EXCHANGE:
        names += [n for n in settings_with(group=group.title) if n not in read]
    for name, field in FIELDS.items():
        if (owners := field.metadata["algorithms"]) and config.algorithm not in owners:
            names.append(name)
    return set(names)
