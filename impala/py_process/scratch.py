"""A temporary folder for each worker, and a clean-up process that outlives the trainer.

A worker is killed without warning when it hangs, and the trainer may be too. So neither can be
relied on to end a simulator's processes or to remove its files.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_GRACE_SECONDS = 3.0  # For workers to close their environments, once the trainer has gone.
_OWNED = "impala-owned"

_own_folder: Path | None = None


class Scratch:
    """The trainer's temporary folder. It has one for each worker, named by its process group."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.gettempdir(), f"impala-{os.urandom(8).hex()}")
        # The janitor comes first, so that no moment has a folder and nobody to remove it.
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, self.folder],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        self.folder.mkdir(mode=0o700)

    def clear(self, worker_pid: int) -> None:
        """Removes what a worker left. Its process group must have ended."""
        _clear(self.folder / str(worker_pid))

    def close(self) -> None:
        """Call once every worker has ended."""
        _clear_all(self.folder)
        self._janitor.kill()
        self._janitor.communicate()


def move_in(scratch: Path) -> None:
    """In a worker: sends its temporary files, and its simulators', to a folder of its own."""
    global _own_folder
    _own_folder = scratch / str(os.getpid())
    _own_folder.mkdir()  # Fails if the janitor has been already.
    (_own_folder / _OWNED).mkdir()
    os.environ["TMPDIR"] = tempfile.tempdir = str(_own_folder)


def adopt(path: Path) -> None:
    """In a worker: marks a file outside its folder, to be removed when that folder is."""
    if _own_folder:
        (_own_folder / _OWNED / path.name).symlink_to(path)


def _clear(folder: Path) -> None:
    for link in (folder / _OWNED).glob("*"):
        link.readlink().unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def _clear_all(scratch: Path) -> None:
    for folder in scratch.glob("*"):
        _clear(folder)
    shutil.rmtree(scratch, ignore_errors=True)


def _signal_group(group: int, number: int) -> bool:
    """Returns whether the group still exists."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _clear_up_after_trainer(scratch: Path) -> None:
    sys.stdin.read()
    deadline = time.monotonic() + _GRACE_SECONDS
    # An id is dropped as soon as its group has gone, since the system may then reuse it.
    groups = [int(folder.name) for folder in scratch.glob("*")]
    while groups := [group for group in groups if _signal_group(group, 0)]:
        if time.monotonic() > deadline:
            for group in groups:
                _signal_group(group, signal.SIGKILL)
            break
        time.sleep(0.02)
    _clear_all(scratch)


if __name__ == "__main__":
    _clear_up_after_trainer(Path(sys.argv[1]))
