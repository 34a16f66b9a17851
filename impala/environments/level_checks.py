"""Start-up checks for families that have a fixed list of levels."""

from collections.abc import Collection

from impala.config import Config
from impala.errors import UserError, suggestion


def require_known(level: str, known: Collection[str], kind: str, otherwise: str) -> None:
    """Refuses an unknown level, with the nearest name or, if none is near, `otherwise`."""
    if level not in known:
        raise UserError(f"Unknown {kind} {level}.{suggestion(level, known) or ' ' + otherwise}")


def refuse_env_kwargs(level: str, config: Config) -> None:
    """Refuses keyword arguments, which `level` would silently ignore."""
    if config.env_kwargs:
        raise UserError(
            f"env_kwargs ({', '.join(config.env_kwargs)}) would have no effect on {level}, "
            "which takes no keyword arguments. Remove it; --help lists the settings that apply."
        )
