"""Watching and waiting for things that other processes do."""

import time
from pathlib import Path

import psutil


def wait_until(condition, seconds=90, every=0.01):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(every)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until_gone(processes):
    wait_until(lambda: all(map(is_gone, processes)), seconds=20)


def shared_memory_of_engines(processes):
    """Only their own files, since other tests run Doom at the same time."""
    engines = [process for process in processes if process.name() == "vizdoom"]

    def mapped():
        paths = {Path(region.path) for engine in engines for region in engine.memory_maps()}
        return [path for path in paths if path.parent == Path("/dev/shm")]

    wait_until(lambda: len(mapped()) == 3 * len(engines) > 0)  # A screen and two queues each.
    return mapped()
