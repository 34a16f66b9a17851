import contextlib
import json
from concurrent.futures import Future
from pathlib import Path

import pytest

from impala import sweep
from impala.storage.sweeps import SweepState
from impala.sweeps.jobs import JobResult
from impala.sweeps.runners import Runner

FRAMES = 1000


class Simulation:
    """Sweeps with `score(config)` in place of training. A run's folder lists its jobs' rates."""

    def __init__(self, folder):
        self.folder, self.jobs = folder, []
        self.score = lambda config: config.learning_rate
        self.interrupt_at = None

    def __call__(self, *flags):
        level = "--level_name=CartPole-v1", f"--total_environment_frames={FRAMES}"
        return sweep.main([f"--logdir={self.folder}", *level, *flags])

    @property
    def state(self):
        return SweepState.load(self.folder)

    def submit(self, job):
        if len(self.jobs) == self.interrupt_at:
            self.interrupt_at = None
            raise KeyboardInterrupt
        self.jobs.append(config := job.config)
        future, frames = Future(), config.stop_at_frames or FRAMES
        if not job.fresh_episodes:
            with Path(config.logdir, "rates").open("a") as rates:
                print(json.dumps(config.learning_rate), file=rates)
        try:
            future.set_result(JobResult(frames, self.score(config), frames == FRAMES))
        except ArithmeticError as error:
            future.set_result(JobResult(error=str(error)))
        return future


@pytest.fixture
def simulated(tmp_path, monkeypatch):
    simulation = Simulation(tmp_path / "sweep")
    runner = contextlib.nullcontext(Runner(simulation.submit, cores=1, at_once=2))
    monkeypatch.setattr("impala.sweeps.runners._here", lambda *_: runner)
    monkeypatch.setattr("impala.sweeps.start._make_levels", lambda _: [])
    return simulation
