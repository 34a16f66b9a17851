"""Finds what a setting such as `my_module:MyTorso` names."""

import importlib.util
import pkgutil
from typing import Any

from impala.errors import UserError


def check_name(name: str, setting: str) -> None:
    """Refuses a name that cannot be imported, as far as that shows without running any of it."""
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in f"{module}.{attribute}".split(".")):
        raise UserError(f"{setting} takes the form my_module:name, not {name!r}.")
    package = module.partition(".")[0]
    if package == "__main__":
        raise UserError(f"Move {attribute} into a module: {setting} cannot name the main script.")
    if importlib.util.find_spec(package) is None:
        raise UserError(
            f"Cannot import {module} for {setting}. Install it, or add its folder to PYTHONPATH."
        )


def resolve(name: str, setting: str) -> Any:
    check_name(name, setting)
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise UserError(
            f"Cannot load {name} for {setting}: {type(error).__name__}: {error}"
        ) from error
