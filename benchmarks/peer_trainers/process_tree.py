"""Starts a trainer, weighs its processes, and removes every trace of them. Linux only."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

BENCHMARKS = Path(__file__).resolve().parents[1]
CHECKOUT = BENCHMARKS.parent

_PR_SET_CHILD_SUBREAPER = 36
_SHARED_MEMORY = Path("/dev/shm")
# Reading PSS walks the page tables, which takes tens of milliseconds for a large tree.
_MEMORY_SECONDS = 5.0
# How a wrapper ends when its command is killed and it has no complaint of its own.
_KILLED = (0, -signal.SIGKILL, 128 + signal.SIGKILL)


class RunError(Exception):
    """A trainer crashed or stalled."""


class Command(NamedTuple):
    arguments: Sequence[str]
    wrapper: Sequence[str] = ()  # Runs the arguments, and may fail the run when they have ended.


class ProcessTree:
    """A running command and all its descendants."""

    def __init__(self, command: Command, log: Path, scratch: str) -> None:
        self.scratch = Path(scratch)  # Its working and temporary folder.
        self._log = log
        self._wrapped = bool(command.wrapper)
        self._older_children = set(psutil.Process().children(recursive=True))
        self._older_files = set(_SHARED_MEMORY.iterdir())
        self._inodes: set[int] = set()
        self._weighed = time.time()
        self.peak_megabytes = 0.0
        paths = [str(CHECKOUT), str(BENCHMARKS), os.environ.get("PYTHONPATH")]
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "TMPDIR": scratch,
            "CUDA_VISIBLE_DEVICES": "",
        }
        self.launched = time.time()
        with log.open("w") as output:
            self._root = subprocess.Popen(
                [*command.wrapper, *command.arguments],
                cwd=scratch,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.pid = self._root.pid

    def watch(self, seconds: float) -> bool:
        """Waits for `seconds`, then returns whether the command still runs. Raises if it failed."""
        time.sleep(seconds)
        if time.time() - self._weighed >= _MEMORY_SECONDS:
            self.weigh()
        if self._root.poll():
            raise self.error(f"exited with status {self._root.returncode}")
        return self._root.returncode is None

    def weigh(self) -> float:
        """Samples the proportional set size in MB, which counts a shared page once."""
        total = 0
        for process in self.members():
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
        self.peak_megabytes = max(self.peak_megabytes, total / 1e6)
        self._weighed = time.time()
        return total / 1e6

    def own_megabytes(self) -> float:
        """Leaves out mapped libraries, whose share depends on what else the machine runs."""
        kilobytes = 0
        for process in self.members():
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                kilobytes += sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status)))
        return kilobytes * 1024 / 1e6

    def error(self, what: str) -> RunError:
        ending = self._log.read_text(errors="replace").splitlines()[-25:]
        return RunError("\n    ".join([f"{what}; its output ends:", *ending]))

    def end(self) -> None:
        """Kills the tree outright: a polite shutdown takes some peers many seconds."""
        awaits_wrapper = self._wrapped and self._root.poll() is None
        if awaits_wrapper:
            self._kill([member for member in self.members() if member.pid != self._root.pid])
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._root.wait(10)
        while members := self.members():
            self._kill(members)
            self._root.wait()
            psutil.wait_procs(members, timeout=1)
        for path in set(_SHARED_MEMORY.iterdir()) - self._older_files:
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_ino in self._inodes:
                    path.unlink()
        if awaits_wrapper and self._root.returncode not in _KILLED:
            raise self.error(f"its wrapper exited with status {self._root.returncode}")

    def members(self) -> list[psutil.Process]:
        children = psutil.Process().children(recursive=True)
        return [child for child in children if child not in self._older_children]

    def _kill(self, members: Sequence[psutil.Process]) -> None:
        # Freeze all first, so that none replaces a dead worker or maps a new file.
        for process in members:
            with contextlib.suppress(psutil.Error):
                process.suspend()
        for process in members:
            with contextlib.suppress(psutil.Error, OSError):
                self._inodes |= _shared_inodes(process.pid)
            with contextlib.suppress(psutil.Error):
                process.kill()


def resident_megabytes(process: psutil.Process) -> float:
    with contextlib.suppress(psutil.Error):
        return process.memory_info().rss / 1e6
    return 0.0


def _shared_inodes(pid: int) -> set[int]:
    """Identifies mapped files by inode, since a semaphore is mapped under a temporary name."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {int(line.split()[4]) for line in lines if f" {_SHARED_MEMORY}/" in line}


@contextlib.contextmanager
def launch(command: Command, log: Path) -> Iterator[ProcessTree]:
    """Runs a command in a scratch directory for the length of the block. One at a time."""
    # Doom engines and Ray daemons outlive their parents; this makes such orphans our children.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    with tempfile.TemporaryDirectory() as scratch:
        # Doom engines that start together race to make this folder, and the loser exits.
        Path(scratch, "_vizdoom").mkdir()
        tree = ProcessTree(command, log, scratch)
        try:
            yield tree
        finally:
            tree.end()
