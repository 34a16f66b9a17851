"""Connects to a Ray cluster, or starts a private one."""

import contextlib
import functools
import logging
import os
import secrets
import signal
import site
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from impala.errors import UserError

PRIVATE = "local"
NAMESPACE = "impala"
TOKEN_FILE = "RAY_AUTH_TOKEN_PATH"

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "off"}
_QUIET["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # Under uv, Ray would install the project afresh.
# Ray reads this on import. Otherwise it turns 127.0.0.1 into an address that others can reach.
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_OBJECT_STORE_BYTES = 2**30
ADDRESS_FILE = ".ray_address"  # In the run folder: a private Ray, and the file of its token.


class CannotJoin(UserError):
    pass


def is_listening(address: str) -> bool:
    """Ray itself would try a dead address for minutes."""
    host, _, port = address.rpartition(":")
    with contextlib.suppress(OSError, ValueError), socket.create_connection((host, int(port)), 5):
        return True
    return False


@contextlib.contextmanager
def connected(address: str, modules: Sequence[str] = (), cores: int | None = None) -> Iterator[str]:
    """Yields the cluster's address. Ray copies the files or folders in `modules` to its nodes.

    A private cluster has `cores` CPUs, or else as many as Ray counts.
    """
    is_loopback = address.startswith(("127.", "localhost:"))
    options: dict[str, Any] = {"namespace": NAMESPACE, "logging_level": logging.ERROR}
    options["runtime_env"] = {"py_modules": list(modules)} if modules else None
    with contextlib.ExitStack() as exits:
        exits.enter_context(_environment(_QUIET | (_LOOPBACK_ONLY if is_loopback else {})))
        starting: Any = contextlib.nullcontext()
        if address == PRIVATE:
            options |= {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
            options |= {"object_store_memory": _OBJECT_STORE_BYTES, "num_cpus": cores}
            starting = exits.enter_context(privacy())
        import ray

        if ray.is_initialized():
            raise UserError("This process has joined Ray already. Leave ray.init to the run.")
        # Ray installs a handler of its own, and leaves it there when it shuts down.
        handler = signal.getsignal(signal.SIGTERM)
        if handler is not None and threading.current_thread() is threading.main_thread():
            exits.callback(signal.signal, signal.SIGTERM, handler)
        exits.callback(ray.shutdown)
        try:
            with starting:
                context: Any = ray.init(address, **options)
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            is_outside = "No node info found" in str(error)
            advice = " This machine must be a node: run ray start on it." if is_outside else ""
            raise CannotJoin(f"Cannot join Ray at {address}: {error}{advice}") from None
        yield context.address_info["gcs_address"]


@contextlib.contextmanager
def privacy() -> Iterator[contextlib.AbstractContextManager]:
    """Keeps a Ray to this machine and this user. Start it within the context that this yields."""
    with tempfile.TemporaryDirectory() as home:
        (token := Path(home, "token")).write_text(_token())
        # Even with statistics off, Ray asks cloud addresses where it runs unless it finds this.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        secret = {"RAY_AUTH_MODE": "token", TOKEN_FILE: str(token)}
        with _environment(_QUIET | _LOOPBACK_ONLY | secret):
            from ray._private import ray_constants

            if ray_constants.ENABLE_RAY_CLUSTER:
                raise UserError(
                    "Ray was imported before the run, and would listen on the network. Import it "
                    "later, or set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0."
                )
            real = {"PYTHONUSERBASE": site.getuserbase(), "IMPALA_REAL_HOME": str(Path.home())}
            yield _environment({"HOME": home, **real})


@functools.cache
def _token() -> str:
    """Ray keeps the first that a process reads."""
    return secrets.token_hex(32)


def restore_home() -> None:
    """A private Ray's workers inherit its home, and environments may need the user's."""
    if home := os.environ.get("IMPALA_REAL_HOME"):
        os.environ["HOME"] = home


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
