"""Errors whose message says it all, which the command line shows without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Bad input. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run cannot go on. The message holds the first cause."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns " Did you mean X?" for the nearest known name, or "" if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""
