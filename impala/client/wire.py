"""Messages to payloads and back, in each of RELAAX's three dialects."""

from collections.abc import Mapping
from typing import Any

from impala.client import binary, json_dialect
from impala.client.limits import WireError

BINARY, JSON, UNVERSIONED = DIALECTS = "binary", "json", "binary_unversioned"
TOKEN_VARIABLE = "IMPALA_TOKEN"


def dialect_of(payload: bytes) -> str:
    if payload.lstrip().startswith(b"{") and b"\0" not in payload[:4]:
        return JSON
    return BINARY if payload.startswith(binary.VERSION) else UNVERSIONED


def encode(message: Mapping[str, Any], dialect: str) -> bytes:
    if dialect == JSON:
        return json_dialect.encode(message)
    return (binary.VERSION if dialect == BINARY else b"") + binary.encode(message)


def decode(payload: bytes, dialect: str) -> dict[str, Any]:
    """Raises `WireError`, and nothing else, for any payload that is no message."""
    if dialect == JSON:
        return json_dialect.decode(payload)
    return binary.decode(payload, start_of(payload, dialect), [])


def start_of(payload: bytes, dialect: str) -> int:
    if dialect == BINARY and not payload.startswith(binary.VERSION):
        raise WireError("The message is not of version 1 of the binary dialect.")
    return len(binary.VERSION) if dialect == BINARY else 0
