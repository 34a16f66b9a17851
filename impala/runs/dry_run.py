"""Writes out the settings that a command would use, under the places that they come from."""

from collections.abc import Iterator, Mapping
from typing import Any

from impala.config.fields import Scope
from impala.config.files import format_yaml, read_presets
from impala.config.flags import Command
from impala.config.schema import ATARI, DOOM, EXCHANGE, FIELDS, GAMES, LAB, Config, settings_with
from impala.environments.families import expand, preset_names, settings_of_other_families
from impala.storage.folder import RunFolder
from impala.storage.stored_run import StoredRun

_DEFAULTS = "Defaults"
_WORKED_OUT = "Worked out from the level, the machine and the other settings"


def describe_settings(
    command: Command, config: Config, is_new: bool, init_from: StoredRun | None
) -> str:
    """Returns a config file for `config`, which is the command's with every setting filled in."""
    layers = list(_layers(config, is_new, init_from))
    sections: dict[str, dict[str, Any]] = {title: {} for title, _ in layers} | {_WORKED_OUT: {}}
    sections |= {f"From {source}": {} for source in command.sources.values()}
    unread = _unread(config)
    for name in FIELDS:
        value = getattr(config, name)
        title, values = next(layer for layer in reversed(layers) if name in layer[1])
        # An export ignores flags that would change the run's own settings.
        if name in command.sources and (config.mode != "export" or title == _DEFAULTS):
            title = f"From {command.sources[name]}"
        elif getattr(Config(**{name: values[name]}), name) != value:
            title = _WORKED_OUT
        if not (name in unread and config.is_default(name) and name not in command.sources):
            sections[title][name] = value
    written = (f"# {title}\n{format_yaml(own)}" for title, own in sections.items() if own)
    return "\n".join(written).rstrip()


def _layers(
    config: Config, is_new: bool, init_from: StoredRun | None
) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yields what lies under the given settings, with titles. Later layers win."""
    yield _DEFAULTS, {name: field.metadata["default"] for name, field in FIELDS.items()}
    if not is_new:
        stored = (folder := RunFolder.at(config.logdir)).stored_settings() or {}
        inherited = stored.keys() - set(settings_with(scope=Scope.START))
        yield f"From {folder.path / 'config.yaml'}", {name: stored[name] for name in inherited}
        return
    for name in preset_names(config.level_name, config.algorithm):
        yield f"From the preset impala/configs/{name}.yaml", read_presets([name])
    if init_from:
        network = {n: getattr(init_from.config, n) for n in settings_with(scope=Scope.NETWORK)}
        yield f"From {init_from.folder.path / 'config.yaml'}", network


def _unread(config: Config) -> set[str]:
    """Names the settings that only other levels and other algorithms read."""
    family = expand(config.level_name)[1]
    read = family.settings.__annotations__
    names = settings_of_other_families(family)
    names += [] if family.is_game else settings_with(group=GAMES.title)
    for group in ATARI, DOOM, LAB, EXCHANGE:
        names += [n for n in settings_with(group=group.title) if n not in read]
    own = ("", config.algorithm)
    return {*names, *(n for n, field in FIELDS.items() if field.metadata["algorithm"] not in own)}
