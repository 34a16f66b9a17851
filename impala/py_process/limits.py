"""The system's limits on open files, processes and threads, and what to say when one is met."""

import os
import re
import resource
import traceback

_NO_FILES = "Too many open files"
_NO_THREADS = re.compile(r"can't start new thread|fork\w*\(.{0,600}BlockingIOError", re.DOTALL)

FILES_FOR_A_CHILD = 6


def allow_many() -> None:
    """Raises the soft limits, as any user may. The usual one on files is only 1,024."""
    # Some programs visit every possible descriptor, so that limit stays moderate.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
    hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    resource.setrlimit(resource.RLIMIT_NPROC, (hard, hard))


def require_files(count: int) -> None:
    """Raises `OSError` unless this process can open so many more."""
    allow_many()
    needed = len(os.listdir("/proc/self/fd")) + count
    if needed > resource.getrlimit(resource.RLIMIT_NOFILE)[0]:
        raise OSError(f"{_NO_FILES}: about {needed} are needed")


def explain(error: Exception | str) -> str:
    """Returns the limit that an error comes from and how to raise it, or "" for any other error.

    It goes by the text, which is all that is left of an error in a child or in a graph.
    """
    text = error if isinstance(error, str) else "".join(traceback.format_exception(error))
    if _NO_FILES in text:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return f"{_NO_FILES} for the limit of {limit}. Raise it with ulimit -n"
    if _NO_THREADS.search(text):
        limit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
        shown = "unlimited" if limit == resource.RLIM_INFINITY else limit
        return (
            f"The system can't start new threads or processes. Raise ulimit -u (now {shown}) or "
            "the container's limit on pids"
        )
    return ""
