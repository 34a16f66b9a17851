"""Finds and makes Gymnasium environments, and says in plain words why one cannot be made."""

import dataclasses
import importlib
import inspect
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from impala.config.user_code import check_arguments, check_callable, check_module
from impala.config.user_files import check_file, file_in, import_file
from impala.environments import gym_packages
from impala.environments.mistakes import OLD_INTERFACE, explain, own_frames
from impala.errors import UserError, suggestion


def split_id(name: str) -> tuple[str, str]:
    """Returns (module or file to import, id or attribute); the first is "" if there is none."""
    module, colon, env_id = name.rpartition(":")
    is_importable = file_in(name) or all(part.isidentifier() for part in module.split("."))
    if colon and not (env_id and is_importable):
        raise UserError(
            f"{name} is not a Gymnasium id. Write my_module:MyEnv-v0, with the module named as "
            "in an import statement, or path/to/file.py:MyEnv."
        )
    return ("" if module == "__main__" else module), env_id


def needs_an_import(name: str) -> bool:
    """Whether `find_spec` would import anything. Refuses what is plainly not there."""
    if file := file_in(name):
        check_file(file)
    module, env_id = split_id(name)
    return bool(module or (env_id not in gymnasium.registry and gym_packages.package_of(env_id)))


def find_spec(name: str) -> EnvSpec:
    """Returns the registration of `name`, or one for the class or the function that it names."""
    module, env_id = split_id(name)
    imported = _import(module, name) if module else None
    if env_id in gymnasium.registry:
        return gymnasium.registry[env_id]
    if imported:
        return _unregistered(imported, name)
    if package := gym_packages.package_of(env_id):
        gym_packages.register_ids(package)
    if env_id in gymnasium.registry:
        return gymnasium.registry[env_id]
    raise UserError(
        f"Unknown Gymnasium id {env_id}.{suggestion(env_id, _ids_to_suggest())} "
        f"If a module registers it, write my_module:{env_id}."
    )


def portable(spec: EnvSpec) -> EnvSpec:
    """Returns `spec` in a form that works in a process with another `__main__`."""

    def resolve(entry_point: Any) -> Any:
        in_main = isinstance(entry_point, str) and entry_point.startswith("__main__:")
        return load_env_creator(entry_point) if in_main else entry_point

    return dataclasses.replace(
        spec,
        entry_point=resolve(spec.entry_point),
        vector_entry_point=resolve(spec.vector_entry_point),
    )


def make(spec: EnvSpec, kwargs: Mapping[str, Any]) -> gymnasium.Env:
    """Makes the environment without the wrappers that only check how it is called."""
    check_arguments(spec.id, kwargs)
    gym_packages.check_settings(kwargs)
    bare = dataclasses.replace(spec, order_enforce=False, disable_env_checker=True)
    try:
        return gymnasium.make(bare, **kwargs)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise UserError(f"{spec.id} needs a package that is not installed: {error}") from error
    except Exception as error:
        gym_packages.refuse_a_known_clash(spec.id, error)
        if re.search("incompatible with Gymnasium|must inherit from the gymnasium", str(error)):
            raise UserError(
                f"{spec.id} does not give a gymnasium.Env. Was it written for Gym? {OLD_INTERFACE}"
            ) from error
        cause = error.__cause__ if isinstance(error.__cause__, TypeError) else error
        if unexpected := re.search(r"unexpected keyword argument '(\w+)'", str(cause)):
            key = unexpected[1]
            if key in kwargs:
                nearest = suggestion(key, _parameters(spec))
                raise UserError(f"{spec.id} takes no env_kwargs key {key}.{nearest}") from error
        if kwargs or re.search(r"missing \d+ required", str(cause)):
            raise UserError(
                f"{spec.id} cannot be made with env_kwargs {dict(kwargs)}: {explain(cause)}"
            ) from error
        raise  # A bug in the environment, for which the traceback is the best message.


def can_draw(spec: EnvSpec) -> bool:
    if isinstance(metadata := getattr(_creator(spec), "metadata", None), Mapping):
        return "rgb_array" in metadata.get("render_modes", ())
    # A function has no metadata, and a wrapper's class has only a property.
    return not {"render_mode", "render_kwargs"}.isdisjoint(_parameters(spec))  # Shimmy's name.


def _unregistered(imported: ModuleType, name: str) -> EnvSpec:
    module, attribute = split_id(name)
    # Not getattr, for which a package may import anything.
    own = {key: value for key, value in vars(imported).items() if callable(value)}
    if attribute in own:
        check_callable(own[attribute], name, "a level's class or function")
        return EnvSpec(attribute, own[attribute])
    nearest = suggestion(attribute, [*own, *gymnasium.registry])
    if attribute.isidentifier():
        raise UserError(f"{module} has no class, function or id {attribute}.{nearest}")
    raise UserError(f"Importing {module} does not register the id {attribute}.{nearest}")


def _import(module: str, name: str) -> ModuleType:
    if not file_in(name):
        check_module(module, name, "level_name")
    try:
        return import_file(module) if file_in(name) else importlib.import_module(module)
    except UserError:
        raise
    except SystemExit as error:
        raise UserError(
            f"Importing {module} exits, as a script does. Move the script's part under "
            f'if __name__ == "__main__":{own_frames(error)}'
        ) from None
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(
            f"{error.name}."
        )
        advice = " Install it, or add its folder to PYTHONPATH." if absent else ""
        raise UserError(
            f"Cannot import {module} for {name}: {type(error).__name__}: {error}.{advice}"
            f"{own_frames(error) if not absent else ''}"
        ) from error


def _creator(spec: EnvSpec) -> Any:
    entry_point: Any = spec.entry_point
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def _parameters(spec: EnvSpec) -> list[str]:
    return [*inspect.signature(_creator(spec)).parameters, "max_episode_steps"]


def _ids_to_suggest() -> list[str]:
    # Pong-v5 has Gymnasium's form, but whoever types it means ALE/Pong-v5.
    from impala.environments import atari

    return [*known_ids(), *atari.FAMILY.known_levels()]


def known_ids() -> list[str]:
    """Returns the registered ids, without the raw Atari ones that importing ale-py adds."""
    return [
        env_id
        for env_id, spec in gymnasium.registry.items()
        if not str(spec.entry_point).startswith("ale_py.")
    ]
