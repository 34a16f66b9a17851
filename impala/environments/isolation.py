"""Helpers for processes that run simulators: seeding, system limits and one-off calls."""

import contextlib
import json
import os
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from impala.errors import RunError, UserError
from impala.py_process import ArraySpec, PyProcess, PyProcessError, limits
from impala.py_process.scratch import Scratch, move_in
from impala.py_process.watchdog import Watchdog

_SPARE_FILES = 24  # For what the trainer opens later: libraries, logs and checkpoints.
WORKER_VARIABLES = {
    # NumPy would start a thread for each core in each worker, and complain if it could not.
    "OPENBLAS_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1"),
    # An environment that imports TensorFlow or JAX would otherwise take most of a GPU's memory.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


def refuse_at_a_limit(error: Exception | str) -> None:
    if advice := limits.explain(error):
        raise RunError(f"{advice}, or lower --num_workers or --num_actors.") from None


@contextlib.contextmanager
def explaining_limits(workers: int) -> Iterator[None]:
    """Turns a lack of files or threads, while so many workers live, into one plain message."""
    try:
        # Now, since a library that runs out of descriptors may blame something else.
        limits.require_files(workers * limits.FILES_FOR_A_CHILD + _SPARE_FILES)
        yield
    except (RunError, UserError):
        raise
    except Exception as error:
        refuse_at_a_limit(error)
        raise


def seed_globally(number: int) -> None:
    """Seeds the global generators of Python and NumPy, which many environments use."""
    # Hashed, so that neither repeats a generator that was given `number` itself.
    for_python, for_numpy = np.random.SeedSequence(number).generate_state(2).tolist()
    random.seed(for_python)
    np.random.seed(for_numpy)


@contextlib.contextmanager
def keeping_global_seeds() -> Iterator[None]:
    """Restores the global generators, for environments that run in their caller's process."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


def call_isolated(
    function: Callable[[], Any], timeout: float | None = None, seed: int = 0, debug: bool = False
) -> Any:
    """Returns `function()`, which must be JSON, from a short-lived process.

    So no simulator enters the trainer, unless `debug` is set.
    """
    if debug:
        with keeping_global_seeds():
            seed_globally(seed)
            return function()
    try:
        with (
            explaining_limits(workers=1),
            contextlib.closing(Scratch()) as scratch,
            PyProcess(_Caller, function, scratch.folder, seed) as process,
            Watchdog(lambda: [process], timeout),
        ):
            return json.loads(process.call("call"))
    except PyProcessError as error:
        if error.cause_type == UserError.__name__:
            raise UserError(error.cause_message) from None
        raise RunError(f"The environment cannot start. {error}") from None


class _Caller:
    _default_variables = WORKER_VARIABLES

    def __init__(self, function: Callable[[], Any], scratch: Path, seed: int) -> None:
        self._function = function
        move_in(scratch)
        seed_globally(seed)

    def call(self) -> str:
        return json.dumps(self._function())

    @staticmethod
    def _tensor_specs(*_: Any) -> ArraySpec:
        return ArraySpec([], str)
