"""Checks the settings of a server, before anything starts."""

import contextlib
import ipaddress
import os
import socket
from collections.abc import Sequence

from impala.client.proxy import AgentProxyException, parse_address
from impala.client.wire import TOKEN_VARIABLE
from impala.config import FIELDS, Config
from impala.environments.base import Family, Recipe
from impala.environments.remote.server import Server
from impala.errors import UserError

LEVEL = "remote"
_LOOPBACK = "127.0.0.1"
_SHORTEST_TOKEN = 16
# These need a simulator that the run can start and step by itself.
_UNUSABLE = (
    "deterministic",
    "video",
    "eval_every",
    "env_kwargs",
    "env_wrappers",
    "info_keys",
    "num_workers",
)


def _address(text: str) -> tuple[str, int]:
    try:
        host, port = parse_address(text if ":" in text else f":{text}")
        return socket.gethostbyname(host or _LOOPBACK), port
    except (AgentProxyException, OSError, UnicodeError):
        raise UserError(
            f"--serve takes an IPv4 address or a name of this machine and a port, as in "
            f"{_LOOPBACK}:7001, not {text!r}."
        ) from None


def _check(_: Sequence[str], config: Config) -> None:
    for name in _UNUSABLE:
        if getattr(config, name) != FIELDS[name].metadata["default"]:
            raise UserError(f"--{name} cannot apply to remote simulators. Leave it out.")
    host, port = _address(config.serve)
    token = os.environ.get(TOKEN_VARIABLE)
    if token and len(token) < _SHORTEST_TOKEN:
        raise UserError(
            f"{TOKEN_VARIABLE} is easy to guess. Use {_SHORTEST_TOKEN} random characters or more."
        )
    if token and config.accept_anyone:
        raise UserError(f"Either unset {TOKEN_VARIABLE} or leave out --accept_anyone.")
    if not (ipaddress.ip_address(host).is_loopback or token or config.accept_anyone):
        raise UserError(
            f"Other machines can reach {host}. Set {TOKEN_VARIABLE} to the same secret here and "
            "for the clients, or pass --accept_anyone."
        )
    try:
        with contextlib.closing(socket.create_server((host, port))):
            pass
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UserError(f"Cannot listen on {host}:{port}: {reason}. Change --serve.") from None


def _recipe(_: str, config: Config, is_test: bool) -> Recipe:
    kwargs = {"address": _address(config.serve), "idle": config.client_idle_seconds}
    return Recipe(Server, kwargs | {"accept_anyone": config.accept_anyone})


FAMILY = Family(LEVEL, lambda name: name == LEVEL, lambda: [LEVEL], _check, _recipe, is_remote=True)
