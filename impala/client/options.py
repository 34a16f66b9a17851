"""A client's options: `options.get("environment/max_episodes", 1)`, or `options.exploit`.

The first use reads --config, --exploit and --rlx-server-address from the command line, and leaves
all other flags to the program. `load` reads other arguments in their place.
"""

import argparse
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from impala.config.files import read_mapping
from impala.errors import UserError

_TRUTH = dict.fromkeys(("yes", "true", "t", "y", "1"), True)
_TRUTH |= dict.fromkeys(("no", "false", "f", "n", "0"), False)
_ENVIRONMENT = {"max_episodes": 1, "infinite_run": False}


class _Section(dict):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no option {name}.")
        return self[name]

    def get(self, path: str, default: Any = None) -> Any:
        value: Any = self
        for key in _spelled(path).split("/"):
            if not isinstance(value, dict) or key not in value:
                return default
            value = value[key]
        return default if value is None else value


_loaded: _Section | None = None


def load(arguments: Sequence[str]) -> None:
    """Reads these flags and their --config file, whose top-level keys win, as in RELAAX."""
    global _loaded
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config")
    parser.add_argument("--exploit", nargs="?", const=True, default=False)
    parser.add_argument("--rlx-server-address", "--rlx_server_address")
    try:
        flags = vars(parser.parse_known_args(arguments)[0])
    except argparse.ArgumentError as error:
        raise UserError(str(error)) from None
    found = _section(flags | (read_mapping(Path(flags["config"])) if flags["config"] else {}))
    written = found.get("environment", {})
    found["_unset"] = {f"environment/{name}" for name in _ENVIRONMENT.keys() - written.keys()}
    environment = _section(_ENVIRONMENT | written)
    environment["infinite_run"] = _as_bool("environment/infinite_run", environment.infinite_run)
    variable = found.get("relaax_rlx_server/bind_by_env_var", "")
    address = found.rlx_server_address or os.environ.get(variable)
    found["rlx_server_address"] = address or found.get("relaax_rlx_server/bind", "localhost:7001")
    found.update(environment=environment, exploit=_as_bool("exploit", found.exploit))
    _loaded = found


def get(path: str, default: Any = None) -> Any:
    """Returns an option. If the user has not set it, `default` replaces any built-in default."""
    if default is not None and _spelled(path) in _options().get("_unset"):
        return default
    return _options().get(path, default)


def is_metric_enabled(name: str) -> bool:
    others = get("relaax_metrics_server/enable_unknown_metrics", True)
    return bool(dict(get("relaax_metrics_server/metrics", {})).get(_spelled(name), others))


def __getattr__(name: str) -> Any:
    if name.startswith("_"):  # Python's own tools look for such names.
        raise AttributeError(name)
    return getattr(_options(), name)


def _options() -> _Section:
    if _loaded is None:
        load(sys.argv[1:])
    assert _loaded is not None
    return _loaded


def _section(mapping: Mapping[Any, Any]) -> _Section:
    return _Section(
        (_spelled(str(key)), _section(value) if isinstance(value, dict) else value)
        for key, value in mapping.items()
    )


def _spelled(key: str) -> str:
    return key.replace("-", "_")


def _as_bool(name: str, value: Any) -> bool:
    if (text := str(value).lower()) not in _TRUTH:
        raise UserError(f"{name} must be true or false, not {value!r}.")
    return _TRUTH[text]
