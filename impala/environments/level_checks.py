"""Start-up checks that several families make."""

import importlib.util
from collections.abc import Collection, Mapping
from typing import Any

from impala.errors import UserError, suggestion


def require_known(level: str, known: Collection[str], kind: str, otherwise: str) -> None:
    """Refuses an unknown level, with the nearest name or, if none is near, `otherwise`."""
    if level not in known:
        raise UserError(f"Unknown {kind} {level}.{suggestion(level, known) or ' ' + otherwise}")


def refuse_env_kwargs(level: str, env_kwargs: Mapping[str, Any]) -> None:
    """Refuses keyword arguments, which `level` would silently ignore."""
    if env_kwargs:
        raise UserError(
            f"env_kwargs ({', '.join(env_kwargs)}) would have no effect on {level}, "
            "which takes no keyword arguments. Remove it; --helpfull lists the settings that apply."
        )


def require_known_keys(given: Mapping[str, Any], known: Collection[str], owner: str) -> None:
    for key in given.keys() - set(known):
        advice = suggestion(str(key), known) or f" It takes {', '.join(known) or 'none'}."
        raise UserError(f"{owner} has no key {key}.{advice}")


def refuse_action_repeats(level: str, num_action_repeats: int) -> None:
    if num_action_repeats != 1:
        raise UserError(f"{level} takes a new action at every step. Drop --num_action_repeats.")


def install_advice(extra: str) -> str:
    # On PyPI, the name impala belongs to another project.
    return f"Install it with: pip install '.[{extra}]' (in a clone of impala)"


def require_extra(extra: str, *modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise UserError(f"This needs {module}. {install_advice(extra)}")
