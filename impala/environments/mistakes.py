"""Puts an error in a user's environment into words, with only their frames of the traceback."""

import re
import sysconfig
import traceback
from pathlib import Path

import gymnasium

from impala.specs.values import SpaceError

OLD_INTERFACE = (
    "The old Gym interface is not supported. Subclass gymnasium.Env, and have reset(self, *, "
    "seed=None, options=None) return (observation, info), and step return (observation, reward, "
    "terminated, truncated, info)."
)
COPIES_ADVICE = (
    "Several environments share a worker process. If the simulator allows only one in a process, "
    "set --num_workers to the same number as --num_actors. If each copy needs a port or a file of "
    """its own, pass it a number, as in --env_kwargs='{index: "{env_index}"}'."""
)

_OURS = Path(__file__).parents[1], Path(gymnasium.__file__).parent
_STANDARD = sysconfig.get_path("stdlib")


def explain(error: BaseException) -> str:
    """Returns the error, followed by the frames through which it passed."""
    if isinstance(error, SpaceError):  # It says all, and its frames are ours.
        return str(error)
    return f"{type(error).__name__}: {error}{own_frames(error)}"


def own_frames(error: BaseException) -> str:
    """Returns, on new lines, the frames outside impala, Gymnasium and the standard library."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_own(frame)]
    return "".join(["\n", *traceback.format_list(frames)]).rstrip()


def _is_own(frame: traceback.FrameSummary) -> bool:
    path = Path(frame.filename)
    if frame.filename.startswith("<frozen") or any(map(path.is_relative_to, _OURS)):
        return False
    return not path.is_relative_to(_STANDARD) or bool(re.search("-packages/", frame.filename))
