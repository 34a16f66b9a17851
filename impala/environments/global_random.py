"""Python's and NumPy's global generators, which many environments use in place of their own."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np


def seed(number: int) -> None:
    # Hashed, so that neither repeats a generator that was given `number` itself.
    for_python, for_numpy = np.random.SeedSequence(number).generate_state(2).tolist()
    random.seed(for_python)
    np.random.seed(for_numpy)


@contextlib.contextmanager
def restored() -> Iterator[None]:
    """Puts both back afterwards, for environments that run in their caller's process."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
