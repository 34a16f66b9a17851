"""Turns a want of file descriptors or threads into one plain message."""

import contextlib
import os
from collections.abc import Iterator

from impala.errors import RunError, UserError
from impala.py_process import limits

_SPARE_FILES = 24  # For what the trainer opens later: libraries, logs and checkpoints.
# NumPy would start a thread for each core in each worker, and print a screenful if it could not.
WORKER_VARIABLES = {"OPENBLAS_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1")}


def refuse_at_a_limit(error: Exception | str) -> None:
    if advice := limits.explain(error):
        raise RunError(f"{advice}, or lower --num_workers or --num_actors.") from None


@contextlib.contextmanager
def explaining_limits(workers: int) -> Iterator[None]:
    """Goes around the life of so many workers."""
    try:
        # Now, since a library that runs out of descriptors may blame something else.
        limits.require_files(workers * limits.FILES_FOR_A_CHILD + _SPARE_FILES)
        yield
    except (RunError, UserError):
        raise
    except Exception as error:
        refuse_at_a_limit(error)
        raise
