"""Paths as users type them."""

import os
from pathlib import Path


def absolute(path: str) -> Path:
    # A shell leaves the tilde of --logdir=~/runs alone.
    return Path(os.path.abspath(os.path.expanduser(path)))
