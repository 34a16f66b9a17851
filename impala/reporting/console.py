"""What a person sees: a progress bar on a terminal, plain lines in a pipe."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator

from tqdm import tqdm


def say(text: str, is_warning: bool = False) -> None:
    """Prints a line. A reader that has gone, as after `| head`, is no reason to lose the run."""
    stream = sys.stderr if is_warning else sys.stdout
    try:
        tqdm.write(("Warning: " if is_warning else "") + text, file=stream)
        stream.flush()
    except OSError as error:
        # Otherwise every later line would fail too, and so would Python's own flush on exit.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        if not is_warning:
            say(f"The output is closed ({error.strerror}). Going on without it.", is_warning=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), is_warning=record.levelno >= logging.WARNING)


@contextlib.contextmanager
def showing_messages() -> Iterator[None]:
    """Prints the "impala" logger's messages, unless the caller gave it a handler already."""
    logger = logging.getLogger("impala")
    if logger.handlers:
        yield
        return
    handler, level, propagate = _Handler(), logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    logger.propagate = False  # TensorFlow gives the root logger a handler of its own.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def progress_bar() -> tqdm:
    """Returns a bar from 0 to 1 that shows nothing unless the output is a terminal."""
    return tqdm(
        total=1.0,
        file=sys.stdout,
        disable=None,
        leave=False,
        dynamic_ncols=True,
        bar_format="{percentage:3.0f}% |{bar}| {desc}",
    )


def show_progress(bar: tqdm, share: float, text: str) -> None:
    bar.n = min(1.0, share)
    bar.set_description_str(text)
