"""Turns clients' metrics into entries for TensorBoard."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from impala.environments.remote.values import BadRequest, describe, read_number, read_numbers

MAX_IN_A_REQUEST = MAX_NAMES_OF_A_CLIENT = 64
MAX_NAMES = 1024
MAX_SAMPLES = 2**16
_NAME = re.compile(r"[^\x00-\x1f\ud800-\udfff]{1,128}")
_BUCKETS = 30
_LARGEST_Y, _LARGEST_X = 1e38, 2**53

# The name, the x or None, and a number or a histogram's rows of (left, right, count).
Metric = tuple[str, int | None, Any]


def read_metrics(request: Mapping[str, Any], own: set[str], everyones: set[str]) -> list[Metric]:
    """Takes the list under `data`, or one flat metric. Adds their names to both sets."""
    entries = request.get("data", [request])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise BadRequest("data must be a list of metrics, each with name, y and x.")
    if len(entries) > MAX_IN_A_REQUEST:
        raise BadRequest(f"A request holds {MAX_IN_A_REQUEST} metrics at most.")
    metrics = list(map(_read, entries))
    names = {name for name, *_ in metrics}
    for known, limit, who in (own, MAX_NAMES_OF_A_CLIENT, "client"), (everyones, MAX_NAMES, "run"):
        if len(known) + len(names - known) > limit:
            raise BadRequest(f"A {who} has {limit} names of metrics at most.")
    own |= names
    everyones |= names
    return metrics


def _read(entry: Mapping[str, Any]) -> Metric:
    name, method, x = entry.get("name"), entry.get("method", "scalar"), entry.get("x")
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise BadRequest(f"A metric's name is 1 to 128 characters, not {describe(name)}.")
    if not isinstance(method, str) or method not in ("scalar", "histogram"):
        raise BadRequest(f"A metric's method is scalar or histogram, not {describe(method)}.")
    x = None if x is None else int(read_number("x", x, _LARGEST_X))
    if method == "scalar":
        return name, x, read_number("y", entry.get("y"), _LARGEST_Y)
    samples = read_numbers("y", entry.get("y"), _LARGEST_Y, MAX_SAMPLES).astype(float)
    low, high = (samples.min(), samples.max()) if samples.size else (0.0, 0.0)
    # Rounding can put them out of order.
    edges = np.maximum.accumulate(np.linspace(low, high, _BUCKETS + 1))
    counts = np.histogram(samples, edges)[0]
    return name, x, np.stack([edges[:-1], edges[1:], counts], axis=1).tolist()
